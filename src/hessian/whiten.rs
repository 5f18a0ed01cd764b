//! Finds a basis `B` in which a curvature matrix `H` is the identity, `B' H B = I`, and the directions that `H` lacks.
//!
//! Cholesky does this at once for most data. But `H` holds squares, so directions weaker than about 1e-8 drown in its
//! rounding. Those are set aside, measured again from the rows, and whitened in a further round.

use std::sync::Arc;

use super::cutoff::Cutoff;
use super::linear_map::LinearMap;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::linalg::cholesky;
use crate::linalg::{Mat, MatRef, product};

/// The weakest pivot, beside the strongest, that one round of pivoted Cholesky accepts.
const ROUND: f64 = 1e-9;
/// Taking a large overlap out of a direction leaves its energy unknown below this share of the overlap's.
const OVERLAP_ROUNDING: f64 = 1e-3;

pub struct Whitening {
    pub basis: LinearMap,
    /// Orthonormal, and orthogonal to `basis`, which makes every step the one of least norm.
    pub null: Mat<f64>,
    /// Directions in `null` that the finest resolution would have kept, each scaled to a curvature of 1.
    pub faint: Mat<f64>,
    /// About the least curvature in the span of `basis`.
    pub weakest: f64,
}

pub struct Measurements<'a> {
    /// Makes the lower triangle of `H`, of standardised columns.
    pub matrix: &'a dyn Fn() -> Mat<f64>,
    /// Its rounding is that of a diagonal at least this large, from which something has been subtracted.
    pub least_size: f64,
    /// Whether `matrix` is only a sketch of what `probe` measures.
    pub sketched: bool,
    /// Under which a direction gets no step, and under which it cannot be told from none.
    pub cutoff: Cutoff,
    pub finest: Cutoff,
    /// The curvature along each of some directions, if there is a way to it that is quicker than `probe`.
    #[allow(clippy::type_complexity)]
    pub glance: &'a dyn Fn(MatRef<f64>) -> Result<Option<Vec<f64>>>,
    /// Given directions `N`, returns `H N` and `N' H N`, the latter with all its digits.
    #[allow(clippy::type_complexity)]
    pub probe: &'a dyn Fn(MatRef<f64>) -> Result<(Mat<f64>, Mat<f64>)>,
}

pub fn largest_diagonal(matrix: &Mat<f64>) -> f64 {
    (0..matrix.nrows()).map(|j| matrix[(j, j)]).fold(0.0, f64::max)
}

