//! What the user asked for. The Python layer has checked each value and refused the combinations that make no sense.

use crate::problem::Problem;
use crate::problem::loss::Loss;
use crate::problem::penalty::{Penalty, Ridge};
use crate::problem::scale::{Nonzeros, unit_free_l2};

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
    pub loss: Loss,
    pub l1: f64,
    /// `None` is `"auto"`.
    pub l2: Option<f64>,
    pub fit_intercept: bool,
    pub shuffle: bool,
    pub half_life: Option<f64>,
    /// For a stream: whether it chooses its half-life, has a prior, and weights its classes to equal totals.
    pub auto_half_life: bool,
    pub prior: bool,
    pub is_balanced: bool,
    pub seed: u64,
    /// For tests: the [name](crate::hessian::Plan::name) of the preconditioner to start with, whatever it costs.
    pub preconditioner: Option<String>,
}

impl Settings {
    /// What to minimise. `l2="auto"` depends on the `columns`, and on the sums of the weights and of their squares.
    pub fn problem(&self, columns: &[Nonzeros], weight: f64, squared_weight: f64) -> Problem {
        let ridge = self
            .l2
            .map_or_else(|| Ridge::PerColumn(unit_free_l2(columns, weight, squared_weight).into()), Ridge::Uniform);
        Problem { loss: self.loss, penalty: Penalty::new(self.l1, ridge), fit_intercept: self.fit_intercept }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            method: Method::Batch,
            fixed_rate: None,
            max_iter: 1000,
            tol: Some(1e-8),
            loss: Loss::SQUARED,
            l1: 0.0,
            l2: Some(0.0),
            fit_intercept: true,
            shuffle: true,
            half_life: None,
            auto_half_life: false,
            prior: true,
            is_balanced: false,
            seed: 0,
            preconditioner: None,
        }
    }
}
