//! Which rows each fit of a cross-validation learns from, and which it is scored on.
//!
//! Every row lies in one *part*, and a *split* says how often it trains on and scores each part. Numbered folds are parts. Any
//! other splits, which may overlap or leave rows out, are cut into the parts that none of them divides.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result, has_room};
use crate::base::random::hash;
use crate::data::Block;

#[derive(Clone, Serialize, Deserialize)]
pub enum Parts {
    /// Each run of `count` rows is dealt to all the parts, starting at a random one. So the parts are as even as can be, also
    /// along sorted rows, and a row's part follows from its position alone.
    Drawn {
        count: usize,
        seed: u64,
    },
    Listed {
        count: usize,
        of_row: Arc<[u32]>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    /// How many times each part's rows count.
    pub training: Vec<u8>,
    pub held_out: Vec<u8>,
    /// Classes that the training rows lack. No penalty can help to predict them, so their rows are not scored.
    pub unseen: Vec<usize>,
}

#[derive(Clone)]
pub struct Folds {
    pub parts: Parts,
    pub splits: Vec<Split>,
}

impl Parts {
    pub fn count(&self) -> usize {
        let (Self::Drawn { count, .. } | Self::Listed { count, .. }) = self;
        *count
    }

    /// Replaces `out` with the part of each of a block's `rows`.
    pub fn read(&self, block: &Block, rows: Range<usize>, out: &mut Vec<u32>) {
        let (start, end) = (block.first_row + rows.start, block.first_row + rows.end);
        out.clear();
        match *self {
            Self::Listed { ref of_row, .. } => out.extend(&of_row[start..end]),
            Self::Drawn { count, seed } => {
                for run in start / count..end.div_ceil(count) {
                    let first = (((hash(seed, run as u64) >> 32) * count as u64) >> 32) as usize;
                    let places = start.saturating_sub(run * count)..count.min(end - run * count);
                    let wrapped = |part: usize| if part < count { part } else { part - count };
                    out.extend(places.map(|place| wrapped(first + place) as u32));
                }
            }
        }
    }
}

impl Split {
    /// The fit of all rows.
    pub fn whole(parts: usize) -> Self {
        Self { training: vec![1; parts], held_out: vec![0; parts], unseen: vec![] }
    }

    /// The weight that each of a block's rows has in training.
    pub fn training_weights(&self, parts: &Parts, block: &Block) -> Vec<f64> {
        let mut of_row = vec![];
        parts.read(block, 0..block.x.rows(), &mut of_row);
        let weight = |(row, &part): (usize, &u32)| block.weight(row) * f64::from(self.training[part as usize]);
        of_row.iter().enumerate().map(weight).collect()
    }
}

impl Folds {
    pub fn drawn(count: usize, seed: u64) -> Result<Self> {
        check_room(count, count)?;
        let of_fold = |fold: usize| {
            let mut split = Split::whole(count);
            (split.training[fold], split.held_out[fold]) = (0, 1);
            split
        };
        Ok(Self { parts: Parts::Drawn { count, seed }, splits: (0..count).map(of_fold).collect() })
    }

    /// Whether a matrix for each part takes about the room of one for each split. Random splits that overlap have far more.
    pub fn has_few_parts(&self) -> bool {
        self.parts.count() <= 2 * self.splits.len() + 8
    }

    /// From each split's training and held-out rows, which are below `rows`.
    pub fn listed(rows: usize, listed: &[[&[usize]; 2]]) -> Result<Self> {
        let (mut of_row, mut examples) = (vec![0u32; rows], vec![]);
        for split in listed {
            let (counts, mut finer) =
                (counts_by_row(rows, split)?, HashMap::<_, _, foldhash::fast::RandomState>::default());
            examples.clear();
            for (row, part) in of_row.iter_mut().enumerate() {
                *part = *finer.entry((*part, counts[row])).or_insert_with(|| {
                    examples.push(row);
                    examples.len() as u32 - 1
                });
            }
        }
        check_room(listed.len(), examples.len())?;
        let by_part = |split| {
            let counts = counts_by_row(rows, split)?;
            let [training, held_out] = [0, 1].map(|side| examples.iter().map(|&row| counts[row][side]).collect());
            Ok(Split { training, held_out, unseen: vec![] })
        };
        let splits = listed.iter().map(by_part).collect::<Result<_>>()?;
        Ok(Self { parts: Parts::Listed { count: examples.len(), of_row: of_row.into() }, splits })
    }
}

fn counts_by_row(rows: usize, split: &[&[usize]; 2]) -> Result<Vec<[u8; 2]>> {
    let mut counts = vec![[0u8; 2]; rows];
    for (side, &row) in (0..2).flat_map(|side| split[side].iter().map(move |row| (side, row))) {
        let too_often = || Error::Invalid(format!("a split of cv lists row {row} more than {} times", u8::MAX));
        counts[row][side] = counts[row][side].checked_add(1).ok_or_else(too_often)?;
    }
    Ok(counts)
}

fn check_room(splits: usize, parts: usize) -> Result<()> {
    let fits = has_room(splits as f64 * parts as f64 / 4.0);
    fits.then_some(()).ok_or_else(|| Error::TooLarge(format!("there is not enough memory for {splits} splits of cv")))
}
