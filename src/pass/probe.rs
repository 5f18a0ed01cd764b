//! Measures the curvature along a few directions from the rows themselves. A Gram matrix keeps only half the digits of
//! its weakest directions, and cannot tell them from none.

use serde::{Deserialize, Serialize};

use super::{Additive, Linearised, Pass, Shard, Sharding, Trial};
use crate::data::{Matrix, Pick, Reading};
use crate::error::Result;
use crate::linalg::{self, Mat, MatMut, MatRef};
use crate::simd::{self, dispatch};

#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub trial: Trial,
    /// Whose curvature weighs the rows. `None` is the mean of all outputs.
    pub output: Option<usize>,
    /// `N'`, with one column for each column of `X`.
    pub directions: Vec<f64>,
    /// Subtracted from each row's projection, which centres it.
    pub offsets: Vec<f64>,
}

/// With `z_i = N' x_i - offsets`, the sums of `h_i z_i x_i'`, `h_i z_i` and `h_i z_i z_i'`.
#[derive(Serialize, Deserialize)]
pub struct Sums {
    pub with_columns: Vec<f64>,
    pub with_ones: Vec<f64>,
    pub with_themselves: Vec<f64>,
}

impl Additive for Sums {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.with_columns, 1.0, &other.with_columns);
        simd::add_scaled(&mut self.with_ones, 1.0, &other.with_ones);
        simd::add_scaled(&mut self.with_themselves, 1.0, &other.with_themselves);
    }
}

impl Pass for Probe {
    type Sums = Sums;
    const TAG: u8 = 2;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, x.work() * (2.0 + self.offsets.len() as f64 / 5.0), self.directions.len())
    }

    fn sum(&self, shard: &Shard) -> Result<Sums> {
        let (block, count, columns) = (shard.block, self.offsets.len(), shard.block.x.columns());
        let directions = MatRef::from_column_major_slice(&self.directions, count, columns);
        let (mut with_columns, mut with_ones) = (vec![0.0; count * columns], vec![0.0; count]);
        let mut with_themselves = vec![0.0; count * count];
        let (mut rows_seen, mut room) = (Linearised::default(), vec![]);
        let tile_rows = block.x.rows_holding(1 << 14).clamp(64, 256);
        shard.for_each_tile(Reading::linear(&self.trial.origin.centre), tile_rows, |rows, tile| {
            dispatch!(cpu => rows_seen.compute(cpu, &self.trial, block, &Pick::Run(rows), tile))?;
            if self.output.is_none() {
                rows_seen.pool_curvatures();
            }
            let curvatures = rows_seen.curvatures(self.output.unwrap_or(0));
            let mut projected = Mat::from_fn(count, tile.rows(), |j, _| -self.offsets[j]);
            tile.project(directions, projected.as_mut(), &mut room);
            let weighted = Mat::from_fn(count, tile.rows(), |j, i| projected[(j, i)] * curvatures[i]);
            tile.back_project(
                weighted.as_ref(),
                MatMut::from_column_major_slice_mut(&mut with_columns, count, columns),
                &mut room,
            );
            simd::add_scaled(&mut with_ones, 1.0, &linalg::times(projected.as_ref(), curvatures));
            let squares = MatMut::from_column_major_slice_mut(&mut with_themselves, count, count);
            linalg::add_product(squares, 1.0, weighted.as_ref(), projected.transpose());
            shard.team.checkpoint()
        })?;
        Ok(Sums { with_columns, with_ones, with_themselves })
    }
}
