//! `huber_delta=None`: 1.345 robust standard deviations of the residuals, estimated again as the fit improves.

use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::Dataset;
use crate::pass::{ResidualSizes, Trial};
use crate::problem::loss::{DELTA_PER_MEDIAN, Loss};

const MOST_UPDATES: usize = 100;
/// A relative change this small moves no coefficient by more than the default `tol` allows.
const SETTLED: f64 = 1e-6;
/// A median moves in jumps, so changes this small end the search once they stop shrinking.
const JITTER: f64 = 1e-3;
/// Where most rows lie exactly on a plane the median is rounding, so `delta` is at least this share of the signal.
const LEAST_PER_SIGNAL: f64 = 1e-8;

pub struct HuberScale {
    /// A target that half the weight or more has. A constant fits those rows exactly, so their residuals would take
    /// the median, and with it `delta`, to zero.
    majority_target: Option<f64>,
    delta: f64,
    updates: usize,
    last_change: f64,
}

impl HuberScale {
    /// Also returns the first `delta`.
    pub fn start(data: &Dataset, theta: &Theta) -> Result<(Self, f64)> {
        let spread = (2.0 * data.baseline_loss).sqrt();
        let candidate = data.run(&sizes(data, theta, spread, None))?.commonest_target;
        let tied = data.run(&sizes(data, theta, spread, Some(candidate)))?.weight_set_aside;
        let majority_target = (tied >= 0.5 * data.shape.weight).then_some(candidate);
        let delta = estimate(data, theta, spread, majority_target)?;
        Ok((Self { majority_target, ..Self::starting_at(delta) }, delta))
    }

    /// For rows among which no target is common.
    pub fn starting_at(delta: f64) -> Self {
        Self { majority_target: None, delta, updates: 0, last_change: f64::INFINITY }
    }

    /// The `delta` for the residuals at `theta`, unless it is stable.
    pub fn update(&mut self, data: &Dataset, theta: &Theta) -> Result<Option<f64>> {
        if self.updates >= MOST_UPDATES {
            return Ok(None);
        }
        let delta = estimate(data, theta, self.delta / DELTA_PER_MEDIAN, self.majority_target)?;
        let change = (delta / self.delta - 1.0).abs();
        if change < SETTLED || (change < JITTER && change >= self.last_change) {
            return Ok(None);
        }
        (self.delta, self.updates, self.last_change) = (delta, self.updates + 1, change);
        Ok(Some(delta))
    }
}

fn estimate(data: &Dataset, theta: &Theta, guess: f64, set_aside: Option<f64>) -> Result<f64> {
    let median = sizes(data, theta, guess, set_aside).median(|pass| data.run(pass))?;
    let signal: f64 = theta.coef(0).iter().zip(&data.variance).map(|(w, variance)| w * w * variance).sum();
    let delta = (DELTA_PER_MEDIAN * median).max(LEAST_PER_SIGNAL * signal.sqrt());
    Ok(if delta > 0.0 { delta } else { 1.0 })
}

fn sizes(data: &Dataset, theta: &Theta, guess: f64, set_aside: Option<f64>) -> ResidualSizes {
    ResidualSizes { trial: Trial::new(Loss::SQUARED, data.origin.clone(), theta.clone()), guess, set_aside }
}
