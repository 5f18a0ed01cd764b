//! A checksum of the rows, whatever their order and however they are cut into blocks.

use serde::{Deserialize, Serialize};

use super::{Additive, Pass, Shard, TILE_VALUES};
use crate::data::{Centre, Reading, Tile};
use crate::error::Result;
use crate::random::hash;
use crate::simd::{self, dispatch};

/// An odd factor for each column.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint(Vec<u32>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Checksum(u64);

impl Fingerprint {
    pub fn new(columns: usize) -> Self {
        Self((0..columns as u64).map(|j| hash(0, j) as u32 | 1).collect())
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
        /// Zero for a zero, so that it does not matter whether one is stored.
        #[inline(always)]
        fn term(value: f64, factor: u32) -> u64 {
            u64::from((value.to_bits() >> 32) as u32 ^ (value.to_bits() as u32).rotate_left(7)) * u64::from(factor)
        }
        let (block, mut checksum) = (shard.block, Checksum(0));
        shard.for_each_tile(Reading::linear(&Centre::origin()), block.x.rows_holding(TILE_VALUES), |rows, tile| {
            dispatch!(_ => for (i, row) in rows.enumerate() {
                let mut sum = 0u64;
                match tile {
                    Tile::Dense(tile) => {
                        let values = tile.stored_row(i);
                        simd::prefetch_run(values.as_ptr().wrapping_add(1024), values.len());
                        values.iter().zip(&self.0).for_each(|(&value, &factor)| sum = sum.wrapping_add(term(value, factor)));
                    }
                    Tile::Sparse(tile) => tile.row(i).entries().for_each(|(j, value)| sum = sum.wrapping_add(term(value, self.0[j]))),
                }
                let label = block.y[row].to_bits() ^ block.weight(row).to_bits().rotate_left(32);
                checksum.add(Checksum(hash(sum, label ^ (label >> 29))));
            });
            Ok(())
        })?;
        Ok(checksum)
    }
}
