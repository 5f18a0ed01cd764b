//! The Gram matrix `rows' rows`, which is most of the arithmetic of a fit. A general matrix product computes whole
//! tiles across the diagonal, and is up to 1.6 times slower at a few dozen columns.

mod kernel;
mod triangle;

use serde::{Deserialize, Serialize};

pub use triangle::Triangle;

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, LANES, Real, dispatch};
use crate::cost;
use crate::data::{Number, runs};
use crate::linalg::{self, Mat, MatMut, MatRef};
use kernel::{BAND, Band, add_bands, pack};

/// Rows are multiplied this many at a time, which also bounds the length of a sum in single precision.
pub const SLAB_ROWS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Precision {
    Double,
    /// Twice as fast, with about six digits.
    Single,
}

impl Precision {
    /// What one dense row costs.
    pub fn work_per_row(self, columns: usize) -> f64 {
        match self {
            Self::Double => cost::gram_row(columns),
            Self::Single => cost::single_gram_row(columns),
        }
    }
}

/// The lower triangle of `rows' rows`.
pub fn gram_of(rows: MatRef<f64>, team: &Team) -> Result<Mat<f64>> {
    let mut gram = Mat::zeros(rows.ncols(), rows.ncols());
    Gram::new(Precision::Double).add(linalg::lower_columns(gram.as_mut()), 1.0, rows, team)?;
    Ok(gram)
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

    fn add_slab<T: Real + Number>(
        &mut self,
        lower: &mut [&mut [f64]],
        factor: f64,
        slab: &[f64],
        team: &Team,
    ) -> Result<()> {
        /// A slab up to this wide stays in cache as it is.
        const IN_PLACE: usize = 192;
        let (size, width, band) = (lower.len(), simd::padded(lower.len()), BAND * T::LANES);
        let (rows, lines) = (slab.len() / width, size.div_ceil(T::LANES));
        // Threads have to pass the slab between their caches, so it takes more work than usual to occupy them.
        let work = rows as f64 * self.precision.work_per_row(size) / 3.0;
        let in_place = self.precision == Precision::Double && size <= IN_PLACE;
        self.units.resize(size.next_multiple_of(band), 1.0);
        if !in_place {
            self.bands.resize(rows * lines * LANES, 0.0);
            let bands = bytemuck::cast_slice_mut::<_, T>(&mut self.bands).chunks_mut(rows * band);
            team.each(bands.zip(self.units.chunks_mut(band)).enumerate(), work, |(b, (out, units))| {
                dispatch!(cpu => pack(cpu, slab, width, b * band, units, out));
            })?;
        }
        let band_at = |b: usize| {
            let (first, lines) = (b * band, BAND.min(lines - b * BAND));
            let units = &self.units[first..][..band];
            if in_place {
                return Band { values: bytemuck::cast_slice(slab), stride: width, offset: first, lines, first, units };
            }
            let (packed, stride) = (bytemuck::cast_slice::<_, T>(&self.bands), lines * T::LANES);
            Band { values: &packed[first * rows..][..rows * stride], stride, offset: 0, lines, first, units }
        };
        team.each(lower.chunks_mut(band).enumerate(), work, |(b, lower)| {
            dispatch!(cpu => for other in b..size.div_ceil(band) {
                add_bands(cpu, lower, factor, band_at(b), band_at(other));
            });
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::hash;
    use crate::base::simd::tests::assert_levels_agree;

    #[test]
    fn every_size_and_precision_agree_with_the_definition() {
        for (rows, size) in [1, 2, 7, 8, 9, 17, 24, 25, 47, 49, 201].into_iter().flat_map(|d| [(3, d), (300, d)]) {
            let unit = |j: usize| 2f64.powi(j as i32 % 5 * 150 - 300);
            let cell = |i: usize, j: usize| (hash(i as u64, j as u64) % 19) as f64 - 9.0;
            let by_row = Mat::from_fn(size, rows, |j, i| unit(j) * cell(i, j));
            let by_column = by_row.transpose().to_owned();
            for (precision, matrix, tolerance) in [
                (Precision::Double, by_row.transpose(), 0.0),
                (Precision::Double, by_column.as_ref(), 0.0),
                (Precision::Single, by_row.transpose(), 1e-2),
            ] {
                assert_levels_agree(tolerance, || {
                    let (mut sum, mut found) = (Triangle::zeros(size), vec![]);
                    Gram::new(precision).add(sum.columns_mut(), -2.0, matrix, &Team::alone()).unwrap();
                    for (j, l) in (0..size).flat_map(|j| (j..size).map(move |l| (j, l))) {
                        found.push(sum.column(j)[l - j] / (-2.0 * unit(j) * unit(l)));
                        let expected: f64 = (0..rows).map(|i| cell(i, j) * cell(i, l)).sum();
                        assert!((found[found.len() - 1] - expected).abs() <= tolerance, "{size} {precision:?} {j} {l}");
                    }
                    found
                });
            }
        }
    }
}
