//! Copies a random sample of the rows, weighted to stand for them all.
//!
//! A row's chance is in proportion to its weight, whatever its place, so sorted rows do no harm. A rare stratum (a class, the
//! targets above zero, a level of a category) gets a higher chance, and its rows a lower weight.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Additive, Layout, Pass, Shard, Sharding};
use crate::base::error::Result;
use crate::base::random::hash;
use crate::data::{
    Block, Categorical, Centre, Coded, Codes, Csr, Dense, Indices, Matrix, Numeric, Pick, Reading, Scratch, Storage,
    Tile, Values, runs,
};
use crate::problem::loss::{Loss, Targets};

/// So many neighbours share their luck, as they share a cache line in each column of a frame.
const NEIGHBOURS: usize = 8;
/// Rare strata may add this share to the sample.
const FOR_STRATA: f64 = 0.5;
/// Rows whose chances are worked out together.
const RUN: usize = 2048;

#[derive(Serialize, Deserialize)]
pub struct Draw {
    /// About how many rows to take, of how many in all, with what weight.
    pub size: usize,
    pub rows: usize,
    pub weight: f64,
    pub loss: Loss,
    /// How to hold the sample: as a table if there is a layout, or else as sparse or dense rows.
    pub layout: Option<Layout>,
    pub sparse: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Drawn {
    y: Vec<f64>,
    weights: Vec<f64>,
    /// Row by row. Only sparse rows have `indices` and `lengths`, and a table has only its numbers here.
    values: Vec<f64>,
    indices: Vec<i32>,
    lengths: Vec<i64>,
    /// For each of a table's categories, the rows' levels.
    codes: Vec<Vec<u32>>,
}

impl Additive for Drawn {
    fn add(&mut self, mut other: Self) {
        self.y.append(&mut other.y);
        self.weights.append(&mut other.weights);
        self.values.append(&mut other.values);
        self.indices.append(&mut other.indices);
        self.lengths.append(&mut other.lengths);
        self.codes.iter_mut().zip(other.codes).for_each(|(own, other)| own.extend(other));
    }
}

/// One way to divide the rows.
enum Strata<'a> {
    Classes(usize),
    ZeroOrNot,
    Levels(Categorical<'a>),
}

impl Strata<'_> {
    fn count(&self) -> usize {
        match self {
            Self::Classes(classes) => *classes,
            Self::ZeroOrNot => 2,
            Self::Levels(category) => category.map.len(),
        }
    }

    /// Shows `visit` each row's place among the `rows`, and its stratum.
    #[inline(always)]
    fn for_each(&self, block: &Block, rows: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        let (targets, last) = (block.y[rows.clone()].iter().enumerate(), self.count() - 1);
        match self {
            Self::Classes(_) => targets.for_each(|(i, &y)| visit(i, last.min(y as u32 as usize))),
            Self::ZeroOrNot => targets.for_each(|(i, &y)| visit(i, usize::from(y > 0.0))),
            Self::Levels(category) => category.codes.for_each(&Pick::Run(rows), last, visit),
        }
    }

    /// For each stratum, the chance per unit of weight that would give the sample an even share of `size` from it.
    fn rates(&self, block: &Block, rows: Range<usize>, size: f64) -> Vec<f64> {
        // Neighbours add to different sums, so that they need not wait for each other.
        let mut weights = vec![[0.0; 4]; self.count()];
        match (self, block.weights.map(|weights| &weights[rows.clone()])) {
            (Self::ZeroOrNot, None) => {
                let positive = block.y[rows.clone()].iter().filter(|&&y| y > 0.0).count();
                (weights[0][0], weights[1][0]) = ((rows.len() - positive) as f64, positive as f64);
            }
            (_, None) => self.for_each(block, rows, |i, stratum| weights[stratum][i % 4] += 1.0),
            (_, Some(own)) => self.for_each(block, rows, |i, stratum| weights[stratum][i % 4] += own[i]),
        }
        let rate = |weight: f64| if weight > 0.0 { size / self.count() as f64 / weight } else { 0.0 };
        weights.iter().map(|parts| rate(parts.iter().sum())).collect()
    }
}

