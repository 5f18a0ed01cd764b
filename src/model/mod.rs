//! A model: its coefficients, the learner that carries them on, and the report of its last fit.

mod predict;
mod state;
mod tables;

use std::sync::Arc;

pub use predict::{Output, predict};
pub use state::{Kind, Saved};
pub use tables::Rows;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::theta::{Theta, check_model_size};
use crate::cost::is_narrow;
use crate::data::{Block, Csr, Indices, Matrix, Storage, Values};
use crate::dataset::Dataset;
use crate::objective::Objective;
use crate::online::{Adaptive, Lesson, Newton, Tally, count_nonzeros, retention};
use crate::pass::{Detail, Source};
use crate::problem::Problem;
use crate::problem::loss::Loss;
use crate::problem::scale::{Nonzeros, unit_free_l2};
use crate::settings::{FixedRate, Settings};
use crate::solve::textbook::Rule;
use crate::solve::{Ending, Fitted, Solution};
use crate::table::Schema;

#[derive(Clone)]
pub struct Model {
    pub loss: Loss,
    pub tally: Tally,
    pub report: Report,
    /// What the columns stand for, unless the model began with an array.
    pub schema: Option<Arc<Schema>>,
    /// The last in use. `None` is `"auto"`.
    l2: Option<f64>,
    /// What `l2="auto"` needs. Otherwise empty.
    nonzeros: Vec<Nonzeros>,
    learner: Learner,
}

#[derive(Clone)]
enum Learner {
    Textbook(Theta),
    Newton(Newton),
    Adaptive(Adaptive),
}

/// How the last fit went.
#[derive(Clone, Default)]
pub struct Report {
    pub loss_curve: Arc<[f64]>,
    /// The gap, and whether it was within `tol`. Any change of the coefficients withdraws it.
    pub verdict: Option<(f64, bool)>,
    /// For tests: the kind of preconditioner that the fit ended with. It is not saved.
    pub preconditioner: Option<&'static str>,
}

impl Model {
    /// A model that has learned nothing.
    pub fn new(columns: usize, settings: &Settings) -> Result<Self> {
        let kind = match settings.fixed_rate {
            Some(_) => Kind::Textbook,
            None if is_narrow(settings.loss.outputs(), columns) => Kind::Newton,
            None => Kind::Adaptive,
        };
        Self::blank(kind, settings.loss, columns, settings.l2.is_none(), settings.l2)
    }

    pub fn blank(kind: Kind, loss: Loss, columns: usize, auto_l2: bool, l2: Option<f64>) -> Result<Self> {
        let outputs = loss.outputs();
        check_model_size(outputs, columns, if kind == Kind::Adaptive { 24.0 } else { 8.0 })?;
        let learner = match kind {
            Kind::Textbook => Learner::Textbook(Theta::zeros(outputs, columns)),
            Kind::Newton if is_narrow(outputs, columns) => Learner::Newton(Newton::new(outputs, columns)),
            Kind::Newton => return Err(Error::TooLarge("the model is too wide to hold a matrix".into())),
            Kind::Adaptive => Learner::Adaptive(Adaptive::new(outputs, columns)),
        };
        let nonzeros = vec![Nonzeros::default(); if auto_l2 { columns } else { 0 }];
        Ok(Self { loss, tally: Tally::default(), report: Report::default(), schema: None, l2, nonzeros, learner })
    }

