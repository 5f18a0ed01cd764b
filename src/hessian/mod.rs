//! An approximation `P` of the Hessian that is cheap to invert, kept up to date as a fit moves.
//!
//! Stepping along `P^-1 g` in place of the gradient `g` makes units, offsets and correlations irrelevant, and
//! `g' P^-1 g / 2` says how far the optimum still is.

mod basis;
mod by_columns;
mod by_rows;
mod evidence;
mod linear_map;
mod plan;
mod preconditioner;
mod whiten;

pub use plan::{Plan, Strategy};
pub use preconditioner::Preconditioner;

use crate::base::error::{Error, Result};
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail};
use plan::Planner;

pub struct Hessian {
    /// One for each output, or one for all.
    parts: Vec<Preconditioner>,
    planner: Planner,
    plan: Plan,
    /// Epochs since the curvature was measured.
    age: usize,
}

impl Hessian {
    /// From the survey's `point`, whose curvature was measured by the strategy's first plan.
    pub fn new(objective: &Objective, strategy: &Strategy, point: &mut Point) -> Result<Self> {
        let mut hessian = Self { parts: vec![], planner: strategy.planner, plan: strategy.first.clone(), age: 0 };
        hessian.rebuild(&objective.with_loss(objective.problem.loss.for_survey()), point)?;
        hessian.refuse_hidden_directions(objective)?;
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

    /// Whether it describes the latest point.
    pub fn is_fresh(&self, objective: &Objective) -> bool {
        self.age == 0 || objective.has_constant_curvature()
    }

    /// What the next epoch's pass should measure beside the gradient.
    pub fn next_curvature(&self, objective: &Objective) -> Option<Curvature> {
        let is_matrix = self.detail() != Detail::Diagonal;
        let is_due = cost::curvature_is_due(self.age, self.plan.price, objective.data.shape.work, is_matrix);
        (is_due && !objective.has_constant_curvature()).then(|| self.plan.curvature.clone())
    }

    /// Notes a new point, and takes in its curvature if it has any.
    pub fn advance(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        self.age += 1;
        if point.quadratics.is_empty() { Ok(()) } else { self.rebuild(objective, point) }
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

    /// Factorises the curvature of `point`, measuring it again more finely if it proves too rough.
    fn rebuild(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        let (trial, mut quadratics) = (objective.trial(point.theta.clone()), std::mem::take(&mut point.quadratics));
        let pooled = quadratics.len() == 1;
        self.parts.clear();
        loop {
            let factorise = |(k, quadratic)| {
                Preconditioner::new(objective, &self.plan.curvature, &trial, (!pooled).then_some(k), quadratic)
                    .transpose()
            };
            if let Some(parts) = quadratics.into_iter().enumerate().map(factorise).collect::<Option<Result<_>>>() {
                (self.parts, self.age) = (parts?, 0);
                return Ok(());
            }
            let finer = self.planner.best_matrix(objective.data, Some(&self.plan.curvature));
            self.plan =
                finer.ok_or_else(|| Error::TooLarge("there is not enough memory for the curvature matrix".into()))?;
            let curvature = Some(Curvature { pooled, ..self.plan.curvature.clone() });
            quadratics = objective.evaluate(point.theta.clone(), curvature)?.quadratics;
        }
    }

    /// Two columns that share a huge value look collinear, and a fit would end without seeing what tells them apart.
    fn refuse_hidden_directions(&self, objective: &Objective) -> Result<()> {
        let mut wild = objective.data.wild_columns(objective.problem.fit_intercept);
        wild.retain(|&j| self.parts[0].basis.as_ref().is_none_or(|basis| basis.leaves_out(j)));
        match wild[..] {
            [first, second, ..] => Err(Error::Invalid(format!(
                "columns {first} and {second} of X hold a few values over ten million times their usual spread, which \
                 drown the rest in float64. If those are fill values for missing data, drop their rows or give them a \
                 sample_weight of 0"
            ))),
            _ => Ok(()),
        }
    }

    /// How far a step by `P^-1 g` can be from Newton's, as a share of its length, if `P` is the exact Hessian: the
    /// rounding in its sums, magnified by its condition.
    pub fn newton_error(&self, objective: &Objective) -> Option<f64> {
        /// The weakest curvature is an estimate that errs high.
        const MARGIN: f64 = 10.0;
        let part = self.part(0);
        let weakest = part.basis.as_ref().filter(|_| self.plan.curvature.is_exact())?.weakest_curvature();
        let size: f64 =
            part.scale.iter().zip(&part.mean).map(|(scale, mean)| 1.0 + part.mass * (mean * scale).powi(2)).sum();
        Some(MARGIN * f64::EPSILON * (objective.data.shape.rows as f64 * size).sqrt() / weakest)
    }
}
