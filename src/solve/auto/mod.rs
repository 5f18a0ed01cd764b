//! `learning_rate="auto"`: preconditioned steps with a line search.
//!
//! Each epoch a [`Stepper`] turns the gradient into a move, and [`line_search`] sets its length in the pass that also
//! gives the next gradient.

pub(super) mod coordinates;
mod few_rows;
mod huber_scale;
pub(super) mod lbfgs;
mod line_search;
mod path;
mod start;
mod stepper;
pub(super) mod svrg;
mod tail;

pub use path::{PathFit, RowPath};

use super::judge::{Judge, Objection};
use super::{Carryover, Descent, Epoch, Progress, Record, Start, prox};
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::gap::Verdict;
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::pass::Detail;
use crate::problem::loss::{CurvatureKind, Link, Loss};
use crate::settings::{Method, Settings};
use huber_scale::HuberScale;
pub(super) use start::confined;
use stepper::{Stepper, without_common_shift};

/// Epochs with neither a lower objective nor a lower gap, after which only rounding is left to fight.
const PATIENCE: usize = 50;
/// The most epochs within `tol` that are spent on bringing tiny coefficients to zero.
const MOST_FINISHING_EPOCHS: usize = 5;

/// A step that gains this share of `tol` was worth its passes.
const SOME_USE: f64 = 1e-3;

pub struct Auto<'a> {
    objective: Objective<'a>,
    tol: Option<f64>,
    hessian: Hessian,
    judge: Judge,
    stepper: Stepper,
    huber_scale: Option<HuberScale>,
    point: Point,
    /// A last Newton step from `point`, which no pass has checked.
    last_step: Option<Theta>,
    gap: f64,
    lowest: [Record; 2],
    /// Why the last epoch was not within `tol` after all, and how many such objections have led nowhere.
    objection: Option<Objection>,
    idle_objections: usize,
    /// Epochs that began within `tol`.
    finishing_epochs: usize,
    /// Whether the last step was one down an exponential.
    is_on_tail: bool,
}

impl<'a> Auto<'a> {
    pub fn new(mut objective: Objective<'a>, settings: &Settings, start: Start) -> Result<Self> {
        let (strategy, mut point) = start.survey.expect("a fit without a rate is surveyed");
        let (loss, mut huber_scale) = (objective.problem.loss, None);
        if let Some(surveyed) = strategy.warm {
            huber_scale = surveyed.scale().filter(|_| loss.lacks_scale()).map(HuberScale::starting_at);
            objective = objective.with_loss(surveyed);
            point = objective.penalised(point);
        }
        let (mut hessian, mut judge) =
            (Hessian::new(&objective, &strategy, &mut point)?, Judge::new(&strategy, settings.tol));
        let is_free_to_choose = settings.method == Method::Batch && settings.preconditioner.is_none();
        if is_free_to_choose
            && strategy.warm.is_none()
            && let Some(plan) = hessian.thin_if_white(&objective)
        {
            judge.defer(plan, cost::is_narrow(loss.outputs(), objective.data.shape.columns));
        }
        if strategy.warm.is_some() {
            // Along a collinearity the point's sums stay as they are. No verdict rests on them, since they count as old.
            point.theta = confined(&objective, &hessian, &point.theta);
            hessian.advance(&objective, &mut point)?;
        } else if start.theta.is_some() || loss != loss.for_survey() || objective.problem.penalty.has_bounds() {
            let confine = |theta| confined(&objective, &hessian, &objective.data.origin.to_centred(&theta));
            let theta = start.theta.map_or_else(|| start::cold(&objective), |theta| Ok(confine(theta)))?;
            if loss.lacks_scale() {
                let (scale, delta) = HuberScale::start(objective.data, &theta)?;
                (huber_scale, objective) = (Some(scale), objective.with_loss(loss.with_scale(delta)));
            }
            point = if objective.has_constant_curvature() {
                objective.evaluate(theta, None)?
            } else {
                hessian.measure_at(&objective, theta)?
            };
        }
        // What a faint direction is worth shows only once the others have converged.
        let has_faint = hessian.faint_gain(&point.gradient).is_some();
        Ok(Self {
            tol: settings.tol,
            gap: if has_faint { f64::INFINITY } else { judge.estimate(&objective, &hessian, &point) },
            stepper: Stepper::new(&objective, settings.method, settings.shuffle.then_some(settings.seed)),
            objective,
            hessian,
            judge,
            huber_scale,
            point,
            last_step: None,
            lowest: [Record::NONE; 2],
            objection: None,
            idle_objections: 0,
            finishing_epochs: 0,
            is_on_tail: false,
        })
    }

