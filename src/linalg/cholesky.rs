//! `L L'` factors of symmetric matrices, of which only the lower triangle is read.

use faer::Par;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::{llt, llt_pivoting};
use faer::linalg::triangular_inverse::invert_lower_triangular;

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::random::hash;
use crate::base::simd::{self, LANES, SimdBase, SimdFloat, dispatch};
use crate::data::runs;
use crate::linalg::gram::{Gram, Precision};
use crate::linalg::{self, Mat, MatMut, MatRef};

/// Replaces the lower triangle with its factor, and says whether the matrix was positive definite.
pub fn factorise(mut matrix: MatMut<f64>, team: &Team) -> Result<bool> {
    // Past a block, the team shares the work and Ctrl-C is heard.
    const BLOCK: usize = 96;
    let mut gram = Gram::new(Precision::Double);
    loop {
        let step = if matrix.nrows() < 2 * BLOCK { matrix.nrows() } else { BLOCK };
        let (mut corner, _, mut below, mut rest) = matrix.split_at_mut(step, step);
        let need = llt::factor::cholesky_in_place_scratch::<f64>(step, Par::Seq, Default::default());
        let mut scratch = MemBuffer::new(need);
        let (stack, no_repair) = (MemStack::new(&mut scratch), Default::default());
        let outcome = llt::factor::cholesky_in_place(corner.as_mut(), no_repair, Par::Seq, stack, Default::default());
        // The library leaves its scratch work above the diagonal.
        (1..step).for_each(|j| linalg::column_mut(corner.as_mut(), j)[..j].fill(0.0));
        if outcome.is_err() || rest.nrows() == 0 {
            return Ok(outcome.is_ok());
        }
        let (pieces, work) =
            (linalg::row_pieces(below.as_mut(), BLOCK), rest.nrows() as f64 * Precision::Double.work_per_row(2 * step));
        team.each(pieces, work, |piece| corner.solve_lower_triangular_in_place(piece.transpose_mut()))?;
        gram.add(linalg::lower_columns(rest.as_mut()), -1.0, below.as_ref().transpose(), team)?;
        matrix = rest;
    }
}

/// The factor of a matrix that is singular, or nearly, once each pivot has `jitter` times its `unit` added. If rounding
/// wins all the same, the jitter grows.
pub fn factorise_with_jitter(
    matrix: &Mat<f64>,
    unit: impl Fn(usize) -> f64,
    mut jitter: f64,
    team: &Team,
) -> Result<Mat<f64>> {
    loop {
        let mut factor = matrix.clone();
        (0..matrix.nrows()).for_each(|j| factor[(j, j)] += jitter * unit(j));
        if factorise(factor.as_mut(), team)? || jitter > matrix.nrows() as f64 {
            return Ok(factor);
        }
        jitter *= 100.0;
    }
}

/// Takes the largest pivot left until none exceeds `smallest`. Returns their order and their number.
pub fn factorise_with_pivots(matrix: &mut Mat<f64>, smallest: f64) -> (Vec<usize>, usize) {
    let size = matrix.nrows();
    let (mut order, mut inverse_order): (Vec<usize>, _) = ((0..size).collect(), vec![0; size]);
    (0..size).for_each(|j| matrix[(j, j)] = matrix[(j, j)].max(0.0));
    if (0..size).all(|j| matrix[(j, j)] <= smallest) {
        return (order, 0);
    }
    let need = llt_pivoting::factor::cholesky_in_place_scratch::<usize, f64>(size, Par::Seq, Default::default());
    let outcome = llt_pivoting::factor::cholesky_in_place(
        matrix.as_mut(),
        &mut order,
        &mut inverse_order,
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(need)),
        Default::default(),
    );
    let rank = outcome.map_or(0, |(info, _)| info.rank);
    (order, (0..rank).take_while(|&j| matrix[(j, j)].powi(2) > smallest).count())
}

/// Eight columns of `lower` from column `first` on, each below their block on the diagonal. `None` if no row is.
#[inline(always)]
fn below_block(lower: MatRef<'_, f64>, first: usize) -> Option<[&[f64]; LANES]> {
    let below = first + LANES;
    if below >= lower.nrows() {
        return None;
    }
    let mut columns: [&[f64]; LANES] = [&[]; LANES];
    for (k, column) in columns.iter_mut().enumerate() {
        *column = &linalg::column(lower, first + k)[below..];
    }
    Some(columns)
}

/// What stands on the diagonal of a triangle.
#[derive(Clone, Copy, PartialEq)]
pub enum Diagonal {
    Stored,
    Ones,
}

impl Diagonal {
    #[inline(always)]
    fn divide(self, value: f64, stored: f64) -> f64 {
        // The reciprocal does not wait for the value.
        if self == Self::Stored { value * stored.recip() } else { value }
    }
}