    /// A model that carries on from a fit, with the weight of its rows.
    pub fn after(fitted: Fitted, settings: &Settings) -> Self {
        let Fitted { data, problem, solution: Solution { theta, loss_curve, gap, ending, carryover } } = fitted;
        let (rows, remembered_weight) = (data.shape.counted_rows as f64, data.shape.weight);
        let kept = retention(settings.half_life);
        let remembered_rows = if kept < 1.0 { (1.0 - kept.powf(rows)) / (1.0 - kept) } else { rows };
        let weight =
            if settings.fixed_rate.is_some() { remembered_weight } else { remembered_weight * rows / remembered_rows };
        let (updates, usual_loss) = (carryover.updates as f64, loss_curve[0]);
        // In proportion, so that the penalty stays what it was in the fit.
        let squared_weight = weight * data.shape.squared_weight / remembered_weight;
        let tally = Tally { rows, weight, remembered_weight, squared_weight, updates, usual_loss, ..Tally::default() };

        let hessian = carryover.local.map(|(hessian, _)| hessian);
        let report = Report {
            loss_curve: loss_curve.into(),
            verdict: gap.map(|gap| (gap, ending == Ending::Converged)),
            preconditioner: hessian.as_ref().map(|hessian| hessian.plan().name()),
        };
        let (loss, objective) = (problem.loss, Objective::new(&data, problem));
        let learner = match hessian.filter(|_| !objective.problem.penalty.has_l1()) {
            None => Learner::Textbook(theta),
            Some(hessian) if is_narrow(theta.outputs(), theta.columns()) && hessian.detail() != Detail::Diagonal => {
                Learner::Newton(Newton::after(theta, &objective, &hessian, &tally))
            }
            Some(hessian) => Learner::Adaptive(Adaptive::after(theta, &objective, &hessian, &tally)),
        };
        let mut nonzeros = if settings.l2.is_none() { data.nonzeros } else { vec![] };
        nonzeros.iter_mut().for_each(|column| column.weight *= weight / remembered_weight);
        Self { loss, tally, report, schema: None, l2: settings.l2, nonzeros, learner }
    }

    pub fn theta(&self) -> &Theta {
        match &self.learner {
            Learner::Textbook(theta) => theta,
            Learner::Newton(newton) => &newton.theta,
            Learner::Adaptive(adaptive) => adaptive.theta(),
        }
    }

    /// The ridge penalty in use for each column.
    pub fn l2(&self) -> Vec<f64> {
        let Tally { weight, remembered_weight, squared_weight, .. } = self.tally;
        match self.l2 {
            None if weight > 0.0 => unit_free_l2(&self.nonzeros, weight, squared_weight)
                .iter()
                .map(|l2| l2 * weight / remembered_weight)
                .collect(),
            l2 => vec![l2.unwrap_or(0.0); self.theta().columns()],
        }
    }

    /// Replaces the coefficients. They inherit the weight of the rows learned so far.
    pub fn assign(&mut self, theta: Theta) {
        self.report.verdict = None;
        match &mut self.learner {
            Learner::Textbook(own) => *own = theta,
            Learner::Newton(newton) => newton.assign(theta),
            Learner::Adaptive(adaptive) => adaptive.assign(theta),
        }
    }

    /// Whether [`Self::learn`] would be over in a moment, or sooner than the model can be copied. Such a call leaves
    /// the model whole if it fails; any other must be made on a copy.
    pub fn learns_quickly(&self, block: &Block, settings: &Settings) -> bool {
        let (outputs, columns) = (self.theta().outputs() as f64, self.theta().columns() as f64);
        let work = outputs
            * match self.learner {
                Learner::Newton(_) => block.x.rows() as f64 * (columns + 16.0).powi(2),
                _ => 30.0 * block.x.work(),
            };
        settings.fixed_rate.is_none() && work < (30.0 * outputs * columns).clamp(1e6, 1e8)
    }

    pub fn learn(&mut self, block: &Block, settings: &Settings, team: &Team) -> Result<()> {
        let loss = self.loss.scale().filter(|_| settings.loss.lacks_scale());
        let loss = loss.map_or(settings.loss, |scale| settings.loss.with_scale(scale));
        self.check_settings(settings, loss)?;
        let lesson = Lesson { block, team, loss, settings, retention: retention(settings.half_life) };
        if settings.fixed_rate.is_none() || block.counted_rows < block.x.rows() {
            lesson.check(self.theta())?;
        }
        if block.counted_rows == 0 {
            return Ok(());
        }
        (self.loss, self.l2, self.report.verdict) = (loss, settings.l2, None);
        match (&mut self.learner, settings.fixed_rate) {
            (_, Some(rate)) => self.take_textbook_steps(&lesson, rate),
            (Learner::Newton(newton), None) => newton.learn(&lesson, &mut self.tally, &mut self.nonzeros),
            (Learner::Adaptive(adaptive), None) => adaptive.learn(&lesson, &mut self.tally, &mut self.nonzeros),
            (Learner::Textbook(_), None) => unreachable!("refused by check_settings"),
        }
    }

