//! Measures the curvature along a few directions from the rows themselves. A Gram matrix keeps only half the digits of
//! its weakest directions, and cannot tell them from none.

use serde::{Deserialize, Serialize};

use super::{Additive, Linearised, Pass, Shard, Sharding, Trial};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::data::{Matrix, Packed, Pick, Reading};
use crate::linalg::gram::{Gram, Precision, SLAB_ROWS, Triangle};
use crate::linalg::{MatMut, MatRef};

#[derive(Serialize, Deserialize)]
pub struct Probe {
    trial: Trial,
    /// Whose curvature `h` weighs the rows. `None` is the mean of all outputs.
    output: Option<usize>,
    mostly_zeros: bool,
    count: usize,
    /// For each column, and last for the intercept, its part in every direction, padded. Row `i` has the margins `z_i`
    /// under the directions.
    directions: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Sums {
    /// The sum of `h_i z_i (x_i, 1)'`, laid out like the directions.
    pub curved: Vec<f64>,
    /// The sum of `h_i z_i z_i'`.
    pub energy: Triangle,
}

impl Additive for Sums {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.curved, 1.0, &other.curved);
        self.energy.add(&other.energy);
    }
}

impl Probe {
    /// Each direction is a column of `coef`, with one of the `intercepts`.
    pub fn new(trial: Trial, output: Option<usize>, mostly_zeros: bool, coef: MatRef<f64>, intercepts: &[f64]) -> Self {
        let (count, width) = (coef.ncols(), simd::padded(coef.ncols()));
        let mut directions = vec![0.0; (coef.nrows() + 1) * width];
        MatMut::from_column_major_slice_with_stride_mut(&mut directions, count, coef.nrows(), width)
            .copy_from(coef.transpose());
        directions[coef.nrows() * width..][..count].copy_from_slice(intercepts);
        Self { trial, output, mostly_zeros, count, directions }
    }

    /// Values that are laid out like the directions, as a matrix with a row for each direction and the padding.
    pub fn by_column<'v>(&self, values: &'v [f64]) -> MatRef<'v, f64> {
        let width = simd::padded(self.count);
        MatRef::from_column_major_slice(values, width, values.len() / width)
    }
}

impl Pass for Probe {
    type Sums = Sums;
    const TAG: u8 = 2;

    fn sharding(&self, x: &Matrix) -> Sharding {
        let per_direction = if self.mostly_zeros { 0.02 } else { 0.15 };
        Sharding::contiguous(x, x.work() * (2.0 + per_direction * self.count as f64), self.directions.len())
    }

    fn sum(&self, shard: &Shard) -> Result<Sums> {
        /// A matrix product needs more rows than a usual tile has.
        const PRODUCT_VALUES: usize = 1 << 14;
        let (block, columns, width) = (shard.block, shard.block.x.columns(), simd::padded(self.count));
        let mut sums = Sums { curved: vec![0.0; self.directions.len()], energy: Triangle::zeros(self.count) };
        let (coef, intercepts) = self.directions.split_at(columns * width);
        let (mut rows_seen, mut nonzeros, mut gram) =
            (Linearised::default(), Packed::default(), Gram::new(Precision::Double));
        let (mut curvatures, mut margins, mut slopes, mut scratch) = (vec![], vec![], vec![], vec![]);
        let tile_rows = block.x.rows_holding(PRODUCT_VALUES).clamp(32, SLAB_ROWS);
        shard.for_each_tile(Reading::linear(&self.trial.origin.centre), tile_rows, |rows, tile| {
            let tile = if self.mostly_zeros { nonzeros.as_sparse(tile) } else { tile };
            if self.trial.loss.has_constant_curvature() {
                block.read_weights(&Pick::Run(rows), 1.0, &mut curvatures);
            } else {
                rows_seen.compute(&self.trial, block, &Pick::Run(rows), tile)?;
                if self.output.is_none() {
                    rows_seen.pool_curvatures();
                }
                rows_seen.curvatures(self.output.unwrap_or(0)).clone_into(&mut curvatures);
            }
            margins.resize(tile.rows() * width, 0.0);
            slopes.resize(tile.rows() * width, 0.0);
            simd::fill_rows(&mut margins, intercepts);
            let out = MatMut::from_column_major_slice_mut(&mut margins, width, tile.rows());
            tile.project(self.by_column(coef), false, out, &mut scratch);

            let (curved, totals) = sums.curved.split_at_mut(columns * width);
            let rows = margins.chunks_exact_mut(width).zip(slopes.chunks_exact_mut(width));
            dispatch!(_ => for ((margins, slopes), curvature) in rows.zip(&curvatures) {
                let root = curvature.sqrt();
                for ((margin, slope), total) in margins.iter_mut().zip(slopes).zip(&mut *totals) {
                    *margin = if root > 0.0 { *margin * root } else { 0.0 };
                    *slope = *margin * root;
                    *total += *slope;
                }
            });
            let curved = MatMut::from_column_major_slice_mut(curved, width, columns);
            tile.spread(self.by_column(&slopes), curved, &mut scratch);
            gram.add_panel(&mut sums.energy.columns_mut(), 1.0, &margins, &Team::alone())?;
            if columns * width > PRODUCT_VALUES { shard.team.checkpoint() } else { Ok(()) }
        })?;
        Ok(sums)
    }
}
