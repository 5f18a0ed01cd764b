//! A model that keeps learning, in memory that does not grow with the stream.

mod adaptive;
mod desk;
mod factor;
mod memory;
mod newton;
mod state;

use std::ops::Range;

pub use state::{Field, Kind};

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd::{self, LANES, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Reading, Scratch, Tile};
use crate::hessian::is_narrow;
use crate::objective::{Objective, check_model_size};
use crate::pass::{Detail, Source, TILE_VALUES, for_each_tile};
use crate::problem::loss::Loss;
use crate::problem::penalty::{Nonzeros, Ridge};
use crate::settings::{FixedRate, Settings};
use crate::solve::Fitted;
use crate::solve::textbook::Rule;
use adaptive::Adaptive;
use newton::Newton;

#[derive(Clone)]
pub struct Model {
    pub loss: Loss,
    pub tally: Tally,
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

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Tally {
    /// The rows learned, and their weight before and after forgetting.
    pub rows: f64,
    weight: f64,
    remembered_weight: f64,
    /// The weighted loss of the streamed rows before they were learned, and their weight, after forgetting.
    streamed_loss: f64,
    streamed_weight: f64,
    /// For the textbook rule: the updates so far, and the loss by which to recognise a blow-up.
    updates: f64,
    usual_loss: f64,
}

impl Tally {
    pub fn online_loss(&self) -> Option<f64> {
        (self.streamed_weight > 0.0).then(|| self.streamed_loss / self.streamed_weight)
    }

    #[inline(always)]
    fn count_row(&mut self, weight: f64, retention: f64) {
        self.rows += 1.0;
        self.weight += weight;
        self.remembered_weight = retention * self.remembered_weight + weight;
    }

    /// Where nothing is forgotten.
    fn count_block(&mut self, block: &Block) {
        self.rows += block.counted_rows as f64;
        self.weight += block.total_weight;
        self.remembered_weight += block.total_weight;
    }

    #[inline(always)]
    fn record_loss(&mut self, weighted_loss: f64, weight: f64, retention: f64) {
        self.streamed_loss = retention * self.streamed_loss + weighted_loss;
        self.streamed_weight = retention * self.streamed_weight + weight;
    }
}

/// What is left of a row's weight after one more row.
fn retention(half_life: Option<f64>) -> f64 {
    half_life.map_or(1.0, |rows| (-rows.recip()).exp2())
}

/// Multiplies `weights` by what is left of each at the end of the data, which is `later_rows` rows further on.
/// Weightless rows do not count towards age.
pub fn age(weights: &mut [f64], half_life: f64, later_rows: usize) {
    // The oldest rows keep a trace of weight, and so still count as rows.
    const MOST_HALVINGS: f64 = 300.0;
    for (age, weight) in weights.iter_mut().rev().filter(|weight| **weight > 0.0).enumerate() {
        *weight *= (-((age + later_rows) as f64 / half_life).min(MOST_HALVINGS)).exp2();
    }
}

/// One call's rows, with the settings that apply to them.
#[derive(Clone, Copy)]
struct Lesson<'a> {
    block: &'a Block<'a>,
    team: &'a Team<'a>,
    loss: Loss,
    settings: &'a Settings,
    retention: f64,
}

