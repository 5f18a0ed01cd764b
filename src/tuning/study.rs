//! What every way of fitting the splits is given, and what it must give back.

use crate::base::error::{Error, Result};
use crate::base::theta::Theta;
use crate::dataset::Dataset;
use crate::gap::Evidence;
use crate::pass::{Candidate, Folds, Parts, Scores, Split, TryModels, WeighClasses};
use crate::problem::Problem;
use crate::problem::loss::Loss;
use crate::problem::penalty::Penalty;
use crate::settings::Settings;
use crate::solve::problem_on;

pub struct Study<'a> {
    pub data: &'a Dataset<'a>,
    /// With the part of the penalty that is not being chosen.
    pub problem: Problem,
    /// For the fits on the path.
    pub settings: &'a Settings,
    pub parts: Parts,
    /// The splits, and last the fit of all rows.
    pub sets: Vec<TrainingSet>,
    /// For a smooth loss of one margin that is not of the residual, the best margin for all rows alike.
    pub level: f64,
}

pub struct TrainingSet {
    pub split: Split,
    pub weight: f64,
    pub held_out_weight: f64,
}

/// The fits of all training sets under one penalty.
pub struct Fits {
    /// Of all rows, in the user's units, and its mean loss.
    pub theta: Theta,
    pub training_loss: f64,
    /// The mean loss of each split's held-out rows.
    pub held_out: Vec<f64>,
    /// The largest.
    pub gap: f64,
}

/// The loss at the fit of all rows under a penalty that leaves no coefficient free.
pub struct Null {
    pub theta: Theta,
    pub gradient: Theta,
    /// A row's curvature, roughly.
    pub curvature: f64,
}

/// A way to fit all training sets. Each fit starts from the last.
pub trait Fitter {
    fn null(&mut self, overwhelming: &Penalty) -> Result<Null>;
    fn fit(&mut self, penalties: &[Penalty]) -> Result<Vec<Fits>>;
    /// How many penalties it would like at once.
    fn batch(&self) -> usize;
    /// Roughly how low the loss of all rows would be under a `faint` penalty. It leaves the path where it is.
    fn least_loss(&mut self, faint: &Penalty) -> Result<f64>;
}

impl<'a> Study<'a> {
    /// `part_weights` spares a pass if they are known, and the loss is of the residual.
    pub fn new(
        data: &'a Dataset<'a>,
        settings: &'a Settings,
        folds: Folds,
        part_weights: Option<Vec<f64>>,
    ) -> Result<Self> {
        let (Folds { parts, splits }, loss, shape) = (folds, settings.loss, &data.shape);
        let classes = loss.is_of_classes().then_some(loss.outputs().max(2));
        let by_class = match part_weights {
            Some(weights) => weights,
            None => data.run(&WeighClasses { parts: parts.clone(), classes })?.0,
        };
        let mut sets: Vec<_> = splits.iter().filter_map(|split| TrainingSet::of(split, &by_class, loss)).collect();
        if sets.is_empty() {
            let (rows, also) = (shape.counted_rows, if loss.is_of_residual() { "" } else { " whose y varies" });
            return Err(Error::Invalid(format!(
                "\"cv\" cannot choose a penalty from {rows} sample(s): no split has both training rows{also} and rows to hold out"
            )));
        }
        sets.push(TrainingSet { split: Split::whole(parts.count()), weight: shape.weight, held_out_weight: 0.0 });
        let of_class = |class: usize| by_class.iter().skip(class).step_by(2).sum::<f64>();
        let level =
            if classes == Some(2) { (of_class(1) / of_class(0)).ln() } else { loss.link().margin(shape.mean_target()) };
        Ok(Self { data, problem: problem_on(data, settings), settings, parts, sets, level })
    }

    /// The sets but the whole.
    pub fn splits(&self) -> &[TrainingSet] {
        &self.sets[..self.sets.len() - 1]
    }

    pub fn tol(&self) -> f64 {
        self.settings.tol.expect("the fits on a path are judged")
    }

    pub fn under(&self, penalty: &Penalty) -> Problem {
        Problem { penalty: penalty.clone(), ..self.problem }
    }

    pub fn try_models(&self, loss: Loss, candidates: &[Candidate]) -> Result<Scores> {
        /// Leaving a centre of this many deviations in a column costs its sums two digits, and saves copying every tile.
        const NEAR: f64 = 100.0;
        let Dataset { origin, variance, .. } = self.data;
        let is_near =
            variance.iter().enumerate().all(|(j, variance)| origin.centre.at(j).powi(2) <= NEAR * NEAR * variance);
        self.data.run(&TryModels::new(loss, (origin, is_near), self.parts.clone(), candidates))
    }

    /// The gap of an objective of this `value`, where a whole Hessian promises a `gain` that may be `slack` times too low.
    pub fn gap(&self, value: f64, gain: f64, slack: f64, rounding: f64) -> f64 {
        let evidence = Evidence {
            value,
            plain_gain: 0.0,
            newton_gain: gain,
            slack,
            cautious_gain: f64::INFINITY,
            rounding,
            baseline: self.data.baseline_loss,
            scale: None,
            is_diagonal: false,
            ignores_ridge: false,
        };
        evidence.gap(self.tol()).bound
    }
}

impl TrainingSet {
    /// `None` if the split has nothing to score, or its training rows have no optimum: they are of one class, or under a log
    /// link all zero.
    fn of(split: &Split, by_class: &[f64], loss: Loss) -> Option<Self> {
        let classes = by_class.len() / split.training.len();
        let totals = |counts: &[u8]| -> Vec<f64> {
            let of_class = |class| counts.iter().zip(by_class[class..].iter().step_by(classes));
            (0..classes).map(|class| of_class(class).map(|(&count, weight)| f64::from(count) * weight).sum()).collect()
        };
        let (training, mut held_out) = (totals(&split.training), totals(&split.held_out));
        let unseen = Vec::from_iter((0..classes).filter(|&class| loss.is_of_classes() && training[class] == 0.0));
        unseen.iter().for_each(|&class| held_out[class] = 0.0);
        let (weight, held_out_weight) = (training.iter().sum(), held_out.iter().sum());
        let has_optimum = match (loss.is_of_classes(), loss.is_of_residual()) {
            (true, _) => classes - unseen.len() > 1,
            (_, true) => weight > 0.0,
            _ => training[1] > 0.0,
        };
        let split = Split { unseen, ..split.clone() };
        (has_optimum && held_out_weight > 0.0).then_some(Self { split, weight, held_out_weight })
    }
}
