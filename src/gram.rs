//! The Gram matrix `rows' rows`, which is most of the arithmetic of a fit. A general matrix product computes whole
//! tiles across the diagonal, and is up to 1.6 times slower at a few dozen columns.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data::{Number, runs};
use crate::error::Result;
use crate::linalg::{MatMut, MatRef};
use crate::parallel::Team;
use crate::simd::{self, Buffer, Cpu, LANES, SimdBase, SimdFloat, dispatch};

/// Rows are multiplied this many at a time, which also bounds the length of a sum in single precision.
pub const SLAB_ROWS: usize = 256;
/// The columns are cut into bands of this many vectors, so that two bands of a slab stay in cache.
const BAND: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Precision {
    Double,
    /// Twice as fast, with about six digits.
    Single,
}

impl Precision {
    /// What one dense row costs.
    pub fn work_per_row(self, columns: usize) -> f64 {
        let columns = columns as f64;
        match self {
            Self::Double => columns * (2.0 + columns / 30.0),
            Self::Single => columns * (3.0 + columns / 58.0),
        }
    }
}

/// A type to multiply in, that tiles can also be read from.
trait Real: simd::Real + Number {}

impl<T: simd::Real + Number> Real for T {}

/// The lower triangle of a symmetric matrix, column after column.
#[derive(Default, Serialize, Deserialize)]
pub struct Triangle {
    size: usize,
    values: Vec<f64>,
}

impl Triangle {
    pub fn zeros(size: usize) -> Self {
        Self { size, values: vec![0.0; size * (size + 1) / 2] }
    }

    #[inline(always)]
    fn span(&self, j: usize) -> Range<usize> {
        let start = j * (2 * self.size + 1 - j) / 2;
        start..start + self.size - j
    }

    /// Column `j`, from the diagonal down.
    #[inline(always)]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.values[self.span(j)]
    }

    #[inline(always)]
    pub fn column_mut(&mut self, j: usize) -> &mut [f64] {
        let span = self.span(j);
        &mut self.values[span]
    }

    pub fn columns_mut(&mut self) -> Vec<&mut [f64]> {
        let mut rest = &mut self.values[..];
        (0..self.size).map(|j| rest.split_off_mut(..self.size - j).expect("the columns fill the values")).collect()
    }

    pub fn add(&mut self, other: &Self) {
        simd::add_scaled(&mut self.values, 1.0, &other.values);
    }
}

/// Adds Gram matrices to lower triangles, given as their columns from the diagonal down. It keeps its working space.
#[derive(Clone)]
pub struct Gram {
    precision: Precision,
    bands: Buffer,
    /// What each column was divided by, to fit it into single precision.
    units: Vec<f64>,
}

impl Gram {
    pub fn new(precision: Precision) -> Self {
        Self { precision, bands: simd::zeros(0), units: vec![] }
    }

    /// Adds `factor * rows' rows`, for rows in any layout.
    pub fn add(&mut self, mut lower: Vec<&mut [f64]>, factor: f64, rows: MatRef<f64>, team: &Team) -> Result<()> {
        let (size, width) = (rows.ncols(), simd::padded(rows.ncols().max(1)));
        let mut panel = simd::zeros(rows.nrows().min(SLAB_ROWS) * width);
        runs(0..rows.nrows(), SLAB_ROWS).try_for_each(|slab| {
            let pieces = runs(slab.clone(), 32).zip(panel.chunks_mut(32 * width));
            team.each(pieces, 3.0 * (slab.len() * size) as f64, |(run, out)| {
                let mut out = MatMut::from_column_major_slice_with_stride_mut(out, size, run.len(), width);
                out.copy_from(rows.subrows(run.start, run.len()).transpose());
            })?;
            self.add_panel(&mut lower, factor, &panel[..slab.len() * width], team)
        })
    }

    /// The same, for padded rows that lie one after another.
    pub fn add_panel(&mut self, lower: &mut [&mut [f64]], factor: f64, panel: &[f64], team: &Team) -> Result<()> {
        panel.chunks(SLAB_ROWS * simd::padded(lower.len().max(1))).try_for_each(|slab| match self.precision {
            Precision::Double => self.add_slab::<f64>(lower, factor, slab, team),
            Precision::Single => self.add_slab::<f32>(lower, factor, slab, team),
        })
    }

