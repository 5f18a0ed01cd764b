//! Keeps the preconditioners up to date, and tells from them how far a point is from the optimum.
//!
//! Nothing here watches the loss level off or the steps get small: both happen far from the optimum too.

use crate::base::error::{Error, Result};
use crate::base::simd;
use crate::base::theta::Theta;
use crate::hessian::{LARGE_BATCH, NARROW, NEGLIGIBLE, Plan, Preconditioner, Survey, builds};
use crate::linalg::gram::Precision;
use crate::objective::{Objective, Point};
use crate::pass::{Curvature, Detail, Evaluate, Trial};
use crate::problem::loss::Loss;
use crate::problem::penalty::soft_threshold;
use crate::settings::{Method, Settings};

/// Without a matrix or a penalty to say otherwise, any direction may be this much flatter than the diagonal suggests.
const FLATTEST: f64 = 1e-14;
/// A matrix that costs no more passes than this is built at once.
const CHEAP: f64 = 50.0;
/// The same, where the diagonal may well be quick: under a ridge penalty, or on sparse columns, which seldom correlate.
const VERY_CHEAP: f64 = 15.0;

pub struct Gauge {
    pub survey: Survey,
    /// One for each output, or one for all.
    parts: Vec<Preconditioner>,
    plan: Plan,
    upgrade: Option<Upgrade>,
    /// Epochs since the curvature was measured.
    age: usize,
}

/// A matrix too dear to build unless the diagonal falls short.
struct Upgrade {
    plan: Plan,
    /// In epochs.
    price: f64,
    /// After each epoch, the lowest estimate so far.
    lowest: Vec<f64>,
}

/// Some views of `(f - f*) / f*`.
#[derive(Clone, Copy)]
pub struct Gap {
    /// What the preconditioner predicts.
    estimate: f64,
    /// That, with room for all that the preconditioner may have wrong.
    pub bound: f64,
    /// The bound before it is capped by `f* >= 0`.
    uncapped: f64,
    /// The bound, if a gradient that is only rounding were not taken for zero.
    strict: f64,
}

impl Gauge {
    /// Takes the survey, and returns the point where it was taken: zero, or for least squares the mean target.
    pub fn new(objective: &mut Objective, settings: &Settings) -> Result<(Self, Point)> {
        let (mut plan, mut upgrade) = (Plan::diagonal(), None);
        if let Some(matrix) = Plan::matrix(objective, None) {
            let columns = objective.shape.columns;
            let mut price = matrix.price;
            let whitens_rows =
                matches!(settings.method, Method::Stochastic | Method::Minibatch { size: ..LARGE_BATCH });
            if whitens_rows && settings.fixed_rate.is_none() {
                // Some eight epochs then whiten every row, where each would have cost about four passes.
                let whitening = objective.shape.entries as f64 * columns.min(objective.shape.rows) as f64 / 9.0;
                price = (price + 8.0 * whitening / objective.shape.work) / 4.0;
            }
            let has_ridge = settings.l2 != Some(0.0);
            let cheap = if objective.shape.sparse || has_ridge { VERY_CHEAP } else { CHEAP };
            if columns <= NARROW || price <= cheap {
                plan = matrix;
            } else if objective.penalty.l1 == 0.0 {
                upgrade = Some(Upgrade { plan: matrix, price: builds(objective) * price, lowest: vec![] });
            }
        }
        let (survey, mut point) = Survey::take(objective, &plan.curvature, settings.l2.is_none())?;
        let mut gauge = Self { survey, parts: vec![], plan, upgrade, age: 0 };
        gauge.rebuild(objective, Survey::loss(objective), &mut point)?;
        gauge.refuse_hidden_directions(objective)?;
        Ok((gauge, point))
    }

    pub fn part(&self, output: usize) -> &Preconditioner {
        &self.parts[output % self.parts.len()]
    }