    /// Steps until less than a `share` of the objective seems left to gain, with no verdict. Returns the coefficients in the
    /// user's units, the objective, and the loss with its scale.
    pub fn approach(mut self, share: f64) -> Result<(Theta, f64, Loss)> {
        /// More would cost as much as the passes that they could save.
        const MOST_STEPS: usize = 20;
        for epoch in 0..MOST_STEPS {
            let is_near = self.hessian.evidence(&self.objective, &self.point).newton_gain <= share * self.point.value;
            if is_near || !self.step(epoch)? {
                break;
            }
            self.follow_huber_scale()?;
            self.forget_moves_if_newton();
        }
        Ok((self.theta(), self.point.value, self.objective.problem.loss))
    }

    /// Whether `P^-1 g` is the exact step to the optimum, but for rounding.
    fn is_newton(&self) -> bool {
        self.objective.has_constant_curvature()
            && self.stepper.is_lbfgs()
            && matches!(self.hessian.detail(), Detail::Exact | Detail::RowSpace | Detail::Levels)
    }

    /// Ends least squares with a Newton step that needs no pass to check it, if there is one. Returns the gap after it.
    fn try_last_step(&mut self, tol: f64, is_first: bool) -> Option<f64> {
        if !self.is_newton() {
            return None;
        }
        if self.gap <= tol {
            // One more exact step removes the rounding of the first, and can only help.
            self.last_step = Some(self.hessian.solve(&self.point.gradient));
            return Some(self.gap);
        }
        let is_worthwhile =
            is_first && self.gap.is_finite() && cost::pass_is_worth_saving(self.objective.data.shape.work);
        let step = is_worthwhile.then(|| self.hessian.solve(&self.point.gradient))?;
        let gap = self.hessian.gap_after(&self.objective, &self.point, &step, tol)?;
        self.last_step = Some(step);
        Some(gap)
    }

    /// Moves to a lower point, or clears away what may have hidden one. Returns whether either was possible.
    fn step(&mut self, epoch: usize) -> Result<bool> {
        let Self { objective, hessian, stepper, point, .. } = self;
        if std::mem::take(&mut self.is_on_tail) {
            if !hessian.is_fresh(objective) {
                *point = hessian.measure_at(objective, point.theta.clone())?;
            }
            if let Some(theta) = tail::leap(objective, hessian, point, self.tol.unwrap_or(0.0))? {
                *point = hessian.measure_at(objective, theta)?;
                return Ok(true);
            }
        }
        let anchored = objective.anchored(hessian.look_ahead(objective, point));
        match stepper.descend(&anchored, hessian, point, epoch)? {
            Some(mut next) => {
                let is_exponential = objective.problem.loss.link() != Link::Identity;
                self.is_on_tail = is_exponential && stepper.is_lbfgs() && tail::is_on_tail(point, &next);
                if next.quadratics.is_empty() && hessian.next_curvature(objective).is_some() {
                    // The curvature was measured at a trial that the line search did not keep.
                    next = objective.evaluate(next.theta, hessian.next_curvature(objective))?;
                }
                hessian.advance(&anchored, &mut next)?;
                *point = next;
            }
            None if !hessian.is_fresh(objective) => *point = hessian.measure_at(objective, point.theta.clone())?,
            None => return Ok(stepper.try_afresh()),
        }
        Ok(true)
    }

    /// Small steps know only the diagonal of a table's many levels, so an epoch of them is followed by one step of them all.
    fn step_levels(&mut self) -> Result<bool> {
        if self.hessian.detail() != Detail::Levels || !self.stepper.takes_small_steps() {
            return Ok(false);
        }
        // They wander along each category's shift, which changes neither the objective nor its gradient.
        self.point.theta = confined(&self.objective, &self.hessian, &self.point.theta);
        let small_steps = std::mem::replace(&mut self.stepper, Stepper::new(&self.objective, Method::Batch, None));
        let moved = self.step(0);
        self.stepper = small_steps;
        moved
    }

    /// Steps by the curvature of the last objection, if there was one. Returns whether that was of any use.
    fn answer_objection(&mut self) -> Result<bool> {
        let (objective, Point { theta, value, .. }) = (&self.objective, &self.point);
        let from = |gradient| Point { theta: theta.clone(), value: *value, gradient, quadratics: vec![] };
        let lower = match self.objection.take() {
            None => None,
            Some(Objection::Straightened(hessian, at)) => {
                Stepper::new(objective, Method::Batch, None).descend(objective, &hessian, &from(at.gradient), 0)?
            }
            Some(Objection::Coupled { step, gradient }) => {
                line_search::backtrack(objective, &from(gradient), None, |length| {
                    without_common_shift(objective, theta.plus(length, &step))
                })?
            }
        };
        let least_gain = SOME_USE * self.tol.unwrap_or(0.0) * value;
        let Some(lower) = lower.filter(|lower| value - lower.value > least_gain) else { return Ok(false) };
        self.point = self.hessian.measure_at(&self.objective, lower.theta)?;
        (self.lowest, self.idle_objections) = ([Record::NONE; 2], 0);
        self.stepper.restart();
        Ok(true)
    }

