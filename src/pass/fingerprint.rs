//! Checks that each pass gets the same rows, whatever their order and however they are cut into blocks.

use serde::{Deserialize, Serialize};

use super::{Additive, Pass, Shard, Sharding, TILE_VALUES, over_block};
use crate::data::{Block, Centre, Matrix, Pick, Reading, Scratch, runs};
use crate::error::{Error, Result};
use crate::parallel::Team;
use crate::random::hash;
use crate::simd::{self, dispatch};

/// A pass that does not read `X` checks all of it only up to this size. Past it, it checks a row in 256.
const FEW_VALUES: usize = 1 << 20;

#[derive(Default)]
pub struct Witness {
    fingerprint: Fingerprint,
    earlier: Option<Checksum>,
    current: Checksum,
}

impl Witness {
    /// So far in this pass.
    pub fn rows(&self) -> usize {
        self.current.rows
    }

    pub fn see(&mut self, block: &Block, reads_x: bool, team: &Team) -> Result<()> {
        let keys = &mut self.fingerprint.column_keys;
        keys.extend((keys.len()..simd::padded(block.x.columns())).map(|j| hash(0, j as u64) as u32 | 1));
        self.fingerprint.is_whole = reads_x || self.current.values + block.x.entries() <= FEW_VALUES;
        self.current.values += block.x.entries();
        over_block(&self.fingerprint, block, team)?.into_iter().for_each(|sum| self.current.add(sum));
        Ok(())
    }

    pub fn end_pass(&mut self) -> Result<()> {
        let now = std::mem::take(&mut self.current);
        let before = self.earlier.unwrap_or(now);
        self.earlier = Some(if now.is_partial { before } else { now });
        let change = if now.rows != before.rows {
            format!("{} rows in one pass and {} in a later one", before.rows, now.rows)
        } else if now.glance != before.glance || !(now.is_partial || before.is_partial || now.whole == before.whole) {
            "different values in two passes".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("open_blocks() gave {change}: each call must start anew and give the same rows")))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Fingerprint {
    column_keys: Vec<u32>,
    is_whole: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Checksum {
    rows: usize,
    values: usize,
    /// Of the targets, the weights, and the rows that those select.
    glance: u64,
    /// Of `X`, unless some of it was passed over.
    whole: u64,
    is_partial: bool,
}

impl Additive for Checksum {
    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        (self.glance, self.whole) = (self.glance.wrapping_add(other.glance), self.whole.wrapping_add(other.whole));
        self.is_partial |= other.is_partial;
    }
}

impl Pass for Fingerprint {
    type Sums = Checksum;
    const TAG: u8 = 5;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, if self.is_whole { x.work() } else { 2.0 * x.rows() as f64 }, 1)
    }

    fn sum(&self, shard: &Shard) -> Result<Checksum> {
        const RUN: usize = 4096;
        let (block, origin, mut scratch) = (shard.block, Centre::origin(), Scratch::default());
        let (reading, tile_rows) = (Reading::linear(&origin), block.x.rows_holding(TILE_VALUES));
        let (mut sum, mut keys) = (Checksum { is_partial: !self.is_whole, ..Checksum::default() }, vec![]);
        for run in shard.runs().flat_map(|rows| runs(rows, RUN)) {
            sum.rows += run.len();
            sum.glance = sum.glance.wrapping_add(dispatch!(_ => label_keys(block, run.clone(), &mut keys)));
            for selected in selected_rows(run.start, &keys).chunks(tile_rows) {
                let keys: Vec<u32> = selected.iter().map(|row| keys[row - run.start]).collect();
                let tile = block.x.tile(Pick::Listed(selected), reading, &mut scratch)?;
                sum.glance = sum.glance.wrapping_add(dispatch!(cpu => tile.checksum(cpu, &keys, &self.column_keys)));
            }
            if self.is_whole {
                super::for_each_tile(
                    block.x,
                    run.clone(),
                    reading,
                    tile_rows,
                    &mut scratch,
                    shard.team,
                    |rows, tile| {
                        let keys = &keys[rows.start - run.start..rows.end - run.start];
                        sum.whole =
                            sum.whole.wrapping_add(dispatch!(cpu => tile.checksum(cpu, keys, &self.column_keys)));
                        Ok(())
                    },
                )?;
            }
        }
        Ok(sum)
    }
}

/// Fills `keys` with an odd hash of each row's target and weight, and returns their checksum.
#[inline(always)]
fn label_keys(block: &Block, rows: std::ops::Range<usize>, keys: &mut Vec<u32>) -> u64 {
    let mut total = 0u64;
    let mut key_of = |target: f64, weight: f64| {
        let label = target.to_bits() ^ weight.to_bits().rotate_left(32);
        let bits = hash(label ^ (label >> 29), 0);
        total = total.wrapping_add(bits);
        bits as u32 | 1
    };
    keys.resize(rows.len(), 0);
    let targets = keys.iter_mut().zip(&block.y[rows.clone()]);
    match block.weights {
        Some(weights) => targets.zip(&weights[rows]).for_each(|((key, &y), &weight)| *key = key_of(y, weight)),
        None => targets.for_each(|(key, &y)| *key = key_of(y, 1.0)),
    }
    total
}

/// One row in 256, by its key and not its place.
fn selected_rows(first_row: usize, keys: &[u32]) -> Vec<usize> {
    let (is_selected, mut rows) = (|key: &u32| key >> 24 == 0, vec![]);
    dispatch!(_ => for (group, keys) in keys.chunks(32).enumerate() {
        if keys.iter().fold(false, |any, key| any | is_selected(key)) {
            rows.extend((0..keys.len()).filter(|&i| is_selected(&keys[i])).map(|i| first_row + 32 * group + i));
        }
    });
    rows
}
