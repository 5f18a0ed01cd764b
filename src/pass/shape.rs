//! The size of the data, and a few typical rows. It reads almost none of `X`.

use serde::{Deserialize, Serialize};

use super::{Additive, Layout, Pass, Shard, Sharding};
use crate::base::error::Result;
use crate::base::simd::{self, Cpu, LANES, Lanes, SimdBase, dispatch};
use crate::cost;
use crate::data::{Block, Centre, Matrix, Pick, Reading, Scratch, Selection, Tile};
use crate::problem::loss::{Link, Loss};

const SAMPLE_ROWS: usize = 15;

#[derive(Default, Serialize, Deserialize)]
pub struct MeasureShape {
    pub with_sample: bool,
    /// Whether to look for empty columns, if the columns are many. That reads as far as it takes to find too many in use.
    pub with_used_columns: bool,
    /// The loss whose domain the targets must lie in.
    pub loss: Option<Loss>,
}

#[derive(Serialize, Deserialize)]
pub struct Shape {
    pub columns: usize,
    /// The columns of `y`.
    pub targets: usize,
    /// All rows, and those of positive weight.
    pub rows: usize,
    pub counted_rows: usize,
    /// The sum of the weights, and of their squares.
    pub weight: f64,
    pub squared_weight: f64,
    /// The weighted sum of the targets, if the loss has a log link.
    target_sum: f64,
    pub entries: usize,
    pub blocks: usize,
    /// What one pass costs.
    pub work: f64,
    pub sparse: bool,
    /// If every block is a table with the same categories.
    pub layout: Option<Layout>,
    /// The columns in use, if they are few enough to be worth selecting.
    pub used_columns: Option<Vec<usize>>,
    pub sample: Sample,
}

/// What a few rows, evenly spaced by weight, say of the heaviest block. One wild row cannot move a median.
#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    weight: f64,
    pub median_target: f64,
    /// The columns that the sampled rows store.
    pub columns: Vec<Typical>,
}

#[derive(Serialize, Deserialize)]
pub struct Typical {
    pub column: usize,
    pub median: f64,
    /// The median distance from it, among the values that differ from it. Zero if none does.
    pub deviation: f64,
    /// The share of the values that differ from it.
    pub differing: f32,
    pub digits: Digits,
}

/// What the last bits of some values show of their rounding. Single precision is often widened on the way here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Digits {
    /// Whole numbers and short fractions, which any precision holds.
    Few,
    Single,
    Double,
}

impl Digits {
    /// A large whole number may fit single precision by chance, so it counts only if the matrix `stores_single`.
    fn of(value: f64, stores_single: bool) -> Self {
        /// The bits of an `f64` that an `f32` lacks, and the last eight that it has.
        const EXTRA: u64 = (1 << 29) - 1;
        const LAST: u64 = 0xff << 29;
        const EXACT_INTEGERS: f64 = (1 << 24) as f64;
        let is_exact = value.abs() < EXACT_INTEGERS || !stores_single;
        match value.to_bits() {
            bits if bits & EXTRA != 0 => Self::Double,
            bits if bits & LAST == 0 || (is_exact && value as i64 as f64 == value) => Self::Few,
            _ => Self::Single,
        }
    }
}

impl Sample {
    /// The relative rounding in each column's values. One that the sample says nothing of goes with the others.
    pub fn rounding(&self, columns: usize) -> Vec<f64> {
        let of = |digits| 0.5 * if digits == Digits::Single { f32::EPSILON.into() } else { f64::EPSILON };
        let usual = self.columns.iter().map(|typical| typical.digits).max().unwrap_or(Digits::Few);
        let mut rounding = vec![of(usual); columns];
        for typical in self.columns.iter().filter(|typical| typical.deviation > 0.0) {
            rounding[typical.column] = of(typical.digits);
        }
        rounding
    }
}

impl Pass for MeasureShape {
    type Sums = Shape;
    const TAG: u8 = 0;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, 0.0, 1)
    }

    fn sum(&self, shard: &Shard) -> Result<Shape> {
        let block @ Block { x, .. } = shard.block;
        let most_used =
            cost::most_columns_to_select(x.columns()).filter(|_| self.with_used_columns && x.coded().is_none());
        let mut target_sum = 0.0;
        if let Some(loss) = self.loss.filter(|loss| loss.link() != Link::Identity) {
            loss.check_targets(block.y, block.weights)?;
            target_sum = block.weights.map_or_else(|| simd::sum(block.y), |weights| simd::dot(weights, block.y));
            if !target_sum.is_finite() {
                block.check_finite(0..x.rows())?;
            }
        }
        Ok(Shape {
            target_sum,
            columns: x.columns(),
            targets: block.targets.map_or(1, Matrix::columns),
            rows: x.rows(),
            counted_rows: block.counted_rows,
            weight: block.total_weight,
            squared_weight: block.squared_weight(),
            entries: x.entries(),
            blocks: 1,
            work: x.work(),
            sparse: x.is_sparse(),
            layout: Layout::of(x),
            used_columns: most_used.map(|most| x.used_columns(most)).transpose()?.flatten(),
            sample: if self.with_sample && block.counted_rows > 0 { sample(block)? } else { Sample::default() },
        })
    }
}

