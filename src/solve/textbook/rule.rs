//! An update rule with its running state: an epoch of small steps, and the test for a blow-up.

use super::coefficients::{Coefficients, confine};
use super::epoch::{Epoch, Seen};
use super::minibatch::Batch;
use super::moments::{Moments, Optimized};
use super::{Schedule, descend_by_rows};
use crate::base::error::{Error, Result};
use crate::base::theta::Theta;
use crate::objective::Objective;
use crate::pass::RowNorms;
use crate::problem::loss::Link;
use crate::problem::penalty::Penalty;
use crate::settings::{FixedRate, Method, Optimizer};

/// A loss this many times that of doing nothing has blown up. The noise of a stable rate stays far below it.
const BLOWN_UP: f64 = 1e6;

/// The rule with its running state. `partial_fit` uses it too.
pub struct Rule {
    pub method: Method,
    pub sum: bool,
    pub schedule: Schedule,
    /// In the user's units.
    pub theta: Theta,
    /// The weight of a row that counts once.
    pub unit_weight: f64,
    /// `None` is the plain rule.
    pub optimizer: Option<(Optimizer, Moments)>,
    /// If it is wanted, the parameters after each small step.
    pub path: Option<Vec<Theta>>,
}

impl Rule {
    /// At its first update, from the point within the bounds that is nearest to `theta`.
    pub fn new(method: Method, rate: FixedRate, mut theta: Theta, penalty: &Penalty, unit_weight: f64) -> Self {
        confine(&mut theta, penalty);
        Self {
            method,
            sum: rate.sum,
            schedule: Schedule { rate: rate.rate, decay: rate.decay, updates: 0 },
            optimizer: rate.optimizer.map(|optimizer| (optimizer, Moments::zeros(optimizer.code(), &theta))),
            theta,
            unit_weight,
            path: rate.shows_steps.then(Vec::new),
        }
    }

    /// Carries on from the moments of earlier updates.
    pub fn resume(&mut self, earlier: &Moments) {
        self.optimizer.iter_mut().for_each(|(_, own)| own.take_over(earlier));
    }

    /// One epoch of small steps. Here `"batch"` is a mini-batch of all the rows.
    pub fn small_steps(&mut self, objective: &Objective, shuffle: Option<u64>) -> Result<Seen> {
        let Self { method, sum, schedule, theta, unit_weight, optimizer, path } = self;
        let (problem, epoch) = (&objective.problem, Epoch { objective, shuffle, unit_weight: *unit_weight });
        let batch = |theta: &Theta| Batch::new(method.batch_size(), *sum, theta.zeros_like(), None);
        if let Some((optimizer, moments)) = optimizer {
            let batch = batch(theta);
            let mut optimized = Optimized::new(theta, moments, *optimizer, problem);
            return epoch.in_batches(batch, &mut optimized, schedule, path).inspect(|_| optimized.settle());
        }
        let batch = (*method != Method::Stochastic || path.is_some()).then(|| batch(theta));
        let start = std::mem::replace(theta, Theta::zeros(0, 0));
        let mut coefficients = Coefficients::new(start, &problem.penalty, problem.fit_intercept);
        let seen = match batch {
            Some(batch) => epoch.in_batches(batch, &mut coefficients, schedule, path),
            None => epoch.run(&mut |rows| descend_by_rows(&mut coefficients, rows, problem.loss, schedule)),
        };
        *theta = coefficients.into_theta();
        seen
    }

    /// About how many epochs of so many `rows` a gradient goes on steering for.
    pub fn inertia(&self, rows: usize) -> f64 {
        self.steps_per_gradient() / rows.div_ceil(self.method.batch_size()) as f64
    }

    fn steps_per_gradient(&self) -> f64 {
        self.optimizer.as_ref().map_or(1.0, |(optimizer, _)| (1.0 - optimizer.retention()[0]).recip())
    }

    /// Fails if `loss` has left `usual_loss` far behind. `curve` gives the losses so far.
    pub fn check(&self, objective: &Objective, loss: f64, usual_loss: f64, curve: impl Fn() -> Vec<f64>) -> Result<()> {
        let moments = self.optimizer.as_ref().map(|(_, moments)| moments);
        let is_finite = loss.is_finite() && self.theta.is_finite() && moments.is_none_or(|own| own.second.is_finite());
        if is_finite && (usual_loss == 0.0 || loss <= BLOWN_UP * usual_loss) {
            return Ok(());
        }
        match self.safe_rate(objective, usual_loss)? {
            safe_rate if 0.0 < safe_rate && safe_rate < self.schedule.rate => {
                Err(Error::Diverged { rate: self.schedule.rate, safe_rate, loss_curve: curve() })
            }
            _ if is_finite => Ok(()),
            _ => Err(Error::Invalid(
                "X, y or the coefficients are too large to be squared in float64: rescale them".into(),
            )),
        }
    }

    /// A rate at which no step can overshoot. It also finds a bad cell, which looks like a blow-up.
    fn safe_rate(&self, objective: &Objective, usual_loss: f64) -> Result<f64> {
        let (loss, stride) = (objective.problem.loss, self.optimizer.as_ref().and_then(|(own, _)| own.first_stride()));
        let by_target = loss.link() != Link::Identity && stride.is_none();
        let norms = objective.data.run(&RowNorms { with_intercept: objective.problem.fit_intercept, by_target })?;
        let rows = objective.data.shape.counted_rows;
        let (norm, batch_rows) = match self.method {
            Method::Batch => (norms.total / rows as f64, rows),
            Method::Stochastic => (norms.largest, 1),
            Method::Minibatch { size } => (norms.largest, size.min(rows)),
        };
        if let Some(stride) = stride {
            // Every parameter moves by about the rate, whatever its gradient. No margin should move by more than a usual error.
            let longest_row = (norm / self.unit_weight * (self.theta.columns() + 1) as f64).sqrt();
            return Ok(if loss.is_of_residual() { usual_loss.sqrt() } else { 1.0 } / (stride * longest_row));
        }
        let steepest = (norm / self.unit_weight + objective.problem.penalty.largest_l2())
            * if self.sum { batch_rows as f64 } else { 1.0 };
        Ok(0.9 / (steepest * self.steps_per_gradient()))
    }
}

impl Method {
    fn batch_size(self) -> usize {
        match self {
            Self::Stochastic => 1,
            Self::Minibatch { size } => size,
            Self::Batch => usize::MAX,
        }
    }
}
