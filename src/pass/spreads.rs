//! How far the rows spread along a few directions. That is enough to confirm an exact collinearity, at a fraction of
//! the cost of a [`Probe`](super::Probe).

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Additive, Origin, Pass, Shard, TILE_VALUES};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Pick, Reading};

#[derive(Serialize, Deserialize)]
pub struct Spreads {
    pub origin: Arc<Origin>,
    /// One output for each direction.
    pub directions: Theta,
}

/// For each direction, the weighted sum of the squared margins.
#[derive(Serialize, Deserialize)]
pub struct Squares(pub Vec<f64>);

impl Additive for Squares {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.0, 1.0, &other.0);
    }
}

impl Pass for Spreads {
    type Sums = Squares;
    const TAG: u8 = 6;

    fn sum(&self, shard: &Shard) -> Result<Squares> {
        let (block, directions) = (shard.block, &self.directions);
        let (mut squares, mut weights, mut margins) = (vec![0.0; directions.outputs()], vec![], vec![]);
        shard.for_each_tile(
            Reading::linear(&self.origin.centre),
            block.x.rows_holding(TILE_VALUES),
            |rows, tile| {
                dispatch!(cpu => {
                    block.read_weights(&Pick::Run(rows), 1.0, &mut weights);
                    margins.resize(tile.rows(), 0.0);
                    for (k, total) in squares.iter_mut().enumerate() {
                        tile.margins(cpu, directions.padded(k), directions.intercept(k), &mut margins);
                        margins.iter_mut().zip(&weights).for_each(|(z, weight)| *z = (weight * *z) * *z);
                        *total += simd::sum_on(cpu, &margins);
                    }
                });
                Ok(())
            },
        )?;
        Ok(Squares(squares))
    }
}
