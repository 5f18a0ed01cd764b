//! Finds a basis `B` in which a curvature matrix `H` is the identity, `B' H B = I`, and the directions that `H` lacks.
//!
//! Cholesky does this at once for most data. But `H` holds squares, so directions weaker than about 1e-8 drown in its
//! rounding. Those are set aside, measured again from the rows, and whitened in a further round.

use crate::error::Result;
use crate::linalg::{self, Mat, MatRef};
use crate::parallel::Team;

/// A direction of standardised columns with a spread under 1e-11 is exact collinearity, and gets no step.
const NULL_ENERGY: f64 = 1e-22;
/// The weakest direction, beside the strongest, that plain Cholesky is trusted with.
const TRUSTED: f64 = 1e-10;
/// The weakest pivot, beside the strongest, that one round of pivoted Cholesky accepts.
const ROUND: f64 = 1e-9;

pub struct Whitening {
    pub basis: Mat<f64>,
    /// Orthonormal, and orthogonal to `basis`, which makes every step the one of least norm.
    pub null: Mat<f64>,
    pub is_triangular: bool,
}

pub struct Problem<'a> {
    /// Symmetric, of standardised columns.
    pub matrix: Mat<f64>,
    /// Whether `matrix` is only a sketch of what `probe` measures.
    pub sketched: bool,
    /// For each column, the rounding already in its values, beside its spread. Empty for none.
    pub noise: Vec<f64>,
    /// Given directions `N`, returns `H N` and `N' H N`, the latter with all its digits.
    #[allow(clippy::type_complexity)]
    pub probe: &'a dyn Fn(MatRef<f64>) -> Result<(Mat<f64>, Mat<f64>)>,
}

fn largest_diagonal(matrix: &Mat<f64>) -> f64 {
    (0..matrix.nrows()).map(|j| matrix[(j, j)]).fold(0.0, f64::max)
}

/// `None` if a sketch has lost a direction that the rows have.
pub fn whiten(problem: Problem, team: &Team) -> Result<Option<Whitening>> {
    const MOST_PROBES: usize = 10;
    let Problem { matrix, sketched, noise, probe } = problem;
    let (size, top) = (matrix.nrows(), largest_diagonal(&matrix));
    let least = (TRUSTED * top).max(1e4 * noise.iter().fold(0.0, |most, noise| top * noise * noise + most));
    let work = (size as f64).powi(3) / 4.0;
    let (at_once, matrix) = team.uninterruptible(work, move || (whiten_at_once(&matrix, least), matrix))?;
    if let Some(basis) = at_once {
        return Ok(Some(Whitening { basis, null: Mat::zeros(size, 0), is_triangular: true }));
    }

    let (mut basis, mut rest) = team.uninterruptible(work, move || split(matrix, least.max(ROUND * top)))?;
    for probes in 1..=MOST_PROBES {
        if rest.ncols() == 0 {
            break;
        }
        normalise(&mut rest, &noise);
        let (curved, mut energy) = probe(rest.as_ref())?;
        let top = largest_diagonal(&energy);
        if top <= NULL_ENERGY {
            break;
        }
        // Rounding leaves a little of the strong directions in the weak ones.
        let overlap = basis.transpose() * &curved;
        linalg::add_product(rest.as_mut(), -1.0, basis.as_ref(), overlap.as_ref());
        if sketched {
            let is_real = |j: usize| energy[(j, j)] > NULL_ENERGY.max(4.0 * overlap.col(j).squared_norm_l2());
            if probes == MOST_PROBES || (0..rest.ncols()).any(is_real) {
                return Ok(None);
            }
            continue;
        }
        linalg::add_product(energy.as_mut(), -1.0, overlap.transpose(), overlap.as_ref());
        // What is left of a large overlap is not known to many digits.
        let least = (ROUND * top).max(1e-3 * overlap.squared_norm_l2()).max(NULL_ENERGY);
        let (found, left) = split(energy, least);
        let found = &rest * found;
        basis.resize_with(size, basis.ncols() + found.ncols(), {
            let known = basis.ncols();
            move |i, j| found[(i, j - known)]
        });
        rest = &rest * left;
        if least == NULL_ENERGY {
            break;
        }
    }

    if rest.ncols() > 0 {
        rest = rest.qr().compute_thin_Q();
        let along_null = rest.transpose() * &basis;
        linalg::add_product(basis.as_mut(), -1.0, rest.as_ref(), along_null.as_ref());
    }
    Ok(Some(Whitening { basis, null: rest, is_triangular: false }))
}

fn whiten_at_once(matrix: &Mat<f64>, least: f64) -> Option<Mat<f64>> {
    let mut factor = matrix.clone();
    let basis = linalg::cholesky(factor.as_mut()).then(|| linalg::inverse_transposed(factor.as_ref()))?;
    // A column of the basis is as long as its direction is weak.
    (0..basis.ncols()).all(|j| basis.col(j).squared_norm_l2() * least < 1.0).then_some(basis)
}

/// A whitening basis of the directions with a pivot above `least`, and the other directions made conjugate to them.
fn split(mut matrix: Mat<f64>, least: f64) -> (Mat<f64>, Mat<f64>) {
    let size = matrix.nrows();
    let (order, rank) = linalg::pivoted_cholesky(&mut matrix, least);
    let strong = linalg::inverse_transposed(matrix.submatrix(0, 0, rank, rank));
    let explained = &strong * matrix.submatrix(rank, 0, size - rank, rank).transpose();
    let mut places = vec![0; size];
    order.iter().enumerate().for_each(|(place, &row)| places[row] = place);
    let basis = Mat::from_fn(size, rank, |i, j| if places[i] < rank { strong[(places[i], j)] } else { 0.0 });
    let rest = Mat::from_fn(size, size - rank, |i, j| match places[i] {
        place if place < rank => -explained[(place, j)],
        place => f64::from(place == rank + j),
    });
    (basis, rest)
}

/// Scales each direction to unit length, or shorter if the rounding in its columns alone would make it look real.
fn normalise(directions: &mut Mat<f64>, noise: &[f64]) {
    for mut direction in directions.col_iter_mut() {
        let rounding: f64 =
            noise.iter().zip(direction.as_ref().iter()).map(|(noise, weight)| noise * weight.abs()).sum();
        let length = direction.norm_l2().max(2.0 * rounding / NULL_ENERGY.sqrt());
        direction /= length;
    }
}
