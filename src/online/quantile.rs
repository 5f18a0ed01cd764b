//! Rows of a quantile's loss. It has a kink and no curvature of its own, so the density of the errors at the kink stands in.
//! That is taken to go as one over their usual size.

use super::Update;
use super::parabola::{Parabola, Prediction, Shaping};
use crate::base::error::Result;
use crate::problem::loss::{DELTA_PER_MEDIAN, Loss};

/// For the loss of a quantile: the variance of a row's slope at the optimum.
#[inline(always)]
pub fn kink_variance(loss: Loss) -> Option<f64> {
    loss.describe().quantile.map(|quantile| quantile * (1.0 - quantile))
}

/// Where one memory's recent errors have fallen. An error is the margin less the target.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Errors {
    /// The share of them that were positive, less the quantile.
    pub surplus: f64,
    /// Their robust mean.
    pub centre: f64,
}

/// The slope on the kink's shallow side, which is also the share of the rows that belong on its steep side.
#[inline(always)]
fn shallow_slope(quantile: f64) -> f64 {
    quantile.min(1.0 - quantile)
}

impl Errors {
    /// `importance` is the row's weight over the mean weight.
    #[inline(always)]
    pub fn observe(&mut self, quantile: f64, error: f64, size: f64, importance: f64) {
        /// The surplus is over so few rows that half a row of them belongs on the steep side: a run must be caught early.
        const STEEP_ROWS: f64 = 0.5;
        /// The centre keeps up with the intercept, and wanders by about a tenth of the size.
        const CENTRE_ROWS: f64 = 20.0;
        let share = (importance * shallow_slope(quantile) / STEEP_ROWS).min(1.0);
        self.surplus += share * (f64::from(error > 0.0) - quantile - self.surplus);
        let step = (importance / CENTRE_ROWS).min(1.0) * within(error - self.centre, size);
        self.centre = within(self.centre + step, size);
    }

    /// How many times steeper than usual to remember a row on the shallow side. When rows stop crossing the kink, as sorted
    /// ones do, each pulls the model further past the earlier rows, whose true loss rises far faster than their parabolas.
    #[inline(always)]
    fn stiffening(&self, quantile: f64) -> f64 {
        /// It begins when the steep side has had less than this share of its due.
        const SELDOM: f64 = 0.5;
        /// Over the deviation of the slope. For the median that gives the parabola which lies above the loss.
        const MOST: f64 = 0.7;
        let lacking = if quantile == 0.5 { self.surplus.abs() } else { self.surplus * (quantile - 0.5).signum() };
        let of_due = (1.0 - lacking / shallow_slope(quantile)).max(f64::EPSILON);
        if of_due >= SELDOM { 1.0 } else { (SELDOM / of_due).min(MOST / (quantile * (1.0 - quantile)).sqrt()) }
    }

    /// Adapts a row's parabola to the errors so far. Returns the residual that the intercept is to learn, which in a wide
    /// stream is not the parabola's. With forgetting, a run on one side is a change to follow.
    #[inline(always)]
    pub fn adapt(
        &self,
        parabola: &mut Parabola,
        quantile: f64,
        shaping: &Shaping,
        row: &Prediction,
        forgets: bool,
    ) -> f64 {
        /// A step on the steep side often ends early, at its row's target. Those on the shallow side shrink by this much
        /// for each unit of the odds between the slopes, or too few rows would be left on the steep side.
        const SHRINKAGE: f64 = 0.15;
        /// The share of a step that comes from the centre, for each unit of the row's leverage and at most.
        const FROM_CENTRE: [f64; 2] = [3.0, 0.8];
        /// The usual curvature is the density far from the centre, where it is lower by about this factor.
        const CENTRAL_DENSITY: f64 = 2.0;
        let (error, size, variance) = (row.margins[0] - row.target, shaping.usual_residual, row.variances[0]);
        let slope = shaping.loss.at(0.0, error).slope;
        let is_shallow = slope.abs() <= 0.5;
        if size == 0.0
            || !variance.is_finite()
            || parabola.mass == 0.0
            || !(shaping.is_wide || (is_shallow && !forgets))
        {
            return parabola.residual;
        }
        let (usual, distance) = (shaping.usual_curvature(), (error.abs() / size).max(1.0));
        let shallow_residual = |factor: f64| -slope * distance / (factor * usual);
        if !shaping.is_wide {
            let stiffening = self.stiffening(quantile);
            parabola.mass *= stiffening;
            parabola.residual = within(shallow_residual(stiffening), furthest(error, parabola.mass, variance));
            return parabola.residual;
        }
        let leverage = row.weight * usual * variance;
        if is_shallow {
            let odds = shallow_slope(quantile).recip() - 2.0;
            let residual = shallow_residual(1.0 + SHRINKAGE * odds * leverage / (1.0 + leverage));
            parabola.residual = within(residual, parabola.residual.abs());
        }
        // Far from the median few rows cross the kink, but every row tells by its distance from the centre how far off its
        // coefficients are. So those learn from that while they are unsure, and from the quantile's own slope later.
        let share = (FROM_CENTRE[0] * leverage * (2.0 * quantile - 1.0).abs()).min(FROM_CENTRE[1]);
        let (own, central) = (parabola.residual, CENTRAL_DENSITY * distance * within(self.centre - error, size));
        parabola.residual += share * (central - own);
        own
    }
}

#[inline(always)]
fn within(value: f64, limit: f64) -> f64 {
    value.abs().min(limit).copysign(value)
}

/// Past a kink the slope is another. This is the residual whose step ends at the row's own target.
#[inline(always)]
pub fn furthest(error: f64, mass: f64, variance: f64) -> f64 {
    error.abs() * (1.0 + (mass * variance).recip())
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
        /// Uneven noise seldom changes the size by more than the first, and the second leaves it room to wander.
        const FACTORS: [f64; 2] = [6.0, 3.0];
        let Some(quantile) = self.loss.describe().quantile.filter(|_| self.stream.residuals.size > 0.0) else { return };
        let density = self.shaping().usual_curvature();
        for memory in &mut self.stream.memories {
            let stiffening = if memory.forgets() { 1.0 } else { memory.outputs[0].errors.stiffening(quantile) };
            let (mass, due) = (memory.outputs[0].head.sums.mass, stiffening * density * memory.weight);
            if mass > FACTORS[0] * due {
                memory.rescale(FACTORS[1] * due / mass);
            }
        }
    }
}
