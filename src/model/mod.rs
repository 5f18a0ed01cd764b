//! A model: its coefficients, the learner that carries them on, and the report of its last fit.

mod handover;
mod predict;
mod reading;
mod state;
mod strengths;
mod tables;
mod targets;
mod textbook;

use std::sync::Arc;

pub use predict::{Output, predict};
pub use state::Saved;
pub use tables::Rows;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::theta::{Theta, check_model_size};
use crate::cost::BRIEF;
use crate::data::{Block, Csr, Indices, Matrix, Storage, Values};
use crate::online::{self, Call, Stream, Tally};
use crate::problem::loss::Loss;
use crate::problem::penalty::Strength;
use crate::problem::scale::Nonzeros;
use crate::settings::Settings;
use crate::solve::textbook::Moments;
use crate::solve::{Ending, Fitted, Solution};
use crate::table::Schema;
use crate::tuning::Path;
use handover::LazySummary;
use strengths::Strengths;

#[derive(Clone)]
pub struct Model {
    pub loss: Loss,
    pub tally: Tally,
    pub report: Report,
    /// What the columns stand for, unless the model began with an array.
    pub schema: Option<Arc<Schema>>,
    /// Each class's weight so far, for `class_weight="balanced"`. Empty for a regressor.
    pub class_totals: Vec<f64>,
    theta: Theta,
    strengths: Strengths,
    learner: Learner,
}

#[derive(Clone)]
enum Learner {
    /// `nonzeros` is what `l2="auto"` needs, or empty.
    Textbook {
        nonzeros: Vec<Nonzeros>,
        moments: Option<Moments>,
    },
    /// Straight after a fit with `"auto"`.
    Fitted(LazySummary),
    Stream(Box<Stream>),
    /// A model for each column of a 2-D `y`.
    Targets(Vec<Model>),
}

/// How an update is to be run.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// It is over in a moment, or sooner than the model can be copied. It leaves the model whole if it fails.
    InPlace,
    /// It may be interrupted, so it is made on a copy.
    Long,
}

/// How the last fit went.
#[derive(Clone, Default)]
pub struct Report {
    pub loss_curve: Arc<[f64]>,
    /// The gap, and whether it was within `tol`. Any change of the coefficients withdraws it.
    pub verdict: Option<(f64, bool)>,
    /// For tests: the kind of preconditioner that the fit ended with. It is not saved.
    pub preconditioner: Option<&'static str>,
    /// If it chose a penalty by cross-validation.
    pub path: Option<Arc<Path>>,
    /// The columns that were found to separate the classes. They are not saved.
    pub separating_columns: Vec<usize>,
}

impl Model {
    /// A model that has learned nothing.
    pub fn new(columns: usize, settings: &Settings) -> Result<Self> {
        let learner = match settings.fixed_rate {
            Some(_) => Learner::Textbook { nonzeros: vec![], moments: None },
            None => Learner::Stream(Box::new(Stream::new(settings.loss))),
        };
        check_model_size(settings.loss.outputs(), columns, 8.0)?;
        Ok(Self::of(settings.loss, Theta::zeros(settings.loss.outputs(), columns), Strengths::of(settings), learner))
    }

    fn of(loss: Loss, theta: Theta, strengths: Strengths, learner: Learner) -> Self {
        let class_totals = vec![0.0; if loss.is_of_classes() { loss.outputs().max(2) } else { 0 }];
        Self {
            loss,
            tally: Tally::default(),
            report: Report::default(),
            schema: None,
            class_totals,
            theta,
            strengths,
            learner,
        }
    }

    /// A model that carries on from a fit, with the weight of its rows.
    pub fn after(fitted: &Fitted, settings: &Settings) -> Self {
        let Fitted { data, problem, solution: Solution { theta, loss_curve, gap, ending, carryover } } = fitted;
        let (rows, loss) = (data.shape.counted_rows as f64, problem.loss);
        let half_life = settings.half_life.filter(|_| settings.fixed_rate.is_none()).unwrap_or(f64::INFINITY);
        let weight = data.shape.weight * rows / online::remembered_rows(rows, online::retention(half_life));
        // In proportion, so that the penalty stays what it was in the fit.
        let squared_weight = weight * data.shape.squared_weight / data.shape.weight;
        let tally = Tally {
            rows,
            weight,
            squared_weight,
            updates: carryover.updates as f64,
            usual_loss: loss_curve[0],
            ..Tally::default()
        };
        let report = Report {
            loss_curve: loss_curve[..].into(),
            verdict: gap.map(|gap| (gap, *ending == Ending::Converged)),
            preconditioner: carryover.local.as_ref().map(|(hessian, _)| hessian.plan().name()),
            path: None,
            separating_columns: vec![],
        };
        let declared_theta = data.declared_theta(theta);
        let learner = match &carryover.local {
            Some(local) => Learner::Fitted(handover::summary(data, problem.clone(), local, theta, &tally)),
            None => Learner::Textbook {
                nonzeros: if settings.l2.is_none() { data.nonzeros.clone() } else { vec![] },
                moments: carryover.moments.clone(),
            },
        };
        Self { tally, report, ..Self::of(loss, declared_theta, Strengths::of(settings), learner) }
    }

