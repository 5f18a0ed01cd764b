//! An approximation `P` of the Hessian that is cheap to invert, kept up to date as a fit moves.
//!
//! Stepping along `P^-1 g` in place of the gradient `g` makes units, offsets and correlations irrelevant, and
//! `g' P^-1 g / 2` says how far the optimum still is.

mod basis;
mod by_columns;
mod by_levels;
mod by_rows;
mod coupled;
mod cutoff;
mod evidence;
mod fill_values;
mod freshness;
mod level_system;
mod linear_map;
mod plan;
mod preconditioner;
mod whiten;

pub use cutoff::{Cutoff, Resolution};
pub use level_system::LevelSystem;
pub use plan::{Plan, Strategy};
pub use preconditioner::Preconditioner;
pub use whiten::split;

use crate::base::error::{Error, Result};
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail};
use crate::problem::Problem;
use freshness::Freshness;
use plan::Planner;

pub struct Hessian {
    /// One for each output, or one for all.
    parts: Vec<Preconditioner>,
    planner: Planner,
    plan: Plan,
    resolution: Resolution,
    freshness: Freshness,
}

impl Hessian {
    /// From the survey's `point`, whose curvature was measured by the strategy's first plan.
    pub fn new(objective: &Objective, strategy: &Strategy, point: &mut Point) -> Result<Self> {
        let (planner, plan) = (strategy.planner, strategy.first.clone());
        let mut hessian =
            Self { parts: vec![], planner, plan, resolution: Resolution::Usual, freshness: Freshness::of(point) };
        let surveyed = objective.with_loss(objective.problem.loss.for_survey());
        let measured = if strategy.warm.is_some() { objective } else { &surveyed };
        hessian.rebuild(measured, point)?;
        let filled = fill_values::find(&surveyed, hessian.part(0))?;
        if !filled.is_empty() {
            if hessian.faint_gain(&point.gradient).is_some() {
                hessian.measure_finely(measured, point.theta.clone())?;
            }
            fill_values::refuse_if_lost(&surveyed, hessian.part(0), &filled)?;
        }
        Ok(hessian)
    }

    pub fn part(&self, output: usize) -> &Preconditioner {
        &self.parts[output % self.parts.len()]
    }

