//! Rows whose mean is `e^margin`. Their curvature follows the mean, and so has no natural unit: the first positive
//! target sets it, and that of the earlier rows is kept in step with the model.

use super::Update;
use super::head::Head;
use super::memory::{Memory, Output};
use super::parabola::{Parabola, Prediction, Shaping, damping};
use super::targets::lower_median;
use crate::problem::loss::{Link, Loss};

/// So many rows are learned singly. They give Newton's method a start near its end.
pub const FIRST_ROWS: f64 = 32.0;
/// The exponential of a margin up to this size leaves room in `f64` for a weight and a square.
const LARGEST_MARGIN: f64 = 280.0;

/// Fisher's weight: the curvature that a row at this margin has on average. The row's own would be next to nothing for a
/// small amount, whose parabola would then have its lowest point far away.
#[inline(always)]
pub fn expected_curvature(link: Link, margin: f64) -> f64 {
    link.expected_curvature(link.mean(margin.clamp(-LARGEST_MARGIN, LARGEST_MARGIN)))
}

/// Whether a row's parabola at its present margin would be too far off to start Newton's method from.
pub fn is_far(target: f64, margin: f64, level: f64) -> bool {
    /// A factor of about a thousand.
    const FAR: f64 = 7.0;
    target > (margin + FAR).exp() || margin > target.ln().max(level) + FAR
}

/// The row's parabola, at the margin that it will have once it is learned.
pub fn parabola(shaping: &Shaping, row: &Prediction) -> Parabola {
    /// A weakened row pulls as if it were at most this far off. A wild cell's margin is off by thousands.
    const LONGEST_PULL: f64 = 5.0;
    let (loss, start, variance) = (shaping.loss, row.margins[0], row.variances[0]);
    if shaping.has_only_zeros {
        return Parabola { mass: row.weight, residual: 0.0 };
    }
    let margin = look_ahead(loss, row.target, start, row.weight * variance);
    let curvature = expected_curvature(loss.link(), margin);
    let (mass, residual) = (row.weight * curvature, margin - start - loss.at(row.target, margin).slope / curvature);
    match damping(mass, variance) {
        1.0 => Parabola { mass, residual },
        share => Parabola { mass: share * mass, residual: residual.clamp(-LONGEST_PULL, LONGEST_PULL) },
    }
}

/// Solves `margin = start - reach * slope(margin)` by halving. That lies no further than the explicit step or the target.
fn look_ahead(loss: Loss, target: f64, start: f64, reach: f64) -> f64 {
    /// A parabola taken this near its place is as good as one taken there.
    const NEAR: f64 = 0.05;
    let best = target.ln().max(-LARGEST_MARGIN);
    if !reach.is_finite() {
        return if target > 0.0 { best } else { start };
    }
    let explicit = -reach * loss.at(target, start).slope;
    let (mut near, mut far) = (start, if explicit.abs() < (best - start).abs() { start + explicit } else { best });
    while (far - near).abs() > NEAR {
        let middle = 0.5 * (near + far);
        if middle == near || middle == far {
            break;
        }
        let falls_short = (middle - start).abs() < reach * loss.at(target, middle).slope.abs();
        *(if falls_short { &mut near } else { &mut far }) = middle;
    }
    0.5 * (near + far)
}

