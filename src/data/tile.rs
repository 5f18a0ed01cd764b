//! A few rows in cache, and the kernels over them. Every kernel sees the rows with their centre subtracted.

use std::ops::Range;

use super::DenseTile;
use crate::base::simd::{self, Cpu, dispatch};
use crate::base::theta::Theta;
use crate::linalg::{self, MatMut, MatRef};

#[derive(Clone, Copy)]
pub enum Tile<'a> {
    Dense(DenseTile<'a>),
    Sparse(SparseTile<'a>),
}

/// Every index is below `columns`, and the centre is already subtracted.
#[derive(Clone, Copy)]
pub struct SparseTile<'a> {
    pub(super) starts: &'a [usize],
    pub(super) indices: &'a [u32],
    pub(super) values: &'a [f64],
    pub(super) columns: usize,
}

#[derive(Clone, Copy)]
pub struct SparseRow<'a> {
    pub indices: &'a [u32],
    pub values: &'a [f64],
}

impl<'a> Tile<'a> {
    #[inline(always)]
    pub fn rows(self) -> usize {
        match self {
            Self::Dense(tile) => tile.rows(),
            Self::Sparse(tile) => tile.rows(),
        }
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        match self {
            Self::Dense(tile) => tile.columns(),
            Self::Sparse(tile) => tile.columns,
        }
    }

    #[inline(always)]
    pub fn slice(self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows());
        match self {
            Self::Dense(tile) => Self::Dense(tile.slice(rows)),
            Self::Sparse(tile) => Self::Sparse(SparseTile { starts: &tile.starts[rows.start..=rows.end], ..tile }),
        }
    }

    #[inline(always)]
    pub fn for_each_entry(self, row: usize, mut visit: impl FnMut(usize, f64)) {
        match self {
            Self::Dense(tile) => (0..tile.columns()).for_each(|j| visit(j, tile.at(row, j))),
            Self::Sparse(tile) => tile.row(row).entries().for_each(|(j, value)| visit(j, value)),
        }
    }

    #[inline(always)]
    pub fn for_each_nonzero<C: Cpu>(self, cpu: C, row: usize, mut visit: impl FnMut(usize, f64)) {
        match self {
            Self::Dense(tile) => tile.for_each_nonzero(cpu, row, visit),
            Self::Sparse(tile) => tile.row(row).entries().filter(|entry| entry.1 != 0.0).for_each(|(j, x)| visit(j, x)),
        }
    }

    /// `margins[i] = x_i . coef + intercept`, with `coef` padded. A row's result does not depend on its place.
    #[inline(always)]
    pub fn margins<C: Cpu>(self, cpu: C, coef: &[f64], intercept: f64, margins: &mut [f64]) {
        match self {
            Self::Dense(tile) => tile.margins(cpu, coef, intercept, margins),
            Self::Sparse(tile) => {
                for (i, margin) in margins.iter_mut().enumerate() {
                    let row = tile.row(i);
                    row.prefetch_later_entries();
                    *margin = row.dot(coef) + intercept;
                }
            }
        }
    }

    /// Adds `slopes[i] * (x_i, 1)` over the rows to one output of `gradient`.
    #[inline(always)]
    pub fn add_gradient<C: Cpu>(self, cpu: C, slopes: &[f64], gradient: &mut Theta, output: usize) {
        let sum = gradient.padded_mut(output);
        match self {
            Self::Dense(tile) => tile.accumulate::<C, false>(cpu, slopes, sum, &mut []),
            Self::Sparse(tile) => slopes.iter().enumerate().for_each(|(i, &slope)| tile.row(i).add_to(sum, slope)),
        }
        *gradient.intercept_mut(output) += simd::sum_on(cpu, slopes);
    }

    /// `first += weights[i] * x_i` and `second += weights[i] * x_i^2` over the rows, with both padded.
    #[inline(always)]
    pub fn add_moments<C: Cpu>(self, cpu: C, weights: &[f64], first: &mut [f64], second: &mut [f64]) {
        match self {
            Self::Dense(tile) => tile.accumulate::<C, true>(cpu, weights, first, second),
            Self::Sparse(tile) => {
                for (i, weight) in weights.iter().enumerate() {
                    for (j, value) in tile.row(i).entries() {
                        first[j] += weight * value;
                        second[j] += weight * value * value;
                    }
                }
            }
        }
    }

    /// `out = x_row`, with `out` padded.
    #[inline(always)]
    pub fn write_row<C: Cpu>(self, cpu: C, row: usize, out: &mut [f64]) {
        match self {
            Self::Dense(tile) => tile.write_row(cpu, row, out),
            Self::Sparse(tile) => {
                out.fill(0.0);
                tile.row(row).add_to(out, 1.0);
            }
        }
    }

    /// For each row `i` and each `(slot, factor)` in `targets(i)`, adds `factor * (x_i, 1)` to that row of `panel`, or
    /// with `REPLACE` puts it there. The panel's rows are padded to `width`.
    #[inline(always)]
    pub fn scatter<C: Cpu, const N: usize, const REPLACE: bool>(
        self,
        cpu: C,
        targets: impl Fn(usize) -> [(usize, f64); N],
        panel: &mut [f64],
        width: usize,
    ) {
        match self {
            Self::Dense(tile) => tile.scatter::<C, N, REPLACE>(cpu, targets, panel, width),
            Self::Sparse(tile) => {
                for (i, (slot, factor)) in (0..tile.rows()).flat_map(|i| targets(i).map(|target| (i, target))) {
                    let out = &mut panel[slot * width..][..width];
                    if REPLACE {
                        out.fill(0.0);
                    }
                    tile.row(i).add_to(out, factor);
                    out[tile.columns] += factor;
                }
            }
        }
    }

    #[inline(always)]
    pub fn squared_norm<C: Cpu>(self, cpu: C, row: usize) -> f64 {
        match self {
            Self::Dense(tile) => tile.squared_norm(cpu, row),
            Self::Sparse(tile) => simd::dot_on(cpu, tile.row(row).values, tile.row(row).values),
        }
    }

    /// At least the sum of the squared norms of rows that have no centre.
    #[inline(always)]
    pub fn bound_on_squares<C: Cpu>(self, cpu: C) -> f64 {
        let stored = match self {
            Self::Dense(tile) => tile.stored(),
            Self::Sparse(tile) => Some(&tile.values[tile.starts[0]..tile.starts[tile.rows()]]),
        };
        let Some(values) = stored else {
            let mut sum = 0.0;
            for i in 0..self.rows() {
                sum += self.squared_norm(cpu, i);
            }
            return sum;
        };
        simd::dot_on(cpu, values, values)
    }

    /// For each row, the wrapping sum of its [`digest_term`]s under the columns' `keys`, which are padded.
    #[inline(always)]
    pub fn digests<C: Cpu>(self, cpu: C, keys: &[u32], out: &mut [u64]) {
        match self {
            Self::Dense(tile) => tile.digests(cpu, keys, out),
            Self::Sparse(tile) => {
                for (i, out) in out.iter_mut().enumerate() {
                    *out = tile.row(i).entries().fold(0, |sum, (j, x)| sum.wrapping_add(digest_term(x, keys[j])));
                }
            }
        }
    }

    /// Adds `basis' x_i` to column `i` of `out`. `basis_by_row` is the basis transposed, so a row of it is contiguous.
    /// `is_lower` says that it is a lower triangle.
    pub fn project(self, basis_by_row: MatRef<f64>, is_lower: bool, mut out: MatMut<f64>, scratch: &mut Vec<f64>) {
        match self {
            Self::Dense(tile) if is_lower => {
                linalg::add_lower_product(out, basis_by_row, tile.matrix(scratch).transpose())
            }
            Self::Dense(tile) => linalg::add_product(out, 1.0, basis_by_row, tile.matrix(scratch).transpose()),
            Self::Sparse(tile) => dispatch!(cpu => for i in 0..tile.rows() {
                let out = linalg::column_mut(out.as_mut(), i);
                for (j, value) in tile.row(i).entries() {
                    simd::add_scaled_on(cpu, out, value, linalg::column(basis_by_row, j));
                }
            }),
        }
    }

    /// Adds `factors_i x_i'` over the rows to `out`, where `factors_i` is column `i` of `factors`.
    pub fn spread(self, factors: MatRef<f64>, mut out: MatMut<f64>, scratch: &mut Vec<f64>) {
        match self {
            Self::Dense(tile) => linalg::add_product(out, 1.0, factors, tile.matrix(scratch)),
            Self::Sparse(tile) => dispatch!(cpu => for i in 0..tile.rows() {
                for (j, value) in tile.row(i).entries() {
                    simd::add_scaled_on(cpu, linalg::column_mut(out.as_mut(), j), value, linalg::column(factors, i));
                }
            }),
        }
    }
}

