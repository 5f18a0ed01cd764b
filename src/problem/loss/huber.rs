//! Half the square up to `|h - y| = delta`, and a straight line beyond.

use serde::{Deserialize, Serialize};

use super::{CurvatureKind, Description, LossFunction, Parameters, Term};

/// Of the curvature `delta / |error|` that reweighted least squares gives an outlier. Newton's method gives none.
const OUTLIER_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Huber {
    /// Infinite until it has been estimated.
    delta: f64,
}

impl LossFunction for Huber {
    const NAME: &str = "huber";

    fn new(parameters: Parameters) -> Option<Self> {
        let delta = parameters("huber_delta").unwrap_or(f64::INFINITY);
        (delta > 0.0).then_some(Self { delta })
    }

    fn parameters(self) -> Vec<(&'static str, f64)> {
        self.delta.is_finite().then_some(("huber_delta", self.delta)).into_iter().collect()
    }

    #[inline(always)]
    fn describe(self) -> Description {
        // Outliers are given curvature that they do not have.
        let (curvature, slack) = (CurvatureKind::Approximate, 100.0);
        Description { curvature, slack, scale: Some(self.delta), ..Description::OF_RESIDUAL }
    }

    fn with_scale(self, delta: f64) -> Self {
        Self { delta }
    }

    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        let (error, delta) = (margin - target, self.delta);
        let slope = error.max(-delta).min(delta);
        let curvature = if error.abs() <= delta { 1.0 } else { OUTLIER_SHARE * delta / error.abs() };
        Term { value: slope * (error - 0.5 * slope), slope, curvature }
    }

    #[inline(always)]
    fn steady_curvature(self, target: f64, margin: f64, _: f64, _: f64) -> f64 {
        (self.delta / (margin - target).abs()).min(1.0)
    }
}
