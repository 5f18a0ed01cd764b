//! The driver, which runs a descent's epochs, keeps the history and decides when to stop.
//!
//! [`textbook`] holds the three update rules, and runs them at a fixed rate. `auto` needs no rate: it takes L-BFGS or
//! SVRG steps, or under L1 or bounds the proximal Newton steps of `prox`. The pinball loss has no curvature to steer by,
//! and `quantile` lends it some.

mod auto;
mod fit;
mod judge;
mod prox;
mod quantile;
mod samples;
mod targets;
pub mod textbook;

pub use auto::{PathFit, RowPath};
pub use fit::{Fitted, fit, open, problem_on, survey_for};
pub use prox::GramPath;
pub use targets::share_fit;

use crate::base::error::{Error, Result};
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::hessian::{Hessian, Strategy};
use crate::objective::Objective;
use crate::problem::loss::Loss;
use crate::settings::Settings;

/// What a solve begins with.
pub struct Start {
    /// In the user's units. `None` is zero.
    pub theta: Option<Theta>,
    /// How to measure the curvature, and the survey's point with the first measurement. `None` for a fixed rate with no
    /// `tol`, which needs neither.
    pub survey: Option<(Strategy, Point)>,
}

pub struct Epoch {
    /// The objective as the epoch saw it: each row's loss just before its step.
    pub objective: f64,
    /// After the epoch. `None` if there is no `tol`.
    pub gap: Option<f64>,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// A gap within `tol` ends the fit.
    Steady,
    /// Another epoch is wanted even within `tol`: for exact zeros, the last digits or a settled scale.
    Unfinished,
    /// Further epochs are pointless.
    Stalled,
}

trait Descent {
    fn epoch(&mut self, loss_curve: &[f64]) -> Result<Epoch>;
    /// Takes a second look at the gap of the last epoch, before it ends the fit. Only if `may_act` does what
    /// it finds change the coming epochs, so that an observer changes no result.
    fn confirm(&mut self, epoch: &mut Epoch, epochs: usize, may_act: bool) -> Result<()>;
    /// In the user's units.
    fn theta(&self) -> Theta;
    /// The parameters after each step of the last epoch but its last, if they were asked for.
    fn earlier_steps(&mut self) -> Vec<Theta> {
        vec![]
    }
    fn finish(self: Box<Self>) -> Carryover;
}

/// What `partial_fit` needs to carry on.
pub struct Carryover {
    /// With its scale, if that was estimated.
    pub loss: Loss,
    /// Under `"auto"`: the last curvature measured, and the objective at the last point evaluated.
    pub local: Option<(Hessian, Point)>,
    /// The number of textbook updates, and what an optimizer has kept of them.
    pub updates: u64,
    pub moments: Option<textbook::Moments>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Converged,
    OutOfEpochs,
    Stalled,
    Requested,
}

pub struct Solution {
    /// In the user's units, for the dataset's columns.
    pub theta: Theta,
    pub loss_curve: Vec<f64>,
    pub gap: Option<f64>,
    pub ending: Ending,
    pub carryover: Carryover,
}

/// Is shown each epoch and the coefficients after it, and returns whether to stop.
pub type Observer<'a> = &'a mut dyn FnMut(&Epoch, &Theta) -> Result<bool>;

pub fn solve(objective: Objective, settings: &Settings, start: Start, observer: Option<Observer>) -> Result<Solution> {
    let mut descent: Box<dyn Descent> = match (objective.problem.loss.describe().quantile, settings.fixed_rate) {
        (Some(quantile), _) => quantile::descent(objective.clone(), quantile, settings, start)?,
        (None, Some(rate)) => Box::new(textbook::Textbook::new(objective.clone(), settings, rate, start)?),
        (None, None) => Box::new(auto::Auto::new(objective.clone(), settings, start)?),
    };
    let (loss_curve, gap, ending) = drive(&mut *descent, &objective, settings, observer)?;
    let theta = descent.theta();
    if !theta.is_finite() {
        return Err(Error::Invalid("the coefficients are too large for float64: rescale X or y".into()));
    }
    Ok(Solution { theta, loss_curve, gap, ending, carryover: descent.finish() })
}

/// Runs epochs until there is a reason to stop. Returns the loss curve, the last gap and the reason.
fn drive(
    descent: &mut dyn Descent,
    objective: &Objective,
    settings: &Settings,
    mut observer: Option<Observer>,
) -> Result<(Vec<f64>, Option<f64>, Ending)> {
    let (data, has_doubts) = (objective.data, !objective.has_constant_curvature());
    let mut loss_curve = vec![];
    loop {
        data.team.checkpoint()?;
        let epoch = descent.epoch(&loss_curve);
        // Also the steps on the way to a blow-up.
        if let Some(observe) = &mut observer {
            let unfinished = Epoch { objective: f64::NAN, gap: None, progress: Progress::Unfinished };
            descent.earlier_steps().iter().try_for_each(|theta| observe(&unfinished, theta).map(drop))?;
        }
        let mut epoch = epoch?;
        loss_curve.push(epoch.objective);
        let is_close = |epoch: &Epoch| epoch.gap.zip(settings.tol).is_some_and(|(gap, tol)| gap <= tol);
        let is_last = loss_curve.len() >= settings.max_iter;
        let may_end = is_last || epoch.progress != Progress::Unfinished;
        // An observer may end any epoch.
        if is_close(&epoch) && has_doubts && (may_end || observer.is_some()) {
            descent.confirm(&mut epoch, loss_curve.len(), may_end)?;
        }
        let is_requested =
            observer.as_mut().map_or(Ok(false), |observe| observe(&epoch, &data.declared_theta(&descent.theta())))?;
        let ending = match epoch.progress {
            _ if is_close(&epoch) && (may_end || is_requested) => Ending::Converged,
            _ if is_requested => Ending::Requested,
            Progress::Stalled if settings.tol.is_some() => Ending::Stalled,
            _ if is_last => Ending::OutOfEpochs,
            _ => continue,
        };
        return Ok((loss_curve, epoch.gap, ending));
    }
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
