//! `y / m - ln(y / m) - 1` for the mean `m = e^h`: positive amounts, whose errors are in proportion to their size.

use serde::{Deserialize, Serialize};

use super::log_link::{self, Exponential};
use super::{Description, LossFunction, Parameters, Term, Terms};
use crate::base::simd::ln;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HalfGamma;

impl LossFunction for HalfGamma {
    const NAME: &str = "gamma";

    fn new(_: Parameters) -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    fn describe(self) -> Description {
        log_link::describe(2.0)
    }

    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        let log_ratio = ln(target) - margin;
        let ratio = Exponential::of(log_ratio);
        log_link::term(ratio.over_tangent(1.0, log_ratio), 1.0 - ratio.slope, ratio.slope)
    }

    fn straighten(self, targets: &[f64], margins: &mut [f64], moves: &[f64], terms: &mut Terms, misled: &mut [bool]) {
        log_link::straighten(self, (targets, margins, moves), terms, misled);
    }

    #[inline(always)]
    fn steady_curvature(self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        log_link::steady_curvature(target, margin, slope, curvature)
    }
}