    pub fn parts(&self) -> &[Preconditioner] {
        &self.parts
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn detail(&self) -> Detail {
        self.plan.curvature.detail
    }

    /// `P^-1 gradient`.
    pub fn solve(&self, gradient: &Theta) -> Theta {
        let mut solution = gradient.zeros_like();
        (0..gradient.outputs()).for_each(|k| self.part(k).solve(gradient, k, &mut solution));
        solution
    }

    /// Evaluates `theta` with its curvature.
    pub fn measure_at(&mut self, objective: &Objective, theta: Theta) -> Result<Point> {
        let mut point = objective.evaluate(theta, Some(self.plan.curvature.clone()))?;
        self.rebuild(objective, &mut point)?;
        Ok(point)
    }

    /// The same, by another plan from now on.
    pub fn measure_by(&mut self, plan: Plan, objective: &Objective, theta: Theta) -> Result<Point> {
        self.plan = plan;
        self.measure_at(objective, theta)
    }

    /// Goes on by the diagonal alone if the columns hardly correlate, since a matrix for each of many classes would then steer
    /// no better. Returns the plan that it leaves.
    pub fn thin_if_white(&mut self, objective: &Objective) -> Option<Plan> {
        let Problem { loss, penalty, .. } = &objective.problem;
        let weakest = self.part(0).basis.as_ref().filter(|basis| basis.is_full_rank())?.weakest_curvature();
        let may_do = penalty.has_l2() && !penalty.has_kinks() && !self.is_cheap(objective);
        (may_do && cost::diagonal_steers_as_well(loss.outputs(), weakest)).then(|| {
            self.parts.iter_mut().for_each(|part| (part.basis, part.quadratic) = (None, None));
            std::mem::replace(&mut self.plan, Plan::diagonal())
        })
    }

    /// [`Self::measure_at`], keeping from now on every direction that `f64` can tell from none.
    pub fn measure_finely(&mut self, objective: &Objective, theta: Theta) -> Result<Point> {
        self.resolution = Resolution::Finest;
        self.measure_at(objective, theta)
    }

    /// One of the same resolution that is yet to [take in](Self::advance) a point's curvature.
    pub fn unmeasured(&self, plan: Plan) -> Self {
        Self { parts: vec![], plan, freshness: self.freshness.clone(), ..*self }
    }

    /// One of the same kind for another objective, and that at `theta`.
    pub fn of_another(&self, objective: &Objective, theta: Theta) -> Result<(Self, Point)> {
        let mut other = self.unmeasured(self.plan.clone());
        other.measure_at(objective, theta).map(|point| (other, point))
    }

    /// What a step would gain along the best direction that is left out as too faint, if there is any.
    pub fn faint_gain(&self, gradient: &Theta) -> Option<f64> {
        let of_output = |k| self.part(k).faint_gain(&self.part(k).centred(gradient, k));
        (0..gradient.outputs()).filter_map(of_output).reduce(f64::max)
    }

    /// Factorises the curvature of `point`, measuring it again more finely if it proves too rough.
    fn rebuild(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        let (trial, mut quadratics) = (objective.trial(point.theta.clone()), std::mem::take(&mut point.quadratics));
        let pooled = quadratics.len() == 1;
        self.parts.clear();
        loop {
            let factorise = |(k, quadratic)| {
                Preconditioner::new(
                    objective,
                    (&self.plan.curvature, self.resolution),
                    &trial,
                    (!pooled).then_some(k),
                    quadratic,
                )
                .transpose()
            };
            if let Some(parts) = quadratics.into_iter().enumerate().map(factorise).collect::<Option<Result<_>>>() {
                (self.parts, self.freshness) = (parts?, self.freshness.renewed(point));
                return Ok(());
            }
            let finer = self.planner.best_matrix(objective.data, Some(&self.plan.curvature));
            self.plan =
                finer.ok_or_else(|| Error::TooLarge("there is not enough memory for the curvature matrix".into()))?;
            let curvature = Some(Curvature { pooled, ..self.plan.curvature.clone() });
            quadratics = objective.evaluate(point.theta.clone(), curvature)?.quadratics;
        }
    }

    /// The gap of least squares after Newton's `step` from `point`, if it is within `tol` with no pass to check it.
    pub fn gap_after(&self, objective: &Objective, point: &Point, step: &Theta, tol: f64) -> Option<f64> {
        /// The rounding in the gain of a step, in multiples of the step's own.
        const GAIN_ERROR: f64 = 10.0;
        /// An optimum under this share of the start is a near-exact fit, whose gap the rounding could dominate.
        const NEARLY_EXACT: f64 = 1e-9;
        /// Of `tol`, since the error is only an estimate.
        const SAFE_SHARE: f64 = 1e-2;
        let (error, start) = (self.newton_error(objective)?, point.value);
        let least = (1.0 - GAIN_ERROR * error) * start - 0.5 * step.dot(&point.gradient);
        let gap = error * error * start / least;
        (least > NEARLY_EXACT * start && gap < SAFE_SHARE * tol).then_some(gap)
    }

    /// How far a step by `P^-1 g` can be from Newton's, as a share of its length, if `P` is the exact Hessian: the
    /// rounding in its sums, magnified by its condition.
    fn newton_error(&self, objective: &Objective) -> Option<f64> {
        /// The weakest curvature is an estimate that errs high.
        const MARGIN: f64 = 10.0;
        let part = self.part(0);
        let weakest = part.basis.as_ref().filter(|_| self.plan.curvature.is_exact())?.weakest_curvature();
        let size: f64 =
            part.scale.iter().zip(&part.mean).map(|(scale, mean)| 1.0 + part.mass * (mean * scale).powi(2)).sum();
        Some(MARGIN * f64::EPSILON * (objective.data.shape.rows as f64 * size).sqrt() / weakest)
    }
}
