//! What the user asked for. The Python layer has checked each value and refused the combinations that make no sense.

use crate::problem::loss::Loss;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Batch,
    Stochastic,
    Minibatch { size: usize },
}

/// A numeric `learning_rate`: the textbook rule.
#[derive(Clone, Copy, Debug)]
pub struct FixedRate {
    pub rate: f64,
    pub decay: f64,
    /// Whether a step follows the sum of the batch's gradients, and not their mean.
    pub sum: bool,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub method: Method,
    /// `None` is `"auto"`.
    pub fixed_rate: Option<FixedRate>,
    pub max_iter: usize,
    pub tol: Option<f64>,
    /// An infinite Huber `delta` is to be estimated.
    pub loss: Loss,
    pub l1: f64,
    /// `None` is `"auto"`.
    pub l2: Option<f64>,
    pub fit_intercept: bool,
    pub shuffle: bool,
    pub half_life: Option<f64>,
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            method: Method::Batch,
            fixed_rate: None,
            max_iter: 1000,
            tol: Some(1e-8),
            loss: Loss::HalfSquared,
            l1: 0.0,
            l2: Some(0.0),
            fit_intercept: true,
            shuffle: true,
            half_life: None,
            seed: 0,
        }
    }
}
