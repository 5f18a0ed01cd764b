//! Checks that each pass gets the same rows, whatever their order and however they are cut into blocks.

use serde::{Deserialize, Serialize};

use super::{Additive, Pass, Shard, Sharding, TILE_VALUES, over_block};
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::random::hash;
use crate::base::simd::{self, dispatch};
use crate::data::{Block, Centre, Matrix, Pick, Reading};

#[derive(Default)]
pub struct Checksums {
    pass: HashRows,
    first: Option<Checksum>,
    current: Checksum,
}

impl Checksums {
    /// So far in this pass.
    pub fn rows(&self) -> usize {
        self.current.rows
    }

    pub fn see(&mut self, block: &Block, team: &Team) -> Result<()> {
        let keys = &mut self.pass.0;
        keys.extend((keys.len()..simd::padded(block.x.columns())).map(|j| hash(0, j as u64) as u32 | 1));
        over_block(&self.pass, block, team)?.into_iter().for_each(|sum| self.current.add(sum));
        Ok(())
    }

    pub fn end_pass(&mut self) -> Result<()> {
        let now = std::mem::take(&mut self.current);
        let change = match *self.first.get_or_insert(now) {
            first if first == now => return Ok(()),
            first if first.rows != now.rows => {
                format!("{} rows in one pass and {} in a later one", first.rows, now.rows)
            }
            _ => "different values in two passes".into(),
        };
        Err(Error::Invalid(format!("open_blocks() gave {change}: each call must start anew and give the same rows")))
    }
}

/// An odd key for each column, padded.
#[derive(Default, Serialize, Deserialize)]
struct HashRows(Vec<u32>);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Checksum {
    rows: usize,
    hashes: u64,
}

impl Additive for Checksum {
    fn add(&mut self, other: Self) {
        (self.rows, self.hashes) = (self.rows + other.rows, self.hashes.wrapping_add(other.hashes));
    }
}

impl Pass for HashRows {
    type Sums = Checksum;
    const TAG: u8 = 5;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, 2.0 * x.work(), 1)
    }

    fn sum(&self, shard: &Shard) -> Result<Checksum> {
        let (block, mut checksum, mut digests, mut weights) = (shard.block, Checksum::default(), vec![], vec![]);
        shard.for_each_tile(Reading::linear(&Centre::origin()), block.x.rows_holding(TILE_VALUES), |rows, tile| {
            dispatch!(cpu => {
                digests.resize(tile.rows(), 0);
                tile.digests(cpu, &self.0, &mut digests);
                block.prefetch_labels(rows.end, rows.len());
                block.read_weights(&Pick::Run(rows.clone()), 1.0, &mut weights);
                let mut hashes = 0u64;
                for ((&digest, target), weight) in digests.iter().zip(&block.y[rows]).zip(&weights) {
                    let label = target.to_bits() ^ weight.to_bits().rotate_left(32);
                    hashes = hashes.wrapping_add(hash(digest, label ^ (label >> 29)));
                }
                checksum.add(Checksum { rows: tile.rows(), hashes });
            });
            Ok(())
        })?;
        Ok(checksum)
    }
}
