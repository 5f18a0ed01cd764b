//! `(h - y)^2 / 2`.

use serde::{Deserialize, Serialize};

use super::{CurvatureKind, Description, LossFunction, Parameters, Term};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HalfSquared;

impl LossFunction for HalfSquared {
    const NAME: &str = "squared_error";

    fn new(_: Parameters) -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    fn describe(self) -> Description {
        Description {
            curvature: CurvatureKind::Constant,
            slack: 1.0,
            steady_move: f64::INFINITY,
            ..Description::OF_RESIDUAL
        }
    }

    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        let error = margin - target;
        Term { value: 0.5 * error * error, slope: error, curvature: 1.0 }
    }

    #[inline(always)]
    fn steady_curvature(self, _: f64, _: f64, _: f64, _: f64) -> f64 {
        1.0
    }
}
