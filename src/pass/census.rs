//! The size of the data, and a few typical rows. It reads almost none of `X`.

use serde::{Deserialize, Serialize};

use super::{Additive, Pass, Shard, Sharding};
use crate::data::{Block, Centre, Matrix, Pick, Reading, Scratch};
use crate::error::Result;

const SAMPLE_ROWS: usize = 15;

#[derive(Serialize, Deserialize)]
pub struct TakeCensus {
    pub with_sample: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Census {
    pub columns: usize,
    /// All rows, and those of positive weight.
    pub rows: usize,
    pub counted_rows: usize,
    pub weight: f64,
    pub entries: usize,
    pub blocks: usize,
    /// What one pass costs.
    pub work: f64,
    pub sparse: bool,
    pub sample: Sample,
}

/// What a few rows, evenly spaced by weight, say of the heaviest block. One wild row cannot move a median.
#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    weight: f64,
    pub median_target: f64,
    /// The columns that are not zero throughout the sample.
    pub columns: Vec<Typical>,
}

#[derive(Serialize, Deserialize)]
pub struct Typical {
    pub column: usize,
    pub median: f64,
    /// The median distance from it, among the values that differ from it. Zero if none does.
    pub deviation: f64,
}

impl Pass for TakeCensus {
    type Sums = Census;
    const TAG: u8 = 0;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, 0.0, 1)
    }

    fn sum(&self, shard: &Shard) -> Result<Census> {
        let block @ Block { x, .. } = shard.block;
        Ok(Census {
            columns: x.columns(),
            rows: x.rows(),
            counted_rows: block.counted_rows,
            weight: block.total_weight,
            entries: x.entries(),
            blocks: 1,
            work: x.work(),
            sparse: x.is_sparse(),
            sample: if self.with_sample && block.counted_rows > 0 { sample(block)? } else { Sample::default() },
        })
    }
}

impl Additive for Census {
    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.counted_rows += other.counted_rows;
        self.weight += other.weight;
        self.entries += other.entries;
        self.blocks += other.blocks;
        self.work += other.work;
        self.sparse |= other.sparse;
        if other.sample.weight > self.sample.weight {
            self.sample = other.sample;
        }
    }
}

fn evenly_spaced_rows(block: &Block) -> Vec<usize> {
    let marks = (0..SAMPLE_ROWS).map(|i| (i as f64 + 0.5) / SAMPLE_ROWS as f64 * block.total_weight);
    let Some(weights) = block.weights else {
        return marks.map(|mark| mark as usize).collect();
    };
    let (mut row, mut passed) = (0, weights[0]);
    let reach = |mark| {
        while (passed < mark || weights[row] == 0.0) && row + 1 < weights.len() {
            row += 1;
            passed += weights[row];
        }
        row
    };
    marks.map(reach).collect()
}

fn median(values: &mut [f64]) -> f64 {
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by((values.len() - 1) / 2, f64::total_cmp).1 }
}

fn sample(block: &Block) -> Result<Sample> {
    let (rows, centre, mut scratch) = (evenly_spaced_rows(block), Centre::origin(), Scratch::default());
    rows.iter().try_for_each(|&row| block.check_finite(row..row + 1))?;
    let tile = block.x.tile(Pick::Listed(&rows), Reading::distinct(&centre), &mut scratch)?;
    let mut entries = vec![];
    (0..rows.len()).for_each(|i| tile.for_each_entry(i, |j, value| entries.push((j, value))));
    entries.sort_by_key(|entry| entry.0);
    let describe = |entries: &[(usize, f64)]| {
        let mut values = [0.0; SAMPLE_ROWS];
        values.iter_mut().zip(entries).for_each(|(value, entry)| *value = entry.1);
        let middle = median(&mut values);
        let mut distances: Vec<f64> = values.iter().map(|value| (value - middle).abs()).filter(|&d| d > 0.0).collect();
        Typical { column: entries[0].0, median: middle, deviation: median(&mut distances) }
    };
    Ok(Sample {
        weight: block.total_weight,
        median_target: median(&mut rows.iter().map(|&row| block.y[row]).collect::<Vec<_>>()),
        columns: entries.chunk_by(|a, b| a.0 == b.0).map(describe).collect(),
    })
}