    pub fn theta(&self) -> &Theta {
        &self.theta
    }

    /// The half-life that the coefficients were streamed with, infinite if nothing is forgotten.
    pub fn streamed_half_life(&self) -> Option<f64> {
        let Learner::Stream(stream) = &self.learner else { return None };
        (self.tally.streamed_weight > 0.0).then(|| stream.half_life())
    }

    /// Replaces the coefficients. They inherit the weight of the rows learned so far.
    pub fn assign(&mut self, theta: Theta) {
        self.begin_stream();
        (self.theta, self.report.verdict) = (theta, None);
        if let Learner::Stream(stream) = &mut self.learner {
            stream.note_edit();
        }
        if let Learner::Targets(targets) = &mut self.learner {
            targets.iter_mut().enumerate().for_each(|(k, target)| target.assign(self.theta.output(k)));
        }
    }

    fn begin_stream(&mut self) {
        if let Learner::Fitted(summary) = &self.learner {
            let mut stream = summary.stream(self.loss, &self.theta, &self.tally);
            if let (Some(_), Strengths { l1, l2, .. }) = (&self.report.path, &self.strengths) {
                stream.chosen =
                    Arc::new(summary.chosen([l1, l2.as_ref().unwrap_or(&Strength::ZERO)], self.tally.weight));
            }
            self.learner = Learner::Stream(Box::new(stream));
        }
    }

    pub fn effort(&self, block: &Block, settings: &Settings) -> Effort {
        /// Between some tens of microseconds and some milliseconds.
        const MOMENT: std::ops::Range<f64> = 1e6..1e8;
        let coefficients = self.theta.values().len() as f64;
        match &self.learner {
            Learner::Targets(_) => Effort::Long,
            _ if settings.fixed_rate.is_some() && block.x.work() + coefficients < BRIEF => Effort::InPlace,
            Learner::Stream(stream) if settings.fixed_rate.is_none() => {
                let (to_learn, to_copy) = stream.work_to_learn_and_copy(block, settings);
                let is_quick = to_learn < (to_copy + 30.0 * coefficients).clamp(MOMENT.start, MOMENT.end);
                if is_quick { Effort::InPlace } else { Effort::Long }
            }
            _ => Effort::Long,
        }
    }

    pub fn learn(&mut self, block: &Block, settings: &Settings, team: &Team) -> Result<()> {
        self.check_target_count(block.targets.map_or(1, Matrix::columns))?;
        if block.targets.is_some() {
            return self.learn_each_target(block, settings, team);
        }
        self.check_settings(settings)?;
        settings.loss.check_targets(block.y, block.weights)?;
        if settings.fixed_rate.is_none() || block.counted_rows < block.x.rows() {
            online::check_block(block, &self.theta, team)?;
        }
        if block.counted_rows == 0 {
            return Ok(());
        }
        let mut totals = self.class_totals.clone();
        if !totals.is_empty() {
            for (row, &class) in block.y.iter().enumerate() {
                totals.get_mut(class as usize).into_iter().for_each(|total| *total += block.weight(row));
            }
        }
        let balanced: Option<Vec<f64>> = settings.is_balanced.then(|| {
            let factors: Vec<f64> = (0..totals.len()).map(|class| balancing_factor(&totals, class)).collect();
            let factor = |row: usize| factors.get(block.y[row] as usize).unwrap_or(&1.0);
            (0..block.y.len()).map(|row| block.weight(row) * factor(row)).collect()
        });
        let balanced = balanced.as_deref().map(|weights| Block::new(block.x, block.y, Some(weights))).transpose()?;
        let block = balanced.as_ref().unwrap_or(block);
        match settings.fixed_rate {
            Some(rate) => self.take_textbook_steps(block, (self.textbook_loss(settings), rate), settings, team)?,
            None => {
                let before = settings.is_balanced.then(|| self.class_totals.clone());
                let class_totals = before.as_deref().map(|before| [before, &totals]);
                self.stream(settings, team, |stream, call| stream.learn(block, Call { class_totals, ..call }))?;
            }
        }
        (self.class_totals, self.strengths, self.report.verdict) = (totals, Strengths::of(settings), None);
        Ok(())
    }

    /// Appends columns, in amortised constant time for each. `starts` has each new column's coefficient for every
    /// output, and a stream centres its prior there.
    pub fn widen(&mut self, starts: &[f64]) -> Result<()> {
        let (outputs, columns) = (self.theta.outputs(), self.theta.columns());
        check_model_size(outputs, columns + starts.len() / outputs, 0.0)?;
        self.theta.resize(columns + starts.len() / outputs);
        for (new, starts) in starts.chunks_exact(outputs).enumerate() {
            starts.iter().enumerate().for_each(|(k, &start)| self.theta.coef_mut(k)[columns + new] = start);
        }
        Ok(())
    }