    /// [`Self::learn`], where `block` is wider than the model by the columns whose coefficients are in `starts`.
    pub fn learn_wider(&mut self, block: &Block, starts: &[f64], settings: &Settings, team: &Team) -> Result<()> {
        if !starts.is_empty() {
            return Err(Error::Invalid("these rows have new levels, gaps or keys: call fit to learn them".into()));
        }
        self.learn(block, settings, team)
    }

    /// [`Self::learn_wider`] for one row, given as its columns and values.
    pub fn learn_row(
        &mut self,
        row: &[(u32, f64)],
        target: f64,
        weight: f64,
        starts: &[f64],
        settings: &Settings,
    ) -> Result<()> {
        let (indices, values): (Vec<i32>, Vec<f64>) = row.iter().map(|&(j, value)| (j as i32, value)).unzip();
        let (ends, columns) = ([0, row.len() as i32], self.theta().columns() + starts.len() / self.theta().outputs());
        let csr = Csr { values: Values::F64(&values), indices: Indices::I32(&indices), indptr: Indices::I32(&ends) };
        let x = Matrix::new(1, columns, Storage::Sparse(csr))?;
        let mut copy = settings.fixed_rate.map(|_| self.clone());
        let block = Block::new(&x, std::slice::from_ref(&target), Some(std::slice::from_ref(&weight)))?;
        copy.as_mut().unwrap_or(self).learn_wider(&block, starts, settings, &Team::alone())?;
        copy.into_iter().for_each(|copy| *self = copy);
        Ok(())
    }

    fn check_settings(&self, settings: &Settings, loss: Loss) -> Result<()> {
        let is_textbook = matches!(self.learner, Learner::Textbook(_));
        let refusal = if loss.name() != self.loss.name() || loss.outputs() != self.loss.outputs() {
            "loss cannot change once a model has learned rows: set it back, or call fit"
        } else if loss.lacks_scale() {
            "a stream cannot estimate huber_delta: give a number, or call fit on the first rows"
        } else if settings.l2.is_none() && self.nonzeros.is_empty() {
            "l2 cannot become \"auto\" once a model has learned rows without it: set it back, or call fit"
        } else if settings.fixed_rate.is_none() && is_textbook {
            "learning_rate=\"auto\" cannot carry on from a fixed rate or from l1: set a number, or call fit"
        } else if settings.fixed_rate.is_some() && !is_textbook && self.tally.streamed_weight > 0.0 {
            "learning_rate cannot become a number in a stream that began with \"auto\": set it back, or call fit"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(refusal.into()))
    }

    fn take_textbook_steps(&mut self, lesson: &Lesson, rate: FixedRate) -> Result<()> {
        let (Lesson { block, settings, .. }, tally) = (*lesson, &mut self.tally);
        let data = Dataset::new(Source::Memory(block), lesson.team, false)?;
        tally.count_block(block);
        if !self.nonzeros.is_empty() {
            lesson.for_each_tile(|rows, tile| {
                rows.enumerate().for_each(|(i, row)| count_nonzeros(&mut self.nonzeros, tile, i, block.weight(row)));
                Ok(())
            })?;
        }
        let problem =
            Problem { loss: lesson.loss, ..settings.problem(&self.nonzeros, tally.weight, tally.squared_weight) };
        let objective = Objective::new(&data, problem);
        let (updates, unit_weight) = (tally.updates as u64, tally.weight / tally.rows);
        let mut rule = Rule::new(settings.method, rate, updates, self.theta().clone(), unit_weight);
        let seen = rule.small_steps(&objective, None)?;
        if !(seen.idle_loss * block.total_weight).is_finite() {
            // A loss that grows in proportion stays finite on a target whose square does not.
            lesson.check(self.theta())?;
        }
        self.tally.usual_loss = self.tally.usual_loss.max(seen.idle_loss);
        rule.check(&objective, seen.loss, self.tally.usual_loss, || vec![seen.loss])?;
        self.tally.updates = rule.schedule.updates as f64;
        self.tally.record_loss(seen.loss * block.total_weight, block.total_weight, 1.0);
        self.learner = Learner::Textbook(rule.theta);
        Ok(())
    }
}
