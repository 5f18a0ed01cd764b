//! Batch gradient descent: one step for all the rows.
//!
//! ```text
//! theta := theta + rate * mean over all rows of (y - h(x)) * x
//! ```
//!
//! The mean is one pass over the data, on every core.

use crate::base::theta::Theta;
use crate::problem::penalty::Penalty;

/// `gradient` is the mean over the rows, with L2's share already in it.
pub fn step(theta: &mut Theta, gradient: &Theta, rate: f64, penalty: &Penalty) {
    theta.add_scaled(-rate, gradient);
    if penalty.has_l1() || penalty.has_bounds() {
        for k in 0..theta.outputs() {
            theta.coef_mut(k).iter_mut().enumerate().for_each(|(j, w)| *w = penalty.prox(j, *w, rate));
        }
    }
}
