//! Where `"auto"` begins.

use super::stepper::without_common_shift;
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::pass::BestLevel;
use crate::problem::loss::Link;

/// As near zero as the bounds allow, but under a log link for the best intercept.
pub fn cold(objective: &Objective) -> Result<Theta> {
    let (mut theta, link) = (objective.zero(), objective.problem.loss.link());
    hold(objective, &mut theta);
    if let (Link::Log { power }, true) = (link, objective.problem.fit_intercept) {
        *theta.intercept_mut(0) = if theta == objective.zero() {
            link.margin(objective.data.shape.mean_target())
        } else {
            objective.data.run(&BestLevel { trial: objective.trial(theta.clone()), power })?.shift()
        };
    }
    Ok(theta)
}

/// `given`, without the parts that the data say nothing about: no step would remove them from the answer.
pub fn confined(objective: &Objective, hessian: &Hessian, given: &Theta) -> Theta {
    let mut theta = given.clone();
    for k in 0..theta.outputs() {
        let part = hessian.part(k);
        theta.coef_mut(k).iter_mut().zip(&part.scale).filter(|(_, scale)| **scale == 0.0).for_each(|(w, _)| *w = 0.0);
        if let Some(basis) = part.basis.as_ref().filter(|_| !objective.problem.penalty.has_kinks()) {
            basis.confine(&mut theta, k);
        }
        part.by_levels
            .iter()
            .filter(|_| !objective.problem.penalty.has_kinks())
            .for_each(|by_levels| by_levels.confine(theta.coef_mut(k)));
    }
    hold(objective, &mut theta);
    for k in 0..theta.outputs() {
        let mean = &hessian.part(k).mean;
        *theta.intercept_mut(k) += simd::dot(mean, given.coef(k)) - simd::dot(mean, theta.coef(k));
    }
    if objective.problem.penalty.has_kinks() { theta } else { without_common_shift(objective, theta) }
}

/// Moves `point` to where it is [`confined`]. Rows far down an exponential have no curvature, so what holds them there can
/// pass for such a part: then the point stays.
pub fn confine_unless_ruinous(objective: &Objective, hessian: &Hessian, point: &mut Point) -> Result<()> {
    /// Of the loss with no model, more than the rounding of an exact fit.
    const ROUNDING: f64 = 1e-12;
    let moved = objective.evaluate(confined(objective, hessian, &point.theta), None)?;
    let is_harmless = moved.value <= 2.0 * point.value + ROUNDING * objective.data.baseline_loss;
    if is_harmless || objective.has_constant_curvature() {
        *point = moved;
    }
    Ok(())
}

/// Brings each coefficient within its bounds. No step moves that of a held or a constant column from there.
fn hold(objective: &Objective, theta: &mut Theta) {
    let penalty = &objective.problem.penalty;
    for k in (0..theta.outputs()).filter(|_| penalty.has_bounds()) {
        theta.coef_mut(k).iter_mut().enumerate().for_each(|(j, w)| *w = penalty.kinks(j).clamp(*w));
    }
}
