//! A curvature matrix plus a diagonal prior, kept as `L D L'` so that adding a row or solving costs `columns^2`.

use super::Field;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, Cpu, LANES, SimdBase, SimdFloat, Tail, dispatch};
use crate::linalg::cholesky::{self, Diagonal};
use crate::linalg::gram::{Gram, Precision};
use crate::linalg::{self, Mat, MatMut, MatRef};

/// A column with less than this on the diagonal has not moved yet.
const NOTHING: f64 = 1e-305;

#[derive(Clone)]
pub struct Factor {
    size: usize,
    /// By padded columns. While factored, `L` below its unit diagonal, and zeros elsewhere. Otherwise the lower
    /// triangle of the plain matrix, which is the faster form to add many rows to.
    lower: Buffer,
    pivots: Vec<f64>,
    /// The prior that the factors include.
    prior: Vec<f64>,
    /// 1 or 0.
    is_factored: [f64; 1],
}

impl Factor {
    pub fn zeros(size: usize) -> Self {
        let lower = simd::zeros(size * simd::padded(size));
        Self { size, lower, pivots: vec![0.0; size], prior: vec![0.0; size], is_factored: [0.0] }
    }

    /// `factor * matrix`.
    pub fn of(matrix: &Mat<f64>, factor: f64) -> Self {
        let mut own = Self::zeros(matrix.nrows());
        for (j, column) in own.lower.chunks_exact_mut(simd::padded(own.size)).enumerate() {
            simd::add_scaled(&mut column[j..], factor, &matrix.col_as_slice(j)[j..]);
        }
        own
    }

    pub fn fields(&mut self) -> [Field<'_>; 4] {
        [
            Field::padded("lower", &mut self.lower, self.size, simd::padded(self.size)),
            Field::new("pivots", &mut self.pivots),
            Field::new("factored_prior", &mut self.prior),
            Field::new("is_factored", &mut self.is_factored),
        ]
    }

    pub fn is_factored(&self) -> bool {
        self.is_factored[0] != 0.0
    }

