//! A checksum of the rows, whatever their order and however they are cut into blocks.

use serde::{Deserialize, Serialize};

use super::{Additive, Pass, Shard, TILE_VALUES};
use crate::data::{Centre, Reading};
use crate::error::Result;
use crate::random::hash;
use crate::simd::{self, dispatch};

/// Each row is reduced to its dot product with these arbitrary coefficients.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint(Vec<f64>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Checksum(u64);

impl Fingerprint {
    pub fn new(columns: usize) -> Self {
        Self((0..simd::padded(columns) as u64).map(|j| 1.0 + hash(0, j) as f64 / u64::MAX as f64).collect())
    }
}

impl Additive for Checksum {
    fn add(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl Pass for Fingerprint {
    type Sums = Checksum;
    const TAG: u8 = 5;

    fn sum(&self, shard: &Shard) -> Result<Checksum> {
        let (block, mut checksum, mut margins) = (shard.block, Checksum(0), vec![]);
        shard.for_each_tile(Reading::linear(&Centre::origin()), block.x.rows_holding(TILE_VALUES), |rows, tile| {
            margins.resize(rows.len(), 0.0);
            dispatch!(cpu => {
                tile.margins(cpu, &self.0, 0.0, &mut margins);
                for (i, (margin, target)) in margins.iter().zip(&block.y[rows.clone()]).enumerate() {
                    let label = target.to_bits() ^ block.weight(rows.start + i).to_bits().rotate_left(32);
                    checksum.add(Checksum(hash(margin.to_bits(), label ^ (label >> 29))));
                }
            });
            Ok(())
        })?;
        Ok(checksum)
    }
}
