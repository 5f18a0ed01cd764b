//! A numeric `learning_rate`: the update rules of `batch`, `stochastic` and `minibatch` on the raw columns, plain or with
//! an `optimizer`, and nothing else.

mod batch;
pub(super) mod coefficients;
mod epoch;
mod hypothesis;
mod lookahead;
pub(super) mod minibatch;
mod moments;
mod optimizer;
pub(super) mod pipeline;
mod rule;
mod stochastic;

pub(super) use hypothesis::descend_by_rows;
pub use moments::Moments;
pub use rule::Rule;

use super::judge::Judge;
use super::{Carryover, Descent, Epoch, Progress, Record, Start};
use crate::base::error::Result;
use crate::base::random::hash;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::settings::{FixedRate, Method, Settings};
use moments::Optimized;

/// Epochs with no new lowest loss, after which the rate has done what it can.
const PATIENCE: usize = 10;
/// A rise of the loss by more than this factor is not rounding.
const CLIMB: f64 = 1.000_001;

/// The rate of each update in turn.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub rate: f64,
    pub decay: f64,
    pub updates: u64,
}

impl Schedule {
    #[inline(always)]
    fn next_rate(&mut self) -> f64 {
        self.updates += 1;
        if self.decay == 0.0 { self.rate } else { self.rate / (1.0 + self.decay * (self.updates - 1) as f64) }
    }
}

pub(super) struct Textbook<'a> {
    objective: Objective<'a>,
    rule: Rule,
    seed: Option<u64>,
    /// Unless there is no `tol`.
    test: Option<(Hessian, Judge)>,
    /// The objective at the present coefficients, if it is known.
    point: Option<Point>,
    usual_loss: f64,
    patience: usize,
    lowest_loss: Record,
    lowest_gap: Record,
}

impl<'a> Textbook<'a> {
    pub fn new(objective: Objective<'a>, settings: &Settings, rate: FixedRate, start: Start) -> Result<Self> {
        let mut test = None;
        if let Some((strategy, mut point)) = start.survey {
            test = Some((Hessian::new(&objective, &strategy, &mut point)?, Judge::new(&strategy, settings.tol)));
        }
        let (shape, is_given) = (&objective.data.shape, start.theta.is_some());
        let (theta, unit_weight) =
            (start.theta.unwrap_or_else(|| objective.zero()), shape.weight / shape.counted_rows as f64);
        let rule = Rule::new(settings.method, rate, theta, &objective.problem.penalty, unit_weight);
        // Small steps cannot tell a poor start from a blow-up, and never see a bad cell in a weightless row.
        let needs_look = is_given || !settings.allows_zeros() || shape.counted_rows < shape.rows;
        let point = needs_look.then(|| evaluate(&objective, &rule.theta)).transpose()?;
        Ok(Self {
            // Momentum swings past the optimum, and takes its time to come back.
            patience: PATIENCE * rule.inertia(shape.counted_rows).round().clamp(1.0, 1e6) as usize,
            objective,
            rule,
            seed: settings.shuffle.then_some(settings.seed),
            test,
            usual_loss: point.as_ref().map_or(0.0, |point| point.value),
            point,
            lowest_loss: Record::NONE,
            lowest_gap: Record::NONE,
        })
    }

    /// Returns the objective before the step.
    fn batch_step(&mut self) -> Result<f64> {
        let Self { objective, rule, point, .. } = self;
        let Point { value, mut gradient, .. } = point.take().map_or_else(|| evaluate(objective, &rule.theta), Ok)?;
        for k in 0..gradient.outputs() {
            // From the centred columns, which the test for convergence needs, back to the raw ones.
            let slope = gradient.intercept(k);
            simd::add_scaled(gradient.coef_mut(k), slope, objective.data.origin.centre.values());
        }
        let rows = if rule.sum { objective.data.shape.counted_rows as f64 } else { 1.0 };
        let rate = rule.schedule.next_rate();
        if let Some((optimizer, moments)) = &mut rule.optimizer {
            gradient.scale(rows);
            Optimized::new(&mut rule.theta, moments, *optimizer, &objective.problem).step_all(
                rate,
                rows,
                &mut gradient,
            );
        } else {
            batch::step(&mut rule.theta, &gradient, rate * rows, &objective.problem.penalty);
        }
        Ok(value)
    }
}

