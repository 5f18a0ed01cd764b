//! Checks that each pass gets the same rows, however they are cut into blocks and, unless folds depend on it, in any order.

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
    pub fn new(minds_order: bool) -> Self {
        Self { pass: HashRows { keys: vec![], minds_order }, ..Self::default() }
    }

    /// So far in this pass.
    pub fn rows(&self) -> usize {
        self.current.rows
    }

    pub fn see(&mut self, block: &Block, team: &Team) -> Result<()> {
        let keys = &mut self.pass.keys;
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
            _ if self.pass.minds_order => {
                r#"different values in two passes, or an order that "cv" cannot follow"#.into()
            }
            _ => "different values in two passes".into(),
        };
        Err(Error::Invalid(format!("open_blocks() gave {change}: each call must start anew and give the same rows")))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct HashRows {
    /// An odd key for each column, padded.
    keys: Vec<u32>,
    minds_order: bool,
}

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
                tile.digests(cpu, &self.keys, &mut digests);
                block.prefetch_labels(rows.end, rows.len());
                block.read_weights(&Pick::Run(rows.clone()), 1.0, &mut weights);
                let mut hashes = 0u64;
                let places = (block.first_row + rows.start..).map(|row| if self.minds_order { row as u64 } else { 0 });
                for (((&digest, target), weight), place) in digests.iter().zip(&block.y[rows]).zip(&weights).zip(places) {
                    let label = target.to_bits() ^ weight.to_bits().rotate_left(32);
                    hashes = hashes.wrapping_add(hash(digest.wrapping_add(place), label ^ (label >> 29)));
                }
                checksum.add(Checksum { rows: tile.rows(), hashes });
            });
            Ok(())
        })?;
        Ok(checksum)
    }
}
