//! What the losses with a mean of `e^h` share. Each is half a deviance, made of exponentials less their tangents.

use super::logistic::visible;
use super::{Description, Link, LossFunction, Targets, Term, Terms};
use crate::base::simd;

/// Past `e^350`, about 1e152, an exponential goes on along its tangent. No optimum lies there, since a fit takes means up
/// to 1e140, but a trial step or a wild cell then gives a finite loss that still points the way back.
const STEEPEST: f64 = 350.0;

/// Of a loss whose targets have a variance in proportion to `mean^power`.
#[inline(always)]
pub(super) fn describe(power: f64) -> Description {
    let targets = if power < 2.0 { Targets::NotNegative } else { Targets::Positive };
    Description { targets, link: Link::Log { power }, ..Description::OF_CLASSES }
}

/// `e^x` and its slope, which differ only past [`STEEPEST`].
#[derive(Clone, Copy)]
pub(super) struct Exponential {
    value: f64,
    pub slope: f64,
}

impl Exponential {
    pub const ZERO: Self = Self { value: 0.0, slope: 0.0 };

    #[inline(always)]
    pub fn of(x: f64) -> Self {
        let (within, beyond) = if x > STEEPEST { (STEEPEST, x - STEEPEST) } else { (x, 0.0) };
        let slope = simd::exp(within);
        Self { value: slope + slope * beyond, slope }
    }

    /// `base (e^t - 1 - t)`, given that this is `base e^t`. A close fit keeps its digits.
    #[inline(always)]
    pub fn over_tangent(self, base: f64, t: f64) -> f64 {
        /// From here on, the subtraction loses less than a digit.
        const CLOSE: f64 = 0.7;
        let is_close = (t.abs() < CLOSE) & (base > 0.0);
        if is_close { base * simd::exp_over_tangent(t) } else { self.value - base - base * t }
    }
}

#[inline(always)]
pub(super) fn term(value: f64, slope: f64, curvature: f64) -> Term {
    Term { value, slope, curvature: visible(curvature, slope) }
}

/// A target of zero is best met at no finite margin, so a row that moves far gets the asymptote, which is zero. Any other
/// gets its tangent.
pub(super) fn straighten(
    loss: impl LossFunction,
    (targets, margins, moves): (&[f64], &[f64], &[f64]),
    terms: &mut Terms,
    misled: &mut [bool],
) {
    for i in (0..moves.len()).filter(|&i| moves[i].abs() > loss.describe().steady_move) {
        if targets[i] == 0.0 {
            misled[i] = terms.slopes[i] != 0.0;
            (terms.values[i], terms.slopes[i], terms.curvatures[i]) = (0.0, 0.0, visible(0.0, 0.0));
        } else if terms.curvatures[i] == loss.at(targets[i], margins[i]).curvature {
            (misled[i], terms.curvatures[i]) = (true, super::TANGENT_TRACE * terms.curvatures[i]);
        }
    }
}

/// On the flat side of the target, Newton's step would go far past it.
#[inline(always)]
pub(super) fn steady_curvature(target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
    /// A step may take the mean past the target by a factor of `e` to this power.
    const OVERSHOOT: f64 = 1.0;
    curvature.max(slope.abs() / ((margin - simd::ln(target)).abs() + OVERSHOOT))
}
