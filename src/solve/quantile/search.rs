//! Keeps the best point of a [`Path`], and ends it on exact zeros and bounds.

use super::path::{Path, along};
use super::program::{Estimate, Program};
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::solve::auto::svrg::SmallSteps;
use crate::solve::{Progress, Record};

/// Steps with no lower value, excess or width, after which only rounding is left to fight. Fewer, once the kink can be no sharper.
const PATIENCE: usize = 50;
const PATIENCE_AT_ROUNDING: usize = 6;
/// Without a matrix a step takes hundreds of passes, and so many have to halve the excess.
const PATIENCE_WITHOUT_MATRIX: usize = 25;
/// The most steps within `tol` that are spent on bringing coefficients to their kinks.
const MOST_FINISHING_STEPS: usize = 12;
/// On the path the excess is a few widths, so this width is well within it.
const WIDTH_PER_EXCESS: f64 = 0.05;
/// If it is not, as when an inexact matrix leaves a residual, the width shrinks to this share at a time.
const FURTHER_SHARPENING: f64 = 0.25;
/// Two values that differ by less than this share may be in either order.
const VALUE_ROUNDING: f64 = 1e-14;

pub struct Search {
    pub path: Path,
    pub best: Estimate,
    pub progress: Progress,
    lowest: [Record; 3],
    width_per_excess: f64,
    finishing_steps: usize,
}

impl Search {
    pub fn new(program: &Program, data: &Dataset, mut path: Path, small_steps: Option<SmallSteps>) -> Result<Self> {
        let best = path.advance(program, data, small_steps)?;
        Ok(Self {
            path,
            best,
            progress: Progress::Unfinished,
            lowest: [Record::NONE; 3],
            width_per_excess: WIDTH_PER_EXCESS,
            finishing_steps: 0,
        })
    }

    /// Whether more steps would be of no use.
    pub fn is_over(&self, program: &Program) -> bool {
        self.progress == Progress::Stalled || (self.progress == Progress::Steady && self.is_close(program))
    }

    pub fn is_close(&self, program: &Program) -> bool {
        program.gap(&self.best) <= program.tol
    }

    pub fn step(&mut self, program: &Program, data: &Dataset, small_steps: Option<SmallSteps>) -> Result<()> {
        if self.best.excess > 0.0 {
            if self.path.has_settled_at_least_width() {
                self.width_per_excess *= FURTHER_SHARPENING;
            }
            self.path.least_width = self.width_per_excess * program.tol * program.tamed(self.best.value);
            self.path.is_finishing = self.finishing_steps > 0 || self.is_at_rounding(program);
            let latest = self.path.advance(program, data, small_steps)?;
            self.take_in(program, latest);
        }
        let is_close = self.is_close(program);
        self.finishing_steps += usize::from(is_close);
        self.progress = if is_close && (self.snap(program, data)? || self.finishing_steps > MOST_FINISHING_STEPS) {
            Progress::Steady
        } else if self.is_stuck(program) {
            Progress::Stalled
        } else {
            Progress::Unfinished
        };
        Ok(())
    }

    fn is_at_rounding(&self, program: &Program) -> bool {
        self.path.smoothing.width <= 2.0 * program.rounding(&self.path.theta)
    }

    /// Is to be asked once a step.
    fn is_stuck(&mut self, program: &Program) -> bool {
        // Each is counted in steps that are large enough to matter.
        let [by_excess, by_value, by_width] = &mut self.lowest;
        let idle_steps = by_excess.age_after(self.best.excess.log2().floor());
        if !self.path.has_whole_matrix() {
            return idle_steps >= PATIENCE_WITHOUT_MATRIX;
        }
        let idle_steps = idle_steps
            .min(by_value.age_after((self.best.value.ln() / program.tol.max(VALUE_ROUNDING)).floor()))
            .min(by_width.age_after(self.path.smoothing.width.log2().floor()));
        idle_steps >= if self.is_at_rounding(program) { PATIENCE_AT_ROUNDING } else { PATIENCE }
    }

    /// Keeps the lower point, or the later if that is within `tol`, and the higher of the two bounds on the optimum.
    fn take_in(&mut self, program: &Program, mut other: Estimate) {
        let rounding = VALUE_ROUNDING * self.best.value.max(other.value);
        if other.value <= (1.0 + VALUE_ROUNDING) * self.best.value || program.gap(&other) <= program.tol {
            std::mem::swap(&mut self.best, &mut other);
        }
        let by_other = other.excess + (self.best.value - other.value) + rounding;
        if (0.0..self.best.excess).contains(&by_other) {
            (self.best.excess, self.best.gradient) = (by_other, other.gradient);
        }
    }

    /// Moves the coefficients that are near a kink onto it, unless that leaves `tol`. Returns whether it did.
    fn snap(&mut self, program: &Program, data: &Dataset) -> Result<bool> {
        let (Estimate { theta: from, value, excess, gradient }, smoothing) = (&self.best, self.path.smoothing);
        // Those that belong there are a few widths away, and the others do not come nearer as the width shrinks.
        let theta = program.snapped(from, (self.path.of_penalty.width * program.usual_error).sqrt());
        if theta == *from {
            return Ok(true);
        }
        let of_loss = along(program, data, smoothing, [from, &theta.plus(-1.0, from)], &[])?.rise;
        let rise = of_loss + (program.kinks.value(&theta) - program.kinks.value(from));
        let snapped =
            Estimate { theta, value: value + rise, excess: (excess + rise).max(0.0), gradient: gradient.clone() };
        let is_close = program.gap(&snapped) <= program.tol;
        if is_close {
            self.best = snapped;
        }
        Ok(is_close)
    }
}