    /// Runs `learn` on the model widened by `starts`. The new columns stay only if it succeeds.
    fn widened(&mut self, starts: &[f64], learn: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if starts.is_empty() {
            return learn(self);
        }
        let columns = self.theta.columns();
        self.widen(starts)?;
        learn(self).inspect_err(|_| self.theta.resize(columns))
    }

    /// [`Self::learn`] for a block that has the new columns of [`Self::widen`].
    pub fn learn_wider(&mut self, block: &Block, starts: &[f64], settings: &Settings, team: &Team) -> Result<()> {
        self.widened(starts, |model| model.learn(block, settings, team))
    }

    /// The same for one row of distinct `(column, value)` pairs. It leaves the model whole if it fails.
    pub fn learn_row(
        &mut self,
        row: &[(u32, f64)],
        target: f64,
        weight: f64,
        starts: &[f64],
        settings: &Settings,
    ) -> Result<()> {
        self.check_target_count(1)?;
        self.widened(starts, |model| {
            let team = &Team::alone();
            if settings.fixed_rate.is_some()
                || settings.is_balanced
                || settings.loss.describe().targets.exclude(target)
                || !online::is_ordinary(row, target, weight, &model.theta)
            {
                let (indices, values): (Vec<i64>, Vec<f64>) =
                    row.iter().map(|&(j, value)| (i64::from(j), value)).unzip();
                let ends = [0, row.len() as i64];
                let csr =
                    Csr { values: Values::F64(&values), indices: Indices::I64(&indices), indptr: Indices::I64(&ends) };
                let x = Matrix::new(1, model.theta.columns(), Storage::Sparse(csr))?;
                return model.learn(&Block::new(&x, &[target], Some(&[weight]))?, settings, team);
            }
            model.check_settings(settings)?;
            model.stream(settings, team, |stream, call| stream.learn_row(row, target, weight, call))?;
            model.class_totals.get_mut(target as usize).into_iter().for_each(|total| *total += weight);
            (model.strengths, model.report.verdict) = (Strengths::of(settings), None);
            Ok(())
        })
    }

    fn stream(
        &mut self,
        settings: &Settings,
        team: &Team,
        learn: impl FnOnce(&mut Stream, Call) -> Result<()>,
    ) -> Result<()> {
        let fitted = matches!(self.learner, Learner::Fitted(_)).then(|| self.learner.clone());
        self.begin_stream();
        let Learner::Stream(stream) = &mut self.learner else { unreachable!("refused by check_settings") };
        let outcome =
            learn(stream, Call { theta: &mut self.theta, tally: &mut self.tally, settings, team, class_totals: None });
        match (&outcome, fitted) {
            (Ok(()), _) => self.loss = stream.loss(settings.loss),
            (Err(_), Some(fitted)) => self.learner = fitted,
            (Err(_), None) => {}
        }
        outcome
    }

    /// A numeric rate keeps to the scale that a fit estimated.
    fn textbook_loss(&self, settings: &Settings) -> Loss {
        let scale = self.loss.scale().filter(|_| settings.loss.lacks_scale());
        scale.map_or(settings.loss, |scale| settings.loss.with_scale(scale))
    }

    fn check_settings(&self, settings: &Settings) -> Result<()> {
        let (has_rate, has_rows) = (settings.fixed_rate.is_some(), self.tally.rows > 0.0);
        let refusal = match &self.learner {
            _ if settings.loss.name() != self.loss.name() || settings.loss.outputs() != self.loss.outputs() => {
                "loss cannot change once a model has learned rows: set it back, or call fit"
            }
            _ if has_rate && self.textbook_loss(settings).lacks_scale() => {
                "a numeric learning_rate needs a numeric huber_delta: give one, or use learning_rate=\"auto\""
            }
            Learner::Textbook { .. } if !has_rate => {
                "learning_rate=\"auto\" cannot carry on from a fixed rate: set a number, or call fit"
            }
            Learner::Textbook { nonzeros, .. } if settings.l2.is_none() && nonzeros.is_empty() && has_rows => {
                "at a numeric rate, l2 cannot become \"auto\" once a model has learned rows: set it back, or call fit"
            }
            Learner::Stream(_) if has_rate && self.tally.streamed_weight > 0.0 => {
                "learning_rate cannot become a number in a stream that began with \"auto\": set it back, or call fit"
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(refusal.into()))
    }
}

/// What gives a class the same total as each of the others that have been seen.
fn balancing_factor(totals: &[f64], class: usize) -> f64 {
    let seen = totals.iter().filter(|&&total| total > 0.0).count() as f64;
    if totals[class] > 0.0 { totals.iter().sum::<f64>() / (seen * totals[class]) } else { 0.0 }
}