/// `vector := L^-1 vector`.
pub fn solve_forward(lower: MatRef<f64>, diagonal: Diagonal, vector: &mut [f64]) {
    dispatch!(cpu => for block in runs(0..lower.ncols(), LANES) {
        let (own, later) = vector[block.start..].split_at_mut(block.len());
        for (k, j) in block.clone().enumerate() {
            let column = &linalg::column(lower, j)[block.clone()];
            own[k] = diagonal.divide(own[k], column[k]);
            (k + 1..own.len()).for_each(|i| own[i] -= column[i] * own[k]);
        }
        let Some(columns) = below_block(lower, block.start) else { continue };
        let (own, (lines, rest)) = (&own[..LANES], later.as_chunks_mut::<LANES>());
        for (line, out) in lines.iter_mut().enumerate() {
            let mut sum = simd::load(cpu, out);
            for k in 0..LANES {
                sum = simd::load(cpu, &simd::lines(columns[k])[line]).mul_add(-own[k], sum);
            }
            sum.store_array(out);
        }
        for (i, out) in (lines.len() * LANES..).zip(rest) {
            (0..LANES).for_each(|k| *out -= columns[k][i] * own[k]);
        }
    });
}

/// `vector := L^-T vector`.
pub fn solve_backward(lower: MatRef<f64>, diagonal: Diagonal, vector: &mut [f64]) {
    dispatch!(cpu => for first in (0..lower.ncols()).step_by(LANES).rev() {
        let (own, later) = vector[first..].split_at_mut(LANES.min(lower.ncols() - first));
        if let Some(columns) = below_block(lower, first) {
            let (mut sums, (lines, rest)) = ([simd::splat(cpu, 0.0); LANES], later.as_chunks::<LANES>());
            for (line, values) in lines.iter().enumerate() {
                for k in 0..LANES {
                    sums[k] = simd::load(cpu, &simd::lines(columns[k])[line]).mul_add(simd::load(cpu, values), sums[k]);
                }
            }
            let [a, b, c, d, e, f, g, h] = sums;
            let mut totals = [simd::totals([a, b, c, d]), simd::totals([e, f, g, h])];
            for (i, value) in (lines.len() * LANES..).zip(rest) {
                (0..LANES).for_each(|k| totals[k / 4][k % 4] += columns[k][i] * value);
            }
            own.iter_mut().zip(totals.as_flattened()).for_each(|(own, total)| *own -= total);
        }
        for k in (0..own.len()).rev() {
            let column = &linalg::column(lower, first + k)[first..][..own.len()];
            own[k] = diagonal.divide((k + 1..own.len()).rfold(own[k], |rest, i| rest - column[i] * own[i]), column[k]);
        }
    });
}

/// `L^-T`: for the factor of `H`, a `B` with `B' H B = I`.
pub fn inverse_transposed(lower: MatRef<f64>) -> Mat<f64> {
    let mut upper = Mat::zeros(lower.nrows(), lower.nrows());
    invert_lower_triangular(upper.as_mut().transpose_mut(), lower, Par::Seq);
    upper
}

/// About the least eigenvalue of `L L'`, erring high: two rounds of inverse iteration, or a pivot if one is smaller.
pub fn weakest_curvature(lower: MatRef<f64>) -> f64 {
    let size = lower.nrows();
    let mut vector: Vec<f64> = (0..size as u64).map(|j| hash(0, j) as i64 as f64 * 1e-19).collect();
    solve_forward(lower, Diagonal::Stored, &mut vector);
    solve_backward(lower, Diagonal::Stored, &mut vector);
    solve_forward(lower, Diagonal::Stored, &mut vector);
    let before = simd::dot(&vector, &vector);
    solve_backward(lower, Diagonal::Stored, &mut vector);
    let estimate = before / simd::dot(&vector, &vector);
    (0..size).map(|j| lower[(j, j)].powi(2)).fold(if size == 0 { 1.0 } else { estimate.max(0.0) }, f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::simd::tests::assert_levels_agree;

    /// `5 I + u u'`, whose least eigenvalue is 5, and `u`.
    fn spiked(size: usize) -> (Mat<f64>, Vec<f64>) {
        let spike: Vec<f64> = (0..size as u64).map(|j| (hash(4, j) % 7) as f64 - 3.0).collect();
        (
            Mat::from_fn(size, size, |i, j| if i < j { 0.0 } else { spike[i] * spike[j] + 5.0 * f64::from(i == j) }),
            spike,
        )
    }

    #[test]
    fn factors_of_every_size_solve_their_equations_and_are_zero_above_the_diagonal() {
        for size in [2, 7, 8, 9, 16, 23, 191, 192, 301] {
            assert_levels_agree(1e-10, || {
                let (mut lower, spike) = spiked(size);
                assert!(factorise(lower.as_mut(), &Team::alone()).unwrap());
                assert!((0..size).all(|j| (0..j).all(|i| lower[(i, j)] == 0.0)));
                assert!((weakest_curvature(lower.as_ref()) / 5.0 - 1.0).abs() < 0.5);
                let mut solution = spike.clone();
                solve_forward(lower.as_ref(), Diagonal::Stored, &mut solution);
                solve_backward(lower.as_ref(), Diagonal::Stored, &mut solution);
                let eigenvalue = 5.0 + simd::dot(&spike, &spike);
                assert!(solution.iter().zip(&spike).all(|(x, u)| (x * eigenvalue - u).abs() < 1e-9));
                solution
            });
        }
    }

    #[test]
    fn a_negative_pivot_is_noticed_in_any_block() {
        for place in [0, 100, 300] {
            let mut matrix = spiked(301).0;
            matrix[(place, place)] = -1.0;
            assert!(!factorise(matrix.as_mut(), &Team::alone()).unwrap());
        }
    }
}