    fn matrix(&mut self) -> MatMut<'_, f64> {
        MatMut::from_column_major_slice_with_stride_mut(&mut self.lower, self.size, self.size, simd::padded(self.size))
    }

    /// Multiplies the matrix, and the prior in it, by `retention`.
    pub fn fade(&mut self, retention: f64) {
        if retention < 1.0 {
            let values = if self.is_factored() { &mut self.pivots[..] } else { &mut self.lower[..] };
            values.iter_mut().chain(&mut self.prior).for_each(|value| *value *= retention);
        }
    }

    /// The plain matrix's columns, from the diagonal down.
    pub fn plain_columns(&mut self) -> Vec<&mut [f64]> {
        debug_assert!(!self.is_factored());
        linalg::lower_columns(self.matrix())
    }

    /// Adds `weight * row row'` to the factors by square-root-free Givens rotations. `row` is padded, and used up.
    #[inline(always)]
    pub fn add_row<C: Cpu>(&mut self, cpu: C, mut weight: f64, row: &mut [f64]) {
        let row = simd::lines_mut(row);
        for (j, column) in self.lower.chunks_exact_mut(simd::padded(self.size)).enumerate() {
            let entry = row[j / LANES][j % LANES];
            let pivot = self.pivots[j] + weight * entry * entry;
            if entry == 0.0 || pivot < NOTHING {
                continue;
            }
            let inverse = pivot.recip();
            let (kept, gained) = (self.pivots[j] * inverse, weight * entry * inverse);
            (self.pivots[j], weight) = (pivot, weight * kept);
            // In the first vector, the lanes up to the diagonal are finished with.
            let mut done = Some(Tail::of(cpu, j + 1));
            for (old, rest) in simd::lines_mut(column)[j / LANES..].iter_mut().zip(&mut row[j / LANES..]) {
                let (l, x) = (simd::load(cpu, old), simd::load(cpu, rest));
                l.mul_add(-entry, x).store_array(rest);
                done.take().map_or(x, |done| done.clear(x)).mul_add(gained, l * kept).store_array(old);
            }
        }
    }

    /// Back to the plain matrix, without the prior.
    pub fn expand(&mut self, team: &Team) -> Result<()> {
        /// The columns of `L` go this many at a time, so that most of its zeros are skipped.
        const STEP: usize = 64;
        if !self.is_factored() {
            return Ok(());
        }
        let (size, width) = (self.size, simd::padded(self.size));
        let (mut roots, mut gram) =
            (std::mem::replace(&mut self.lower, simd::zeros(size * width)), Gram::new(Precision::Double));
        for (j, column) in roots.chunks_exact_mut(width).enumerate() {
            let root = self.pivots[j].sqrt();
            column[j] = 1.0;
            column[j..].iter_mut().for_each(|value| *value *= root);
            self.lower[j * width + j] = -std::mem::take(&mut self.prior[j]);
        }
        self.is_factored = [0.0];
        let rows = MatRef::from_row_major_slice_with_stride(&roots, size, size, width);
        (0..size).step_by(STEP).try_for_each(|j| {
            let corner = linalg::lower_columns(self.matrix().submatrix_mut(j, j, size - j, size - j));
            gram.add(corner, 1.0, rows.submatrix(j, j, STEP.min(size - j), size - j), team)
        })
    }

    /// Makes the factors include a prior near `wanted`. The prior drifts with every row, and following it exactly would
    /// cost `columns^3` each time.
    pub fn follow_prior(&mut self, wanted: &[f64], team: &Team) -> Result<()> {
        const DRIFT: f64 = 0.25;
        let is_stale = |(have, want): (&f64, &f64)| (want - have).abs() > DRIFT * have;
        if !self.is_factored() {
            return self.factorise(wanted, team);
        }
        if !self.prior.iter().zip(wanted).fold(false, |any, pair| any | is_stale(pair)) {
            return Ok(());
        }
        let stale: Vec<usize> = (0..self.size).filter(|&j| is_stale((&self.prior[j], &wanted[j]))).collect();
        if stale.len() > 1 + self.size / 16 || stale.iter().any(|&j| wanted[j] < self.prior[j]) {
            self.expand(team)?;
            return self.factorise(wanted, team);
        }
        for j in stale {
            let mut unit = vec![0.0; simd::padded(self.size)];
            unit[j] = 1.0;
            let more = wanted[j] - std::mem::replace(&mut self.prior[j], wanted[j]);
            dispatch!(cpu => self.add_row(cpu, more, &mut unit));
        }
        Ok(())
    }

    fn factorise(&mut self, prior: &[f64], team: &Team) -> Result<()> {
        let (size, plain) = (self.size, self.lower.clone());
        let width = simd::padded(size);
        let diagonal: Vec<f64> = (0..size).map(|j| plain[j * width + j].max(0.0) + prior[j]).collect();
        // The prior all but rules out failure. If rounding wins anyway, a little more on the diagonal ends it.
        for padding in [0.0, 1e-11, 1e-8, 1e-4, 1.0, size as f64] {
            self.lower.copy_from_slice(&plain);
            (0..size).for_each(|j| {
                self.lower[j * width + j] = if diagonal[j] < NOTHING { 1.0 } else { diagonal[j] * (1.0 + padding) }
            });
            if cholesky::factorise(self.matrix(), team)? {
                break;
            }
        }
        for (j, column) in self.lower.chunks_exact_mut(width).enumerate() {
            let (root, is_live, per_root) = (column[j], diagonal[j] >= NOTHING, column[j].recip());
            self.pivots[j] = if is_live { root * root } else { 0.0 };
            column[..=j].fill(0.0);
            // Long-forgotten correlations go to zero before they become subnormal, which is slow on many CPUs.
            column[j..]
                .iter_mut()
                .for_each(|value| *value = if is_live && value.abs() > 1e-200 { *value * per_root } else { 0.0 });
        }
        self.prior.copy_from_slice(prior);
        self.is_factored = [1.0];
        Ok(())
    }

    /// Adds `(matrix + prior)^-1 residual` to `solution`. The factors hold a slightly different prior, so this goes in
    /// rounds, and leaves in `residual` what is not yet solved for: at most `tolerance` of what there was to gain.
    #[inline(always)]
    pub fn solve(&self, prior: &[f64], tolerance: f64, residual: &mut [f64], solution: &mut [f64]) {
        const MOST_ROUNDS: usize = 8;
        let (size, mut first_energy) = (self.size, None);
        let lower = MatRef::from_column_major_slice_with_stride(&self.lower, size, size, simd::padded(size));
        let (residual, per_pivot) =
            (&mut residual[..size], |value: f64, pivot: f64| if pivot < NOTHING { 0.0 } else { value / pivot });
        let energy = |values: &[f64]| {
            values.iter().zip(&self.pivots).map(|(&value, &pivot)| value * per_pivot(value, pivot)).sum::<f64>()
        };
        for _ in 0..MOST_ROUNDS {
            cholesky::solve_forward(lower, Diagonal::Ones, residual);
            let first = *first_energy.get_or_insert_with(|| energy(residual));
            residual.iter_mut().zip(&self.pivots).for_each(|(value, &pivot)| *value = per_pivot(*value, pivot));
            cholesky::solve_backward(lower, Diagonal::Ones, residual);
            for j in 0..size {
                solution[j] += residual[j];
                residual[j] *= self.prior[j] - prior[j];
            }
            if energy(residual) <= tolerance * first {
                break;
            }
        }
    }
}
