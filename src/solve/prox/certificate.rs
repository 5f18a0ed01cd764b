//! The gap of least squares at the minimum of an active set, from that set's own factor.
//!
//! Newton's step on the free coefficients gains `N`, and changes the slope of another column by at most its length times
//! `sqrt(2 N)`. If every kink has that much slope to spare, the residuals after the step are a point of the dual problem,
//! and `f - f* <= N`. What a kink lacks is bounded with caution, as if there were no matrix.

use super::active_set::ActiveSet;
use crate::base::simd;
use crate::gap::{CautiousGain, Evidence, Slope};
use crate::linalg::cholesky::{self, Diagonal};
use crate::problem::penalty::Kinks;

/// The factor of nearly dependent columns may overstate their weakest curvature by about this much.
const FACTOR_SLACK: f64 = 4.0;

pub struct Certificate {
    value: f64,
    /// The sum of the coefficients' sizes, each times its column's length.
    signal: f64,
    face_gain: f64,
    /// The bound from the slopes as they are, and from those of the held coefficients after Newton's step.
    before: CautiousGain,
    after: CautiousGain,
}

impl Certificate {
    /// For the objective's `value` at `coef`, and the `slopes` of its smooth part.
    pub fn new(set: &ActiveSet, coef: &[f64], slopes: &[f64], kinks: &[Kinks], value: f64) -> Self {
        let (free, matrix) = (set.factor().members(), set.matrix());
        let mut whitened: Vec<f64> = free.iter().map(|&a| kinks[a].least_subgradient(coef[a], slopes[a])).collect();
        cholesky::solve_forward(set.factor().lower(), Diagonal::Stored, &mut whitened);
        let mut certificate = Self {
            value,
            signal: coef.iter().zip(set.variances()).map(|(w, variance)| w.abs() * variance.sqrt()).sum(),
            face_gain: 0.5 * FACTOR_SLACK * simd::dot(&whitened, &whitened),
            before: CautiousGain::new(value),
            after: CautiousGain::new(value),
        };
        let mut is_free = vec![false; coef.len()];
        free.iter().for_each(|&a| is_free[a] = true);
        for (a, &variance) in set.variances().iter().enumerate().filter(|(_, variance)| **variance > 0.0) {
            let (l2, scale) = (matrix[(a, a)] - variance, matrix[(a, a)].sqrt().recip());
            let slope = Slope::new(kinks[a], coef[a], slopes[a], l2, scale);
            if is_free[a] { certificate.before.add(slope) } else { certificate.add_held(slope) }
        }
        certificate
    }

    /// How much Newton's step can change the slope of a column of unit length.
    pub fn drift(&self) -> f64 {
        (2.0 * self.face_gain).sqrt()
    }

    /// A column need not be added if it has the [drift](Self::drift) to spare.
    pub fn add_held(&mut self, slope: Slope) {
        self.before.add(slope);
        self.after.add(Slope { descent: slope.descent + self.drift() / slope.scale, ..slope });
    }

    /// `baseline` is the loss of a model with no coefficients.
    pub fn evidence(&self, baseline: f64) -> Evidence {
        let cautious_gain = self.before.total().min(self.face_gain + self.after.total());
        Evidence {
            value: self.value,
            plain_gain: 0.0,
            newton_gain: self.before.by_diagonal.min(cautious_gain),
            slack: f64::INFINITY,
            cautious_gain,
            rounding: (f64::EPSILON * self.signal).powi(2),
            baseline,
            scale: None,
            is_diagonal: true,
            ignores_ridge: false,
        }
    }
}
