//! Counts the rows that would not bear out the curvature on which a Newton step relies.

use serde::{Deserialize, Serialize};

use super::{Additive, Linearised, Pass, Shard, Sharding, TILE_VALUES, Trial};
use crate::base::error::Result;
use crate::data::{Matrix, Pick, Reading};

/// The step is the last of the trial's.
#[derive(Serialize, Deserialize)]
pub struct CountMisled(pub Trial);

impl Additive for usize {
    fn add(&mut self, other: Self) {
        *self += other;
    }
}

impl Pass for CountMisled {
    type Sums = usize;
    const TAG: u8 = 8;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, 2.0 * x.work() * self.0.theta.outputs() as f64, 1)
    }

    fn sum(&self, shard: &Shard) -> Result<usize> {
        let (block, mut rows_seen, mut count) = (shard.block, Linearised::default(), 0);
        shard.for_each_tile(
            Reading::linear(&self.0.origin.centre),
            block.x.rows_holding(TILE_VALUES),
            |rows, tile| {
                rows_seen.compute(&self.0, block, &Pick::Run(rows.clone()), tile)?;
                count +=
                    rows.zip(&rows_seen.misled).filter(|&(row, &misled)| misled && block.weight(row) > 0.0).count();
                Ok(())
            },
        )?;
        Ok(count)
    }
}