    /// Returns whether Huber's `delta` changed, and the objective with it.
    fn follow_huber_scale(&mut self) -> Result<bool> {
        let (loss, Some(scale)) = (self.objective.problem.loss, &mut self.huber_scale) else { return Ok(false) };
        let Some(delta) = scale.update(self.objective.data, &self.point.theta)? else { return Ok(false) };
        self.objective = self.objective.with_loss(loss.with_scale(delta));
        let theta = self.point.theta.clone();
        self.point = if self.hessian.is_kept() {
            self.objective.evaluate(theta, None)?
        } else {
            self.hessian.measure_at(&self.objective, theta)?
        };
        self.lowest = [Record::NONE; 2];
        Ok(true)
    }

    /// Updates the gap. Returns whether the preconditioner became another kind on the way.
    fn judge(&mut self) -> Result<bool> {
        let Self { objective, hessian, judge, stepper, point, .. } = self;
        let upgraded;
        (self.gap, upgraded) = judge.gap(objective, hessian, point)?;
        if upgraded {
            // The old steps were free to wander where the new preconditioner's cannot follow.
            start::confine_unless_ruinous(objective, hessian, point)?;
            (self.gap, self.lowest) = (judge.estimate(objective, hessian, point), [Record::NONE; 2]);
            stepper.restart();
            return Ok(true);
        }
        if let (Some(tol), Some(proximal)) = (self.tol.filter(|&tol| self.gap > tol), stepper.proximal()) {
            let proven = proximal.evidence(objective, hessian, point).map(|evidence| evidence.gap(tol));
            self.gap = proven.filter(|gap| gap.verdict == Verdict::Converged).map_or(self.gap, |gap| gap.bound);
        }
        self.forget_moves_if_newton();
        Ok(false)
    }

    /// Past moves only spoil a step that is Newton's already.
    fn forget_moves_if_newton(&mut self) {
        let Self { objective, hessian, stepper, .. } = self;
        let has_true_curvature = objective.problem.loss.describe().curvature == CurvatureKind::Exact;
        if has_true_curvature
            && matches!(hessian.detail(), Detail::Exact | Detail::Levels)
            && hessian.is_fresh(objective)
        {
            stepper.restart();
        }
    }
}

impl Descent for Auto<'_> {
    fn epoch(&mut self, loss_curve: &[f64]) -> Result<Epoch> {
        let objective = self.point.value;
        if let Some(gap) = self.tol.and_then(|tol| self.try_last_step(tol, loss_curve.is_empty())) {
            return Ok(Epoch { objective, gap: Some(gap), progress: Progress::Steady });
        }
        self.finishing_epochs += usize::from(self.tol.is_some_and(|tol| self.gap <= tol));
        let moved = self.answer_objection()? | self.step(loss_curve.len())? | self.step_levels()?;
        let rescaled = self.follow_huber_scale()?;
        let upgraded = self.judge()?;
        let idle_epochs = self.lowest[0].age_after(self.point.value).min(self.lowest[1].age_after(self.gap));
        let has_near_zeros = || {
            self.finishing_epochs < MOST_FINISHING_EPOCHS
                && prox::has_near_zeros(&self.objective, &self.hessian, &self.point)
        };
        let progress = if rescaled {
            Progress::Unfinished
        } else if !(moved || upgraded) || idle_epochs >= PATIENCE {
            Progress::Stalled
        } else if self.is_newton() || has_near_zeros() {
            Progress::Unfinished
        } else {
            Progress::Steady
        };
        Ok(Epoch { objective, gap: self.tol.map(|_| self.gap), progress })
    }

    fn confirm(&mut self, epoch: &mut Epoch, epochs: usize, may_act: bool) -> Result<()> {
        let (gap, objection) = self.judge.confirm(&self.objective, &self.hessian, &self.point, epochs)?;
        epoch.gap = Some(gap);
        if may_act && objection.is_some() {
            // A wild row that rightly holds a coefficient blocks every such step, so they are tried ever more seldom.
            self.idle_objections += 1;
            if self.idle_objections.is_power_of_two() {
                (self.objection, epoch.progress) = (objection, Progress::Steady);
            }
        }
        Ok(())
    }

    fn theta(&self) -> Theta {
        let stepped = self.last_step.as_ref().map(|step| self.point.theta.plus(-1.0, step));
        let mut theta = self.objective.data.origin.to_user_units(stepped.as_ref().unwrap_or(&self.point.theta));
        if self.objective.problem.loss.describe().is_shift_invariant {
            // L1 decides the common shift of the classes' coefficients, but nothing decides that of their intercepts.
            let mean = theta.intercepts().iter().sum::<f64>() / theta.outputs() as f64;
            (0..theta.outputs()).for_each(|k| *theta.intercept_mut(k) -= mean);
        }
        theta
    }

    fn finish(self: Box<Self>) -> Carryover {
        Carryover {
            loss: self.objective.problem.loss,
            local: Some((self.hessian, self.point)),
            updates: 0,
            moments: None,
        }
    }
}