/// `None` if a sketch has lost a direction that the rows have.
pub fn whiten(measurements: Measurements, team: &Team) -> Result<Option<Whitening>> {
    const MOST_PROBES: usize = 10;
    let matrix = (measurements.matrix)();
    let (size, top) = (matrix.nrows(), largest_diagonal(&matrix).max(measurements.least_size));
    let least = top * measurements.cutoff.least_curvature();
    if let Some(whitening) = whiten_at_once(matrix, least, team)? {
        return Ok(Some(whitening));
    }

    let Measurements { matrix, sketched, cutoff, finest, glance, probe, .. } = measurements;
    let (mut basis, mut rest) = split(matrix(), least.max(ROUND * top), team)?;
    // The curvature along each of the rest, once they are known to be under the cut-off.
    let mut energies = vec![];
    for probes in 1..=MOST_PROBES {
        if rest.ncols() == 0 {
            break;
        }
        // From here on, a curvature of 1 is the cut-off.
        for j in 0..rest.ncols() {
            let least_spread = cutoff.along(rest.col_as_slice(j));
            rest.col_as_slice_mut(j).iter_mut().for_each(|value| *value /= least_spread);
        }
        if let Some(glanced) = glance(rest.as_ref())?.filter(|energies| energies.iter().all(|&energy| energy <= 1.0)) {
            energies = glanced;
            break;
        }
        let (curved, mut energy) = probe(rest.as_ref())?;
        let top = largest_diagonal(&energy);
        if top <= 1.0 {
            energies = (0..rest.ncols()).map(|j| energy[(j, j)]).collect();
            break;
        }
        // Rounding leaves a little of the strong directions in the weak ones.
        let overlap = product(basis.transpose(), curved.as_ref(), team)?;
        rest -= product(basis.as_ref(), overlap.as_ref(), team)?;
        if sketched {
            let is_real = |j: usize| energy[(j, j)] > (4.0 * overlap.col(j).squared_norm_l2()).max(1.0);
            if probes == MOST_PROBES || (0..rest.ncols()).any(is_real) {
                return Ok(None);
            }
            continue;
        }
        energy -= product(overlap.transpose(), overlap.as_ref(), team)?;
        let least = (ROUND * top).max(OVERLAP_ROUNDING * overlap.squared_norm_l2()).max(1.0);
        let (found, left) = split(energy, least, team)?;
        let found = product(rest.as_ref(), found.as_ref(), team)?;
        basis.resize_with(size, basis.ncols() + found.ncols(), {
            let known = basis.ncols();
            move |i, j| found[(i, j - known)]
        });
        rest = product(rest.as_ref(), left.as_ref(), team)?;
    }
    let is_faint = |&(j, energy): &(usize, f64)| energy.sqrt() > finest.along(rest.col_as_slice(j));
    let faint: Vec<(usize, f64)> = energies.into_iter().enumerate().filter(is_faint).collect();
    let faint = Mat::from_fn(size, faint.len(), |i, l| rest[(i, faint[l].0)] / faint[l].1.sqrt());

    if rest.ncols() > 0 {
        let work = size as f64 * (rest.ncols() as f64).powi(2);
        rest = team.uninterruptible(work, move || rest.qr().compute_thin_Q())?;
        basis -= product(rest.as_ref(), product(rest.transpose(), basis.as_ref(), team)?.as_ref(), team)?;
    }
    Ok(Some(Whitening {
        weakest: basis.squared_norm_l2().recip(),
        basis: LinearMap::Matrix(Arc::new(basis)),
        null: rest,
        faint,
    }))
}

/// By plain Cholesky of a lower triangle, unless a direction curves less than `least`.
pub fn whiten_at_once(mut matrix: Mat<f64>, least: f64, team: &Team) -> Result<Option<Whitening>> {
    let weakest =
        if cholesky::factorise(matrix.as_mut(), team)? { cholesky::weakest_curvature(matrix.as_ref()) } else { 0.0 };
    let (null, faint) = (Mat::zeros(matrix.nrows(), 0), Mat::zeros(matrix.nrows(), 0));
    Ok((weakest > least).then(|| Whitening { basis: LinearMap::Backward(Arc::new(matrix)), null, faint, weakest }))
}

/// A whitening basis of the directions with a pivot above `least`, and the other directions made conjugate to them.
pub fn split(mut matrix: Mat<f64>, least: f64, team: &Team) -> Result<(Mat<f64>, Mat<f64>)> {
    let size = matrix.nrows();
    let (order, strong, matrix) = team.uninterruptible((size as f64).powi(3) / 4.0, move || {
        let (order, rank) = cholesky::factorise_with_pivots(&mut matrix, least);
        (order, cholesky::inverse_transposed(matrix.submatrix(0, 0, rank, rank)), matrix)
    })?;
    let rank = strong.ncols();
    let explained = product(strong.as_ref(), matrix.submatrix(rank, 0, size - rank, rank).transpose(), team)?;
    let mut places = vec![0; size];
    order.iter().enumerate().for_each(|(place, &row)| places[row] = place);
    let basis = Mat::from_fn(size, rank, |i, j| if places[i] < rank { strong[(places[i], j)] } else { 0.0 });
    let rest = Mat::from_fn(size, size - rank, |i, j| match places[i] {
        place if place < rank => -explained[(place, j)],
        place => f64::from(place == rank + j),
    });
    Ok((basis, rest))
}
