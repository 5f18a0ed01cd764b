//! Measures the curvature along a few directions from the rows themselves. A Gram matrix keeps only half the digits of
//! its weakest directions, and cannot tell them from none.

use serde::{Deserialize, Serialize};

use super::{Additive, Linearised, Pass, Shard, Sharding, TILE_VALUES, Trial};
use crate::data::{Matrix, Pick, Reading};
use crate::error::{Error, Result};
use crate::linalg::{self, MatMut, MatRef};
use crate::loss::Loss;
use crate::simd::{self, dispatch};
use crate::theta::Theta;

#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub trial: Trial,
    /// Whose curvature `h` weighs the rows. `None` is the mean of all outputs.
    pub output: Option<usize>,
    /// One output for each direction. Row `i` has the margins `z_i` under them.
    pub directions: Theta,
}

#[derive(Serialize, Deserialize)]
pub struct Sums {
    /// For each direction, the sum of `h_i z_i (x_i, 1)`.
    pub curved: Theta,
    /// The lower triangle of the sum of `h_i z_i z_i'`.
    pub energy: Vec<f64>,
}

impl Additive for Sums {
    fn add(&mut self, other: Self) {
        self.curved.add_scaled(1.0, &other.curved);
        simd::add_scaled(&mut self.energy, 1.0, &other.energy);
    }
}

impl Pass for Probe {
    type Sums = Sums;
    const TAG: u8 = 2;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(
            x,
            x.work() * (1.0 + self.directions.outputs() as f64 / 3.0),
            self.directions.values().len(),
        )
    }

    fn sum(&self, shard: &Shard) -> Result<Sums> {
        const PANEL_ROWS: usize = 256;
        let (block, directions, count) = (shard.block, &self.directions, self.directions.outputs());
        let mut sums = Sums { curved: directions.zeros_like(), energy: vec![0.0; count * count] };
        let (mut rows_seen, mut curvatures, mut roots, mut slopes) = (Linearised::default(), vec![], vec![], vec![]);
        // Each direction's `sqrt(h) z`, for rows that wait to be multiplied together.
        let (mut panel, mut waiting) = (vec![0.0; count * PANEL_ROWS], 0);
        let mut flush = |panel: &[f64], rows: usize| {
            let energy = MatMut::from_column_major_slice_mut(&mut sums.energy, count, count);
            linalg::add_gram(energy, MatRef::from_column_major_slice_with_stride(panel, rows, count, PANEL_ROWS));
            shard.team.checkpoint()
        };
        shard.for_each_tile(
            Reading::linear(&self.trial.origin.centre),
            block.x.rows_holding(TILE_VALUES),
            |rows, tile| {
                if waiting + tile.rows() > PANEL_ROWS {
                    flush(&panel, std::mem::take(&mut waiting))?;
                }
                dispatch!(cpu => {
                    if self.trial.loss == Loss::HalfSquared {
                        block.read_weights(&Pick::Run(rows), 1.0, &mut curvatures);
                    } else {
                        rows_seen.compute(cpu, &self.trial, block, &Pick::Run(rows), tile)?;
                        if self.output.is_none() {
                            rows_seen.pool_curvatures();
                        }
                        rows_seen.curvatures(self.output.unwrap_or(0)).clone_into(&mut curvatures);
                    }
                    roots.clear();
                    roots.extend(curvatures.iter().map(|curvature| curvature.sqrt()));
                    slopes.resize(tile.rows(), 0.0);
                    for (k, column) in panel.chunks_exact_mut(PANEL_ROWS).enumerate() {
                        let margins = &mut column[waiting..][..tile.rows()];
                        tile.margins(cpu, directions.padded(k), directions.intercept(k), margins);
                        for ((margin, slope), &root) in margins.iter_mut().zip(&mut slopes).zip(&roots) {
                            *margin = if root > 0.0 { *margin * root } else { 0.0 };
                            *slope = *margin * root;
                        }
                        tile.add_gradient(cpu, &slopes, &mut sums.curved, k);
                    }
                    Ok::<_, Error>(())
                })?;
                waiting += tile.rows();
                Ok(())
            },
        )?;
        flush(&panel, waiting)?;
        Ok(sums)
    }
}
