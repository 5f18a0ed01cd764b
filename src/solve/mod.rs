//! The three update loops, and the driver that runs their epochs, keeps the history and decides when to stop.
//!
//! [`textbook`] holds the update rules and runs them at a fixed rate. [`auto`] and [`prox`] need no rate.

mod auto;
mod prox;
pub mod textbook;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::gauge::Gauge;
use crate::objective::Objective;
use crate::pass::Source;
use crate::settings::Settings;

pub struct Epoch {
    /// The objective as the epoch saw it: each row's loss just before its step.
    pub objective: f64,
    /// After the epoch. `None` if there is no `tol`.
    pub gap: Option<f64>,
    /// Whether a gap within `tol` may end the fit now.
    settled: bool,
    /// Whether further epochs are pointless.
    stalled: bool,
}

trait Descent {
    fn epoch(&mut self, objective: &mut Objective, loss_curve: &[f64]) -> Result<Epoch>;
    /// In the user's units.
    fn theta(&self, objective: &Objective) -> Theta;
    /// The gauge, if there was one, and the number of textbook updates.
    fn finish(self: Box<Self>) -> (Option<Gauge>, u64);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Converged,
    OutOfEpochs,
    Stalled,
    Requested,
}

pub struct Fitted<'a> {
    pub theta: Theta,
    pub loss_curve: Vec<f64>,
    pub gap: Option<f64>,
    pub ending: Ending,
    /// What `partial_fit` needs to carry on.
    pub objective: Objective<'a>,
    pub gauge: Option<Gauge>,
    pub updates: u64,
}

/// Is shown each epoch and the coefficients after it, and returns whether to stop.
pub type Observer<'a> = &'a mut dyn FnMut(&Epoch, &Theta) -> Result<bool>;

pub fn fit<'a>(
    source: Source<'a>,
    team: &'a Team<'a>,
    settings: &Settings,
    start: Option<Theta>,
    mut observer: Option<Observer>,
) -> Result<Fitted<'a>> {
    let needs_survey = settings.fixed_rate.is_none() || settings.tol.is_some() || settings.l2.is_none();
    let mut objective = Objective::new(source, team, settings, needs_survey)?;
    if start
        .as_ref()
        .is_some_and(|start| (start.outputs(), start.columns()) != (settings.loss.outputs(), objective.shape.columns))
    {
        return Err(Error::Invalid("coef_init does not have one value for each coefficient".into()));
    }
    let mut descent: Box<dyn Descent> = match settings.fixed_rate {
        Some(rate) => Box::new(textbook::Textbook::new(&mut objective, settings, rate, start)?),
        None => Box::new(auto::Auto::new(&mut objective, settings, start)?),
    };

    let mut loss_curve = vec![];
    let (gap, ending) = loop {
        team.checkpoint()?;
        let epoch = descent.epoch(&mut objective, &loss_curve)?;
        loss_curve.push(epoch.objective);
        let requested = observer.as_mut().map_or(Ok(false), |observe| observe(&epoch, &descent.theta(&objective)))?;
        let ending = match epoch.gap.zip(settings.tol) {
            _ if requested => Some(Ending::Requested),
            Some(_) if epoch.stalled => Some(Ending::Stalled),
            _ => (loss_curve.len() >= settings.max_iter).then_some(Ending::OutOfEpochs),
        };
        let is_close = epoch.gap.zip(settings.tol).is_some_and(|(gap, tol)| gap <= tol);
        match ending {
            _ if is_close && (epoch.settled || ending.is_some()) => break (epoch.gap, Ending::Converged),
            Some(ending) => break (epoch.gap, ending),
            None => {}
        }
    };
    let theta = descent.theta(&objective);
    if !theta.is_finite() {
        return Err(Error::Invalid("the coefficients are too large for float64: rescale X or y".into()));
    }
    let (gauge, updates) = descent.finish();
    Ok(Fitted { theta, loss_curve, gap, ending, objective, gauge, updates })
}

/// Counts the epochs since a quantity was last at a new low.
struct Record {
    lowest: f64,
    age: usize,
}

impl Record {
    const NONE: Self = Self { lowest: f64::INFINITY, age: 0 };

    fn age_after(&mut self, value: f64) -> usize {
        *self = if value < self.lowest { Self { lowest: value, age: 0 } } else { Self { age: self.age + 1, ..*self } };
        self.age
    }
}