    fn add_slab<T: Real>(&mut self, lower: &mut [&mut [f64]], factor: f64, slab: &[f64], team: &Team) -> Result<()> {
        /// A slab up to this wide stays in cache as it is.
        const IN_PLACE: usize = 192;
        let (size, width, band) = (lower.len(), simd::padded(lower.len()), BAND * T::LANES);
        let (rows, lines) = (slab.len() / width, size.div_ceil(T::LANES));
        // Threads have to pass the slab between their caches, so it takes more work than usual to occupy them.
        let work = rows as f64 * self.precision.work_per_row(size) / 3.0;
        let in_place = T::LANES == LANES && size <= IN_PLACE;
        self.units.resize(size.next_multiple_of(band), 1.0);
        if !in_place {
            if self.bands.len() < rows * lines * LANES {
                self.bands = simd::zeros(rows * lines * LANES);
            }
            let bands: &mut [T] = bytemuck::cast_slice_mut(&mut self.bands[..rows * lines * LANES]);
            let pieces = bands.chunks_mut(rows * band).zip(self.units.chunks_mut(band)).enumerate();
            team.each(
                pieces,
                work,
                |(b, (out, units))| dispatch!(cpu => pack(cpu, slab, width, b * band, units, out)),
            )?;
        }
        let band_at = |b: usize| {
            let (first, lines) = (b * band, BAND.min(lines - b * BAND));
            let (values, stride, offset) = match in_place {
                true => (bytemuck::cast_slice(slab), width, first),
                false => {
                    (&bytemuck::cast_slice(&self.bands)[first * rows..][..rows * lines * T::LANES], lines * T::LANES, 0)
                }
            };
            Band::<T> { values, stride, offset, lines, first, units: &self.units[first..][..band] }
        };
        team.each(lower.chunks_mut(band).enumerate(), work, |(b, lower)| {
            dispatch!(cpu => for other in b..size.div_ceil(band) {
                add_bands(cpu, lower, factor, band_at(b), band_at(other));
            });
        })
    }
}

/// Some columns of a slab: `lines` vectors from `offset` on, in rows of `stride` values.
#[derive(Clone, Copy)]
struct Band<'a, T> {
    values: &'a [T],
    stride: usize,
    offset: usize,
    lines: usize,
    /// The number of its first column.
    first: usize,
    units: &'a [f64],
}

/// Copies the band that starts at column `first` of a slab.
#[inline(always)]
fn pack<C: Cpu, T: Real>(cpu: C, slab: &[f64], width: usize, first: usize, units: &mut [f64], out: &mut [T]) {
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
    let mut factors = [1.0; BAND * 2 * LANES];
    factors.iter_mut().zip(&*units).for_each(|(factor, unit)| *factor = unit.recip());
    for (row, out) in rows.zip(out.chunks_exact_mut(stride)) {
        for ((line, factors), out) in row.iter().zip(simd::lines(&factors)).zip(out.as_chunks_mut().0) {
            T::store(simd::load(cpu, line) * simd::load(cpu, factors), out);
        }
    }
}

/// Adds the products of the columns of `across`, whose part of the triangle is `lower`, with those of `down`.
#[inline(always)]
fn add_bands<C: Cpu, T: Real>(cpu: C, lower: &mut [&mut [f64]], factor: f64, across: Band<T>, down: Band<T>) {
    // A block's sums must fit in the registers.
    let (group, vectors) = if simd::has_wide_registers::<C>() { (8, BAND) } else { (4, 1) };
    for (g, lower) in lower.chunks_mut(group).enumerate() {
        let (j, last) = (g * group, down.lines);
        let below_diagonal = (across.first + j).saturating_sub(down.first) / T::LANES;
        for line in (below_diagonal..last).step_by(vectors) {
            let block = Block { across, down, j, i: line * T::LANES, factor };
            match (group, last - line) {
                (4, _) => block.add::<C, 4, 1>(cpu, lower),
                (_, 1) => block.add::<C, 8, 1>(cpu, lower),
                (_, 2) => block.add::<C, 8, 2>(cpu, lower),
                _ => block.add::<C, 8, BAND>(cpu, lower),
            }
        }
    }
}

/// The part of the matrix that starts at column `j` of `across` and column `i` of `down`.
struct Block<'a, T> {
    across: Band<'a, T>,
    down: Band<'a, T>,
    j: usize,
    i: usize,
    factor: f64,
}

