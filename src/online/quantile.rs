//! Rows of a quantile's loss. It has a kink and no curvature of its own, so the density of the errors at the kink stands in.
//! That is taken to go as one over their usual size.

use super::Update;
use super::parabola::Parabola;
use crate::base::error::Result;
use crate::problem::loss::{DELTA_PER_MEDIAN, Loss};

/// For the loss of a quantile: the variance of a row's slope at the optimum.
#[inline(always)]
pub fn kink_variance(loss: Loss) -> Option<f64> {
    loss.describe().quantile.map(|quantile| quantile * (1.0 - quantile))
}

/// In a wide stream many steps end at their row's target, which would leave too few rows on the steep side of the kink.
/// Returns the move of the intercept that makes up for it, after rows of this `mass`.
#[inline(always)]
pub fn make_up(loss: Loss, [error, weight]: [f64; 2], parabola: Parabola, mass: f64) -> f64 {
    let lost = -weight * loss.at(0.0, error).slope - parabola.mass * parabola.residual;
    if mass > 0.0 { (lost / mass).clamp(-error.abs(), error.abs()) } else { 0.0 }
}

impl Update<'_> {
    /// A fit tells only the mean size of its errors, which one wild target inflates at will. So if the loaded row is the
    /// first after a fit, and its error is far smaller, the size is taken from that. [`Self::limit_density`] mends a size
    /// that is too small.
    pub(super) fn check_fitted_size(&mut self, target: f64) -> Result<()> {
        /// One ordinary error in twenty is this many times smaller than the size.
        const FAR: f64 = 16.0;
        /// A fit passes through some of its rows, and one of those may come again.
        const ROUNDING: f64 = 1e-7;
        if kink_variance(self.loss).is_none() || self.tally.streamed_weight > 0.0 || self.stream.residuals.size == 0.0 {
            return Ok(());
        }
        self.step(self.stream.leader, target, 0.0, 1.0)?;
        let (size, residuals) =
            (DELTA_PER_MEDIAN * (target - self.scratch.predicted[0]).abs(), &mut self.stream.residuals);
        if ROUNDING * target.abs() < size && FAR * size < residuals.size {
            self.stream.memories.iter_mut().for_each(|memory| memory.rescale(residuals.size / size));
            (residuals.size, residuals.reference) = (size, size);
            (0..self.stream.memories.len()).for_each(|index| self.review(index));
        }
        Ok(())
    }

    /// Fades rows that were remembered at a far higher density than the errors now have, as equal first targets are.
    /// They would hold the model where it is.
    pub(super) fn limit_density(&mut self) {
        /// The size wanders by less than the first, and the second leaves it room to.
        const FACTORS: [f64; 2] = [3.0, 1.5];
        if kink_variance(self.loss).is_none() || self.stream.residuals.size == 0.0 {
            return;
        }
        let density = self.shaping().usual_curvature();
        for memory in &mut self.stream.memories {
            let (mass, due) = (memory.outputs[0].head.sums.mass, density * memory.weight);
            if mass > FACTORS[0] * due {
                memory.rescale(FACTORS[1] * due / mass);
            }
        }
    }
}
