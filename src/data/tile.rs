//! A few rows in cache, and the kernels over them. Every kernel sees the rows with their centre subtracted.

use std::ops::Range;

use super::Centre;
use crate::linalg::{self, MatMut, MatRef};
use crate::simd::{self, Cpu, LANES, Lanes, SimdBase, SimdFloat, Tail, dispatch};

#[derive(Clone, Copy)]
pub enum Tile<'a> {
    Dense(DenseTile<'a>),
    Sparse(SparseTile<'a>),
}

/// Rows are read in whole vectors, so a row's last one may run into whatever follows it. Kernels mask that off.
#[derive(Clone, Copy)]
pub struct DenseTile<'a> {
    /// Holds at least `(rows - 1) * stride + padded(columns)` values.
    values: &'a [f64],
    stride: usize,
    rows: usize,
    columns: usize,
    centre: &'a [[f64; LANES]],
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
            Self::Dense(tile) => tile.rows,
            Self::Sparse(tile) => tile.rows(),
        }
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        match self {
            Self::Dense(tile) => tile.columns,
            Self::Sparse(tile) => tile.columns,
        }
    }

    #[inline(always)]
    pub fn slice(self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows());
        match self {
            Self::Dense(tile) => {
                Self::Dense(DenseTile { values: &tile.values[rows.start * tile.stride..], rows: rows.len(), ..tile })
            }
            Self::Sparse(tile) => Self::Sparse(SparseTile { starts: &tile.starts[rows.start..=rows.end], ..tile }),
        }
    }

    #[inline(always)]
    pub fn for_each_entry(self, row: usize, mut visit: impl FnMut(usize, f64)) {
        match self {
            Self::Dense(tile) => (0..tile.columns).for_each(|j| visit(j, tile.at(row, j))),
            Self::Sparse(tile) => tile.row(row).entries().for_each(|(j, value)| visit(j, value)),
        }
    }

    /// `margins[i] = x_i . coef + intercept`, with `coef` padded. A row's result does not depend on its place.
    #[inline(always)]
    pub fn margins<C: Cpu>(self, cpu: C, coef: &[f64], intercept: f64, margins: &mut [f64]) {
        match self {
            Self::Dense(tile) => tile.margins(cpu, coef, intercept, margins),
            Self::Sparse(tile) => {
                for (i, margin) in margins.iter_mut().enumerate() {
                    *margin = tile.row(i).dot(coef) + intercept;
                }
            }
        }
    }

    /// `sum += factors[i] * x_i` over the rows, with `sum` padded.
    #[inline(always)]
    pub fn accumulate<C: Cpu>(self, cpu: C, factors: &[f64], sum: &mut [f64]) {
        match self {
            Self::Dense(tile) => tile.accumulate::<C, false>(cpu, factors, sum, &mut []),
            Self::Sparse(tile) => factors.iter().enumerate().for_each(|(i, &factor)| tile.row(i).add_to(sum, factor)),
        }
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

    /// Adds each row's weight to the columns where it is not zero, before `centre` was subtracted.
    #[inline(always)]
    pub fn add_nonzero_weights(self, centre: &Centre, weights: &[f64], sums: &mut [f64]) {
        for (i, &weight) in weights.iter().enumerate() {
            match self {
                Self::Dense(tile) => {
                    let row = sums.iter_mut().zip(&tile.values[i * tile.stride..]);
                    row.for_each(|(sum, &value)| *sum += if value != 0.0 { weight } else { 0.0 });
                }
                Self::Sparse(tile) => {
                    let row = tile.row(i).entries();
                    row.for_each(|(j, value)| sums[j] += if value != -centre.at(j) { weight } else { 0.0 });
                }
            }
        }
    }

    /// `sum += factor * x_row`, with `sum` padded.
    #[inline(always)]
    pub fn add_row<C: Cpu>(self, cpu: C, row: usize, factor: f64, sum: &mut [f64]) {
        match self {
            Self::Dense(tile) => {
                let (sum, last) = (&mut simd::lines_mut(sum)[..tile.lines()], tile.lines() - 1);
                for line in 0..last {
                    let x = tile.load(cpu, row, line) - tile.centre(cpu, line);
                    x.mul_add(factor, simd::load(cpu, &sum[line])).store_array(&mut sum[line]);
                }
                let x = Tail::of(cpu, tile.columns).keep(tile.load(cpu, row, last) - tile.centre(cpu, last));
                x.mul_add(factor, simd::load(cpu, &sum[last])).store_array(&mut sum[last]);
            }
            Self::Sparse(tile) => tile.row(row).add_to(sum, factor),
        }
    }

    #[inline(always)]
    pub fn squared_norm<C: Cpu>(self, cpu: C, row: usize) -> f64 {
        match self {
            Self::Dense(tile) => {
                let last = tile.lines() - 1;
                let x = Tail::of(cpu, tile.columns).keep(tile.load(cpu, row, last) - tile.centre(cpu, last));
                let mut sum = x * x;
                for line in 0..last {
                    let x = tile.load(cpu, row, line) - tile.centre(cpu, line);
                    sum = x.mul_add(x, sum);
                }
                sum.reduce_sum()
            }
            Self::Sparse(tile) => simd::dot_on(cpu, tile.row(row).values, tile.row(row).values),
        }
    }

    /// Adds `basis' x_i` to column `i` of `out`. `basis_by_row` is the basis transposed, so a row of it is contiguous.
    pub fn project(self, basis_by_row: MatRef<f64>, mut out: MatMut<f64>, room: &mut Vec<f64>) {
        match self {
            Self::Dense(tile) => linalg::add_product(out, 1.0, basis_by_row, tile.matrix(room).transpose()),
            Self::Sparse(tile) => dispatch!(cpu => for i in 0..tile.rows() {
                let out = linalg::column_mut(out.as_mut(), i);
                for (j, value) in tile.row(i).entries() {
                    simd::add_scaled_on(cpu, out, value, linalg::column(basis_by_row, j));
                }
            }),
        }
    }

    /// The transpose of [`Self::project`]: `sum += factors * X`, where `factors` has a column for each row.
    pub fn back_project(self, factors: MatRef<f64>, mut sum: MatMut<f64>, room: &mut Vec<f64>) {
        match self {
            Self::Dense(tile) => linalg::add_product(sum, 1.0, factors, tile.matrix(room)),
            Self::Sparse(tile) => dispatch!(cpu => for i in 0..tile.rows() {
                for (j, value) in tile.row(i).entries() {
                    simd::add_scaled_on(cpu, linalg::column_mut(sum.as_mut(), j), value, linalg::column(factors, i));
                }
            }),
        }
    }
}

