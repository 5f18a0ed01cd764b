//! Multiplies two bands of columns, in patches whose sums stay in registers.

use crate::base::simd::{self, Cpu, LANES, Real, SimdBase, SimdFloat};
use crate::data::Number;

/// The columns are cut into bands of this many vectors, so that two bands of a slab stay in cache.
pub const BAND: usize = 3;
/// In columns, at single precision.
const WIDEST_BAND: usize = BAND * 2 * LANES;

/// Some columns of a slab: `lines` vectors from `offset` on, in rows of `stride` values.
#[derive(Clone, Copy)]
pub struct Band<'a, T> {
    pub values: &'a [T],
    pub stride: usize,
    pub offset: usize,
    pub lines: usize,
    /// The number of its first column.
    pub first: usize,
    pub units: &'a [f64],
}

/// Copies the band that starts at column `first` of a slab. Single precision divides each column by its largest value.
#[inline(always)]
pub fn pack<C: Cpu, T: Real + Number>(
    cpu: C,
    slab: &[f64],
    width: usize,
    first: usize,
    units: &mut [f64],
    out: &mut [T],
) {
    let (stride, stored) = (out.len() / (slab.len() / width), units.len().min(width - first));
    let rows = slab.chunks_exact(width).map(|row| simd::lines(&row[first..][..stored]));
    if T::LANES > LANES {
        for (line, units) in simd::lines_mut(&mut units[..stored]).iter_mut().enumerate() {
            let mut largest = simd::splat(cpu, 1e-300);
            for row in rows.clone() {
                largest = largest.max(simd::load(cpu, &row[line]).abs());
            }
            largest.store_array(units);
        }
    }
    let mut factors = [1.0; WIDEST_BAND];
    factors.iter_mut().zip(&*units).for_each(|(factor, unit)| *factor = unit.recip());
    for (row, out) in rows.zip(out.chunks_exact_mut(stride)) {
        for ((line, factors), out) in row.iter().zip(simd::lines(&factors)).zip(out.as_chunks_mut().0) {
            T::store(simd::load(cpu, line) * simd::load(cpu, factors), out);
        }
    }
}

/// Adds the products of the columns of `across`, whose part of the triangle is `lower`, with those of `down`.
#[inline(always)]
pub fn add_bands<C: Cpu, T: Real + Number>(
    cpu: C,
    lower: &mut [&mut [f64]],
    factor: f64,
    across: Band<T>,
    down: Band<T>,
) {
    // A patch's sums must fit in the registers, and be enough to hide the latency of their additions.
    let (group, vectors) = if simd::has_wide_registers::<C>() { (8, BAND) } else { (6, 1) };
    for (g, lower) in lower.chunks_mut(group).enumerate() {
        let (j, last) = (g * group, down.lines);
        let below_diagonal = (across.first + j).saturating_sub(down.first) / T::LANES;
        for line in (below_diagonal..last).step_by(vectors) {
            let patch = Patch { across, down, j, i: line * T::LANES, factor };
            match (group, lower.len(), last - line) {
                (6, ..=2, _) => patch.add::<C, 2, 1>(cpu, lower),
                (6, ..=4, _) => patch.add::<C, 4, 1>(cpu, lower),
                (6, ..) => patch.add::<C, 6, 1>(cpu, lower),
                (.., 1) => patch.add::<C, 8, 1>(cpu, lower),
                (.., 2) => patch.add::<C, 8, 2>(cpu, lower),
                _ => patch.add::<C, 8, BAND>(cpu, lower),
            }
        }
    }
}

/// The part of the matrix that starts at column `j` of `across` and column `i` of `down`.
struct Patch<'a, T> {
    across: Band<'a, T>,
    down: Band<'a, T>,
    j: usize,
    i: usize,
    factor: f64,
}

impl<T: Real + Number> Patch<'_, T> {
    #[inline(always)]
    fn add<C: Cpu, const COLUMNS: usize, const VECTORS: usize>(self, cpu: C, lower: &mut [&mut [f64]]) {
        let (top, corner, height) = (self.down.first + self.i, self.across.first + self.j, VECTORS * T::LANES);
        for (k, column) in lower.iter().enumerate() {
            simd::prefetch_run(column.as_ptr().wrapping_add(top.saturating_sub(corner + k)), height);
        }
        let (sums, units) = (self.multiply::<C, COLUMNS, VECTORS>(cpu), &self.down.units[self.i..][..height]);
        for (k, column) in lower.iter_mut().enumerate() {
            // A column starts at the diagonal, which lies above the patch, inside it or below it.
            let (below, above) = (top.saturating_sub(corner + k), (corner + k).saturating_sub(top).min(height));
            let factor = self.factor * self.across.units[self.j + k];
            add_widened(cpu, &mut column[below..], factor, &sums[k][above..], &units[above..]);
        }
    }

    #[inline(always)]
    fn multiply<C: Cpu, const COLUMNS: usize, const VECTORS: usize>(&self, cpu: C) -> [[T; WIDEST_BAND]; COLUMNS] {
        let (Self { across, down, j, i, .. }, zero) = (self, T::Vector::<C>::splat(cpu, T::zeroed()));
        let mut sums = [[zero; VECTORS]; COLUMNS];
        for (left, right) in down.values.chunks_exact(down.stride).zip(across.values.chunks_exact(across.stride)) {
            let (left, mut x) = (&left[down.offset + i..][..VECTORS * T::LANES], [zero; VECTORS]);
            for v in 0..VECTORS {
                x[v] = T::Vector::<C>::from_slice(cpu, &left[v * T::LANES..][..T::LANES]);
            }
            let right = &right[across.offset + j..][..COLUMNS];
            for k in 0..COLUMNS {
                for v in 0..VECTORS {
                    sums[k][v] = x[v].mul_add(T::Vector::<C>::splat(cpu, right[k]), sums[k][v]);
                }
            }
        }
        // A copy, because an array that is indexed at run time would not have stayed in registers.
        let mut stored = [[T::zeroed(); WIDEST_BAND]; COLUMNS];
        for k in 0..COLUMNS {
            for v in 0..VECTORS {
                sums[k][v].store_slice(&mut stored[k][v * T::LANES..][..T::LANES]);
            }
        }
        stored
    }
}

/// `out += factor * sums * units`, over the length of the shortest.
#[inline(always)]
fn add_widened<C: Cpu, T: Real + Number>(cpu: C, out: &mut [f64], factor: f64, sums: &[T], units: &[f64]) {
    let len = out.len().min(units.len());
    let (lines, rest) = out[..len].as_chunks_mut::<LANES>();
    for ((out, sums), units) in lines.iter_mut().zip(sums.as_chunks().0).zip(simd::lines(units)) {
        (T::load(cpu, sums) * simd::load(cpu, units)).mul_add(factor, simd::load(cpu, out)).store_array(out);
    }
    let done = len - rest.len();
    for ((out, sum), unit) in rest.iter_mut().zip(&sums[done..]).zip(&units[done..]) {
        *out += sum.widen() * unit * factor;
    }
}
