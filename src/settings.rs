//! What the user asked for. The Python layer has checked each value and refused the combinations that make no sense.

use crate::data::Selection;
use crate::problem::Problem;
use crate::problem::loss::Loss;
use crate::problem::penalty::{Bounds, Penalty, Strength};
use crate::problem::scale::{Nonzeros, unit_free_l2};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Batch,
    Stochastic,
    Minibatch { size: usize },
}

/// A numeric `learning_rate`: the textbook rule.
#[derive(Clone, Copy, Debug, Default)]
pub struct FixedRate {
    pub rate: f64,
    pub decay: f64,
    /// Whether a step follows the sum of the batch's gradients, and not their mean.
    pub sum: bool,
    /// `None` is the plain rule.
    pub optimizer: Option<Optimizer>,
    /// Whether an observer is shown every step, and not only the last of each epoch.
    pub shows_steps: bool,
}

/// The first two have their momentum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Optimizer {
    Momentum(f64),
    Nesterov(f64),
    AdaGrad,
    RmsProp,
    Adam,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub method: Method,
    /// `None` is `"auto"`.
    pub fixed_rate: Option<FixedRate>,
    pub max_iter: usize,
    pub tol: Option<f64>,
    pub loss: Loss,
    pub l1: Strength,
    /// `None` is `"auto"`.
    pub l2: Option<Strength>,
    /// For a stream: whether `l1` and `l2` are those that its fit chose by cross-validation.
    pub chooses: [bool; 2],
    pub bounds: Option<Bounds>,
    /// The column whose coefficient is held at 1.
    pub offset: Option<usize>,
    pub fit_intercept: bool,
    pub shuffle: bool,
    pub half_life: Option<f64>,
    /// For a stream: whether it chooses its half-life, has a prior, and weights its classes to equal totals.
    pub auto_half_life: bool,
    pub prior: bool,
    pub is_balanced: bool,
    pub seed: u64,
    /// Empty unless the columns of a 2-D `y` have penalties of their own.
    pub by_target: Vec<Settings>,
    /// For tests: the [name](crate::hessian::Plan::name) of the preconditioner to start with, whatever it costs.
    pub preconditioner: Option<String>,
}

impl Settings {
    /// What to minimise over so many `columns`, which may be a `selection`. `l2="auto"` depends on their `nonzeros`, and on
    /// the sums of the weights and of their squares.
    pub fn problem(
        &self,
        columns: usize,
        selection: Option<&Selection>,
        nonzeros: &[Nonzeros],
        weights: [f64; 2],
    ) -> Problem {
        let selected = selection.map(|selection| &selection.columns[..]);
        let select = |strength: &Strength| selected.map_or_else(|| strength.clone(), |kept| strength.select(kept));
        let auto = || Strength::PerColumn(unit_free_l2(nonzeros, weights[0], weights[1]).into());
        let bounds = self.bounds.as_ref().map(|all| selected.map_or_else(|| all.clone(), |kept| all.select(kept)));
        let mut penalty = Penalty::new(select(&self.l1), self.l2.as_ref().map_or_else(auto, select)).within(bounds);
        if let Some(offset) = self.offset {
            penalty = penalty.with_offset(offset, columns);
        }
        Problem { loss: self.loss, penalty, fit_intercept: self.fit_intercept }
    }

    pub fn of_target(&self, target: usize) -> &Self {
        self.by_target.get(target).unwrap_or(self)
    }

    pub fn has_l2(&self) -> bool {
        !self.l2.as_ref().is_some_and(Strength::is_zero)
    }

    /// Whether every coefficient may be zero, as that of an empty column is when it is left out.
    pub fn allows_zeros(&self) -> bool {
        let mut bounds = self.bounds.iter().flat_map(Bounds::all);
        self.offset.is_none() && bounds.all(|&[lower, upper]| lower <= 0.0 && 0.0 <= upper)
    }

    /// Whether a new column would need a penalty or bounds of its own.
    pub fn is_by_column(&self) -> bool {
        matches!(self.l1, Strength::PerColumn(_))
            || matches!(self.l2, Some(Strength::PerColumn(_)))
            || matches!(self.bounds, Some(Bounds::PerColumn(_)))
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
            l1: Strength::ZERO,
            l2: Some(Strength::ZERO),
            chooses: [false; 2],
            bounds: None,
            offset: None,
            fit_intercept: true,
            shuffle: true,
            half_life: None,
            auto_half_life: false,
            prior: true,
            is_balanced: false,
            seed: 0,
            by_target: vec![],
            preconditioner: None,
        }
    }
}
