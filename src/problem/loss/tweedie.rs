//! `(m^a - y^a) / a + (y m^-b - y^a) / b` for the mean `m = e^h`, with `a = 2 - power` and `b = power - 1`: amounts that are
//! often zero. It is Poisson's loss at a power of 1 and Gamma's at 2. At any power outside those it is not convex.

use serde::{Deserialize, Serialize};

use super::log_link::{self, Exponential};
use super::{Description, LossFunction, Parameters, Term, Terms};
use crate::base::simd::{exp, ln};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HalfTweedie {
    power: f64,
}

impl LossFunction for HalfTweedie {
    const NAME: &str = "tweedie";

    fn new(parameters: Parameters) -> Option<Self> {
        parameters("tweedie_power").filter(|power| (1.0..=2.0).contains(power)).map(|power| Self { power })
    }

    fn parameters(self) -> Vec<(&'static str, f64)> {
        vec![("tweedie_power", self.power)]
    }

    #[inline(always)]
    fn describe(self) -> Description {
        log_link::describe(self.power)
    }

    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        let (a, b, log_target) = (2.0 - self.power, self.power - 1.0, ln(target));
        let (rising, falling) = (Exponential::of(a * margin), Exponential::of(log_target - b * margin));
        let (base, falling) = if target > 0.0 { (exp(a * log_target), falling) } else { (0.0, Exponential::ZERO) };
        // At either end of the powers, one term is zero.
        let (error, per) = (margin - log_target, |rate: f64| rate.max(f64::MIN_POSITIVE).recip());
        let value = rising.over_tangent(base, a * error) * per(a) + falling.over_tangent(base, -b * error) * per(b);
        log_link::term(value, rising.slope - falling.slope, a * rising.slope + b * falling.slope)
    }

    fn straighten(self, targets: &[f64], margins: &mut [f64], moves: &[f64], terms: &mut Terms, misled: &mut [bool]) {
        log_link::straighten(self, (targets, margins, moves), terms, misled);
    }

    #[inline(always)]
    fn steady_curvature(self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        log_link::steady_curvature(target, margin, slope, curvature)
    }
}
