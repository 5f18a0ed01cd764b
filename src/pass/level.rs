//! The best intercept under a log link, whatever the coefficients: it multiplies every mean `m` by
//! `sum s y m^(1 - power) / sum s m^(2 - power)`. Both sums are kept as logarithms, so no margin is too large.

use serde::{Deserialize, Serialize};

use super::{Additive, Linearised, Pass, Shard, TILE_VALUES, Trial};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::data::{Pick, Reading};

#[derive(Serialize, Deserialize)]
pub struct BestLevel {
    pub trial: Trial,
    pub power: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Sums {
    observed: LogSum,
    predicted: LogSum,
}

/// A sum of `scaled * e^top`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct LogSum {
    top: f64,
    scaled: f64,
}

impl LogSum {
    const ZERO: Self = Self { top: f64::MIN, scaled: 0.0 };

    /// Of `factor * e^(rate * margin)`.
    #[inline(always)]
    fn of(factors: &[f64], rate: f64, margins: &[f64]) -> Self {
        let exponent = |(&factor, margin): (&f64, &f64)| if factor > 0.0 { rate * margin } else { f64::MIN };
        let top = factors.iter().zip(margins).map(exponent).fold(f64::MIN, f64::max);
        Self { top, scaled: factors.iter().zip(margins).map(|row| row.0 * simd::exp(exponent(row) - top)).sum() }
    }

    fn add(&mut self, other: Self) {
        let top = self.top.max(other.top);
        *self = Self { top, scaled: self.scaled * (self.top - top).exp() + other.scaled * (other.top - top).exp() };
    }
}

impl Sums {
    /// What to add to the trial's intercept.
    pub fn shift(&self) -> f64 {
        (self.observed.top - self.predicted.top) + (self.observed.scaled.ln() - self.predicted.scaled.ln())
    }
}

impl Additive for Sums {
    fn add(&mut self, other: Self) {
        self.observed.add(other.observed);
        self.predicted.add(other.predicted);
    }
}

impl Pass for BestLevel {
    type Sums = Sums;
    const TAG: u8 = 21;

    fn sum(&self, shard: &Shard) -> Result<Sums> {
        let (block, mut rows_seen) = (shard.block, Linearised::default());
        let mut sums = Sums { observed: LogSum::ZERO, predicted: LogSum::ZERO };
        let reading = Reading::linear(&self.trial.origin.centre);
        shard.for_each_tile(reading, block.x.rows_holding(TILE_VALUES), |rows, tile| {
            let pick = Pick::Run(rows);
            rows_seen.compute(&self.trial, block, &pick, tile)?;
            let Linearised { targets, weights, margins, .. } = &mut rows_seen;
            block.read_weights(&pick, 1.0, weights);
            targets.iter_mut().zip(&*weights).for_each(|(target, weight)| *target *= weight);
            sums.add(dispatch!(_ => Sums {
                observed: LogSum::of(targets, 1.0 - self.power, margins),
                predicted: LogSum::of(weights, 2.0 - self.power, margins),
            }));
            Ok(())
        })?;
        Ok(sums)
    }
}
