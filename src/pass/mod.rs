//! One visit of all the rows, which joins data and loss into sums that add.
//!
//! Threads, blocks read from disk and Dask partitions are three ways to run the same [`Pass`].

mod beside;
mod checksum;
mod collector;
mod coupling;
mod crosstab;
mod curvature;
mod draw;
mod evaluate;
mod folds;
mod folds_sums;
mod folds_trials;
mod level;
mod line;
mod misled;
mod near_rows;
mod probe;
mod quadratic;
pub mod reading;
mod residuals;
mod row_norms;
mod shape;
mod sizes;
mod source;
mod spreads;
mod strips;
mod targets;
mod trimmed;

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use beside::{WithDrift, WithMoments};
pub use checksum::Checksums;
pub use coupling::Coupling;
pub use crosstab::{Crosstabs, Layout};
pub use curvature::{Curvature, Detail, Fidelity};
pub use draw::Draw;
pub use evaluate::{Evaluate, Linearised, Origin, Sums, Trial, weigh};
pub use folds::{Folds, Parts, Split};
pub use folds_sums::{EvaluateApart, WeighClasses};
pub use folds_trials::{Candidate, Scores, TryModels};
pub use level::BestLevel;
pub use line::{AlongLine, Line};
pub use misled::CountMisled;
pub use near_rows::{Copied, SplitRows};
pub use probe::Probe;
pub use quadratic::Quadratic;
use reading::{ClassRanges, Information, Leads, Ties};
pub use residuals::{Histogram, ResidualSizes};
pub use row_norms::RowNorms;
pub use shape::{MeasureShape, Shape, Typical};
pub use sizes::Sizes;
pub use source::{Blocks, Source, Workers, add_answers, answer};
pub use spreads::Spreads;
pub use targets::EvaluateTargets;
pub use trimmed::Trimmed;

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::data::{Block, Matrix, Pick, Reading, Scratch, Tile, runs};

/// The size of a tile that stays in the L1 cache while the next one arrives.
pub const TILE_VALUES: usize = 1536;
/// How often a walk over tiles looks for Ctrl-C.
pub const TILES_PER_CHECKPOINT: usize = 128;

pub trait Pass: Sync + Serialize + DeserializeOwned {
    type Sums: Additive;
    /// Names the pass in a request to a remote worker.
    const TAG: u8;

    fn sum(&self, shard: &Shard) -> Result<Self::Sums>;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, x.work(), 1)
    }
}

pub trait Additive: Send + Serialize + DeserializeOwned {
    fn add(&mut self, other: Self);

    fn add_to(self, total: &mut Option<Self>) {
        match total {
            Some(total) => total.add(self),
            None => *total = Some(self),
        }
    }
}

/// How a block is cut for threads. It depends on the shape alone, so any number of threads gives the same bits.
#[derive(Clone, Copy)]
pub struct Sharding {
    shards: usize,
    /// Runs of this many rows are dealt to the hands in turn, and the hands to the shards.
    run: usize,
    hands: usize,
    work: f64,
    /// The most threads whose sums fit in memory.
    affordable: usize,
}

impl Sharding {
    /// For a pass that costs `work` and whose sums hold `sums_len` values.
    fn contiguous(x: &Matrix, work: f64, sums_len: usize) -> Self {
        const LEAST_WORK: f64 = 1e5;
        const WORK_PER_SUM: f64 = 48.0;
        let worthwhile = (work / LEAST_WORK.max(WORK_PER_SUM * sums_len as f64)) as usize;
        // The first cut gains the most, so it may cost more.
        let is_worth_halving = work > (2.0 * LEAST_WORK).max(0.25 * WORK_PER_SUM * sums_len as f64);
        let shards = 1 << worthwhile.clamp(1 + usize::from(is_worth_halving), 256).ilog2();
        let run = x.rows().div_ceil(shards).next_multiple_of(8).max(1);
        // Each thread holds sums of its own. Together they stay a small part of X.
        let affordable = ((x.entries() / 8).max(1 << 22) / sums_len).max(2);
        let shards = x.rows().div_ceil(run);
        Self { shards, hands: shards, run, work, affordable }
    }
}

pub struct Shard<'a> {
    pub block: &'a Block<'a>,
    pub team: &'a Team<'a>,
    index: usize,
    sharding: Sharding,
}

impl Shard<'_> {
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let (Sharding { shards, run, hands, .. }, rows) = (self.sharding, self.block.x.rows());
        let starts = (self.index..hands).step_by(shards).flat_map(move |hand| (hand * run..rows).step_by(hands * run));
        starts.map(move |start| start..rows.min(start + run))
    }

    fn hand_of(&self, row: usize) -> usize {
        row / self.sharding.run % self.sharding.hands
    }

    /// Visits the shard in tiles of `tile_rows` rows.
    fn for_each_tile(
        &self,
        reading: Reading,
        tile_rows: usize,
        mut visit: impl FnMut(Range<usize>, Tile) -> Result<()>,
    ) -> Result<()> {
        let mut scratch = Scratch::default();
        self.runs().try_for_each(|run| {
            for_each_tile(self.block.x, run, reading, tile_rows, &mut scratch, self.team, &mut visit)
        })
    }
}

/// Visits `rows` of `x` in tiles of `tile_rows` rows.
pub fn for_each_tile(
    x: &Matrix,
    rows: Range<usize>,
    reading: Reading,
    tile_rows: usize,
    scratch: &mut Scratch,
    team: &Team,
    mut visit: impl FnMut(Range<usize>, Tile) -> Result<()>,
) -> Result<()> {
    let mut unchecked = 0;
    for run in runs(rows, x.shortest_run().next_multiple_of(tile_rows)) {
        let tile = x.tile(Pick::Run(run.clone()), reading, scratch)?;
        for part in runs(0..run.len(), tile_rows) {
            visit(run.start + part.start..run.start + part.end, tile.slice(part))?;
        }
        unchecked += run.len().div_ceil(tile_rows);
        if unchecked >= TILES_PER_CHECKPOINT {
            unchecked = 0;
            team.checkpoint()?;
        }
    }
    Ok(())
}

/// Runs a pass over one block. `None` if it has no rows.
pub fn over_block<P: Pass>(pass: &P, block: &Block, team: &Team) -> Result<Option<P::Sums>> {
    let (sharding, mut total) = (pass.sharding(block.x), None);
    let sum_shard = |index| pass.sum(&Shard { block, team, index, sharding });
    let threads = if sharding.shards > 1 { team.claim_threads(sharding.work).min(sharding.affordable) } else { 1 };
    team.fold(sharding.shards, threads, sum_shard, |sums| sums.add_to(&mut total))
        .map_err(|error| block.first_fault(error))?;
    Ok(total)
}
