//! Follows the optimum of the smoothed objective while the smoothing shrinks: a Newton step, a line search, and a sharper
//! kink if the step went well. Each step takes two passes, one for the curvature and one along its direction.

use std::cell::Cell;

use super::dual::Dual;
use super::line_search::{self, LADDER};
use super::program::{Estimate, Program};
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::Dataset;
use crate::hessian::{Hessian, Plan};
use crate::linalg::sparse::{Stop, conjugate_gradients};
use crate::objective::Objective;
use crate::pass::{AlongLine, Detail, Evaluate, Line};
use crate::problem::Problem;
use crate::problem::loss::{Pinball, Smoothing};
use crate::solve::auto::svrg::SmallSteps;

/// A step of this length has come near enough to the path for a sharper kink.
const GOOD_LENGTH: f64 = 0.4;
/// The least share of its width that a kink keeps in one step. Bolder ones are paid for in short steps.
const SHARPEST: f64 = 0.1;
/// The share that it keeps for each unit of distance from the path. Of those from 0.15 to 1, this took the fewest steps.
const CAUTION: f64 = 0.3;
/// A lag that has come down to this has followed a step or two that went well.
const SETTLED_LAG: f64 = 10.0;
/// The matrix of a sharp kink is ill conditioned, and one solve may leave too much of the gradient.
const MOST_REFINEMENTS: usize = 2;

pub struct Path {
    pub theta: Theta,
    /// Of the rows' kinks, and of the penalty's. They are equal until the path is finishing.
    pub smoothing: Smoothing,
    pub of_penalty: Smoothing,
    /// Whether the rows' kinks are as sharp as they need be or can be, so that the penalty's go on ahead.
    pub is_finishing: bool,
    /// A sharper kink than the gap needs only makes the steps harder.
    pub least_width: f64,
    pub hessian: Hessian,
    /// The step from `theta`, once it has been measured.
    pub next: Option<Step>,
}

pub struct Step {
    pub direction: Theta,
    pub length: f64,
    /// Newton's: minus the slope along the direction.
    pub decrement: f64,
}

impl Step {
    pub fn is_good(&self) -> bool {
        self.length >= GOOD_LENGTH
    }
}

impl Path {
    pub fn new(program: &Program, plan: Plan, theta: Theta, smoothing: Smoothing) -> Self {
        Self {
            theta,
            smoothing,
            of_penalty: smoothing,
            is_finishing: false,
            least_width: 0.0,
            hessian: program.gram.unmeasured(plan),
            next: None,
        }
    }

    /// Takes the step that was measured last, if any, and measures the next.
    pub fn advance(&mut self, program: &Program, data: &Dataset, small_steps: Option<SmallSteps>) -> Result<Estimate> {
        if let Some(step) = self.next.take() {
            self.take(program, &step);
        }
        let (kinks, fit_intercept) = (&program.kinks, program.problem.fit_intercept);
        let (loss, penalty) =
            (Pinball(program.kink(self.smoothing)).into(), kinks.as_ridge(&self.theta, self.of_penalty));
        let smoothed = Objective::new(data, Problem { loss, penalty, fit_intercept });
        let (trial, curvature) = (smoothed.trial(self.theta.clone()), Some(self.hessian.plan().curvature.clone()));
        let (mut point, _) = data.evaluate(Evaluate { trial, curvature, count_nonzeros: false }, fit_intercept)?;
        self.hessian.advance(&smoothed, &mut point)?;
        let (value, mut gradient) = (point.value + kinks.value(&self.theta), point.gradient.clone());
        kinks.add_gradient(&self.theta, self.of_penalty, &mut gradient);

        let mut direction = match small_steps {
            Some(steps) => steps.solve(&smoothed, self.hessian.parts(), &self.theta, &gradient)?,
            None if self.has_whole_matrix() => self.hessian.solve(&gradient),
            None => self.iterate(program, &smoothed, &point.gradient, &gradient)?,
        };
        kinks.clear_held(direction.coef_mut(0));
        // Small steps may happen to point uphill.
        direction.scale(-(1f64.copysign(direction.dot(&gradient))));
        let mut line = self.line(program, data, &direction, &LADDER)?;
        let mut dual = Dual::new(program, data, self, value, &direction, &line);
        for _ in (0..MOST_REFINEMENTS).filter(|_| small_steps.is_none()) {
            if !dual.is_held_back_by_residual() {
                break;
            }
            direction.add_scaled(-1.0, &self.hessian.solve(&dual.residual));
            kinks.clear_held(direction.coef_mut(0));
            line = self.line(program, data, &direction, &LADDER)?;
            dual = Dual::new(program, data, self, value, &direction, &line);
        }
        let decrement = -direction.dot(&gradient);
        let measure = |lengths: &[f64]| self.line(program, data, &direction, lengths);
        let penalty_slope =
            |length| kinks.slope_along(&self.theta.plus(length, &direction), &direction, self.of_penalty);
        let length = line_search::length(decrement, &line, measure, penalty_slope)?;
        self.next = Some(Step { direction, length, decrement });
        Ok(Estimate { theta: self.theta.clone(), value, excess: dual.excess(value), gradient: line.dual_gradient })
    }

