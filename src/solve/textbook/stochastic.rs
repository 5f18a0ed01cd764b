//! Stochastic gradient descent: one step for each row.
//!
//! ```text
//! theta := theta + rate * (y - h(x)) * x
//! ```
//!
//! `y - h(x)` is minus the slope of the squared loss. Any other loss puts its own slope there.

use super::Schedule;
use super::pipeline::Examples;
use crate::problem::loss::{Loss, Terms};

/// The coefficients, as they meet the rows of a tile in order.
pub trait Hypothesis {
    /// `h(x)` for each output.
    fn predict(&mut self, row: usize, margins: &mut [f64]);
    /// Adds `factor * slope * x` to each output's coefficients, and lets the penalty act for a step of `rate`.
    fn step(&mut self, row: usize, rate: f64, factor: f64, slopes: &[f64]);
}

/// Returns the weighted sum of each row's loss just before its step.
#[inline(always)]
pub fn step_through(
    model: &mut impl Hypothesis,
    rows: Examples,
    loss: Loss,
    schedule: &mut Schedule,
    scratch: [&mut [f64]; 2],
) -> f64 {
    let ([margins, slopes], mut terms) = (scratch, Terms::default());
    let mut seen = 0.0;
    for (row, (&target, &weight)) in rows.targets.iter().zip(rows.weights).enumerate() {
        let rate = schedule.next_rate();
        model.predict(row, margins);
        seen += weight * loss.at_row(target, margins, slopes, &mut terms);
        model.step(row, rate, -rate * weight, slopes);
    }
    seen
}
