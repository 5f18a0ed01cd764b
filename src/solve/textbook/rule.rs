//! An update rule with its running state: an epoch of small steps, and the test for a blow-up.

use super::coefficients::Coefficients;
use super::minibatch::Batch;
use super::pipeline::{Examples, Pipeline};
use super::{Schedule, descend_by_rows};
use crate::base::error::{Error, Result};
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Packed, Pick, Reading, Scratch, Tile, Values};
use crate::objective::Objective;
use crate::pass::{RowNorms, TILE_VALUES, for_each_tile};
use crate::settings::{FixedRate, Method};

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
}

/// What an epoch saw, as weighted means over its rows.
pub struct Seen {
    pub loss: f64,
    /// At least the loss of predicting zero.
    pub idle_loss: f64,
}

#[derive(Default)]
struct Labels {
    targets: Vec<f64>,
    weights: Vec<f64>,
    weighted_targets: Vec<f64>,
    squared_targets: f64,
}

impl Labels {
    fn read(&mut self, block: &Block, pick: &Pick, unit_weight: f64) {
        dispatch!(cpu => {
            self.targets.resize(pick.count(), 0.0);
            Values::F64(block.y).read(pick, &mut self.targets);
            block.read_weights(pick, 1.0 / unit_weight, &mut self.weights);
            self.weighted_targets.clone_from(&self.targets);
            self.weighted_targets.iter_mut().zip(&self.weights).for_each(|(target, weight)| *target *= weight);
            self.squared_targets = simd::dot_on(cpu, &self.weighted_targets, &self.targets);
        });
    }
}

impl Rule {
    pub fn new(method: Method, rate: FixedRate, updates: u64, theta: Theta, unit_weight: f64) -> Self {
        Self {
            method,
            sum: rate.sum,
            schedule: Schedule { rate: rate.rate, decay: rate.decay, updates },
            theta,
            unit_weight,
        }
    }

    /// One epoch of small steps. Here `"batch"` is a mini-batch of all the rows.
    pub fn small_steps(&mut self, objective: &Objective, shuffle: Option<u64>) -> Result<Seen> {
        let (source, team, loss) = (objective.data.source(), objective.data.team, objective.problem.loss);
        let batch_size = match self.method {
            Method::Stochastic => None,
            Method::Minibatch { size } => Some(size),
            Method::Batch => Some(usize::MAX),
        };
        let mut batch = batch_size.map(|size| Batch::new(size, self.sum, self.theta.zeros_like(), None));
        let theta = std::mem::replace(&mut self.theta, Theta::zeros(0, 0));
        let mut coefficients = Coefficients::new(theta, &objective.problem.penalty, objective.problem.fit_intercept);
        let (origin, unit_weight, mut seen, mut squared_targets) = (Centre::origin(), self.unit_weight, 0.0, 0.0);
        // Without these penalties a step is linear in the row, and duplicate entries need no adding up.
        let reading = if objective.problem.penalty.plain_l2().is_some() {
            Reading::linear(&origin)
        } else {
            Reading::distinct(&origin)
        };
        let mut take = |x: Tile, labels: &Labels| {
            let rows = Examples { x, targets: &labels.targets, weights: &labels.weights };
            squared_targets += labels.squared_targets;
            seen += match &mut batch {
                Some(batch) => batch.descend(&mut coefficients, rows, loss, &mut self.schedule),
                None => descend_by_rows(&mut coefficients, rows, loss, &mut self.schedule),
            };
        };
        if objective.data.shape.sparse
            && shuffle.is_none()
            && objective.data.shape.counted_rows == objective.data.shape.rows
        {
            // Sparse rows in order are used where they lie, and their many coefficients stay in one core's cache.
            let (mut labels, mut scratch) = (Labels::default(), Scratch::default());
            source.for_each_block(&mut |block| {
                let (x, tile_rows) = (block.x, block.x.rows_holding(TILE_VALUES));
                let reading = if x.is_sparse() { reading } else { reading.packed() };
                for_each_tile(x, 0..x.rows(), reading, tile_rows, &mut scratch, team, |rows, tile| {
                    labels.read(block, &Pick::Run(rows), unit_weight);
                    take(tile, &labels);
                    Ok(())
                })
            })?;
        } else {
            let fetch = |(x, labels): &mut (Packed, Labels), block: &Block, pick: Pick| {
                labels.read(block, &pick, unit_weight);
                x.fill(block.x, pick, reading)
            };
            Pipeline { source, team, shuffle, prepared_width: 0 }.run(fetch, |(x, labels)| take(x.tile(), labels))?;
        }
        if let Some(batch) = &mut batch {
            batch.finish(&mut coefficients, &mut self.schedule);
        }
        self.theta = coefficients.into_theta();
        let to_mean = unit_weight / objective.data.shape.weight;
        let idle_loss = if loss.is_of_residual() { 0.5 * squared_targets * to_mean } else { 1.0 };
        Ok(Seen { loss: seen * to_mean, idle_loss })
    }

    /// Fails if `loss` has left `usual_loss` far behind. `curve` gives the losses so far.
    pub fn check(&self, objective: &Objective, loss: f64, usual_loss: f64, curve: impl Fn() -> Vec<f64>) -> Result<()> {
        let is_finite = loss.is_finite() && self.theta.is_finite();
        if is_finite && (usual_loss == 0.0 || loss <= BLOWN_UP * usual_loss) {
            return Ok(());
        }
        match self.safe_rate(objective)? {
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
    fn safe_rate(&self, objective: &Objective) -> Result<f64> {
        let norms = objective.data.run(&RowNorms { with_intercept: objective.problem.fit_intercept })?;
        let rows = objective.data.shape.counted_rows;
        let (norm, batch_rows) = match self.method {
            Method::Batch => (norms.total / rows as f64, rows),
            Method::Stochastic => (norms.largest, 1),
            Method::Minibatch { size } => (norms.largest, size.min(rows)),
        };
        let steepest = (norm / self.unit_weight + objective.problem.penalty.largest_l2())
            * if self.sum { batch_rows as f64 } else { 1.0 };
        Ok(0.9 / steepest)
    }
}