impl<T: Real> Block<'_, T> {
    #[inline(always)]
    fn add<C: Cpu, const COLUMNS: usize, const VECTORS: usize>(self, cpu: C, lower: &mut [&mut [f64]]) {
        let Self { across, down, j, i, factor } = self;
        let top = down.first + i;
        for (k, column) in lower.iter().enumerate() {
            simd::prefetch_run(
                column.as_ptr().wrapping_add(top.saturating_sub(across.first + j + k)),
                VECTORS * T::LANES,
            );
        }
        let zero = T::Vector::<C>::splat(cpu, T::zeroed());
        let mut sums = [[zero; VECTORS]; COLUMNS];
        for (left, right) in down.values.chunks_exact(down.stride).zip(across.values.chunks_exact(across.stride)) {
            let (left, right) =
                (&left[down.offset + i..][..VECTORS * T::LANES], &right[across.offset + j..][..COLUMNS]);
            let mut x = [zero; VECTORS];
            for v in 0..VECTORS {
                x[v] = T::Vector::<C>::from_slice(cpu, &left[v * T::LANES..][..T::LANES]);
            }
            for k in 0..COLUMNS {
                for v in 0..VECTORS {
                    sums[k][v] = x[v].mul_add(T::Vector::<C>::splat(cpu, right[k]), sums[k][v]);
                }
            }
        }
        // A copy, because an array that is indexed at run time would not have stayed in registers.
        let mut stored = [[T::zeroed(); BAND * 2 * LANES]; COLUMNS];
        for k in 0..COLUMNS {
            for v in 0..VECTORS {
                sums[k][v].store_slice(&mut stored[k][v * T::LANES..][..T::LANES]);
            }
        }

        let units = &down.units[i..][..VECTORS * T::LANES];
        for (k, (column, sums)) in lower.iter_mut().zip(&stored).enumerate() {
            let (diagonal, factor) = (across.first + j + k, factor * across.units[j + k]);
            let skipped = diagonal.saturating_sub(top);
            let (column, column_rest) = {
                let column = &mut column[top.saturating_sub(diagonal)..];
                let len = column.len().min(units.len() - skipped);
                column[..len].as_chunks_mut::<LANES>()
            };
            let (sums, units) = (&sums[skipped..], &units[skipped..]);
            for ((out, sums), units) in column.iter_mut().zip(sums.as_chunks().0).zip(simd::lines(units)) {
                (T::load(cpu, sums) * simd::load(cpu, units)).mul_add(factor, simd::load(cpu, out)).store_array(out);
            }
            let done = column.len() * LANES;
            for ((out, sum), unit) in column_rest.iter_mut().zip(&sums[done..]).zip(&units[done..]) {
                *out += sum.widen() * unit * factor;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::Mat;
    use crate::random::hash;
    use crate::simd::tests::assert_levels_agree;

    #[test]
    fn every_size_and_precision_agree_with_the_definition() {
        for (rows, size) in [1, 2, 7, 8, 9, 17, 24, 25, 47, 49, 201].into_iter().flat_map(|d| [(3, d), (300, d)]) {
            let unit = |j: usize| 10f64.powi(j as i32 % 5 * 50 - 100);
            let cell = |i: usize, j: usize| (hash(i as u64, j as u64) % 19) as f64 - 9.0;
            let by_row = Mat::from_fn(size, rows, |j, i| unit(j) * cell(i, j));
            let by_column = by_row.transpose().to_owned();
            for (precision, matrix, tolerance) in [
                (Precision::Double, by_row.transpose(), 1e-11),
                (Precision::Double, by_column.as_ref(), 1e-11),
                (Precision::Single, by_row.transpose(), 1e-2),
            ] {
                assert_levels_agree(tolerance, || {
                    let (mut sum, mut found) = (Triangle::zeros(size), vec![]);
                    Gram::new(precision).add(sum.columns_mut(), -2.0, matrix, &Team::alone()).unwrap();
                    for (j, l) in (0..size).flat_map(|j| (j..size).map(move |l| (j, l))) {
                        found.push(sum.column(j)[l - j] / (-2.0 * unit(j) * unit(l)));
                        let expected: f64 = (0..rows).map(|i| cell(i, j) * cell(i, l)).sum();
                        assert!((found[found.len() - 1] - expected).abs() < tolerance, "{size} {precision:?} {j} {l}");
                    }
                    found
                });
            }
        }
    }
}