impl Draw {
    fn strata<'a>(&self, x: &Matrix<'a>) -> Vec<Strata<'a>> {
        let of_targets = match self.loss.describe().targets {
            Targets::Classes if self.loss.outputs() > 1 => Some(Strata::Classes(self.loss.outputs())),
            Targets::Classes | Targets::NotNegative => Some(Strata::ZeroOrNot),
            Targets::Numbers | Targets::Positive => None,
        };
        let categories = x.coded().into_iter().flat_map(|coded| &coded.categories);
        categories.map(|&category| Strata::Levels(category)).chain(of_targets).collect()
    }

    /// The rows that are drawn from `rows`. Their weights go to `weights`.
    fn choose(&self, block: &Block, rows: Range<usize>, weights: &mut Vec<f64>) -> Vec<usize> {
        let (strata, usual) = (self.strata(block.x), self.size as f64 / self.weight);
        let size = FOR_STRATA * self.size as f64 * rows.len() as f64 / self.rows as f64 / strata.len() as f64;
        let with_rates = strata.iter().map(|strata| (strata, strata.rates(block, rows.clone(), size)));
        let with_rare: Vec<_> = with_rates.filter(|(_, rates)| rates.iter().any(|&rate| rate > usual)).collect();
        // Blocks of one size should not all give the same places.
        let (seed, mut chosen, mut chances) = (block.y[rows.start].to_bits(), vec![], vec![]);
        for run in runs(rows, RUN) {
            chances.clear();
            chances.resize(run.len(), usual);
            for (strata, rates) in &with_rare {
                strata.for_each(block, run.clone(), |i, stratum| chances[i] = rates[stratum].max(chances[i]));
            }
            if let Some(weights) = block.weights {
                chances.iter_mut().zip(&weights[run.clone()]).for_each(|(chance, weight)| *chance *= weight);
            }
            for (first, chances) in run.step_by(NEIGHBOURS).zip(chances.chunks(NEIGHBOURS)) {
                let luck = (hash(seed, first as u64) >> 11) as f64 / (1u64 << 53) as f64;
                for (row, chance) in (first..).zip(chances).filter(|(_, chance)| luck < **chance) {
                    chosen.push(row);
                    weights.push(block.weight(row) / chance.min(1.0));
                }
            }
        }
        chosen
    }

    fn copy(&self, tile: Tile, row: usize, drawn: &mut Drawn) {
        match (&self.layout, tile) {
            (Some(Layout { categories, .. }), Tile::Sparse(tile)) => {
                // A table's row has its numbers in the layout's order, and among them a level of each category in turn.
                let mut levels = categories.iter().zip(&mut drawn.codes).peekable();
                for (j, value) in tile.row(row).entries() {
                    match levels.next_if(|(columns, _)| columns.contains(&j)) {
                        Some((columns, codes)) => codes.push((j - columns.start) as u32),
                        None => drawn.values.push(value),
                    }
                }
            }
            (_, Tile::Dense(tile)) if !self.sparse => drawn.values.extend_from_slice(tile.stored_row(row)),
            _ => {
                let start = drawn.values.len();
                tile.for_each_entry(row, |j, value| {
                    drawn.indices.push(j as i32);
                    drawn.values.push(value);
                });
                drawn.lengths.push((drawn.values.len() - start) as i64);
            }
        }
    }

    /// Shows `visit` the rows that were `drawn`, as a block of so many `columns`.
    pub fn with_block<T>(&self, drawn: &Drawn, columns: usize, visit: impl FnOnce(&Block) -> Result<T>) -> Result<T> {
        let (rows, values) = (drawn.y.len(), Values::F64(&drawn.values));
        let (numbers, maps, ends): (Vec<Vec<f64>>, Vec<Vec<u32>>, Vec<i64>);
        let storage = if let Some(layout) = &self.layout {
            let count = layout.numbers.len();
            numbers = (0..count).map(|a| drawn.values.iter().skip(a).step_by(count).copied().collect()).collect();
            maps = layout.categories.iter().map(|levels| levels.clone().map(|j| j as u32).collect()).collect();
            let numbers = numbers.iter().zip(&layout.numbers);
            let categories = drawn.codes.iter().zip(&maps);
            Storage::Coded(Coded {
                numbers: numbers
                    .map(|(values, &j)| Numeric {
                        values: Values::F64(values),
                        column: j as u32,
                        fill: None,
                        gap: None,
                    })
                    .collect(),
                categories: categories.map(|(codes, map)| Categorical { codes: Codes::U32(codes), map }).collect(),
                ranges: layout.categories.clone(),
            })
        } else if self.sparse {
            let add = |end: &mut i64, length: &i64| Some(std::mem::replace(end, *end + length));
            ends = drawn.lengths.iter().chain([&0]).scan(0, add).collect();
            Storage::Sparse(Csr { values, indices: Indices::I32(&drawn.indices), indptr: Indices::I64(&ends) })
        } else {
            Storage::Dense(Dense::Rows { values, stride: columns })
        };
        visit(&Block::new(&Matrix::new(rows, columns, storage)?, &drawn.y, Some(&drawn.weights))?)
    }
}

impl Pass for Draw {
    type Sums = Drawn;
    const TAG: u8 = 24;

    /// Each shard judges by its own rows which strata are rare, and joining two copies one of them. So they are few.
    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, x.work(), (x.work() / 128.0) as usize + 1)
    }

    fn sum(&self, shard: &Shard) -> Result<Drawn> {
        let (block, origin, mut scratch) = (shard.block, Centre::origin(), Scratch::default());
        let codes = vec![vec![]; self.layout.as_ref().map_or(0, |layout| layout.categories.len())];
        let mut drawn = Drawn { codes, ..Drawn::default() };
        for rows in shard.runs() {
            let chosen = self.choose(block, rows, &mut drawn.weights);
            drawn.y.extend(chosen.iter().map(|&row| block.y[row]));
            drawn.values.reserve(chosen.len() * block.x.entries().div_ceil(block.x.rows()));
            for rows in chosen.chunks(block.x.rows_holding(1 << 12).max(block.x.shortest_run())) {
                let tile = block.x.tile(Pick::Listed(rows), Reading::linear(&origin), &mut scratch)?;
                (0..rows.len()).for_each(|i| self.copy(tile, i, &mut drawn));
                shard.team.checkpoint()?;
            }
        }
        Ok(drawn)
    }
}