impl Lesson<'_> {
    fn for_each_tile(&self, visit: impl FnMut(Range<usize>, Tile) -> Result<()>) -> Result<()> {
        let (x, origin) = (self.block.x, Centre::origin());
        for_each_tile(
            x,
            0..x.rows(),
            Reading::distinct(&origin),
            x.rows_holding(TILE_VALUES),
            &mut Scratch::default(),
            self.team,
            visit,
        )
    }

    /// Everything that could stop a call half-way is refused here, so that a small call can update the model in place.
    fn check(&self, theta: &Theta) -> Result<()> {
        const LARGEST: f64 = 1e120;
        const LARGEST_MARGIN: f64 = 1e130;
        const LARGEST_WEIGHT: f64 = 1e50;
        let (block, mut margins) = (self.block, [0.0; TILE_VALUES / LANES]);
        // Two lengths bound a margin, but the coefficients' would cost a sparse row more than its margin does.
        let squared_length = if block.x.is_sparse() { f64::INFINITY } else { theta.dot(theta) };
        // A sum of squares is NaN or too large whenever one of its terms is.
        let mut is_fine = |rows: Range<usize>, tile: Tile| {
            let (margins, targets) = (&mut margins[..rows.len()], &block.y[rows.clone()]);
            dispatch!(cpu => {
                let squares = tile.bound_on_squares(cpu);
                let is_bounded = (squares + 1.0) * squared_length <= LARGEST_MARGIN * LARGEST_MARGIN;
                let mut is_fine = squares <= LARGEST * LARGEST;
                is_fine &= simd::dot_on(cpu, targets, targets) <= LARGEST * LARGEST;
                for k in (0..theta.outputs()).filter(|_| !is_bounded) {
                    tile.margins(cpu, theta.padded(k), theta.intercept(k), margins);
                    is_fine &= simd::dot_on(cpu, margins, margins) <= LARGEST_MARGIN * LARGEST_MARGIN;
                }
                is_fine && block.weights.is_none_or(|weights| simd::sum_on(cpu, &weights[rows]) <= LARGEST_WEIGHT)
            })
        };
        self.for_each_tile(|rows, tile| {
            if is_fine(rows.clone(), tile) {
                return Ok(());
            }
            block.check_finite(rows.clone())?;
            let is_wild =
                |&(i, row): &(usize, usize)| block.weight(row) > 0.0 && !is_fine(row..row + 1, tile.slice(i..i + 1));
            rows.enumerate().find(is_wild).map_or(Ok(()), |(_, row)| {
                Err(Error::Invalid(format!(
                    "row {row} is too large to learn online (a value over 1e120, a prediction over 1e130 or a \
                     weight over 1e50)"
                )))
            })
        })
    }
}

impl Model {
    /// A model that has learned nothing.
    pub fn new(columns: usize, settings: &Settings) -> Result<Self> {
        let kind = match settings.fixed_rate {
            Some(_) => Kind::Textbook,
            None if is_narrow(settings.loss.outputs(), columns) => Kind::Newton,
            None => Kind::Adaptive,
        };
        Self::blank(kind, settings.loss, columns, settings.l2.is_none())
    }

    pub fn blank(kind: Kind, loss: Loss, columns: usize, auto_l2: bool) -> Result<Self> {
        let outputs = loss.outputs();
        check_model_size(outputs, columns, if kind == Kind::Adaptive { 24.0 } else { 8.0 })?;
        let learner = match kind {
            Kind::Textbook => Learner::Textbook(Theta::zeros(outputs, columns)),
            Kind::Newton if is_narrow(outputs, columns) => Learner::Newton(Newton::new(outputs, columns)),
            Kind::Newton => return Err(Error::TooLarge("the model is too wide to hold a matrix".into())),
            Kind::Adaptive => Learner::Adaptive(Adaptive::new(outputs, columns)),
        };
        let nonzeros = vec![Nonzeros::default(); if auto_l2 { columns } else { 0 }];
        Ok(Self { loss, tally: Tally::default(), nonzeros, learner })
    }

    /// A model that carries on from a fit, with the weight of its rows.
    pub fn after(fitted: Fitted, settings: &Settings) -> Self {
        let Fitted { theta, objective, gauge, updates, loss_curve, .. } = fitted;
        let (rows, remembered_weight) = (objective.shape.counted_rows as f64, objective.shape.weight);
        let kept = retention(settings.half_life);
        let remembered_rows = if kept < 1.0 { (1.0 - kept.powf(rows)) / (1.0 - kept) } else { rows };
        let weight =
            if settings.fixed_rate.is_some() { remembered_weight } else { remembered_weight * rows / remembered_rows };
        let (updates, usual_loss) = (updates as f64, loss_curve[0]);
        let tally = Tally { rows, weight, remembered_weight, updates, usual_loss, ..Tally::default() };

        let mut nonzeros = objective.nonzeros.clone();
        let learner = match gauge.filter(|_| settings.fixed_rate.is_none() && settings.l1 == 0.0) {
            None => Learner::Textbook(theta),
            Some(gauge) if is_narrow(theta.outputs(), theta.columns()) && gauge.detail() != Detail::Diagonal => {
                Learner::Newton(Newton::after(theta, &objective, &gauge, &tally))
            }
            Some(gauge) => Learner::Adaptive(Adaptive::after(theta, &objective, &gauge, &tally)),
        };
        nonzeros.truncate(if settings.l2.is_none() { usize::MAX } else { 0 });
        nonzeros.iter_mut().for_each(|column| column.weight *= weight / remembered_weight);
        Self { loss: objective.loss, tally, nonzeros, learner }
    }

