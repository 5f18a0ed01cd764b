//! Gives the verdict on each epoch, after making sure that the curvature on which it rests is fresh and fine enough.
//!
//! Where the curvature varies, the gain of a Newton step bounds the gap only if the rows keep their curvature along that step:
//! their slopes after it are then a point of the dual problem. One far-out row can lend a column curvature that is gone after a
//! tiny move. So [`Judge::confirm`] straightens the loss of such rows, and judges the function that results, which lies
//! below the objective.

use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::gap::{Evidence, Gap, Verdict};
use crate::hessian::{Hessian, Plan, Strategy};
use crate::objective::Objective;
use crate::pass::CountMisled;
use crate::problem::loss::Link;

/// From this gap on, the gradient along a direction that is left out is its own, and not a trace of the others.
const NEAR: f64 = 1e-8;

pub struct Judge {
    /// Zero if the fit has none.
    tol: f64,
    upgrade: Option<Upgrade>,
}

/// What showed that a point is not within `tol`. A step by it may get much further than the preconditioner's.
#[allow(clippy::large_enum_variant)]
pub enum Objection {
    /// The curvature of a function under the objective, and that function at the point.
    Straightened(Hessian, Point),
    /// Newton's step for all classes at once, and the gradient that it answers.
    Coupled { step: Theta, gradient: Theta },
}

/// A matrix too dear to build unless the diagonal falls short.
struct Upgrade {
    plan: Plan,
    /// In epochs.
    price: f64,
    /// After each epoch, the lowest gain that the diagonal has predicted so far.
    lowest: Vec<f64>,
    /// Whether it is built at the end in any case, for `partial_fit` to carry on from.
    is_owed: bool,
}

impl Judge {
    pub fn new(strategy: &Strategy, tol: Option<f64>) -> Self {
        let upgrade =
            strategy.later.clone().map(|(plan, price)| Upgrade { plan, price, lowest: vec![], is_owed: false });
        Self { tol: tol.unwrap_or(0.0), upgrade }
    }

    /// Puts off a matrix that the fit began with.
    pub fn defer(&mut self, plan: Plan, is_owed: bool) {
        self.upgrade = Some(Upgrade { plan, price: cost::EPOCHS_ON_WHITE_COLUMNS, lowest: vec![], is_owed });
    }

    /// The gap by the curvature at hand, which is no verdict.
    pub fn estimate(&self, objective: &Objective, hessian: &Hessian, point: &Point) -> f64 {
        evidence_at(objective, hessian, point).gap(self.tol).bound
    }

    /// The gap of `point`, which is measured anew if the verdict would rest on old curvature or on too rough a kind. Also
    /// returns whether the kind has changed.
    pub fn gap(&mut self, objective: &Objective, hessian: &mut Hessian, point: &mut Point) -> Result<(f64, bool)> {
        let (detail, mut evidence) = (hessian.detail(), evidence_at(objective, hessian, point));
        let (gap, loss) = (evidence.gap(self.tol), objective.problem.loss.describe());
        // A loss whose curvature is never believed is measured anew by `confirm`.
        let will_do = hessian.staleness(objective).is_some() || (loss.steady_move == 0.0 && hessian.is_kept());
        if let Some(upgrade) =
            self.upgrade.take_if(|upgrade| upgrade.is_due(evidence.newton_gain, gap, self.tol, loss.outputs))
        {
            *point = hessian.measure_by(upgrade.plan, objective, point.theta.clone())?;
            evidence = evidence_at(objective, hessian, point);
        } else if gap.verdict != Verdict::Short && !will_do {
            *point = hessian.measure_at(objective, point.theta.clone())?;
            evidence = evidence_at(objective, hessian, point);
        }
        let gap = evidence.gap(self.tol);
        let is_real = |gain| evidence.is_beyond_chance(gain, objective.data.shape.freedom(), self.tol);
        let is_near = gap.bound <= self.tol.max(NEAR);
        if is_near && hessian.faint_gain(&point.gradient).is_some_and(is_real) {
            *point = hessian.measure_finely(objective, point.theta.clone())?;
            return Ok((self.estimate(objective, hessian, point), true));
        }
        Ok((gap.bound, hessian.detail() != detail))
    }

