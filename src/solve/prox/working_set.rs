//! The L1 problem on a few parameters whose Hessian is known:
//!
//! ```text
//! minimise  g . (v - w) + (v - w)' H (v - w) / 2 + sum_a l1_a |v_a|
//! ```
//!
//! Coordinate descent finds which are zero, and Newton steps on the others finish in spite of correlation.

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd;
use crate::cost;
use crate::linalg::cholesky::{self, Diagonal};
use crate::linalg::{self, Mat};
use crate::problem::penalty::soft_threshold;

/// Added to a unit diagonal, so that collinear columns can be factorised.
const JITTER: f64 = 1e-13;
/// A sweep that gains this share of the total has moved nothing in its first 13 digits. Sweeps crawl along correlated
/// columns, so nothing less shows that they have arrived.
const SETTLED: f64 = 1e-26;
/// A Newton step does not crawl, so after one the gain need only be rounding.
const SETTLED_AFTER_NEWTON: f64 = 1e-14;

/// The minimiser `v`, given `H`, `w`, `g` and each parameter's `l1`.
pub fn minimise(mut hessian: Mat<f64>, start: &[f64], gradient: &[f64], l1: &[f64], team: &Team) -> Result<Vec<f64>> {
    const MOST_ROUNDS: usize = 300;
    let size = start.len();
    let scale: Vec<f64> = (0..size).map(|a| hessian[(a, a)].max(f64::MIN_POSITIVE).sqrt().recip()).collect();
    for b in 0..size {
        let column = hessian.col_as_slice_mut(b);
        column.iter_mut().zip(&scale).for_each(|(entry, own)| *entry = (*entry * own * scale[b]).clamp(-1.0, 1.0));
        column[b] = 1.0 + JITTER;
    }
    let scaled = |values: &[f64]| values.iter().zip(&scale).map(|(value, scale)| value * scale).collect();
    let values: Vec<f64> = start.iter().zip(&scale).map(|(value, scale)| value / scale).collect();
    let mut state =
        State { hessian: &hessian, values: values.clone(), slopes: scaled(gradient), thresholds: scaled(l1) };
    let mut gained = 0.0;
    for _ in 0..MOST_ROUNDS {
        let mut latest = 0.0;
        for _ in 0..cost::sweeps_per_newton_step(state.free().len()) {
            team.checkpoint()?;
            latest = state.sweep();
            gained += latest;
            if latest <= SETTLED * gained {
                break;
            }
        }
        if latest <= SETTLED * gained {
            break;
        }
        let (gain, is_complete) = state.newton_step(team)?;
        gained += gain;
        if (is_complete || gain <= SETTLED_AFTER_NEWTON * gained) && state.sweep() <= SETTLED_AFTER_NEWTON * gained {
            break;
        }
    }
    let unscaled =
        |a: usize| if state.values[a] == 0.0 { 0.0 } else { start[a] + (state.values[a] - values[a]) * scale[a] };
    Ok((0..size).map(unscaled).collect())
}

struct State<'a> {
    hessian: &'a Mat<f64>,
    values: Vec<f64>,
    /// Of the smooth part, at `values`.
    slopes: Vec<f64>,
    thresholds: Vec<f64>,
}

impl State<'_> {
    fn free(&self) -> Vec<usize> {
        (0..self.values.len()).filter(|&a| self.values[a] != 0.0 || self.thresholds[a] == 0.0).collect()
    }

    fn set(&mut self, a: usize, value: f64) -> f64 {
        let change = value - std::mem::replace(&mut self.values[a], value);
        if change != 0.0 {
            simd::add_scaled(&mut self.slopes, change, self.hessian.col_as_slice(a));
        }
        change
    }

    /// Minimises along each coordinate in turn. Returns a lower bound on what that gained.
    fn sweep(&mut self) -> f64 {
        let size = self.values.len();
        let gain_of =
            |a| 0.5 * self.set(a, soft_threshold(self.values[a] - self.slopes[a], self.thresholds[a])).powi(2);
        (0..size).map(gain_of).sum()
    }

    /// Moves towards the minimum for the present signs, with coefficients stopping at zero. Returns the gain, and
    /// whether it got there.
    fn newton_step(&mut self, team: &Team) -> Result<(f64, bool)> {
        let free = self.free();
        let slopes: Vec<f64> =
            free.iter().map(|&a| self.slopes[a] + self.thresholds[a].copysign(self.values[a])).collect();
        let mut newton = slopes.clone();
        let of_free = Mat::from_fn(free.len(), free.len(), |a, b| self.hessian[(free[a], free[b])]);
        let factor = cholesky::factorise_with_jitter(&of_free, |_| 1.0, JITTER, team)?;
        cholesky::solve_forward(factor.as_ref(), Diagonal::Stored, &mut newton);
        cholesky::solve_backward(factor.as_ref(), Diagonal::Stored, &mut newton);
        let crossing_of =
            |(&a, step): (&usize, &f64)| if self.thresholds[a] > 0.0 { self.values[a] / step } else { -1.0 };
        let crossings: Vec<f64> = free.iter().zip(&newton).map(crossing_of).collect();
        let first_crossing = crossings.iter().copied().filter(|&length| length > 0.0).fold(1.0, f64::min);
        // Up to the first crossing the step is sure to gain. A longer one may settle many coefficients at once.
        let lengths = [1.0, 0.25, 0.0625, 16.0 * first_crossing, 4.0 * first_crossing, first_crossing];
        let mut best = (0.0, vec![]);
        for length in lengths.into_iter().filter(|length| (first_crossing..=1.0).contains(length)) {
            let mut step = vec![0.0; self.values.len()];
            for (i, &a) in free.iter().enumerate() {
                step[a] =
                    if crossings[i] > 0.0 && crossings[i] <= length { -self.values[a] } else { -length * newton[i] };
            }
            let linear: f64 = free.iter().zip(&slopes).map(|(&a, slope)| slope * step[a]).sum();
            let gain = -linear - 0.5 * simd::dot(&step, &linalg::times(self.hessian.as_ref(), &step));
            if gain > best.0 {
                best = (gain, step);
            }
            if first_crossing == 1.0 {
                break;
            }
        }
        for (a, step) in best.1.into_iter().enumerate() {
            self.set(a, self.values[a] + step);
        }
        Ok((best.0, first_crossing == 1.0))
    }
}