impl Update<'_> {
    /// Whether the rows so far say nothing of the mean's unit.
    pub(super) fn has_only_zeros(&self) -> bool {
        self.loss.link() != Link::Identity && self.stream.residuals.size == 0.0 && self.settings.fit_intercept
    }

    /// Before a row is learned. Leading zeros are remembered as rows of one mean, which falls as they go on. The first
    /// positive target is then shared out among them.
    pub(super) fn observe_level(&mut self, target: f64, weight: f64) {
        if !self.has_only_zeros() {
            return;
        }
        self.stream.residuals.size = f64::from(target > 0.0);
        for index in 0..self.stream.memories.len() {
            let memory = &mut self.stream.memories[index];
            let level = (weight / (memory.weight + weight)).ln() + if target > 0.0 { target.ln() } else { -1.0 };
            memory.outputs[0].own_intercept += level - memory.outputs[0].level();
            if target > 0.0 && memory.weight > 0.0 {
                let mass = expected_curvature(self.loss.link(), level) * memory.weight;
                memory.rescale(mass / memory.outputs[0].head.sums.mass);
                // This one row is all of the noise so far, and the prior must allow for that before it is learned.
                let output = &mut memory.outputs[0];
                (output.masses, output.squared_slopes) = (mass / memory.rows, mass * (mass / memory.rows));
                let memory = &self.stream.memories[index];
                self.stream.memories[index].outputs[0].head.strength = self.matrix_strength(memory, &memory.outputs[0]);
            }
        }
    }

    /// A wild target among the very first could not be known for one. If the next show that it was, the stream starts
    /// again from their median.
    pub(super) fn check_first_amounts(&mut self, target: f64) {
        const AMOUNTS: usize = 8;
        /// A factor of ten thousand.
        const WILD: f64 = 9.2;
        let logarithms = &mut self.stream.residuals.first_targets;
        if self.tally.rows > FIRST_ROWS {
            return logarithms.clear();
        }
        if target == 0.0 || logarithms.len() == AMOUNTS || !self.settings.fit_intercept {
            return;
        }
        logarithms.push(target.ln());
        let Some(median) = lower_median(logarithms.clone()).filter(|_| logarithms.len() == AMOUNTS) else { return };
        if logarithms.iter().any(|own| (own - median).abs() > WILD) {
            let level = median + (AMOUNTS as f64 / self.tally.rows).ln();
            self.restart_at(level, expected_curvature(self.loss.link(), level));
        }
    }

    /// Under a log link with an intercept: how fast a row's curvature grows with its margin.
    #[inline(always)]
    pub(super) fn curvature_growth(&self) -> Option<f64> {
        match self.loss.link() {
            Link::Log { power } if self.settings.fit_intercept => Some(2.0 - power),
            _ => None,
        }
    }
}

impl Memory {
    /// Takes the parabolas again about the margins that new rows have led to, as far as sums can be. For counts this keeps
    /// their mass and their mean those of the targets, as at the optimum. Without it, targets that drift up would outweigh
    /// all before them.
    ///
    /// The new rows `pull` the level with minus their slope. The `moment` of that about the mean is a factor and a vector.
    #[inline(always)]
    pub fn follow_margins(&mut self, growth: f64, pull: f64, moment: (f64, &[f64])) {
        /// A new factor is worth it once the sums are off by this share.
        const DRIFT: f64 = 0.1;
        /// Where the means fall further than this at once, the parabolas were too far off for a correction to mean anything.
        const LARGEST_FALL: f64 = -0.5;
        let Output { head: Head { sums, coef, .. }, own_intercept, .. } = &mut self.outputs[0];
        if pull == 0.0 || sums.mass == 0.0 {
            return;
        }
        // The parabolas have raised the margins by this, where exponentials would have raised the means by this share.
        let rise = (pull / sums.mass).max(LARGEST_FALL);
        *own_intercept += rise.ln_1p() - rise;
        sums.slide(growth * moment.0 * (rise / pull) / (1.0 + rise), moment.1, coef);
        self.level_drift += growth * rise.ln_1p();
        if self.level_drift.abs() > DRIFT {
            let factor = std::mem::take(&mut self.level_drift).exp();
            self.rescale(factor);
            // Means that keep rising, as after leading zeros, would take the noise and the prior up with them and hold every
            // coefficient near zero. Forgetting sees to that by itself.
            if factor > 1.0 && !self.forgets() {
                self.outputs[0].squared_slopes /= factor;
                self.next_review = 0.0;
            }
        }
    }
}