    pub fn theta(&self) -> &Theta {
        match &self.learner {
            Learner::Textbook(theta) => theta,
            Learner::Newton(newton) => &newton.theta,
            Learner::Adaptive(adaptive) => adaptive.theta(),
        }
    }

    /// Replaces the coefficients. They inherit the weight of the rows learned so far.
    pub fn assign(&mut self, theta: Theta) {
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
        let loss = match (settings.loss, self.loss) {
            (Loss::Huber { delta: f64::INFINITY }, Loss::Huber { delta }) => Loss::Huber { delta },
            (loss, _) => loss,
        };
        self.check_settings(settings, loss)?;
        let lesson = Lesson { block, team, loss, settings, retention: retention(settings.half_life) };
        if settings.fixed_rate.is_none() || block.counted_rows < block.x.rows() {
            lesson.check(self.theta())?;
        }
        if block.counted_rows == 0 {
            return Ok(());
        }
        self.loss = loss;
        match (&mut self.learner, settings.fixed_rate) {
            (_, Some(rate)) => self.take_textbook_steps(&lesson, rate),
            (Learner::Newton(newton), None) => newton.learn(&lesson, &mut self.tally, &mut self.nonzeros),
            (Learner::Adaptive(adaptive), None) => adaptive.learn(&lesson, &mut self.tally, &mut self.nonzeros),
            (Learner::Textbook(_), None) => unreachable!("refused by check_settings"),
        }
    }

    fn check_settings(&self, settings: &Settings, loss: Loss) -> Result<()> {
        let is_textbook = matches!(self.learner, Learner::Textbook(_));
        let refusal = if std::mem::discriminant(&loss) != std::mem::discriminant(&self.loss)
            || loss.outputs() != self.loss.outputs()
        {
            "loss cannot change once a model has learned rows: set it back, or call fit"
        } else if loss == (Loss::Huber { delta: f64::INFINITY }) {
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
        let mut objective = Objective::new(Source::Memory(block), lesson.team, settings, false)?;
        objective.loss = lesson.loss;
        tally.count_block(block);
        if !self.nonzeros.is_empty() {
            lesson.for_each_tile(|rows, tile| {
                rows.enumerate().for_each(|(i, row)| count_nonzeros(&mut self.nonzeros, tile, i, block.weight(row)));
                Ok(())
            })?;
        }
        if settings.l2.is_none() {
            objective.penalty.ridge = Ridge::unit_free(&self.nonzeros, tally.weight);
        }
        let (updates, unit_weight) = (tally.updates as u64, tally.weight / tally.rows);
        let mut rule = Rule::new(settings.method, rate, updates, self.theta().clone(), unit_weight);
        let seen = rule.small_steps(&objective, None)?;
        self.tally.usual_loss = self.tally.usual_loss.max(seen.idle_loss);
        rule.check(&objective, seen.loss, self.tally.usual_loss, || vec![seen.loss])?;
        self.tally.updates = rule.schedule.updates as f64;
        self.tally.record_loss(seen.loss * block.total_weight, block.total_weight, 1.0);
        self.learner = Learner::Textbook(rule.theta);
        Ok(())
    }
}

#[inline(always)]
fn count_nonzeros(columns: &mut [Nonzeros], tile: Tile, row: usize, weight: f64) {
    // With no branch, the loop over a dense row becomes vector code.
    let add = |column: &mut Nonzeros, value: f64| {
        let mut added = *column;
        added.add(value, weight);
        *column = if value != 0.0 { added } else { *column };
    };
    match tile {
        _ if columns.is_empty() || weight == 0.0 => {}
        Tile::Dense(tile) => columns.iter_mut().zip(tile.stored_row(row)).for_each(|(column, &x)| add(column, x)),
        Tile::Sparse(tile) => tile.row(row).entries().for_each(|(j, value)| add(&mut columns[j], value)),
    }
}