/// At coefficients in the user's units.
fn evaluate(objective: &Objective, theta: &Theta) -> Result<Point> {
    objective.evaluate(objective.data.origin.to_centred(theta), None)
}

impl Descent for Textbook<'_> {
    fn epoch(&mut self, loss_curve: &[f64]) -> Result<Epoch> {
        let is_batch = self.rule.method == Method::Batch;
        let (seen, idle_loss) = if is_batch {
            self.batch_step().map(|value| (value, value))?
        } else {
            let (penalty, shuffle) = (
                self.objective.problem.penalty.value(&self.rule.theta),
                self.seed.map(|seed| hash(seed, loss_curve.len() as u64)),
            );
            let seen = self.rule.small_steps(&self.objective, shuffle)?;
            (seen.loss + penalty, seen.idle_loss)
        };
        if loss_curve.is_empty() {
            self.usual_loss = self.usual_loss.max(idle_loss);
        }
        let (objective, curve) = (&self.objective, || [loss_curve, &[seen]].concat());
        self.rule.check(objective, seen, self.usual_loss, curve)?;
        let Some((hessian, judge)) = &mut self.test else {
            return Ok(Epoch { objective: seen, gap: None, progress: Progress::Steady });
        };

        let mut point = evaluate(objective, &self.rule.theta)?;
        let mut stalled = self.lowest_loss.age_after(seen) >= self.patience;
        // An optimizer's first steps may go far uphill, and it has not stalled while it is on its way down.
        let is_plain = self.rule.optimizer.is_none();
        stalled &= is_plain || loss_curve.last().is_some_and(|&last| seen >= last);
        // Plain batch descent on a parabola only ever climbs if it is going to blow up.
        let is_climbing =
            is_batch && is_plain && objective.has_constant_curvature() && stalled && point.value > CLIMB * seen;
        self.rule.check(
            objective,
            point.value,
            if is_climbing { f64::MIN_POSITIVE } else { self.usual_loss },
            curve,
        )?;
        hessian.advance(objective, &mut point)?;
        if !hessian.is_fresh(objective) && (stalled || (loss_curve.len() + 1).is_power_of_two()) {
            point = hessian.measure_at(objective, point.theta)?;
        }
        let (gap, _) = judge.gap(objective, hessian, &mut point)?;
        // Near the optimum the batch method's loss stops changing in its last digit while the gradient still falls.
        stalled &= !is_batch || self.lowest_gap.age_after(gap) >= self.patience;
        self.point = Some(point);
        Ok(Epoch {
            objective: seen,
            gap: Some(gap),
            progress: if stalled { Progress::Stalled } else { Progress::Steady },
        })
    }

    fn confirm(&mut self, epoch: &mut Epoch, epochs: usize, _: bool) -> Result<()> {
        if let (Some((hessian, judge)), Some(point)) = (&self.test, &self.point) {
            epoch.gap = Some(judge.confirm(&self.objective, hessian, point, epochs)?.0);
        }
        Ok(())
    }

    fn theta(&self) -> Theta {
        self.rule.theta.clone()
    }

    fn earlier_steps(&mut self) -> Vec<Theta> {
        let mut steps = self.rule.path.as_mut().map(std::mem::take).unwrap_or_default();
        steps.pop();
        steps
    }

    fn finish(self: Box<Self>) -> Carryover {
        let (updates, moments) = (self.rule.schedule.updates, self.rule.optimizer.map(|(_, moments)| moments));
        Carryover { loss: self.objective.problem.loss, local: None, updates, moments }
    }
}
