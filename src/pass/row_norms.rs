//! The lengths of the rows, which bound the rate that the textbook rule can bear.

use serde::{Deserialize, Serialize};

use super::{Additive, Pass, Shard, TILE_VALUES};
use crate::base::error::Result;
use crate::base::simd::dispatch;
use crate::data::{Centre, Reading};

#[derive(Serialize, Deserialize)]
pub struct RowNorms {
    pub with_intercept: bool,
    /// Whether a row counts `max(y, 1)` times, which bounds its curvature under a log link.
    pub by_target: bool,
}

/// Of `s_i |x_i|^2`.
#[derive(Serialize, Deserialize)]
pub struct Sums {
    pub total: f64,
    pub largest: f64,
}

impl Additive for Sums {
    fn add(&mut self, other: Self) {
        (self.total, self.largest) = (self.total + other.total, self.largest.max(other.largest));
    }
}

impl Pass for RowNorms {
    type Sums = Sums;
    const TAG: u8 = 3;

    fn sum(&self, shard: &Shard) -> Result<Sums> {
        let (block, mut sums) = (shard.block, Sums { total: 0.0, largest: 0.0 });
        shard.for_each_tile(
            Reading::distinct(&Centre::origin()),
            block.x.rows_holding(TILE_VALUES),
            |rows, tile| {
                // A bad cell looks like divergence, and is the better explanation.
                block.check_finite(rows.clone())?;
                for (i, row) in rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                    let norm = block.weight(row)
                        * if self.by_target { block.y[row].max(1.0) } else { 1.0 }
                        * (dispatch!(cpu => tile.squared_norm(cpu, i)) + f64::from(self.with_intercept));
                    sums.add(Sums { total: norm, largest: norm });
                }
                Ok(())
            },
        )?;
        Ok(sums)
    }
}
