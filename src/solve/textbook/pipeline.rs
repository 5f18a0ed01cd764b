//! Feeds an epoch's rows to a loop that must take them one after another. Other threads fetch the coming chunks.

use std::ops::Range;

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::random::{Permutation, hash};
use crate::data::{Block, Matrix, Pick, Tile};
use crate::pass::Source;

/// Rows that are ready to be stepped on.
#[derive(Clone, Copy)]
pub struct Examples<'a> {
    pub x: Tile<'a>,
    pub targets: &'a [f64],
    pub weights: &'a [f64],
}

impl Examples<'_> {
    #[inline(always)]
    pub fn count(self) -> usize {
        self.targets.len()
    }

    #[inline(always)]
    pub fn slice(self, rows: Range<usize>) -> Self {
        Self { x: self.x.slice(rows.clone()), targets: &self.targets[rows.clone()], weights: &self.weights[rows] }
    }
}

#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub source: Source<'a>,
    pub team: &'a Team<'a>,
    /// The seed of this epoch's order within each block, or `None` for the order given.
    pub shuffle: Option<u64>,
    /// How many values `prepare` makes of a row, if that is more than the row stores.
    pub prepared_width: usize,
}

impl Pipeline<'_> {
    /// `prepare`s chunks in parallel and `consume`s them in order. Weightless rows are left out.
    pub fn run<S: Default>(
        self,
        prepare: impl Fn(&mut S, &Block, Pick) -> Result<()> + Sync,
        mut consume: impl FnMut(&mut S) + Send,
    ) -> Result<()> {
        let Self { team, shuffle, prepared_width, .. } = self;
        let mut blocks = 0;
        self.source.for_each_block(&mut |block| {
            let (rows, chunk_rows) = (block.counted_rows, chunk_rows(block.x, prepared_width));
            let counted: Option<Vec<usize>> =
                (rows < block.x.rows()).then(|| (0..block.x.rows()).filter(|&row| block.weight(row) > 0.0).collect());
            let order = shuffle.map(|seed| Permutation::new(rows, hash(seed, blocks)));
            blocks += u64::from(rows > 0);
            let prepare_chunk = |(listed, chunk): &mut (Vec<usize>, S), index: usize| {
                let positions = index * chunk_rows..rows.min((index + 1) * chunk_rows);
                match (&order, &counted) {
                    (None, None) => return prepare(chunk, block, Pick::Run(positions)),
                    (None, Some(counted)) => return prepare(chunk, block, Pick::Listed(&counted[positions])),
                    (Some(order), _) => order.fill(positions, listed),
                }
                if let Some(counted) = &counted {
                    listed.iter_mut().for_each(|row| *row = counted[*row]);
                }
                prepare(chunk, block, Pick::Listed(listed))
            };
            // The steps are serial, so a few threads are enough to keep them supplied.
            let threads = self.team.claim_threads(2.0 * block.x.work() + (rows * prepared_width) as f64).min(8);
            team.pipeline(rows.div_ceil(chunk_rows), threads, prepare_chunk, |(_, chunk)| consume(chunk))
                .map_err(|error| block.first_fault(error))
        })
    }
}

/// The coefficients move to another core's cache with each chunk, so a chunk is many times their size.
fn chunk_rows(x: &Matrix, prepared_width: usize) -> usize {
    let values = (32 * x.columns()).clamp(1 << 15, 1 << 18);
    let prepared = (values / prepared_width.max(1)).max(128);
    x.rows_holding(values).max(x.shortest_run().min(32)).max(if prepared_width > 0 { 128 } else { 0 }).min(prepared)
}
