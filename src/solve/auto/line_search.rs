//! Finds how far to go along a direction. Nearly always the first pass is the only one.

use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::objective::Objective;
use crate::pass::Curvature;

/// The exact minimum along `direction`, for least squares. The gradient is linear along the line, so one trial at
/// `reach` gives both the best length and the gradient there. `reach` is updated for the next search.
pub fn on_parabola(objective: &Objective, from: &Point, direction: &Theta, reach: &mut f64) -> Result<Option<Point>> {
    const MOST_TRIALS: usize = 8;
    const AFTER_OVERFLOW: f64 = 1e-3;
    /// Two gradients this close say only that the minimum is far off.
    const MOST_GROWTH: f64 = 1e4;
    /// A value that a subtraction has brought down to this share is worth a pass of its own.
    const FEW_DIGITS_LEFT: f64 = 1e-6;
    /// One short step is no reason to try short of the next minimum, which would cost a second pass.
    const MOST_SHRINKING: f64 = 0.8;
    let slope = from.gradient.dot(direction);
    if !slope.is_normal() {
        return Ok(None);
    }
    let mut length = -reach.copysign(slope);
    for trials in 1..=MOST_TRIALS {
        let mut trial = objective.evaluate(from.theta.plus(length, direction), None)?;
        let trial_slope = trial.gradient.dot(direction);
        // The best length as a share of the one tried.
        let share = slope / (slope - trial_slope);
        if !(trial.value.is_finite() && trial_slope.is_finite()) {
            length *= AFTER_OVERFLOW;
        } else if !(0.0..=2.0).contains(&share) {
            // Reaching further than this would magnify the rounding in the two gradients.
            length *= if share > 0.0 { share.min(MOST_GROWTH) } else { MOST_GROWTH };
        } else {
            let value = if share < 0.5 {
                from.value + 0.5 * share * length * slope
            } else {
                trial.value - 0.5 * (1.0 - share) * length * trial_slope
            };
            length *= share;
            if value < FEW_DIGITS_LEFT * from.value.min(trial.value) && trials < 3 {
                continue;
            }
            *reach = length.abs().max(MOST_SHRINKING * *reach);
            trial.gradient.scale(share);
            trial.gradient.add_scaled(1.0 - share, &from.gradient);
            return Ok(Some(Point { theta: from.theta.plus(length, direction), value: value.max(0.0), ..trial }));
        }
    }
    Ok(None)
}

/// A point on `path` that is clearly lower than `from`, trying a length of 1 first and measuring `curvature` there.
pub fn backtrack(
    objective: &Objective,
    from: &Point,
    mut curvature: Option<Curvature>,
    path: impl Fn(f64) -> Theta,
) -> Result<Option<Point>> {
    const MOST_TRIALS: usize = 30;
    /// Of the decrease that the slope promises.
    const ENOUGH: f64 = 1e-4;
    /// A loss that is still straight here, as Huber's is far out, has much more to give.
    const SUSPICIOUSLY_MUCH: f64 = 0.9;
    /// Below this share of the value, a change has run out of digits. The slopes have not.
    const ROUNDING: f64 = 1e-11;
    let (mut length, mut best) = (1.0, None::<(f64, Point)>);
    for _ in 0..MOST_TRIALS {
        let theta = path(length);
        let step = theta.plus(-1.0, &from.theta);
        let slope = from.gradient.dot(&step);
        let promised = slope + objective.problem.penalty.l1_change(&from.theta, &theta);
        if promised >= 0.0 || promised.is_nan() {
            // Coefficients that stop at a kink can bend a long step uphill.
            length *= 0.25;
            if best.is_some() {
                break;
            }
            continue;
        }
        let trial = objective.evaluate(theta, curvature.take())?;
        let mut change = trial.value - from.value;
        if change.abs() < ROUNDING * from.value {
            change = promised + 0.5 * (trial.gradient.dot(&step) - slope);
        }
        // Where a parabola through the start's slope and both values is lowest.
        let lowest = 0.5 * promised / (promised - change);
        if change < best.as_ref().map_or(ENOUGH * promised, |(least, _)| *least) {
            best = Some((change, trial));
            if length < 1.0 || change > SUSPICIOUSLY_MUCH * promised || objective.problem.penalty.has_kinks() {
                break;
            }
            length *= if lowest > 0.0 { lowest.min(10.0) } else { 10.0 };
        } else if best.is_some() {
            break;
        } else {
            length *= if change.is_finite() { lowest.clamp(0.05, 0.5) } else { 0.01 };
        }
    }
    Ok(best.map(|(_, point)| point))
}