impl<'a> SparseTile<'a> {
    #[inline(always)]
    pub fn rows(self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> SparseRow<'a> {
        let span = self.starts[row]..self.starts[row + 1];
        SparseRow { indices: &self.indices[span.clone()], values: &self.values[span] }
    }

    /// The column of every entry.
    #[inline(always)]
    pub fn indices(self) -> &'a [u32] {
        &self.indices[self.starts[0]..self.starts[self.rows()]]
    }
}

impl SparseRow<'_> {
    #[inline(always)]
    pub fn entries(self) -> impl Iterator<Item = (usize, f64)> + Clone {
        self.indices.iter().zip(self.values).map(|(&j, &value)| (j as usize, value))
    }

    #[inline(always)]
    fn prefetch_later_entries(self) {
        const AHEAD: usize = 2048;
        // A fixed count has no loop exit to mispredict. The hardware follows longer rows by itself.
        for line in 0..4 {
            simd::prefetch(self.indices.as_ptr().wrapping_add(AHEAD + 16 * line));
            simd::prefetch(self.values.as_ptr().wrapping_add(AHEAD + 16 * line));
            simd::prefetch(self.values.as_ptr().wrapping_add(AHEAD + 16 * line + 8));
        }
    }

    #[inline(always)]
    pub fn dot(self, coef: &[f64]) -> f64 {
        let ((index_pairs, last_index), (value_pairs, last_value)) =
            (self.indices.as_chunks::<2>(), self.values.as_chunks::<2>());
        let mut sums = [0.0; 2];
        for (indices, values) in index_pairs.iter().zip(value_pairs) {
            sums[0] += values[0] * coef[indices[0] as usize];
            sums[1] += values[1] * coef[indices[1] as usize];
        }
        for (&j, value) in last_index.iter().zip(last_value) {
            sums[0] += value * coef[j as usize];
        }
        sums[0] + sums[1]
    }

    #[inline(always)]
    pub fn add_to(self, sum: &mut [f64], factor: f64) {
        for (j, value) in self.entries() {
            sum[j] += factor * value;
        }
    }
}

/// Zero for a zero, so that it does not matter whether one is stored.
#[inline(always)]
pub(super) fn digest_term(value: f64, key: u32) -> u64 {
    u64::from((value.to_bits() ^ (value.to_bits() >> 32)) as u32) * u64::from(key)
}
