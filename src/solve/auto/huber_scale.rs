//! `huber_delta=None`: 1.345 robust standard deviations of the residuals, estimated again as the fit improves.

use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::gauge::Gauge;
use crate::objective::Objective;
use crate::pass::{ResidualSizes, Trial};
use crate::problem::loss::Loss;

/// 1.345 gives 95% of the efficiency of least squares on normal errors, whose median size is 0.6745 deviations.
const DELTA_PER_MEDIAN: f64 = 1.345 / 0.674_489_750_196_081_7;
const MOST_UPDATES: usize = 100;

pub struct HuberScale {
    /// A target that half the weight or more has. A constant fits those rows exactly, so their residuals would take
    /// the median, and with it `delta`, to zero.
    majority_target: Option<f64>,
    updates: usize,
    last_change: f64,
}

impl HuberScale {
    /// Sets the first `delta`. `None` unless the objective leaves it to be estimated.
    pub fn start(objective: &mut Objective, gauge: &Gauge, theta: &Theta) -> Result<Option<Self>> {
        if objective.loss != (Loss::Huber { delta: f64::INFINITY }) {
            return Ok(None);
        }
        let spread = (2.0 * gauge.survey.baseline_loss).sqrt();
        let candidate =
            objective.source.run(&request(objective, theta, spread, None), objective.team)?.commonest_target;
        let tied =
            objective.source.run(&request(objective, theta, spread, Some(candidate)), objective.team)?.weight_set_aside;
        let majority_target = (tied >= 0.5 * objective.shape.weight).then_some(candidate);
        let scale = Self { majority_target, updates: 0, last_change: f64::INFINITY };
        objective.loss = Loss::Huber { delta: scale.estimate(objective, gauge, theta, spread)? };
        Ok(Some(scale))
    }

    /// Sets `delta` from the residuals at `theta`, unless it is stable. Returns whether it changed.
    pub fn update(&mut self, objective: &mut Objective, gauge: &Gauge, theta: &Theta) -> Result<bool> {
        let (Loss::Huber { delta }, ..MOST_UPDATES) = (objective.loss, self.updates) else { return Ok(false) };
        let estimate = self.estimate(objective, gauge, theta, delta / DELTA_PER_MEDIAN)?;
        let change = (estimate / delta - 1.0).abs();
        // A median moves in jumps, so small changes may never die out.
        if change < 1e-6 || (change < 1e-3 && change >= self.last_change) {
            return Ok(false);
        }
        (objective.loss, self.updates, self.last_change) = (Loss::Huber { delta: estimate }, self.updates + 1, change);
        Ok(true)
    }

    fn estimate(&self, objective: &Objective, gauge: &Gauge, theta: &Theta, mut median: f64) -> Result<f64> {
        for _ in 0..8 {
            let is_exact;
            (median, is_exact) = objective
                .source
                .run(&request(objective, theta, median, self.majority_target), objective.team)?
                .median();
            if is_exact {
                break;
            }
        }
        // Where most rows lie exactly on a plane, the median is rounding.
        let signal: f64 = theta.coef(0).iter().zip(&gauge.survey.variance).map(|(w, variance)| w * w * variance).sum();
        let delta = (DELTA_PER_MEDIAN * median).max(1e-8 * signal.sqrt());
        Ok(if delta > 0.0 { delta } else { 1.0 })
    }
}

fn request(objective: &Objective, theta: &Theta, guess: f64, set_aside: Option<f64>) -> ResidualSizes {
    ResidualSizes { trial: Trial { loss: Loss::HalfSquared, ..objective.trial(theta.clone()) }, guess, set_aside }
}
