//! The SIMD kernels over dense rows. [`Tile`](super::Tile) says what each computes.

use std::ops::Range;

use super::tile::digest_term;
use crate::base::simd::{self, Cpu, LANES, Lanes, SimdBase, SimdFloat, Tail, dispatch};
use crate::linalg::MatRef;

/// In values. Enough to keep memory busy while a tile's second kernel runs.
const PREFETCH_DISTANCE: usize = 768;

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

    pub(super) fn packed(values: &'a [f64], rows: usize, columns: usize, centre: &'a [f64]) -> Self {
        Self::new(values, simd::padded(columns), rows, columns, centre).expect("packed rows are padded")
    }

    #[inline(always)]
    pub(super) fn slice(self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows);
        Self { values: &self.values[rows.start * self.stride..], rows: rows.len(), ..self }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        self.columns
    }

    /// A row of a [`Packed`](super::Packed) tile, with its padding.
    #[inline(always)]
    pub fn packed_row(self, row: usize) -> &'a [f64] {
        debug_assert!(self.centre.is_empty() && self.stride == simd::padded(self.columns));
        &self.values[row * self.stride..][..self.stride]
    }

    /// A row before its centre is subtracted.
    #[inline(always)]
    pub fn stored_row(self, row: usize) -> &'a [f64] {
        &self.values[row * self.stride..][..self.columns]
    }

    /// One vector of such a row. The last may run into whatever follows the row.
    #[inline(always)]
    pub fn stored_line<C: Cpu>(self, cpu: C, row: usize, line: usize) -> Lanes<C> {
        self.load::<C, 1>(cpu, row, line, simd::splat(cpu, 0.0))[0]
    }

    /// The values before their centre is subtracted, if they lie in one stretch but for padding.
    #[inline(always)]
    pub(super) fn stored(self) -> Option<&'a [f64]> {
        (self.stride <= simd::padded(self.columns))
            .then(|| &self.values[..(self.rows - 1) * self.stride + self.columns])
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

    /// One centred vector from each of `N` rows. The compiler can lift this assertion out of the kernels' loops, which it
    /// cannot do with a slice's own checks.
    #[inline(always)]
    fn load<C: Cpu, const N: usize>(self, cpu: C, first_row: usize, line: usize, centre: Lanes<C>) -> [Lanes<C>; N] {
        assert!(N <= self.rows && first_row <= self.rows - N && line < self.lines());
        let mut vectors = [centre; N];
        for i in 0..N {
            // SAFETY: the vector ends by `(rows - 1) * stride + padded(columns)`. `new` checked that `values` is that
            // long, and `slice` only narrows the rows. `[f64; 8]` is aligned like `f64`.
            vectors[i] = simd::load(cpu, unsafe { &*self.address(first_row + i, line).cast() }) - centre;
        }
        vectors
    }

    #[inline(always)]
    fn centre<C: Cpu>(self, cpu: C, line: usize) -> Lanes<C> {
        simd::load(cpu, self.centre.get(line).unwrap_or(&[0.0; LANES]))
    }

    /// One row's centred vector, with nothing in it from past the row's end.
    #[inline(always)]
    fn load_one<C: Cpu>(self, cpu: C, row: usize, line: usize, tail: Tail<C>) -> Lanes<C> {
        let [x] = self.load(cpu, row, line, self.centre(cpu, line));
        if line + 1 == self.lines() { tail.keep(x) } else { x }
    }

    #[inline(always)]
    pub(super) fn margins<C: Cpu>(self, cpu: C, coef: &[f64], intercept: f64, margins: &mut [f64]) {
        let (coef, tail) = (&simd::lines(coef)[..self.lines()], Tail::of(cpu, self.columns));
        let (fours, rest) = margins[..self.rows].as_chunks_mut::<4>();
        for (group, margins) in fours.iter_mut().enumerate() {
            let totals = simd::totals(self.products(cpu, 4 * group, coef, tail));
            for i in 0..4 {
                margins[i] = totals[i] + intercept;
            }
        }
        for (i, margin) in rest.iter_mut().enumerate() {
            let [products] = self.products(cpu, 4 * fours.len() + i, coef, tail);
            *margin = simd::totals([products; 4])[0] + intercept;
        }
    }

    /// The rows share each load of `coef`. This is the first to touch a borrowed tile, so it also asks memory for what
    /// follows, in the order of its addresses.
    #[inline(always)]
    fn products<C: Cpu, const N: usize>(
        self,
        cpu: C,
        first_row: usize,
        coef: &[[f64; LANES]],
        tail: Tail<C>,
    ) -> [Lanes<C>; N] {
        let (last, mut later) = (self.lines() - 1, self.address(first_row + N, 0).wrapping_add(PREFETCH_DISTANCE));
        let mut sums: [_; N] = self.load(cpu, first_row, last, self.centre(cpu, last));
        for i in 0..N {
            simd::prefetch(later);
            (sums[i], later) = (tail.keep(sums[i]) * simd::load(cpu, &coef[last]), later.wrapping_add(LANES));
        }
        for line in 0..last {
            let x: [_; N] = self.load(cpu, first_row, line, self.centre(cpu, line));
            for i in 0..N {
                simd::prefetch(later);
                (sums[i], later) = (x[i].mul_add(simd::load(cpu, &coef[line]), sums[i]), later.wrapping_add(LANES));
            }
        }
        sums
    }

    /// Goes down one vector of columns at a time, so that the sums stay in registers.
    #[inline(always)]
    pub(super) fn accumulate<C: Cpu, const SQUARES: bool>(
        self,
        cpu: C,
        factors: &[f64],
        first: &mut [f64],
        second: &mut [f64],
    ) {
        #[inline(always)]
        fn add<C: Cpu, const N: usize, const SQUARES: bool>(
            sums: &mut [[Lanes<C>; 4]; 2],
            x: [Lanes<C>; N],
            factors: &[f64; N],
        ) {
            for i in 0..N {
                sums[0][i] = x[i].mul_add(factors[i], sums[0][i]);
                if SQUARES {
                    sums[1][i] = (x[i] * factors[i]).mul_add(x[i], sums[1][i]);
                }
            }
        }
        #[inline(always)]
        fn store<C: Cpu>(cpu: C, [a, b, c, d]: [Lanes<C>; 4], tail: Tail<C>, out: &mut [f64; LANES]) {
            (simd::load(cpu, out) + tail.keep((a + b) + (c + d))).store_array(out);
        }
        let (fours, rest) = factors[..self.rows].as_chunks::<4>();
        let (whole, last_tail) = (Tail::of(cpu, LANES), Tail::of(cpu, self.columns));
        for line in 0..self.lines() {
            let (centre, mut sums) = (self.centre(cpu, line), [[simd::splat(cpu, 0.0); 4]; 2]);
            for (group, factors) in fours.iter().enumerate() {
                add::<C, 4, SQUARES>(&mut sums, self.load(cpu, 4 * group, line, centre), factors);
            }
            for (i, &factor) in rest.iter().enumerate() {
                add::<C, 1, SQUARES>(&mut sums, self.load(cpu, 4 * fours.len() + i, line, centre), &[factor]);
            }
            let tail = if line + 1 == self.lines() { last_tail } else { whole };
            store(cpu, sums[0], tail, &mut simd::lines_mut(first)[line]);
            if SQUARES {
                store(cpu, sums[1], tail, &mut simd::lines_mut(second)[line]);
            }
        }
    }

    #[inline(always)]
    pub(super) fn scatter<C: Cpu, const N: usize, const REPLACE: bool>(
        self,
        cpu: C,
        targets: impl Fn(usize) -> [(usize, f64); N],
        panel: &mut [f64],
        width: usize,
    ) {
        #[inline(always)]
        fn put<C: Cpu, const REPLACE: bool>(cpu: C, x: Lanes<C>, factor: f64, out: &mut [f64; LANES]) {
            if REPLACE { x * factor } else { x.mul_add(factor, simd::load(cpu, out)) }.store_array(out);
        }
        // The 1 follows the columns: in their last vector, or if that is full, in one of its own.
        let (panel, full, tail) = (simd::lines_mut(panel), self.columns / LANES, Tail::of(cpu, self.columns));
        let mut one = [0.0; LANES];
        one[self.columns % LANES] = 1.0;
        let one = simd::load(cpu, &one);
        if full >= 4 {
            for row in 0..self.rows {
                let targets = targets(row);
                for line in 0..full {
                    simd::prefetch(self.address(row, line).wrapping_add(PREFETCH_DISTANCE));
                    let [x] = self.load(cpu, row, line, self.centre(cpu, line));
                    for (slot, factor) in targets {
                        put::<C, REPLACE>(cpu, x, factor, &mut panel[slot * (width / LANES) + line]);
                    }
                }
            }
        }
        // Narrow rows go down the columns, which saves starting a loop for each row.
        for line in if full >= 4 { full } else { 0 }..=full {
            let (tail, one) = if line == full { (tail, one) } else { (Tail::of(cpu, LANES), simd::splat(cpu, 0.0)) };
            let centre = self.centre(cpu, line);
            for row in 0..self.rows {
                simd::prefetch(self.address(row, line).wrapping_add(2 * PREFETCH_DISTANCE));
                let x = if line < self.lines() {
                    tail.keep(self.load::<C, 1>(cpu, row, line, centre)[0]) + one
                } else {
                    one
                };
                for (slot, factor) in targets(row) {
                    put::<C, REPLACE>(cpu, x, factor, &mut panel[slot * (width / LANES) + line]);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn write_row<C: Cpu>(self, cpu: C, row: usize, out: &mut [f64]) {
        let tail = Tail::of(cpu, self.columns);
        for (line, out) in simd::lines_mut(out)[..self.lines()].iter_mut().enumerate() {
            simd::prefetch(self.address(row, line).wrapping_add(PREFETCH_DISTANCE));
            self.load_one(cpu, row, line, tail).store_array(out);
        }
    }

    #[inline(always)]
    pub(super) fn squared_norm<C: Cpu>(self, cpu: C, row: usize) -> f64 {
        let (tail, mut sum) = (Tail::of(cpu, self.columns), simd::splat(cpu, 0.0));
        for line in 0..self.lines() {
            simd::prefetch(self.address(row, line).wrapping_add(PREFETCH_DISTANCE));
            let x = self.load_one(cpu, row, line, tail);
            sum = x.mul_add(x, sum);
        }
        sum.reduce_sum()
    }

    #[inline(always)]
    pub(super) fn digests<C: Cpu>(self, cpu: C, keys: &[u32], out: &mut [u64]) {
        let (tail, keys) = (Tail::of(cpu, self.columns), &keys.as_chunks::<LANES>().0[..self.lines()]);
        for (group, out) in out[..self.rows].chunks_mut(4).enumerate() {
            let mut sums = [simd::Words::splat(cpu, 0); 4];
            for (line, keys) in keys.iter().enumerate() {
                for i in 0..4 {
                    // A short last group repeats its last row.
                    let (row, mut terms) = ((4 * group + i).min(self.rows - 1), [0; LANES]);
                    simd::prefetch(self.address(row + 4, line).wrapping_add(PREFETCH_DISTANCE));
                    let values = self.load_one(cpu, row, line, tail).to_array();
                    for lane in 0..LANES {
                        terms[lane] = digest_term(values[lane], keys[lane]);
                    }
                    sums[i] += simd::Words::load_array(cpu, terms);
                }
            }
            // A copy of a known length is one store, and any other is a call.
            match (simd::totals(sums), out.len()) {
                (totals, 4) => out.copy_from_slice(&totals),
                (totals, len) => out.copy_from_slice(&totals[..len]),
            }
        }
    }

    /// Shows `visit` each column where the centred row is not zero, and its value there.
    #[inline(always)]
    pub(super) fn for_each_nonzero<C: Cpu>(self, cpu: C, row: usize, mut visit: impl FnMut(usize, f64)) {
        let tail = Tail::of(cpu, self.columns);
        // With a word of bits for 64 columns, the CPU mispredicts one loop's end and not eight.
        for first in (0..self.lines()).step_by(LANES) {
            let (mut bits, mut centred) = (0, [[0.0; LANES]; LANES]);
            for (line, out) in (first..self.lines()).zip(&mut centred) {
                simd::prefetch(self.address(row, line).wrapping_add(PREFETCH_DISTANCE));
                let x = self.load_one(cpu, row, line, tail);
                x.store_array(out);
                bits |= simd::nonzero_lanes(cpu, x) << ((line - first) * LANES);
            }
            while bits != 0 {
                let place = bits.trailing_zeros() as usize;
                visit(first * LANES + place, centred.as_flattened()[place]);
                bits &= bits - 1;
            }
        }
    }

    /// The centred rows as a matrix, copied into `scratch` if there is a centre to subtract.
    pub(super) fn matrix<'r>(self, scratch: &'r mut Vec<f64>) -> MatRef<'r, f64>
    where
        'a: 'r,
    {
        if self.centre.is_empty() {
            return MatRef::from_row_major_slice_with_stride(self.values, self.rows, self.columns, self.stride);
        }
        let width = simd::padded(self.columns);
        scratch.resize(self.rows * width, 0.0);
        dispatch!(cpu => for (row, out) in scratch.chunks_exact_mut(width).enumerate() {
            self.write_row(cpu, row, out);
        });
        MatRef::from_row_major_slice_with_stride(scratch, self.rows, self.columns, width)
    }
}
