//! Batch gradient descent: one step for all the rows.
//!
//! ```text
//! theta := theta + rate * mean over all rows of (y - h(x)) * x
//! ```
//!
//! The mean is one pass over the data, on every core.

use crate::base::theta::Theta;
use crate::problem::penalty::soft_threshold;

/// `gradient` is the mean over the rows, with L2's share already in it.
pub fn step(theta: &mut Theta, gradient: &Theta, rate: f64, l1: f64) {
    theta.add_scaled(-rate, gradient);
    if l1 > 0.0 {
        for k in 0..theta.outputs() {
            theta.coef_mut(k).iter_mut().for_each(|w| *w = soft_threshold(*w, rate * l1));
        }
    }
}
