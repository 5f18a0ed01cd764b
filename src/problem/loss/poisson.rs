//! `y ln(y / m) - y + m` for the mean `m = e^h`: counts.

use serde::{Deserialize, Serialize};

use super::log_link::{self, Exponential};
use super::{Description, LossFunction, Parameters, Term, Terms};
use crate::base::simd::ln;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HalfPoisson;

impl LossFunction for HalfPoisson {
    const NAME: &str = "poisson";

    fn new(_: Parameters) -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    fn describe(self) -> Description {
        log_link::describe(1.0)
    }

    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        let mean = Exponential::of(margin);
        log_link::term(mean.over_tangent(target, margin - ln(target)), mean.slope - target, mean.slope)
    }

    fn straighten(self, targets: &[f64], margins: &mut [f64], moves: &[f64], terms: &mut Terms, misled: &mut [bool]) {
        log_link::straighten(self, (targets, margins, moves), terms, misled);
    }

    #[inline(always)]
    fn steady_curvature(self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        log_link::steady_curvature(target, margin, slope, curvature)
    }
}
