//! `ln(1 + e^h) - y h`, for `y` of 0 or 1.

use serde::{Deserialize, Serialize};

use super::{Description, LossFunction, Parameters, Term, Terms};
use crate::base::simd::{exp, ln_1p_of_fraction};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logistic;

/// A confident row has no curvature, even if it is wrong and has a slope of 1. The preconditioner must still see it.
#[inline(always)]
pub(super) fn visible(curvature: f64, slope: f64) -> f64 {
    /// So that such a row asks for a step of no more than ten thousand.
    const PER_SLOPE: f64 = 1e-4;
    /// Never zero, yet less than 1 even beside the square of the largest cell that a fit accepts.
    const LEAST: f64 = 1e-280;
    curvature.max(PER_SLOPE * slope.abs()).max(LEAST)
}

impl LossFunction for Logistic {
    const NAME: &str = "logistic";

    fn new(parameters: Parameters) -> Option<Self> {
        (parameters("classes")? == 2.0).then_some(Self)
    }

    fn parameters(self) -> Vec<(&'static str, f64)> {
        vec![("classes", 2.0)]
    }

    #[inline(always)]
    fn describe(self) -> Description {
        Description::OF_CLASSES
    }

    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        let sign = 1.0 - 2.0 * target;
        let (wrongness, odds) = (sign * margin, exp(-margin.abs()));
        let likelier = 1.0 / (1.0 + odds);
        let wrong = if wrongness > 0.0 { likelier } else { odds * likelier };
        Term {
            value: wrongness.max(0.0) + ln_1p_of_fraction(odds),
            slope: sign * wrong,
            curvature: visible(odds * likelier * likelier, wrong),
        }
    }

    /// Near the optimum only a row that is all but certain can move far, and it gets the loss's asymptote, which is zero.
    /// The way that it moves says nothing: a sketch's error can decide that.
    fn straighten(self, _: &[f64], _: &mut [f64], moves: &[f64], terms: &mut Terms, misled: &mut [bool]) {
        for (i, moved) in moves.iter().enumerate() {
            misled[i] = moved.abs() > self.describe().steady_move && terms.slopes[i] != 0.0;
            if misled[i] {
                (terms.values[i], terms.slopes[i], terms.curvatures[i]) = (0.0, 0.0, visible(0.0, 0.0));
            }
        }
    }

    #[inline(always)]
    fn steady_curvature(self, _: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        /// A wrong row may be taken this far past the boundary, where it is 98% sure.
        const OVERSHOOT: f64 = 4.0;
        /// A row's residual is its slope over this.
        const LEAST: f64 = 1e-12;
        curvature.max(slope.abs() / (margin.abs() + OVERSHOOT)).max(LEAST)
    }
}