impl Shape {
    /// Known only under a log link.
    pub fn mean_target(&self) -> f64 {
        self.target_sum / self.weight
    }

    /// The rows that the weights amount to, less the columns.
    pub fn freedom(&self) -> f64 {
        (self.weight / self.squared_weight * self.weight - self.columns as f64).max(1.0)
    }

    /// Becomes the shape of the columns in use alone, if those are known, and returns them.
    pub fn select_used_columns(&mut self) -> Option<Selection> {
        // A matrix needs a column, even if all are empty.
        let used = self.used_columns.take().map(|used| if used.is_empty() { vec![0] } else { used })?;
        self.sample
            .columns
            .retain_mut(|typical| used.binary_search(&typical.column).map(|place| typical.column = place).is_ok());
        if !self.sparse {
            self.entries = self.rows * used.len();
        }
        let declared = std::mem::replace(&mut self.columns, used.len());
        Some(Selection::new(used, declared))
    }
}

impl Additive for Shape {
    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.counted_rows += other.counted_rows;
        self.weight += other.weight;
        self.squared_weight += other.squared_weight;
        self.target_sum += other.target_sum;
        self.entries += other.entries;
        self.blocks += other.blocks;
        self.work += other.work;
        self.sparse |= other.sparse;
        self.layout.take_if(|own| other.layout.as_ref() != Some(own));
        self.used_columns = self.used_columns.take().zip(other.used_columns).and_then(|(mut own, other)| {
            own.extend(other);
            own.sort();
            own.dedup();
            (Some(own.len()) <= cost::most_columns_to_select(self.columns)).then_some(own)
        });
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

fn sample(block: &Block) -> Result<Sample> {
    let (rows, centre, mut scratch) = (evenly_spaced_rows(block), Centre::origin(), Scratch::default());
    let tile = block.x.tile(Pick::Listed(&rows), Reading::distinct(&centre), &mut scratch)?;
    let mut columns: Vec<usize> = match tile {
        Tile::Dense(tile) => (0..tile.columns()).collect(),
        Tile::Sparse(tile) => tile.indices().iter().map(|&j| j as usize).collect(),
    };
    columns.sort_unstable();
    columns.dedup();
    // The stored columns, and last the targets.
    let width = simd::padded(columns.len() + 1);
    let mut table = vec![0.0; SAMPLE_ROWS * width];
    for (i, out) in table.chunks_exact_mut(width).enumerate() {
        match tile {
            Tile::Dense(tile) => out[..columns.len()].copy_from_slice(tile.stored_row(i)),
            Tile::Sparse(_) => tile.for_each_entry(i, |j, value| out[columns.partition_point(|&l| l < j)] = value),
        }
        out[columns.len()] = block.y[rows[i]];
    }
    if !simd::sum(&table).is_finite() {
        rows.iter().try_for_each(|&row| block.check_finite(row..row + 1))?;
    }
    let mut typical = Vec::with_capacity(width);
    dispatch!(cpu => for line in 0..width / LANES {
        let mut values = [simd::splat(cpu, 0.0); SAMPLE_ROWS];
        for i in 0..SAMPLE_ROWS {
            values[i] = simd::load(cpu, &simd::lines(&table)[i * width / LANES + line]);
        }
        describe(values, &mut typical);
    });
    let median_target = typical[columns.len()].median;
    typical.truncate(columns.len());
    let stores_single = block.x.stores_single_precision();
    for (place, (typical, column)) in typical.iter_mut().zip(columns).enumerate() {
        let mut digits = table[place..].iter().step_by(width).map(|&value| Digits::of(value, stores_single));
        typical.column = column;
        typical.digits = digits
            .try_fold(Digits::Few, |most, own| (own < Digits::Double).then(|| most.max(own)))
            .unwrap_or(Digits::Double);
    }
    Ok(Sample { weight: block.total_weight, median_target, columns: typical })
}

/// Describes the column in each lane.
#[inline(always)]
fn describe<C: Cpu>(mut values: [Lanes<C>; SAMPLE_ROWS], out: &mut Vec<Typical>) {
    simd::sort_lanes(&mut values);
    let median = values[SAMPLE_ROWS / 2];
    for value in &mut values {
        *value = (*value - median).abs();
    }
    simd::sort_lanes(&mut values);
    for lane in 0..LANES {
        let ties = values.iter().filter(|distance| distance[lane] == 0.0).count();
        let (deviation, differing) =
            (values[(ties + SAMPLE_ROWS - 1) / 2][lane], 1.0 - ties as f32 / SAMPLE_ROWS as f32);
        out.push(Typical { column: 0, median: median[lane], deviation, differing, digits: Digits::Few });
    }
}
