//! Gives the verdict on each epoch, after making sure that the curvature on which it rests is fresh and fine enough.

use crate::base::error::Result;
use crate::cost;
use crate::dataset::Point;
use crate::gap::{Gap, Verdict};
use crate::hessian::{Hessian, Plan, Strategy};
use crate::objective::Objective;

pub struct Judge {
    /// Zero if the fit has none.
    tol: f64,
    upgrade: Option<Upgrade>,
}

/// A matrix too dear to build unless the diagonal falls short.
struct Upgrade {
    plan: Plan,
    /// In epochs.
    price: f64,
    /// After each epoch, the lowest gain that the diagonal has predicted so far.
    lowest: Vec<f64>,
}

impl Judge {
    pub fn new(strategy: &Strategy, tol: Option<f64>) -> Self {
        let upgrade = strategy.later.clone().map(|(plan, price)| Upgrade { plan, price, lowest: vec![] });
        Self { tol: tol.unwrap_or(0.0), upgrade }
    }

    /// The gap by the curvature at hand, which is no verdict.
    pub fn estimate(&self, objective: &Objective, hessian: &Hessian, point: &Point) -> f64 {
        hessian.evidence(objective, point).gap(self.tol).bound
    }

    /// The gap of `point`, which is measured anew if the verdict would rest on old curvature or the diagonal has
    /// proved too slow.
    pub fn gap(&mut self, objective: &Objective, hessian: &mut Hessian, point: &mut Point) -> Result<f64> {
        let evidence = hessian.evidence(objective, point);
        let gap = evidence.gap(self.tol);
        if let Some(upgrade) = self.upgrade.take_if(|upgrade| upgrade.is_due(evidence.newton_gain, gap, self.tol)) {
            *point = hessian.measure_by(upgrade.plan, objective, point.theta.clone())?;
        } else if gap.verdict != Verdict::Short && !hessian.is_fresh(objective) {
            *point = hessian.measure_at(objective, point.theta.clone())?;
        } else {
            return Ok(gap.bound);
        }
        Ok(self.estimate(objective, hessian, point))
    }
}

impl Upgrade {
    fn is_due(&mut self, gain: f64, gap: Gap, tol: f64) -> bool {
        if gap.verdict != Verdict::Short {
            return gap.verdict == Verdict::DownToRounding;
        }
        let lowest = &mut self.lowest;
        lowest.push(lowest.last().map_or(gain, |last| last.min(gain)));
        let half = lowest.len() / 2;
        let pace = (lowest[half] / lowest[lowest.len() - 1]).ln() / (lowest.len() - half - 1).max(1) as f64;
        let epochs_left = (gap.uncapped / tol.max(f64::EPSILON)).ln() / pace;
        cost::diagonal_is_too_slow(lowest.len() as f64, epochs_left, self.price)
    }
}
