//! How far a point can be above the optimum.
//!
//! Any slope `u` between the loss's two gives a line below a row's loss, and likewise for the penalty. So with `r` the sum of
//! those lines' gradients,
//!
//! ```text
//! f - f*  <=  mean(loss(e) - u e)  +  the penalty's own slack  +  r . (theta - theta*)
//! ```
//!
//! The slopes that a Newton step predicts leave `r` at rounding. It is measured all the same, and charged for.

use super::path::Path;
use super::program::Program;
use crate::base::theta::Theta;
use crate::dataset::Dataset;
use crate::pass::AlongLine;

/// What the sums and the solve can leave of a gradient whose terms are about 1, along a standardised column and along a
/// whitened one.
const COLUMN_ROUNDING: f64 = 1e-13;
const WHITENED_ROUNDING: f64 = 1e-9;
/// Of what `tol` allows, the share that is not worth saving.
const NEGLIGIBLE: f64 = 0.1;

pub struct Dual {
    pub residual: Theta,
    pub slack: f64,
    /// What may be gained from the residual.
    pub of_residual: f64,
    /// See [`AlongLine::overshoot`].
    pub overshoot: f64,
    negligible: f64,
}

impl Dual {
    /// From the `line` of a Newton `step` from the path's point, which has this `value`.
    pub fn new(program: &Program, data: &Dataset, path: &Path, value: f64, step: &Theta, line: &AlongLine) -> Self {
        let mut residual = line.dual_gradient.clone();
        let (slack, overshoot) = program.kinks.add_duals(&path.theta, step, path.of_penalty, &mut residual);
        let (slack, overshoot) = (slack + line.slack, overshoot.max(line.overshoot));
        let negligible = NEGLIGIBLE * program.tol * program.tamed(value);
        let mut dual = Self { residual, slack, of_residual: 0.0, overshoot, negligible };
        dual.charge(program, data, &path.theta, step, value);
        dual
    }

    /// Slopes of zero are dual too, and prove `f* >= 0`. A mixture with those mends any that are too steep.
    pub fn excess(&self, value: f64) -> f64 {
        let excess = (self.slack + self.of_residual + self.overshoot * value) / (1.0 + self.overshoot);
        if excess < value { excess.max(0.0) } else { value }
    }

    pub fn is_held_back_by_residual(&self) -> bool {
        self.overshoot == 0.0 && self.of_residual > self.slack.max(self.negligible)
    }

    /// A penalty limits how far its own coefficient can be from the optimum. The loss limits how far the margins can be.
    fn charge(&mut self, program: &Program, data: &Dataset, theta: &Theta, step: &Theta, value: f64) {
        let (part, penalty) = (program.gram.part(0), &program.problem.penalty);
        // Collinear coefficients can move, and so change the penalty, while the margins stay.
        let margins_say_all = part.basis.as_ref().is_some_and(|basis| basis.is_full_rank());
        // Outliers apart, no model as good as this one has margins that are further from it on average.
        let reach = 2.0 * program.tamed(value / program.gentler_slope());
        let (mut slopes, mut by_diagonal) = (part.centred(&self.residual, 0), 0.0);
        // The optimum's whole L1 term is at most `value`, so only one column can take all of that.
        let mut within_l1 = 0f64;
        program.kinks.clear_held(&mut slopes);
        for (j, slope) in slopes.iter_mut().enumerate().filter(|(j, _)| !program.kinks.is_held(*j)) {
            let (l1, l2, change) = (penalty.l1(j), penalty.l2(j), step.coef(0)[j]);
            let (of_step, size) = (0.5 * l2 * change * change, slope.abs() * part.scale[j]);
            let by_ridge = 0.5 * (*slope - l2 * change).powi(2) / l2 - of_step;
            let (from_zero, to_optimum) = ((*slope * theta.coef(0)[j]).abs(), slope.abs() * value / l1);
            let by_penalty = by_ridge.min(from_zero + to_optimum);
            let is_cheap = by_penalty <= (reach * size).max(self.negligible / theta.columns() as f64);
            self.slack += of_step;
            if !(is_cheap || (by_penalty.is_finite() && !margins_say_all && size > COLUMN_ROUNDING)) {
                by_diagonal += 0.5 * size * size;
                continue;
            }
            *slope = 0.0;
            if by_penalty == by_ridge {
                self.of_residual += by_ridge;
            } else {
                self.of_residual += from_zero;
                within_l1 = within_l1.max(to_optimum);
            }
        }
        let gain = if by_diagonal == 0.0 { 0.0 } else { part.gain(&slopes, by_diagonal) };
        let length = (2.0 * gain + self.residual.intercept(0).powi(2)).sqrt();
        // More than rounding may stand for a single row, which has all of the loss to give.
        let utmost_reach = 2.0 * value / program.gentler_slope() * (data.shape.counted_rows as f64).sqrt();
        self.of_residual += within_l1 + reach * length + utmost_reach * (length - WHITENED_ROUNDING).max(0.0);
    }
}
