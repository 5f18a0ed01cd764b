//! The median size of the residuals, from sums that add: a fine histogram around a guess.

use serde::{Deserialize, Serialize};

use super::{Additive, Linearised, Pass, Shard, Sharding, TILE_VALUES, Trial};
use crate::base::error::Result;
use crate::data::{Matrix, Pick, Reading};

/// The leading bits of a float are a logarithmic bin: 256 to each doubling, for 4 doublings either side of the guess.
const DROPPED_BITS: u32 = 52 - 8;
const BINS: usize = 2048;
/// Sums of weights that differ by less than this share are equal.
const WEIGHT_ROUNDING: f64 = 1e-12;

#[derive(Serialize, Deserialize)]
pub struct ResidualSizes {
    pub trial: Trial,
    pub guess: f64,
    /// Rows with this target are weighed but left out of the histogram.
    pub set_aside: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Histogram {
    bins: Vec<Bin>,
    pub weight_set_aside: f64,
    /// A Boyer-Moore vote. If more than half the weight has one target, it is this one.
    pub commonest_target: f64,
    lead: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bin {
    weight: f64,
    least: f64,
    greatest: f64,
}

impl Bin {
    fn add(&mut self, other: Self) {
        self.weight += other.weight;
        (self.least, self.greatest) = (self.least.min(other.least), self.greatest.max(other.greatest));
    }
}

impl Histogram {
    fn vote(&mut self, target: f64, weight: f64) {
        self.lead += if target == self.commonest_target { weight } else { -weight };
        if self.lead < 0.0 {
            (self.commonest_target, self.lead) = (target, -self.lead);
        }
    }

    /// The weighted median, and whether it lay in the window. If not, it is only a better guess.
    pub fn median(&self) -> (f64, bool) {
        let half = 0.5 * self.bins.iter().map(|bin| bin.weight).sum::<f64>();
        // An even split lies between two values, and the median is their mean.
        let sides = [half * (1.0 - WEIGHT_ROUNDING), half * (1.0 + WEIGHT_ROUNDING)].map(|mut rank| {
            for (index, bin) in self.bins.iter().enumerate().filter(|(_, bin)| bin.weight > 0.0) {
                if rank <= bin.weight {
                    return match index {
                        0 => (bin.greatest, bin.greatest == bin.least),
                        _ if index == BINS - 1 => (bin.least, bin.greatest == bin.least),
                        _ => (bin.least + (bin.greatest - bin.least) * rank / bin.weight, true),
                    };
                }
                rank -= bin.weight;
            }
            (0.0, true)
        });
        (0.5 * (sides[0].0 + sides[1].0), sides[0].1 && sides[1].1)
    }
}

impl Additive for Histogram {
    fn add(&mut self, other: Self) {
        self.bins.iter_mut().zip(other.bins).for_each(|(own, other)| own.add(other));
        self.weight_set_aside += other.weight_set_aside;
        self.vote(other.commonest_target, other.lead);
    }
}

impl ResidualSizes {
    /// The weighted median, from as many passes as it takes to find its window.
    pub fn median(mut self, run: impl Fn(&Self) -> Result<Histogram>) -> Result<f64> {
        /// Each histogram that misses the median gives a better guess for the next.
        const MOST_HISTOGRAMS: usize = 8;
        for _ in 0..MOST_HISTOGRAMS {
            let is_exact;
            (self.guess, is_exact) = run(&self)?.median();
            if is_exact {
                break;
            }
        }
        Ok(self.guess)
    }
}

impl Pass for ResidualSizes {
    type Sums = Histogram;
    const TAG: u8 = 4;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, x.work() + 16.0 * x.rows() as f64, 3 * BINS)
    }

    fn sum(&self, shard: &Shard) -> Result<Histogram> {
        let (block, mut rows_seen) = (shard.block, Linearised::default());
        let bins = vec![Bin { weight: 0.0, least: f64::INFINITY, greatest: 0.0 }; BINS];
        let mut histogram = Histogram { bins, weight_set_aside: 0.0, commonest_target: 0.0, lead: 0.0 };
        let first_bin = (self.guess.to_bits() >> DROPPED_BITS).saturating_sub(BINS as u64 / 2);
        let reading = Reading::linear(&self.trial.origin.centre);
        shard.for_each_tile(reading, block.x.rows_holding(TILE_VALUES), |rows, tile| {
            rows_seen.compute(&self.trial, block, &Pick::Run(rows.clone()), tile)?;
            for (i, row) in rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                let (weight, size) = (block.weight(row), (rows_seen.margins[i] - rows_seen.targets[i]).abs());
                histogram.vote(block.y[row], weight);
                if self.set_aside == Some(block.y[row]) {
                    histogram.weight_set_aside += weight;
                } else {
                    let bin = (size.to_bits() >> DROPPED_BITS).saturating_sub(first_bin).min(BINS as u64 - 1);
                    histogram.bins[bin as usize].add(Bin { weight, least: size, greatest: size });
                }
            }
            Ok(())
        })?;
        Ok(histogram)
    }
}