impl<'a> DenseTile<'a> {
    /// `None` if `values` ends inside the last row's last vector.
    pub(super) fn new(
        values: &'a [f64],
        stride: usize,
        rows: usize,
        columns: usize,
        centre: &'a [f64],
    ) -> Option<Self> {
        let needed =
            rows.checked_sub(1).map_or(Some(0), |last| last.checked_mul(stride)?.checked_add(simd::padded(columns)));
        (values.len() >= needed?).then_some(Self { values, stride, rows, columns, centre: simd::lines(centre) })
    }

    pub fn packed(values: &'a [f64], rows: usize, columns: usize) -> Self {
        Self::new(values, simd::padded(columns), rows, columns, &[]).expect("packed rows are padded")
    }

    pub(super) fn centred(self, centre: &'a [f64]) -> Self {
        Self { centre: simd::lines(centre), ..self }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    /// A row of a [`Packed`](super::Packed) tile, with its padding.
    #[inline(always)]
    pub fn packed_row(self, row: usize) -> &'a [f64] {
        debug_assert!(self.centre.is_empty() && self.stride == simd::padded(self.columns));
        &self.values[row * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub(super) fn at(self, row: usize, column: usize) -> f64 {
        self.values[row * self.stride + column] - self.centre.as_flattened().get(column).unwrap_or(&0.0)
    }

    #[inline(always)]
    fn lines(self) -> usize {
        self.columns.div_ceil(LANES)
    }

    #[inline(always)]
    fn address(self, row: usize, line: usize) -> *const f64 {
        self.values.as_ptr().wrapping_add(row * self.stride + line * LANES)
    }

    /// The compiler can drop this assertion from the kernels' loops, which it cannot do with a slice's own.
    #[inline(always)]
    fn load<C: Cpu>(self, cpu: C, row: usize, line: usize) -> Lanes<C> {
        assert!(row < self.rows && line < self.lines());
        // SAFETY: the vector ends by `(rows - 1) * stride + padded(columns)`. `new` checked that `values` is that
        // long, and `slice` only narrows the rows. `[f64; 8]` is aligned like `f64`.
        simd::load(cpu, unsafe { &*self.address(row, line).cast() })
    }

    #[inline(always)]
    fn centre<C: Cpu>(self, cpu: C, line: usize) -> Lanes<C> {
        simd::load(cpu, self.centre.get(line).unwrap_or(&[0.0; LANES]))
    }

    /// Four rows at a time share each load of `coef`. This is the kernel that first touches a borrowed tile, so it
    /// also asks memory for the next one.
    #[inline(always)]
    fn margins<C: Cpu>(self, cpu: C, coef: &[f64], intercept: f64, margins: &mut [f64]) {
        let (coef, last, tail) = (&simd::lines(coef)[..self.lines()], self.lines() - 1, Tail::of(cpu, self.columns));
        let (last_coef, last_centre) = (simd::load(cpu, &coef[last]), self.centre(cpu, last));
        for (group, margins) in margins[..self.rows].chunks_mut(4).enumerate() {
            let (mut rows, mut sums) = ([0; 4], [simd::splat(cpu, 0.0); 4]);
            for i in 0..4 {
                rows[i] = (4 * group + i).min(self.rows - 1);
            }
            for line in 0..last {
                let (coef, centre) = (simd::load(cpu, &coef[line]), self.centre(cpu, line));
                for i in 0..4 {
                    simd::prefetch(self.address(rows[i] + self.rows, line));
                    sums[i] = (self.load(cpu, rows[i], line) - centre).mul_add(coef, sums[i]);
                }
            }
            for i in 0..4 {
                simd::prefetch(self.address(rows[i] + self.rows, last));
                sums[i] = tail.keep(self.load(cpu, rows[i], last) - last_centre).mul_add(last_coef, sums[i]);
            }
            let totals = simd::totals(sums);
            match <&mut [f64; 4]>::try_from(&mut *margins) {
                Ok(margins) => (0..4).for_each(|i| margins[i] = totals[i] + intercept),
                Err(_) => margins.iter_mut().zip(totals).for_each(|(margin, total)| *margin = total + intercept),
            }
        }
    }

    /// Goes down one vector of columns at a time, so that the sums stay in registers.
    #[inline(always)]
    fn accumulate<C: Cpu, const SQUARES: bool>(self, cpu: C, factors: &[f64], first: &mut [f64], second: &mut [f64]) {
        let (fours, rest) = factors[..self.rows].as_chunks::<4>();
        for line in 0..self.lines() {
            let centre = self.centre(cpu, line);
            let mut sums = [[simd::splat(cpu, 0.0); 4]; 2];
            macro_rules! add {
                ($i:expr, $row:expr, $factor:expr) => {
                    let x = self.load(cpu, $row, line) - centre;
                    sums[0][$i] = x.mul_add($factor, sums[0][$i]);
                    if SQUARES {
                        sums[1][$i] = (x * $factor).mul_add(x, sums[1][$i]);
                    }
                };
            }
            for (group, factors) in fours.iter().enumerate() {
                for i in 0..4 {
                    add!(i, 4 * group + i, factors[i]);
                }
            }
            for (i, &factor) in rest.iter().enumerate() {
                add!(0, 4 * fours.len() + i, factor);
            }
            let tail = Tail::of(cpu, self.columns.min((line + 1) * LANES));
            for (out, [a, b, c, d]) in [&mut *first, &mut *second].into_iter().zip(sums).take(1 + usize::from(SQUARES))
            {
                let out = &mut simd::lines_mut(out)[line];
                (simd::load(cpu, out) + tail.keep((a + b) + (c + d))).store_array(out);
            }
        }
    }

    /// The centred rows as a matrix, copied into `room` if there is a centre to subtract.
    fn matrix<'r>(self, room: &'r mut Vec<f64>) -> MatRef<'r, f64>
    where
        'a: 'r,
    {
        if self.centre.is_empty() {
            return MatRef::from_row_major_slice_with_stride(self.values, self.rows, self.columns, self.stride);
        }
        let width = simd::padded(self.columns);
        room.clear();
        room.resize(self.rows * width, 0.0);
        dispatch!(cpu => for (i, row) in room.chunks_exact_mut(width).enumerate() {
            Tile::Dense(self).add_row(cpu, i, 1.0, row);
        });
        MatRef::from_row_major_slice_with_stride(room, self.rows, self.columns, width)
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
