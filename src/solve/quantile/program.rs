//! What is fixed while a quantile is fitted, and the units in which a point is judged.

use super::kinks::Kinks;
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::{Dataset, Point};
use crate::hessian::{Hessian, Strategy};
use crate::objective::Objective;
use crate::pass::{ResidualSizes, Trial};
use crate::problem::Problem;
use crate::problem::loss::{Kink, Loss, Pinball, Smoothing};
use crate::problem::penalty::{Bounds, Penalty, Strength, UNBOUNDED};
use crate::solve::auto::confined;

/// An exact fit has `f* = 0`, so the gap's divisor has a floor. At this many roundings of a margin, a fit whose errors are a
/// dozen such is within the default `tol`.
const FLOOR_PER_ROUNDING: f64 = 1.6e9;
/// Of the usual error, for a model whose coefficients all tend to zero.
const LEAST_ROUNDING: f64 = 1e-18;

pub struct Program {
    pub problem: Problem,
    pub quantile: f64,
    pub kinks: Kinks,
    /// The columns' plain Gram matrix, which no smoothing distorts.
    pub gram: Hessian,
    /// The median size of the errors at the cold start, ties apart.
    pub usual_error: f64,
    pub mean_weight: f64,
    /// Zero if the fit has none.
    pub tol: f64,
    pub deviations: Vec<f64>,
    /// Coefficients so huge that their rounding exceeds `tol` times this have not converged.
    highest_floor: f64,
}

/// A point, and the most that it can be above the optimum.
#[derive(Clone)]
pub struct Estimate {
    /// It may be out of bounds, and moving it within them cannot raise its value.
    pub theta: Theta,
    pub value: f64,
    pub excess: f64,
    /// Of the loss alone, by the dual slopes.
    pub gradient: Theta,
}

impl Program {
    pub fn new(
        objective: &Objective,
        quantile: f64,
        tol: f64,
        (strategy, mut point): (Strategy, Point),
    ) -> Result<Self> {
        let (data, problem) = (objective.data, objective.problem.clone());
        let deviations: Vec<f64> = data.variance.iter().map(|variance| variance.sqrt()).collect();
        let mut program = Self {
            gram: Hessian::new(&least_squares(data, &problem), &strategy, &mut point)?,
            kinks: Kinks::new(&problem.penalty, &deviations),
            usual_error: 0.0,
            mean_weight: data.shape.weight / data.shape.counted_rows as f64,
            highest_floor: 0.0,
            problem,
            quantile,
            tol,
            deviations,
        };
        program.usual_error = usual_error(data, program.snapped(&objective.zero(), 0.0))?;
        program.highest_floor = program.usual_error.max((2.0 * data.baseline_loss).sqrt());
        let Self { gram, kinks, usual_error, deviations, .. } = &mut program;
        let left_out = gram.part(0).basis.as_ref().filter(|basis| !basis.is_of_rows()).map(|basis| basis.left_out());
        let may_be_collinear = |j: usize| left_out.as_ref().is_none_or(|left_out| left_out.get(j) == Some(&true));
        kinks.tether(|j| may_be_collinear(j).then(|| *usual_error / deviations[j]));
        Ok(program)
    }

    pub fn kink(&self, smoothing: Smoothing) -> Kink {
        Kink { smoothing, ..Pinball::of(self.quantile).0 }
    }

    pub fn gentler_slope(&self) -> f64 {
        self.quantile.min(1.0 - self.quantile)
    }

    /// A start in the user's units, without the parts that nothing would remove later.
    pub fn admit(&self, data: &Dataset, given: &Theta) -> Theta {
        let (theta, is_penalised) =
            (data.origin.to_centred(given), self.problem.penalty.has_l2() || !self.kinks.is_empty());
        self.snapped(
            &if is_penalised { theta } else { confined(&least_squares(data, &self.problem), &self.gram, &theta) },
            0.0,
        )
    }

    /// See [`Kinks::snapped`].
    pub fn snapped(&self, theta: &Theta, reach: f64) -> Theta {
        self.kinks.snapped(theta, reach, &self.deviations, &self.gram.part(0).mean)
    }

    /// Of the terms in a margin.
    pub fn size(&self, theta: &Theta) -> f64 {
        let terms = theta.coef(0).iter().zip(&self.deviations).map(|(w, deviation)| w.abs() * deviation);
        theta.intercept(0).abs() + terms.sum::<f64>()
    }

    /// Of a margin.
    pub fn rounding(&self, theta: &Theta) -> f64 {
        (f64::EPSILON * self.size(theta)).max(LEAST_ROUNDING * self.usual_error)
    }

    /// Far outliers make the objective large, and must not make any test lax.
    pub fn tamed(&self, value: f64) -> f64 {
        value.min(self.usual_error)
    }

    /// The most that `(f - f*) / f*` can be.
    pub fn gap(&self, estimate: &Estimate) -> f64 {
        self.relative(estimate, self.tamed(estimate.value - estimate.excess))
    }

    /// The `estimate`'s excess as a share of an `optimum`.
    pub fn relative(&self, estimate: &Estimate, optimum: f64) -> f64 {
        let floor = (FLOOR_PER_ROUNDING * self.rounding(&estimate.theta)).min(self.highest_floor);
        match estimate.excess / (optimum + floor) {
            _ if estimate.excess == 0.0 => 0.0,
            ratio if ratio.is_nan() => f64::INFINITY,
            ratio => ratio,
        }
    }

    /// If a direction that was left out as too faint explains the targets beyond chance, takes it in and says so.
    pub fn resolves_faint(&mut self, data: &Dataset, estimate: &Estimate) -> Result<bool> {
        /// Four standard errors, which noise reaches once in 16,000 times.
        const SQUARED_T: f64 = 16.0;
        let by_chance =
            self.quantile * (1.0 - self.quantile) * (data.shape.squared_weight / data.shape.weight) / data.shape.weight;
        let is_free = self.kinks.is_empty() && !self.problem.penalty.has_l2();
        let is_real =
            is_free && self.gram.faint_gain(&estimate.gradient).is_some_and(|gain| 2.0 * gain > SQUARED_T * by_chance);
        if is_real {
            self.gram.measure_finely(&least_squares(data, &self.problem), estimate.theta.clone())?;
        }
        Ok(is_real)
    }
}

/// With no penalty, but that held coefficients stay so.
fn least_squares<'a>(data: &'a Dataset<'a>, problem: &Problem) -> Objective<'a> {
    let holds = (0..data.shape.columns).map(|j| problem.penalty.held(j).map_or(UNBOUNDED, |value| [value; 2]));
    let bounds = problem.penalty.has_bounds().then(|| Bounds::PerColumn(holds.collect()));
    let penalty = Penalty::new(Strength::ZERO, Strength::ZERO).within(bounds);
    Objective::new(data, Problem { loss: Loss::SQUARED, penalty, fit_intercept: problem.fit_intercept })
}

fn usual_error(data: &Dataset, theta: Theta) -> Result<f64> {
    let (trial, spread) = (Trial::new(Loss::SQUARED, data.origin.clone(), theta), (2.0 * data.baseline_loss).sqrt());
    let median =
        ResidualSizes { trial, guess: spread, set_aside: Some(data.origin.target) }.median(|pass| data.run(pass))?;
    // Where every error is zero, any unit will do.
    Ok([median, spread].into_iter().find(|&size| size > 0.0).unwrap_or(1.0))
}