    fn take(&mut self, program: &Program, step: &Step) {
        self.theta.add_scaled(step.length, &step.direction);
        let Smoothing { width, lagging_width } = self.smoothing;
        // What the step gained, in widths, says how far the point was from the path. The lag has damped that.
        let distance = (step.length * step.decrement.max(0.0) / width * (lagging_width / width)).sqrt();
        let least = self.least_width.max(program.rounding(&self.theta));
        let share = (CAUTION * distance).max(least / width).clamp(SHARPEST, 1.0);
        self.smoothing = after(self.smoothing, step, share);
        self.of_penalty = after(self.of_penalty, step, if self.is_finishing { SHARPEST } else { share });
    }

    pub fn has_settled_at_least_width(&self) -> bool {
        let Smoothing { width, lagging_width } = self.smoothing;
        width < 2.0 * self.least_width
            && lagging_width < SETTLED_LAG * width
            && self.next.as_ref().is_some_and(Step::is_good)
    }

    pub fn has_whole_matrix(&self) -> bool {
        self.hessian.plan().curvature.is_exact() || matches!(self.hessian.detail(), Detail::RowSpace | Detail::Levels)
    }

    /// The rows' means along `direction`.
    fn line(&self, program: &Program, data: &Dataset, direction: &Theta, lengths: &[f64]) -> Result<AlongLine> {
        along(program, data, self.smoothing, [&self.theta, direction], lengths)
    }

    /// `H^-1 gradient` by conjugate gradients. A product is the change that a step makes to the dual gradient.
    fn iterate(&self, program: &Program, smoothed: &Objective, of_loss: &Theta, gradient: &Theta) -> Result<Theta> {
        const STOP: Stop = Stop { share: 1e-10, negligible: 0.0, most_iterations: 500, flat: 0.0 };
        let as_theta = |values: &[f64]| {
            let mut theta = gradient.zeros_like();
            theta.values_mut().copy_from_slice(values);
            theta
        };
        let failure = Cell::new(Ok(()));
        let times = |vector: &[f64]| {
            // A long step keeps the change clear of the rounding in the slopes.
            let mut step = as_theta(vector);
            let size = program.size(&step) / program.usual_error;
            step.scale(size.recip());
            let line = self.line(program, smoothed.data, &step, &[]).map_err(|error| failure.set(Err(error)));
            let Ok(line) = line else { return vec![f64::NAN; vector.len()] };
            let mut product = line.dual_gradient.plus(-1.0, of_loss);
            smoothed.problem.penalty.add_gradient(&step, &mut product);
            product.values().iter().map(|value| value * size).collect()
        };
        let precondition = |residual: &[f64]| self.hessian.solve(&as_theta(residual)).values().to_vec();
        let (solution, _) = conjugate_gradients(gradient.values(), times, precondition, STOP);
        failure.into_inner().map(|()| as_theta(&solution))
    }
}

/// The means of a [`Line`] pass.
pub fn along(
    program: &Program,
    data: &Dataset,
    smoothing: Smoothing,
    [theta, direction]: [&Theta; 2],
    lengths: &[f64],
) -> Result<AlongLine> {
    let (theta, direction, lengths) = (theta.clone(), direction.clone(), lengths.to_vec());
    let mut line = data.run(&Line {
        kink: program.kink(smoothing),
        origin: data.origin.clone(),
        theta,
        direction,
        lengths,
        usual_weight: program.mean_weight,
    })?;
    let means = line
        .slopes
        .iter_mut()
        .chain(&mut line.strains)
        .chain([&mut line.rise, &mut line.slack])
        .chain(line.dual_gradient.values_mut());
    means.for_each(|sum| *sum /= data.shape.weight);
    if !program.problem.fit_intercept {
        *line.dual_gradient.intercept_mut(0) = 0.0;
    }
    Ok(line)
}

/// The smoothing for the point that `step` leads to, with a `share` of the width unless the step fell short.
fn after(Smoothing { width, lagging_width }: Smoothing, step: &Step, share: f64) -> Smoothing {
    /// The most that a short step widens the lag by, and the most that the lag can be. It only shortens the next step, as in
    /// Levenberg and Marquardt's method.
    const WIDENING: f64 = 4.0;
    const LONGEST_LAG: f64 = 1e6;
    if step.length > 0.0 && !step.is_good() {
        let lagging_width = lagging_width * (2.0 * GOOD_LENGTH / step.length).min(WIDENING);
        return Smoothing { width, lagging_width: lagging_width.min(LONGEST_LAG * width) };
    }
    Smoothing { width: share * width, lagging_width: width * (lagging_width / width).sqrt() }
}
