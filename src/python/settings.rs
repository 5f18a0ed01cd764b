//! The estimator's parameters, converted once.

use pyo3::prelude::*;

use super::arrays::{floats, unconverted};
use super::fit::Choice;
use crate::problem::loss::Loss;
use crate::problem::penalty::{Bounds, Strength, UNBOUNDED};
use crate::settings::{self, FixedRate, Method, Optimizer};

/// The estimator's parameters, already checked, in the form of `_params.Checked`. A loss looks up its own.
#[derive(FromPyObject)]
struct Checked {
    method: String,
    learning_rate: Option<f64>,
    learning_rate_decay: f64,
    optimizer: String,
    momentum: f64,
    reduction: String,
    batch_size: usize,
    max_iter: usize,
    tol: Option<f64>,
    loss: String,
    l1: f64,
    l2: Option<f64>,
    chooses: [bool; 2],
    bounds: [f64; 2],
    fit_intercept: bool,
    shuffle: bool,
    half_life: Option<f64>,
    auto_half_life: bool,
    prior: bool,
    is_balanced: bool,
    seed: u64,
    threads: Option<usize>,
    shows_steps: bool,
}

#[pyclass(frozen, module = "gdrs._core")]
pub struct Settings {
    pub core: settings::Settings,
    pub threads: Option<usize>,
    /// For a fit that is to choose a penalty.
    pub choice: Option<Choice>,
}

#[pymethods]
impl Settings {
    #[new]
    #[pyo3(signature = (parameters, classes, preconditioner=None))]
    fn new(parameters: Bound<PyAny>, classes: Option<usize>, preconditioner: Option<String>) -> PyResult<Self> {
        let checked: Checked = parameters.extract()?;
        let Checked { max_iter, tol, l1, l2, fit_intercept, shuffle, half_life, seed, threads, .. } = checked;
        let method = match checked.method.as_str() {
            "sgd" => Method::Stochastic,
            "minibatch" => Method::Minibatch { size: checked.batch_size },
            _ => Method::Batch,
        };
        let (decay, sum) = (checked.learning_rate_decay, checked.reduction == "sum");
        let optimizer = match checked.optimizer.as_str() {
            "momentum" => Some(Optimizer::Momentum(checked.momentum)),
            "nesterov" => Some(Optimizer::Nesterov(checked.momentum)),
            "adagrad" => Some(Optimizer::AdaGrad),
            "rmsprop" => Some(Optimizer::RmsProp),
            "adam" => Some(Optimizer::Adam),
            _ => None,
        };
        let shows_steps = checked.shows_steps;
        let fixed_rate = checked.learning_rate.map(|rate| FixedRate { rate, decay, sum, optimizer, shows_steps });
        let loss = match classes {
            Some(classes) => Loss::for_classes(classes),
            None => Loss::named(&checked.loss, &|name| parameters.getattr(name).ok()?.extract().ok())?,
        };
        let core = settings::Settings {
            method,
            fixed_rate,
            max_iter,
            tol,
            loss,
            l1: Strength::Uniform(l1),
            l2: l2.map(Strength::Uniform),
            bounds: (checked.bounds != UNBOUNDED).then_some(Bounds::Uniform(checked.bounds)),
            chooses: checked.chooses,
            offset: None,
            fit_intercept,
            shuffle,
            half_life,
            auto_half_life: checked.auto_half_life,
            prior: checked.prior,
            is_balanced: checked.is_balanced,
            seed,
            by_target: vec![],
            preconditioner,
        };
        Ok(Self { core, threads, choice: None })
    }

    /// `None` if all targets have the same.
    fn of_target(&self, target: usize) -> Option<Self> {
        Some(Self { core: self.core.by_target.get(target)?.clone(), threads: self.threads, choice: None })
    }

    fn choosing(&self, choice: Choice) -> Self {
        Self { core: self.core.clone(), threads: self.threads, choice: Some(choice) }
    }

    /// The same, with other settings for each column of a 2-D `y`.
    fn by_target(&self, each: Vec<PyRef<Self>>) -> Self {
        let by_target = each.iter().map(|own| own.core.clone()).collect();
        Self { core: settings::Settings { by_target, ..self.core.clone() }, threads: self.threads, choice: None }
    }

    /// The same, with whatever is given for each of the core's columns. `bounds` is flat, a pair after a pair.
    fn by_column(
        &self,
        l1: Option<Bound<PyAny>>,
        l2: Option<Bound<PyAny>>,
        bounds: Option<Bound<PyAny>>,
        offset: Option<usize>,
    ) -> PyResult<Self> {
        let mut core = settings::Settings { offset, ..self.core.clone() };
        if let Some(l1) = &l1 {
            core.l1 = Strength::PerColumn(floats(l1).ok_or_else(unconverted)?.into());
        }
        if let Some(l2) = &l2 {
            core.l2 = Some(Strength::PerColumn(floats(l2).ok_or_else(unconverted)?.into()));
        }
        if let Some(bounds) = &bounds {
            core.bounds = Some(Bounds::PerColumn(floats(bounds).ok_or_else(unconverted)?.as_chunks().0.into()));
        }
        Ok(Self { core, threads: self.threads, choice: None })
    }
}

#[pyfunction]
pub fn cores() -> usize {
    crate::base::parallel::cores()
}
