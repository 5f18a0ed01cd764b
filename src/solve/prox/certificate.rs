//! The gap of least squares at the minimum of an active set, from that set's own factor.
//!
//! Newton's step on the free coefficients gains `N`. If the kinks still hold all the others after it, its residuals are a point
//! of the dual problem, and `f - f* <= N`. What a kink lacks is bounded with caution, as if there were no matrix. The step
//! changes the slope of a column, even one outside the matrix, by at most its length times `sqrt(2 N)`.

use super::active_set::ActiveSet;
use crate::base::simd;
use crate::dataset::Point;
use crate::gap::{CautiousGain, Evidence, Slope};
use crate::hessian::Hessian;
use crate::linalg::cholesky::{self, Diagonal};
use crate::objective::Objective;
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
        // One that has come to rest on a kink may be given any slope of it, and the least will do.
        let mut whitened: Vec<f64> = free.iter().map(|&a| kinks[a].least_subgradient(coef[a], slopes[a])).collect();
        cholesky::solve_forward(set.factor().lower(), Diagonal::Stored, &mut whitened);
        let mut certificate = Self {
            value,
            signal: coef.iter().zip(set.variances()).map(|(w, variance)| w.abs() * variance.sqrt()).sum(),
            face_gain: 0.5 * FACTOR_SLACK * simd::dot(&whitened, &whitened),
            before: CautiousGain::new(value),
            after: CautiousGain::new(value),
        };
        let slope_at = |a: usize, smooth: f64| {
            Slope::new(kinks[a], coef[a], smooth, matrix[(a, a)] - set.variances()[a], matrix[(a, a)].sqrt().recip())
        };
        let mut is_held: Vec<bool> = set.variances().iter().map(|&variance| variance > 0.0).collect();
        (0..coef.len()).filter(|&a| is_held[a]).for_each(|a| certificate.before.add(slope_at(a, slopes[a])));
        free.iter().for_each(|&a| is_held[a] = false);
        let drift = certificate.drift();
        let is_in_doubt = |&a: &usize| kinks[a].eagerness(coef[a], slopes[a]) > -drift * matrix[(a, a)].sqrt();
        let doubtful: Vec<usize> = (0..coef.len()).filter(|&a| is_held[a]).filter(is_in_doubt).collect();
        if !doubtful.is_empty() {
            cholesky::solve_backward(set.factor().lower(), Diagonal::Stored, &mut whitened);
        }
        for a in doubtful {
            let change: f64 = free.iter().zip(&whitened).map(|(&b, step)| matrix[(b, a)] * step).sum();
            certificate.after.add(slope_at(a, slopes[a] - change));
        }
        certificate
    }

    /// How much Newton's step can change the slope of a column of unit length.
    pub fn drift(&self) -> f64 {
        (2.0 * self.face_gain).sqrt()
    }

    /// A column outside the matrix. It need not be added if it has the [drift](Self::drift) to spare.
    pub fn add_outsider(&mut self, slope: Slope) {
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

/// For a `point` that a pass has measured. The first values of `set` are these `columns`, and any other is the intercept.
pub fn at_point(
    set: &ActiveSet,
    columns: &[usize],
    objective: &Objective,
    hessian: &Hessian,
    point: &Point,
) -> Evidence {
    let (penalty, part, coef) = (&objective.problem.penalty, hessian.part(0), point.theta.coef(0));
    let (size, slopes) = (set.variances().len(), part.centred(&point.gradient, 0));
    let (mut own_coef, mut own_slopes, mut kinks) = (vec![0.0; size], vec![0.0; size], vec![Kinks::NONE; size]);
    let mut is_outside = vec![true; coef.len()];
    for (a, &j) in columns.iter().enumerate() {
        (own_coef[a], own_slopes[a], kinks[a], is_outside[j]) = (coef[j], slopes[j], penalty.kinks(j), false);
    }
    let mut certificate = Certificate::new(set, &own_coef, &own_slopes, &kinks, point.value);
    for j in (0..coef.len()).filter(|&j| is_outside[j] && part.scale[j] > 0.0) {
        certificate.add_outsider(Slope::new(penalty.kinks(j), coef[j], slopes[j], penalty.l2(j), part.scale[j]));
    }
    let plain_gain = 0.5 * point.gradient.intercept(0).powi(2) / part.mass;
    Evidence { plain_gain, ..certificate.evidence(objective.data.baseline_loss) }
}
