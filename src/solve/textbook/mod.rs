//! A numeric `learning_rate`: the update rule on the raw columns and nothing else.

mod batch;
pub(super) mod coefficients;
mod lookahead;
pub(super) mod minibatch;
pub(super) mod pipeline;
pub(super) mod stochastic;

use super::{Descent, Epoch, Record};
use crate::base::error::{Error, Result};
use crate::base::random::hash;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Packed, Pick, Reading, Scratch, Tile, Values};
use crate::gauge::Gauge;
use crate::hessian::{Plan, Survey};
use crate::objective::{Objective, Point};
use crate::pass::{RowNorms, TILE_VALUES, for_each_tile};
use crate::problem::loss::Loss;
use crate::settings::{FixedRate, Method, Settings};
use coefficients::Coefficients;
use minibatch::Batch;
use pipeline::{Examples, Pipeline};

/// A loss this many times that of doing nothing has blown up. The noise of a stable rate stays far below it.
const BLOWN_UP: f64 = 1e6;
const PATIENCE: usize = 10;

/// The rate of each update in turn.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub rate: f64,
    pub decay: f64,
    pub updates: u64,
}

impl Schedule {
    #[inline(always)]
    fn next_rate(&mut self) -> f64 {
        self.updates += 1;
        if self.decay == 0.0 { self.rate } else { self.rate / (1.0 + self.decay * (self.updates - 1) as f64) }
    }
}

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
        let Objective { source, team, loss, .. } = *objective;
        let batch_size = match self.method {
            Method::Stochastic => None,
            Method::Minibatch { size } => Some(size),
            Method::Batch => Some(usize::MAX),
        };
        let mut batch = batch_size.map(|size| Batch::new(size, self.sum, self.theta.zeros_like(), None));
        let theta = std::mem::replace(&mut self.theta, Theta::zeros(0, 0));
        let mut coefficients = Coefficients::new(theta, &objective.penalty, objective.fit_intercept);
        let (origin, unit_weight, mut seen, mut squared_targets) = (Centre::origin(), self.unit_weight, 0.0, 0.0);
        // Without these penalties a step is linear in the row, and duplicate entries need no adding up.
        let reading =
            if objective.penalty.plain_l2().is_some() { Reading::linear(&origin) } else { Reading::distinct(&origin) };
        let mut take = |x: Tile, labels: &Labels| {
            let rows = Examples { x, targets: &labels.targets, weights: &labels.weights };
            squared_targets += labels.squared_targets;
            seen += match &mut batch {
                Some(batch) => batch.descend(&mut coefficients, rows, loss, &mut self.schedule),
                None => stochastic::descend(&mut coefficients, rows, loss, &mut self.schedule),
            };
        };
        if objective.shape.sparse && shuffle.is_none() && objective.shape.counted_rows == objective.shape.rows {
            // Sparse rows in order are used where they lie, and their many coefficients stay in one core's cache.
            let (mut labels, mut scratch) = (Labels::default(), Scratch::default());
            source.for_each_block(|block| {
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
        let to_mean = unit_weight / objective.shape.weight;
        let idle_loss = if loss.is_regression() { 0.5 * squared_targets * to_mean } else { 1.0 };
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
        let norms = objective.source.run(&RowNorms { with_intercept: objective.fit_intercept }, objective.team)?;
        let rows = objective.shape.counted_rows;
        let (norm, batch_rows) = match self.method {
            Method::Batch => (norms.total / rows as f64, rows),
            Method::Stochastic => (norms.largest, 1),
            Method::Minibatch { size } => (norms.largest, size.min(rows)),
        };
        let steepest =
            (norm / self.unit_weight + objective.penalty.largest_l2()) * if self.sum { batch_rows as f64 } else { 1.0 };
        Ok(0.9 / steepest)
    }
}

pub(super) struct Textbook {
    rule: Rule,
    seed: Option<u64>,
    /// The gauge and `tol`, unless there is no `tol`.
    test: Option<(Gauge, f64)>,
    /// The objective at the present coefficients, if it is known.
    point: Option<Point>,
    usual_loss: f64,
    lowest_loss: Record,
    lowest_gap: Record,
}

impl Textbook {
    pub fn new(objective: &mut Objective, settings: &Settings, rate: FixedRate, start: Option<Theta>) -> Result<Self> {
        let mut test = None;
        if let Some(tol) = settings.tol {
            test = Some((Gauge::new(objective, settings)?.0, tol));
        } else if settings.l2.is_none() {
            Survey::take(objective, &Plan::diagonal().curvature, true)?;
        }
        let shape = &objective.shape;
        // Small steps cannot tell a poor start from a blow-up, and never see a bad cell in a weightless row.
        let point = match &start {
            None if shape.counted_rows == shape.rows => None,
            _ => Some(
                objective.evaluate(objective.origin.to_centred(start.as_ref().unwrap_or(&objective.zero())), None)?,
            ),
        };
        let unit_weight = shape.weight / shape.counted_rows as f64;
        Ok(Self {
            rule: Rule::new(settings.method, rate, 0, start.unwrap_or_else(|| objective.zero()), unit_weight),
            seed: settings.shuffle.then_some(settings.seed),
            test,
            usual_loss: point.as_ref().map_or(0.0, |point| point.value),
            point,
            lowest_loss: Record::NONE,
            lowest_gap: Record::NONE,
        })
    }

    fn evaluate(&self, objective: &Objective) -> Result<Point> {
        objective.evaluate(objective.origin.to_centred(&self.rule.theta), None)
    }

    /// Returns the objective before the step.
    fn batch_step(&mut self, objective: &Objective) -> Result<f64> {
        let Point { value, mut gradient, .. } = self.point.take().map_or_else(|| self.evaluate(objective), Ok)?;
        for k in 0..gradient.outputs() {
            // From the centred columns, which the test for convergence needs, back to the raw ones.
            let slope = gradient.intercept(k);
            simd::add_scaled(gradient.coef_mut(k), slope, objective.origin.centre.values());
        }
        let rows = if self.rule.sum { objective.shape.counted_rows as f64 } else { 1.0 };
        batch::step(&mut self.rule.theta, &gradient, self.rule.schedule.next_rate() * rows, objective.penalty.l1);
        Ok(value)
    }
}

impl Descent for Textbook {
    fn epoch(&mut self, objective: &mut Objective, loss_curve: &[f64]) -> Result<Epoch> {
        let is_batch = self.rule.method == Method::Batch;
        let (seen, idle_loss) = if is_batch {
            self.batch_step(objective).map(|value| (value, value))?
        } else {
            let penalty = objective.penalty.value(&self.rule.theta);
            let seen = self.rule.small_steps(objective, self.seed.map(|seed| hash(seed, loss_curve.len() as u64)))?;
            (seen.loss + penalty, seen.idle_loss)
        };
        if loss_curve.is_empty() {
            self.usual_loss = self.usual_loss.max(idle_loss);
        }
        let curve = || [loss_curve, &[seen]].concat();
        self.rule.check(objective, seen, self.usual_loss, curve)?;
        if self.test.is_none() {
            return Ok(Epoch { objective: seen, gap: None, settled: true, stalled: false });
        }

        let mut point = self.evaluate(objective)?;
        let mut stalled = self.lowest_loss.age_after(seen) >= PATIENCE;
        // Batch descent on a parabola only ever climbs if it is going to blow up.
        let is_climbing = is_batch && objective.loss == Loss::HalfSquared && stalled && point.value > 1.000_001 * seen;
        self.rule.check(
            objective,
            point.value,
            if is_climbing { f64::MIN_POSITIVE } else { self.usual_loss },
            curve,
        )?;
        let (gauge, tol) = self.test.as_mut().expect("checked above");
        gauge.advance(objective, &mut point)?;
        if !gauge.is_fresh(objective) && (stalled || (loss_curve.len() + 1).is_power_of_two()) {
            point = gauge.measure_at(objective, point.theta)?;
        }
        let gap = gauge.judge(objective, &mut point, *tol)?;
        // Near the optimum the batch method's loss stops changing in its last digit while the gradient still falls.
        stalled &= !is_batch || self.lowest_gap.age_after(gap) >= PATIENCE;
        self.point = Some(point);
        Ok(Epoch { objective: seen, gap: Some(gap), settled: true, stalled })
    }

    fn theta(&self, _: &Objective) -> Theta {
        self.rule.theta.clone()
    }

    fn finish(self: Box<Self>) -> (Option<Gauge>, u64) {
        (self.test.map(|(gauge, _)| gauge), self.rule.schedule.updates)
    }
}
