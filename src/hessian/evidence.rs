//! What the preconditioner says of a point's distance from the optimum. [`gap`](crate::gap) weighs it.

use super::basis::NEGLIGIBLE;
use super::by_levels::ByLevels;
use super::cutoff::Resolution;
use super::{Hessian, Preconditioner};
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::gap::{Evidence, FLATTEST};
use crate::linalg::gram::Precision;
use crate::objective::Objective;
use crate::pass::Detail;

/// A matrix in single precision is only accepted if its rounding is under a quarter of its weakest curvature.
const SINGLE_PRECISION_SLACK: f64 = 1.5;
/// One matrix for all classes can overstate a rare class's curvature by about this much.
const POOLING_SLACK: f64 = 1e3;
/// The row space resolves a ridge penalty down to this many times [`NEGLIGIBLE`].
const RESOLVED_RIDGE: f64 = 1e-3;
/// Half the mean square of an error that is spread evenly over a unit in the last place.
const COST_OF_ROUNDING: f64 = 1.0 / 24.0;

impl Hessian {
    pub fn evidence(&self, objective: &Objective, point: &Point) -> Evidence {
        let (data, loss, penalty) = (objective.data, objective.problem.loss.describe(), &objective.problem.penalty);
        let (mut newton_gain, mut cautious_gain, mut within_reach_of_l1, mut signal) = (0.0, 0.0, 0.0f64, 0.0);
        let mut plain_gain = if loss.is_shift_invariant { penalty.gain_by_common_shift(&point.theta) } else { 0.0 };
        for k in 0..loss.outputs {
            let (part, coef) = (self.part(k), point.theta.coef(k));
            let (mut slopes, mut by_diagonal) = (part.centred(&point.gradient, k), 0.0);
            for (j, (slope, &scale)) in slopes.iter_mut().zip(&part.scale).enumerate() {
                if scale == 0.0 {
                    // The intercept can do a constant column's work, and is not penalised.
                    (*slope, plain_gain) = (0.0, plain_gain + penalty.of_coefficient(j, coef[j]));
                    continue;
                }
                *slope = penalty.least_subgradient(j, coef[j], *slope);
                let gain = 0.5 * (*slope * scale).powi(2);
                by_diagonal += gain;
                // By convexity `f - f* <= slope . (w - w*)`, and L1 keeps the sum of `|w - w*|` within this reach.
                let reach = if penalty.has_l1() { 2.0 * point.value / penalty.l1(j) } else { f64::MAX };
                match gain / (penalty.l2(j) * scale * scale).max(FLATTEST) {
                    by_curvature if by_curvature < slope.abs() * reach => cautious_gain += by_curvature,
                    _ => within_reach_of_l1 = within_reach_of_l1.max(slope.abs() * reach),
                }
                signal += if coef[j] == 0.0 { 0.0 } else { coef[j].abs() * data.variance[j].sqrt() };
            }
            let of_intercept = 0.5 * point.gradient.intercept(k).powi(2) / part.mass;
            newton_gain += part.gain(&slopes, by_diagonal) + of_intercept;
            cautious_gain += of_intercept * if loss.outputs > 1 { loss.slack } else { 1.0 };
        }
        let is_rounded_away = |(j, variance): (usize, &f64)| {
            penalty.l2(j) > 0.0 && RESOLVED_RIDGE * NEGLIGIBLE * penalty.l2(j) < *variance
        };
        let rounding = if loss.is_of_residual { (f64::EPSILON * signal).powi(2) } else { 0.0 };
        if self.resolution == Resolution::Finest {
            // Faint directions take coefficients so large that rounding them to `f64` costs a visible part of the fit.
            plain_gain += COST_OF_ROUNDING * rounding;
        }
        Evidence {
            value: point.value,
            plain_gain,
            newton_gain,
            slack: self.slack(objective),
            cautious_gain: cautious_gain + within_reach_of_l1,
            rounding,
            baseline: data.baseline_loss,
            scale: loss.scale,
            is_diagonal: self.detail() == Detail::Diagonal,
            ignores_ridge: self.detail() == Detail::RowSpace && data.variance.iter().enumerate().any(is_rounded_away),
        }
    }

    /// The move to the minimum of the local quadratic, with L1 taken as straight.
    pub fn newton_step(&self, objective: &Objective, point: &Point) -> Theta {
        let mut slopes = point.gradient.clone();
        for k in (0..slopes.outputs()).filter(|_| objective.problem.penalty.has_l1()) {
            let smooth = self.part(k).centred(&point.gradient, k);
            for (j, (slope, &w)) in slopes.coef_mut(k).iter_mut().zip(point.theta.coef(k)).enumerate() {
                *slope += objective.problem.penalty.least_subgradient(j, w, smooth[j]) - smooth[j];
            }
        }
        slopes.scale(-1.0);
        self.solve(&slopes)
    }

    /// How many times too low the gain of a Newton step can be.
    fn slack(&self, objective: &Objective) -> f64 {
        let (shape, loss, has_l1) =
            (&objective.data.shape, objective.problem.loss.describe(), objective.problem.penalty.has_l1());
        let sees_all = |part: &Preconditioner| {
            part.by_levels.as_ref().is_some_and(ByLevels::is_exact)
                || part.basis.as_ref().is_some_and(|basis| !has_l1 || basis.is_full_rank())
        };
        if !self.parts.iter().all(sees_all) {
            return f64::INFINITY;
        }
        let mut of_sketch = 1.0;
        if let Detail::Sketch { rows_per_bucket } = self.detail() {
            // A random sketch stretches a direction by about `sqrt(columns / buckets)`. This allows for twice that.
            let buckets = (shape.counted_rows / rows_per_bucket) as f64;
            of_sketch = 1.2 * (1.0 + 2.0 * (shape.columns as f64 / buckets).sqrt()).powi(2);
        }
        let of_rounding = if self.plan.curvature.precision == Precision::Single { SINGLE_PRECISION_SLACK } else { 1.0 };
        let of_pooling = if self.parts.len() < loss.outputs { POOLING_SLACK } else { 1.0 };
        of_sketch * of_rounding * of_pooling * loss.slack
    }
}
