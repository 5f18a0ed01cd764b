//! Half the square up to `|h - y| = delta`, and a straight line beyond.

use serde::{Deserialize, Serialize};

use super::{CurvatureKind, Description, LossFunction, Parameters, TANGENT_TRACE, Term, Terms};

/// 1.345 gives 95% of the efficiency of least squares on normal errors, whose median size is 0.6745 deviations.
pub const DELTA_PER_MEDIAN: f64 = 1.345 / 0.674_489_750_196_081_7;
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
        // Outliers are given curvature that they do not have, so it is never believed without a look at the rows.
        let (curvature, slack, steady_move) = (CurvatureKind::Approximate, 4.0, 0.0);
        Description { curvature, slack, steady_move, scale: Some(self.delta), ..Description::OF_RESIDUAL }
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

    /// A row outside `delta`, or on its way there, gets its tangent.
    fn straighten(self, targets: &[f64], margins: &mut [f64], moves: &[f64], terms: &mut Terms, misled: &mut [bool]) {
        /// The next step will differ a little, and should find no more such rows.
        const SAFETY: f64 = 4.0;
        for (i, (&target, &margin)) in targets.iter().zip(&*margins).enumerate() {
            let (size, curvature) = ((margin - target).abs(), self.at(target, margin).curvature);
            if size + SAFETY * moves[i].abs() > self.delta && terms.curvatures[i] == curvature {
                terms.curvatures[i] *= TANGENT_TRACE;
                misled[i] = size.max((margin - target + moves[i]).abs()) > self.delta;
            }
        }
    }

    #[inline(always)]
    fn steady_curvature(self, target: f64, margin: f64, _: f64, _: f64) -> f64 {
        (self.delta / (margin - target).abs()).min(1.0)
    }
}
