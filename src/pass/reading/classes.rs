//! The passes that tell whether classes can be separated. A row's *lead* over another class is its own class's margin less
//! that class's.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::simd::dispatch;
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Matrix, Reading, Tile};
use crate::linalg::gram::Triangle;
use crate::pass::collector::Collector;
use crate::pass::{Additive, Curvature, Linearised, Origin, Pass, Shard, Sharding, TILE_VALUES};

/// The least and the greatest of each of several sets of values.
#[derive(Serialize, Deserialize)]
pub struct Ranges(pub Vec<[f64; 2]>);

impl Ranges {
    fn empty(count: usize) -> Self {
        Self(vec![[f64::INFINITY, f64::NEG_INFINITY]; count])
    }

    #[inline(always)]
    fn take(&mut self, set: usize, value: f64) {
        let [least, greatest] = &mut self.0[set];
        *least = if value < *least { value } else { *least };
        *greatest = if value > *greatest { value } else { *greatest };
    }
}

impl Additive for Ranges {
    fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = [own[0].min(other[0]), own[1].max(other[1])]);
    }
}

/// The place in the tile and the class of each of the `rows` that has weight.
fn counted<'b>(block: &'b Block, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> + 'b {
    rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0).map(|(i, row)| (i, block.y[row] as usize))
}

/// For each of so many classes, the range of each column.
#[derive(Serialize, Deserialize)]
pub struct ClassRanges(pub usize);

impl Pass for ClassRanges {
    type Sums = Ranges;
    const TAG: u8 = 71;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, 3.0 * x.work(), 3 * self.0 * x.columns())
    }

    fn sum(&self, shard: &Shard) -> Result<Ranges> {
        let (block, columns) = (shard.block, shard.block.x.columns());
        let (mut ranges, mut stored, mut class_rows) =
            (Ranges::empty(self.0 * columns), vec![0; self.0 * columns], vec![0; self.0]);
        shard.for_each_tile(
            Reading::distinct(&Centre::origin()),
            block.x.rows_holding(TILE_VALUES),
            |rows, tile| {
                for (i, class) in counted(block, rows) {
                    class_rows[class] += 1usize;
                    tile.for_each_entry(i, |j, value| {
                        ranges.take(class * columns + j, value);
                        stored[class * columns + j] += 1;
                    });
                }
                Ok(())
            },
        )?;
        (0..stored.len()).filter(|&set| stored[set] < class_rows[set / columns]).for_each(|set| ranges.take(set, 0.0));
        Ok(ranges)
    }
}

/// The place of two classes in a list of every two.
pub fn class_pair(first: usize, second: usize) -> usize {
    let (earlier, later) = (first.min(second), first.max(second));
    later * (later - 1) / 2 + earlier
}

fn classes(theta: &Theta) -> usize {
    theta.outputs().max(2)
}

/// Shows `visit` each row's place in the tile, and for each other class their [`class_pair`] and the row's lead.
fn for_each_lead(
    theta: &Theta,
    (block, rows, tile): (&Block, Range<usize>, Tile),
    margins: &mut Vec<f64>,
    mut visit: impl FnMut(usize, usize, f64),
) {
    let (count, classes) = (rows.len(), classes(theta));
    // Two classes have one margin, which stands against a margin of zero.
    margins.clear();
    margins.resize(classes * count, 0.0);
    dispatch!(cpu => for (k, out) in margins.chunks_exact_mut(count).skip(classes - theta.outputs()).enumerate() {
        tile.margins(cpu, theta.padded(k), theta.intercept(k), out);
    });
    for (i, own) in counted(block, rows) {
        for other in (0..classes).filter(|&other| other != own) {
            visit(i, class_pair(own, other), margins[own * count + i] - margins[other * count + i]);
        }
    }
}

/// For every two classes, the range of their rows' leads over each other.
#[derive(Serialize, Deserialize)]
pub struct Leads {
    pub origin: Arc<Origin>,
    pub theta: Theta,
}

impl Pass for Leads {
    type Sums = Ranges;
    const TAG: u8 = 72;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, x.work() * classes(&self.theta) as f64, classes(&self.theta).pow(2))
    }

    fn sum(&self, shard: &Shard) -> Result<Ranges> {
        let (block, mut ranges, mut margins) =
            (shard.block, Ranges::empty(class_pair(0, classes(&self.theta))), vec![]);
        shard.for_each_tile(
            Reading::linear(&self.origin.centre),
            block.x.rows_holding(TILE_VALUES),
            |rows, tile| {
                for_each_lead(&self.theta, (block, rows, tile), &mut margins, |_, pair, lead| ranges.take(pair, lead));
                Ok(())
            },
        )?;
        Ok(ranges)
    }
}

/// For every two classes, the Gram matrix of `(x - centre, 1)` over their rows that fail any of the tests.
#[derive(Serialize, Deserialize)]
pub struct Ties {
    pub origin: Arc<Origin>,
    /// Coefficients, and the least lead that a row must have under them.
    pub tests: Vec<(Theta, f64)>,
    pub curvature: Curvature,
}

#[derive(Serialize, Deserialize)]
pub struct Grams(pub Vec<Triangle>);

impl Additive for Grams {
    fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| Triangle::add(own, other));
    }
}

impl Ties {
    fn pairs(&self) -> usize {
        class_pair(0, classes(&self.tests[0].0))
    }
}

impl Pass for Ties {
    type Sums = Grams;
    const TAG: u8 = 73;

    fn sharding(&self, x: &Matrix) -> Sharding {
        self.curvature.sharding(x, x.work() * self.tests.len() as f64, &Theta::zeros(self.pairs(), x.columns()))
    }

    fn sum(&self, shard: &Shard) -> Result<Grams> {
        let (block, mut collector) = (shard.block, Collector::new(&self.curvature, shard, self.pairs(), false));
        let (mut rows_seen, mut margins) = (Linearised::default(), vec![]);
        shard.for_each_tile(
            Reading::distinct(&self.origin.centre),
            block.x.rows_holding(TILE_VALUES),
            |rows, tile| {
                let (count, is_tied) = (rows.len(), &mut rows_seen.terms.curvatures);
                rows_seen.targets.resize(count, 0.0);
                is_tied.clear();
                is_tied.resize(self.pairs() * count, 0.0);
                for (theta, least) in &self.tests {
                    for_each_lead(theta, (block, rows.clone(), tile), &mut margins, |i, pair, lead| {
                        is_tied[pair * count + i] = is_tied[pair * count + i].max(f64::from(lead < *least));
                    });
                }
                collector.add(rows.start, tile, &mut rows_seen)
            },
        )?;
        Ok(Grams(collector.finish()?.into_iter().map(|quadratic| quadratic.matrix).collect()))
    }
}
