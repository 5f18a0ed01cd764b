//! Long steps down an exponential.
//!
//! On `e^h` Newton's method moves `h` by 1 a step, however far there is to go, and a level whose counts are all zero goes on
//! for ever. Once everything else has converged, the whole step is of that kind, and can be taken many times over.

use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::hessian::Hessian;
use crate::objective::Objective;

/// Whether a Newton step left `1 / e` of its slope, as it does on an exponential alone.
pub fn is_on_tail(from: &Point, to: &Point) -> bool {
    /// What else the step did may take away this share.
    const NEAR: f64 = 0.1;
    let step = to.theta.plus(-1.0, &from.theta);
    (std::f64::consts::E * step.dot(&to.gradient) / step.dot(&from.gradient) - 1.0).abs() < NEAR
}

/// The end of a step so long that what is left of the exponential is within `tol`, or of a shorter one if that overshoots.
pub fn leap(objective: &Objective, hessian: &Hessian, from: &Point, tol: f64) -> Result<Option<Theta>> {
    /// Of `tol`, since the verdict has margins of its own.
    const LEFT: f64 = 0.05;
    /// An ordinary step is no worse than a shorter leap.
    const SHORTEST: f64 = 2.0;
    /// Of the whole exponential. A leap that gains less has passed a minimum.
    const ENOUGH: f64 = 0.8;
    let step = hessian.solve(&from.gradient);
    let whole = step.dot(&from.gradient);
    let mut length = (whole / (LEFT * tol.max(f64::EPSILON) * from.value)).ln();
    while length >= SHORTEST && length.is_finite() {
        let trial = objective.evaluate(from.theta.plus(-length, &step), None)?;
        if from.value - trial.value > ENOUGH * whole {
            return Ok(Some(trial.theta));
        }
        length /= 3.0;
    }
    Ok(None)
}
