//! What the preconditioner says of a point's distance from the optimum. [`gap`](crate::gap) weighs it.

use super::basis::NEGLIGIBLE;
use super::cutoff::Resolution;
use super::{Hessian, Preconditioner};
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::gap::{CautiousGain, Evidence, Slope};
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
        let (mut newton_gain, mut of_intercepts, mut signal, mut sees_all) = (0.0, 0.0, 0.0, true);
        let bases = self.parts.iter().filter_map(|part| part.basis.as_ref()).filter(|_| penalty.has_kinks());
        let mut cautious =
            bases.fold(CautiousGain::new(point.value), |gain, basis| gain.with_weakest(basis.weakest_curvature()));
        let mut plain_gain = if loss.is_shift_invariant { penalty.gain_by_common_shift(&point.theta) } else { 0.0 };
        for k in 0..loss.outputs {
            let (part, coef) = (self.part(k), point.theta.coef(k));
            let (mut slopes, earlier, mut pressed) = (part.centred(&point.gradient, k), cautious.by_diagonal, vec![]);
            for (j, (slope, &scale)) in slopes.iter_mut().zip(&part.scale).enumerate() {
                let kinks = penalty.kinks(j);
                if scale == 0.0 {
                    // The intercept can do a constant column's work, and is not penalised.
                    plain_gain += penalty.of_coefficient(j, coef[j]) - penalty.of_coefficient(j, kinks.clamp(0.0));
                    *slope = 0.0;
                    continue;
                }
                cautious.add(Slope::new(kinks, coef[j], *slope, penalty.l2(j), scale));
                let least = kinks.least_subgradient(coef[j], *slope);
                if std::mem::replace(slope, least) != least && penalty.has_kinks() {
                    pressed.push(j);
                }
                signal += if coef[j] == 0.0 { 0.0 } else { coef[j].abs() * data.variance[j].sqrt() };
            }
            let of_intercept = 0.5 * point.gradient.intercept(k).powi(2) / part.mass;
            newton_gain += part.gain(&slopes, cautious.by_diagonal - earlier) + of_intercept;
            of_intercepts += of_intercept * if loss.outputs > 1 { loss.slack } else { 1.0 };
            sees_all &= part.sees_all(objective, &pressed);
        }
        let cautious_gain = cautious.total() + of_intercepts;
        if penalty.has_kinks() && self.part(0).by_levels.is_none() {
            // Newton's step would follow a weak direction straight through a kink.
            newton_gain = f64::min(newton_gain, cautious_gain.max(cautious.by_diagonal));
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
            slack: if sees_all { self.slack(objective) } else { f64::INFINITY },
            cautious_gain,
            rounding,
            baseline: data.baseline_loss,
            scale: loss.scale,
            is_diagonal: self.part(0).basis.is_none() && self.part(0).by_levels.is_none(),
            ignores_ridge: self.detail() == Detail::RowSpace && data.variance.iter().enumerate().any(is_rounded_away),
        }
    }

    /// The move to the minimum of the local quadratic, with the kinks taken as straight.
    pub fn newton_step(&self, objective: &Objective, point: &Point) -> Theta {
        let mut slopes = point.gradient.clone();
        for k in (0..slopes.outputs()).filter(|_| objective.problem.penalty.has_kinks()) {
            let smooth = self.part(k).centred(&point.gradient, k);
            for (j, (slope, &w)) in slopes.coef_mut(k).iter_mut().zip(point.theta.coef(k)).enumerate() {
                *slope += objective.problem.penalty.least_subgradient(j, w, smooth[j]) - smooth[j];
            }
        }
        slopes.scale(-1.0);
        self.solve(&slopes)
    }

    /// How many times too low the gain of a Newton step can be, if `P` has every direction that matters.
    fn slack(&self, objective: &Objective) -> f64 {
        let (shape, loss) = (&objective.data.shape, objective.problem.loss.describe());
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

impl Preconditioner {
    /// Whether nothing can be gained in a direction that it leaves out. The loss is flat along those, so there is only if
    /// one has a part in a column that is `pressed` by L1 or a bound.
    fn sees_all(&self, objective: &Objective, pressed: &[usize]) -> bool {
        match (&self.by_levels, &self.basis) {
            (Some(by_levels), _) => {
                let is_number = |j| objective.data.shape.layout.iter().any(|layout| layout.numbers.contains(j));
                by_levels.is_exact() && !objective.problem.penalty.has_l1() && pressed.iter().all(is_number)
            }
            (_, Some(basis)) if pressed.is_empty() || basis.is_full_rank() => true,
            (_, Some(basis)) => {
                let is_left_out = basis.left_out();
                !basis.is_of_rows() && !pressed.iter().any(|&j| is_left_out[j])
            }
            (None, None) => false,
        }
    }
}