    pub fn parts(&self) -> &[Preconditioner] {
        &self.parts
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

    /// Whether the preconditioners describe the latest point.
    pub fn is_fresh(&self, objective: &Objective) -> bool {
        self.age == 0 || objective.has_constant_curvature()
    }

    /// What the next epoch's pass should measure beside the gradient.
    pub fn next_curvature(&self, objective: &Objective) -> Option<Curvature> {
        let is_cheap = self.plan.price * objective.shape.work < 1e7
            || (self.plan.price < 4.0 && self.detail() != Detail::Diagonal);
        let is_due = is_cheap || self.age >= 2;
        (is_due && !objective.has_constant_curvature()).then(|| self.plan.curvature.clone())
    }

    /// Notes a new point, and takes in its curvature if it has any.
    pub fn advance(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        self.age += 1;
        if point.moments.is_empty() { Ok(()) } else { self.rebuild(objective, objective.loss, point) }
    }

    /// Evaluates `theta` with its curvature.
    pub fn measure_at(&mut self, objective: &Objective, theta: Theta) -> Result<Point> {
        let mut point = objective.evaluate(theta, Some(self.plan.curvature.clone()))?;
        self.rebuild(objective, objective.loss, &mut point)?;
        Ok(point)
    }

    fn rebuild(&mut self, objective: &Objective, loss: Loss, point: &mut Point) -> Result<()> {
        let trial = || Trial { loss, ..objective.trial(point.theta.clone()) };
        let mut moments = std::mem::take(&mut point.moments);
        self.parts.clear();
        while self.parts.len() < moments.len() {
            let (k, pooled) = (self.parts.len(), moments.len() == 1);
            match Preconditioner::new(
                objective,
                &self.survey,
                &self.plan.curvature,
                &trial,
                (!pooled).then_some(k),
                &moments[k],
            )? {
                Some(part) => self.parts.push(part),
                None => {
                    let finer = Plan::matrix(objective, Some(&self.plan.curvature));
                    self.plan = finer
                        .ok_or_else(|| Error::TooLarge("there is not enough memory for the curvature matrix".into()))?;
                    let curvature = Some(Curvature { pooled, ..self.plan.curvature.clone() });
                    moments = objective.run(Evaluate { trial: trial(), curvature, count_nonzeros: false })?.moments;
                    self.parts.clear();
                }
            }
        }
        self.age = 0;
        Ok(())
    }

    /// Two columns that share a huge value look collinear, and a fit would end without seeing what tells them apart.
    fn refuse_hidden_directions(&self, objective: &Objective) -> Result<()> {
        let mut wild = self.survey.wild_columns(objective);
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

    /// The gap of `point`, which is measured anew if the verdict would rest on old curvature or the diagonal has
    /// proved too slow.
    pub fn judge(&mut self, objective: &Objective, point: &mut Point, tol: f64) -> Result<f64> {
        let gap = self.gap(objective, point);
        let upgraded = gap.strict > tol && self.upgrade_if_slow(gap, tol);
        if upgraded || (gap.bound <= tol && !self.is_fresh(objective)) {
            *point = self.measure_at(objective, point.theta.clone())?;
            return Ok(self.gap(objective, point).bound);
        }
        Ok(gap.bound)
    }

    /// Buys the matrix once the diagonal has cost as much, or earlier if at its present pace it clearly will, or if it
    /// has come down to rounding, under which a flat direction could hide.
    fn upgrade_if_slow(&mut self, gap: Gap, tol: f64) -> bool {
        const MOST_EPOCHS: f64 = 300.0;
        let Some(Upgrade { plan, price, lowest }) = &mut self.upgrade else { return false };
        lowest.push(lowest.last().map_or(gap.estimate, |last| last.min(gap.estimate)));
        let (epochs, half) = (lowest.len() as f64, lowest.len() / 2);
        let pace = (lowest[half] / lowest[lowest.len() - 1]).ln() / (lowest.len() - half - 1).max(1) as f64;
        let epochs_left = (gap.uncapped / tol.max(1e-16)).ln() / pace;
        let is_slow = gap.bound <= tol
            || epochs >= price.min(MOST_EPOCHS)
            || (epochs >= (*price / 20.0).max(6.0) && epochs_left > *price);
        if is_slow {
            self.plan = plan.clone();
            self.upgrade = None;
        }
        is_slow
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
        Some(MARGIN * f64::EPSILON * (objective.shape.rows as f64 * size).sqrt() / weakest)
    }

    /// How many times too low the estimate can be.
    fn slack(&self, objective: &Objective) -> f64 {
        let (has_l1, pooled) = (objective.penalty.l1 > 0.0, self.parts.len() == 1);
        if self.parts.iter().any(|part| part.basis.as_ref().is_none_or(|basis| has_l1 && !basis.is_full_rank())) {
            return f64::INFINITY;
        }
        let mut of_sketch = 1.0;
        if let Detail::Sketch { rows_per_bucket } = self.detail() {
            // A random sketch stretches a direction by about `sqrt(columns / buckets)`. This allows for twice that.
            let buckets = (objective.shape.counted_rows / rows_per_bucket) as f64;
            of_sketch = 1.2 * (1.0 + 2.0 * (objective.shape.columns as f64 / buckets).sqrt()).powi(2);
        }
        let of_rounding = if self.plan.curvature.precision == Precision::Single { 1.5 } else { 1.0 };
        of_sketch
            * of_rounding
            * match objective.loss {
                Loss::HalfSquared => 1.0,
                Loss::Logistic => 2.0,
                // Outliers are given curvature that they do not have.
                Loss::Huber { .. } => 100.0,
                // Classes that are confused with each other move together more freely than each does alone.
                Loss::Softmax { .. } if pooled => 1e6,
                Loss::Softmax { .. } => 1e3,
            }
    }

    pub fn gap(&self, objective: &Objective, point: &Point) -> Gap {
        let (penalty, theta) = (&objective.penalty, &point.theta);
        let (mut estimate, mut cautious, mut signal) = (0.0, 0.0, 0.0);
        // By convexity `f - f* <= slope . (w - w*)`, and L1 keeps the sum of `|w - w*|` within this reach.
        let (reach, mut within_reach_of_l1) =
            (if penalty.l1 > 0.0 { 2.0 * point.value / penalty.l1 } else { f64::MAX }, 0.0f64);
        for k in 0..theta.outputs() {
            let (part, coef) = (self.part(k), theta.coef(k));
            let mut slopes = part.centred(&point.gradient, k);
            if penalty.l1 > 0.0 {
                slopes.iter_mut().zip(coef).for_each(|(slope, &w)| *slope = steepest_slope(*slope, w, penalty.l1));
            }
            let mut by_diagonal = 0.0;
            for (j, (slope, &scale)) in slopes.iter().zip(&part.scale).enumerate() {
                let gain = 0.5 * (slope * scale).powi(2);
                by_diagonal += gain;
                match gain / (penalty.l2(j) * scale * scale).max(FLATTEST) {
                    by_curvature if by_curvature < slope.abs() * reach => cautious += by_curvature,
                    _ => within_reach_of_l1 = within_reach_of_l1.max(slope.abs() * reach),
                }
                signal += if coef[j] == 0.0 { 0.0 } else { coef[j].abs() * self.survey.variance[j].sqrt() };
            }
            let of_coef = part.basis.as_ref().map_or(by_diagonal, |basis| {
                let whitened = basis.whiten(&slopes);
                // No direction curves more than all columns together, whatever the basis left out.
                let within_reach = (0.5 * simd::dot(&whitened, &whitened)).max(by_diagonal / coef.len() as f64);
                within_reach + basis.outside_rows(&slopes).map_or(0.0, |(_, gain)| gain)
            });
            let of_intercept = 0.5 * point.gradient.intercept(k).powi(2) / part.mass;
            estimate += of_coef + of_intercept;
            cautious += of_intercept * if theta.outputs() > 1 { 1e3 } else { 1.0 };
        }

        // Each residual carries this much rounding, and no solver can see below it.
        let noise = if objective.loss.is_regression() { (f64::EPSILON * signal).powi(2) } else { 0.0 };
        let strict = (self.slack(objective) * estimate).min(cautious + within_reach_of_l1).max(estimate);
        // Huge coefficients make much rounding, and are the very sign of a flat direction that a diagonal cannot see.
        let is_blind = self.detail() == Detail::Diagonal && noise > 1e-8 * FLATTEST * self.survey.baseline_loss;
        let uncapped = if estimate <= noise && !is_blind { estimate } else { strict };
        let (mut best, mut baseline) = ((point.value - estimate).max(0.0), self.survey.baseline_loss);
        if let Loss::Huber { delta } = objective.loss {
            // Far outliers make the objective large, and must not make the test lax.
            (best, baseline) = (best.min(delta * delta), baseline.min(delta * (2.0 * baseline).sqrt()));
        }
        // An exact fit has `f* = 0`, so `f*` gets a floor. It is highest where a negligible ridge is rounded to none.
        let is_negligible =
            |(j, variance): (usize, &f64)| penalty.l2(j) > 0.0 && 1e-3 * NEGLIGIBLE * penalty.l2(j) < *variance;
        let is_rounded =
            self.detail() == Detail::RowSpace && self.survey.variance.iter().enumerate().any(is_negligible);
        let least_share = if is_rounded { 1e-9 } else { 1e-20 };
        let floor = (4e8 * noise).max(least_share * baseline).min(1e-9 * baseline);
        let relative = |excess: f64| match excess / (best + floor) {
            _ if excess == 0.0 => 0.0,
            ratio if ratio.is_nan() => f64::INFINITY,
            ratio => ratio.min(f64::MAX),
        };
        let is_finite = point.value.is_finite() && estimate.is_finite();
        let capped = |excess: f64| {
            if is_finite { relative(if excess > point.value { point.value } else { excess }) } else { f64::INFINITY }
        };
        Gap { estimate, bound: capped(uncapped), uncapped: relative(uncapped), strict: capped(strict) }
    }
}

/// The slope of the objective along one coefficient, L1 included: zero where the penalty holds it at zero.
pub fn steepest_slope(smooth_slope: f64, coefficient: f64, l1: f64) -> f64 {
    if coefficient == 0.0 { soft_threshold(smooth_slope, l1) } else { smooth_slope + l1.copysign(coefficient) }
}