    /// The gap of a `point` that seems to be within `tol`, now without trust in the curvature. Also returns why, if it is not.
    pub fn confirm(
        &self,
        objective: &Objective,
        hessian: &Hessian,
        point: &Point,
        epochs: usize,
    ) -> Result<(f64, Option<Objection>)> {
        /// Each round finds the wild rows that those of the last one hid.
        const MOST_ROUNDS: usize = 12;
        let (data, steady_move) = (objective.data, objective.problem.loss.describe().steady_move);
        let (mut evidence, mut lower, mut last) = (evidence_at(objective, hessian, point), objective.clone(), None);
        if evidence.is_exact_fit(self.tol) {
            return Ok((evidence.gap(self.tol).bound, None));
        }
        for _ in 0..MOST_ROUNDS {
            let (hessian, at) = last.as_ref().map_or((hessian, point), |(hessian, at)| (hessian, at));
            let mut step = hessian.newton_step(&lower, at);
            step.scale(hessian.staleness(&lower).unwrap_or(1.0));
            let (is_steady, next) = (data.reach(&step) <= steady_move, lower.straightened(step));
            let is_sure_to_mislead = steady_move == 0.0 && last.is_none();
            if is_steady || (!is_sure_to_mislead && data.run(&CountMisled(next.trial(point.theta.clone())))? == 0) {
                return self.confirm_coupling(&lower, hessian, at, evidence, epochs);
            }
            let (hessian, at) = hessian.of_another(&next, point.theta.clone())?;
            evidence = evidence_at(&next, &hessian, &at);
            (evidence.value, evidence.plain_gain) =
                (point.value, evidence.plain_gain + (point.value - at.value).max(0.0));
            let gap = evidence.gap(self.tol).bound;
            if gap > self.tol {
                return Ok((gap, Some(Objection::Straightened(hessian, at))));
            }
            (lower, last) = (next, Some((hessian, at)));
        }
        Ok((f64::INFINITY, None))
    }

    /// The same, where the preconditioner leaves out how the classes move together.
    fn confirm_coupling(
        &self,
        objective: &Objective,
        hessian: &Hessian,
        point: &Point,
        evidence: Evidence,
        epochs: usize,
    ) -> Result<(f64, Option<Objection>)> {
        /// The whole Hessian is the true one, and leaves only the slack of a single class.
        const SLACK: f64 = 2.0;
        let (shape, outputs, gap) = (&objective.data.shape, point.theta.outputs(), evidence.gap(self.tol).bound);
        let work_per_epoch =
            (1.0 + hessian.plan().price / 3.0) * cost::pass(shape.work, shape.blocks) * outputs.div_ceil(2) as f64;
        // Under kinks the steps themselves model the coupling.
        let is_coupled = objective.problem.loss.describe().is_shift_invariant && !objective.problem.penalty.has_kinks();
        if !(is_coupled
            && cost::coupling_is_affordable(outputs * (shape.columns + 1), shape.rows, work_per_epoch, epochs))
        {
            return Ok((gap, None));
        }
        let step = hessian.coupled_step(objective, point)?;
        let newton_gain = -0.5 * step.dot(&point.gradient);
        let gap = gap.max(Evidence { newton_gain, slack: SLACK, ..evidence }.gap(self.tol).bound);
        Ok((gap, (gap > self.tol).then(|| Objection::Coupled { step, gradient: point.gradient.clone() })))
    }
}

/// The preconditioner's evidence, allowing for its age.
fn evidence_at(objective: &Objective, hessian: &Hessian, point: &Point) -> Evidence {
    let mut evidence = hessian.evidence(objective, point);
    evidence.slack *= hessian.staleness(objective).unwrap_or(1.0);
    // Under a log link an exact fit is met only to the rounding in a margin, however small its residuals.
    if objective.problem.loss.link() != Link::Identity {
        let parts = point.theta.coef(0).iter().zip(&objective.data.variance);
        let size = 1.0 + point.theta.intercept(0).abs() + parts.map(|(w, v)| w.abs() * v.sqrt()).sum::<f64>();
        evidence.rounding = hessian.part(0).mass * (f64::EPSILON * size).powi(2);
    }
    evidence
}

impl Upgrade {
    fn is_due(&mut self, gain: f64, gap: Gap, tol: f64, outputs: usize) -> bool {
        if gap.verdict != Verdict::Short {
            return self.is_owed || gap.verdict == Verdict::DownToRounding;
        }
        let lowest = &mut self.lowest;
        lowest.push(lowest.last().map_or(gain, |last| last.min(gain)));
        let half = lowest.len() / 2;
        let pace = (lowest[half] / lowest[lowest.len() - 1]).ln() / (lowest.len() - half - 1).max(1) as f64;
        let epochs_left = (gap.uncapped / tol.max(f64::EPSILON)).ln() / pace;
        cost::diagonal_is_too_slow(lowest.len() as f64, epochs_left, self.price, outputs)
    }
}
