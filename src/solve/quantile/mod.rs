//! The pinball loss, whose objective is a linear program, by an interior-point method that keeps nothing for a row.
//!
//! [`path`] smooths every kink and sharpens them by Newton steps, [`dual`] judges a point by a dual one, and [`reduce`]
//! ends a tall fit on the few rows near it.

mod dual;
mod fixed_rate;
mod kinks;
mod line_search;
mod path;
mod program;
mod reduce;
mod search;

use super::auto::svrg::SmallSteps;
use super::{Carryover, Descent, Epoch, Progress, Start};
use crate::base::error::Result;
use crate::base::random::hash;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::objective::Objective;
use crate::problem::loss::Smoothing;
use crate::settings::{Method, Settings};
use path::Path;
use program::{Estimate, Program};
use search::Search;

/// The first width is no more than this many usual errors, however wild some targets are.
const WIDEST: f64 = 1e4;
/// Of the objective, the width for a start that was given. It is taken to be good, but no proof of that comes with it.
const WARM_WIDTH: f64 = 0.05;
/// The first step is nearly one of reweighted least squares, which cannot overshoot.
const FIRST_LAG: f64 = 10.0;
/// Small steps are taken while the width is this share of the objective, and for so many epochs at most. Then the curvature
/// lies in too few rows for them.
const SMALL_STEPS_WIDTH: f64 = 0.05;
const SMALL_STEPS_EPOCHS: usize = 8;
/// From this gap on, the slope along a direction that is left out is its own, and not a trace of the others.
const NEAR: f64 = 1e-6;

pub(super) fn descent<'a>(
    objective: Objective<'a>,
    quantile: f64,
    settings: &Settings,
    start: Start,
) -> Result<Box<dyn Descent + 'a>> {
    match settings.fixed_rate {
        Some(rate) => fixed_rate::descent(objective, quantile, settings, rate, start),
        None => Ok(Box::new(Sharpening::new(objective, quantile, settings, start)?)),
    }
}

struct Sharpening<'a> {
    objective: Objective<'a>,
    program: Program,
    search: Search,
    has_tol: bool,
    small_steps: Option<SmallSteps>,
    /// The first epoch that may try to end on the near rows, and how long to wait if that fails.
    next_reduction: usize,
    wait: usize,
}

impl<'a> Sharpening<'a> {
    fn new(objective: Objective<'a>, quantile: f64, settings: &Settings, start: Start) -> Result<Self> {
        let survey = start.survey.expect("a fit without a rate is surveyed");
        let program = Program::new(&objective, quantile, settings.tol.unwrap_or(0.0), survey)?;
        let small_steps = (settings.method != Method::Batch)
            .then_some(SmallSteps { method: settings.method, shuffle: settings.shuffle.then_some(settings.seed) });
        let given = start.theta.map(|theta| program.admit(objective.data, &theta));
        let search = begin(&objective, &program, given, small_steps)?;
        Ok(Self {
            objective,
            program,
            search,
            has_tol: settings.tol.is_some(),
            small_steps,
            next_reduction: 0,
            wait: 1,
        })
    }

    fn step(&mut self, epoch: usize) -> Result<()> {
        let Self { objective: Objective { data, .. }, program, search, .. } = self;
        let is_wide = search.path.smoothing.width > SMALL_STEPS_WIDTH * program.tamed(search.best.value);
        self.small_steps.take_if(|_| epoch >= SMALL_STEPS_EPOCHS || !is_wide);
        let may_reduce = epoch >= self.next_reduction && self.has_tol && self.small_steps.is_none();
        if let Some(split) = may_reduce.then(|| reduce::split(program, data, &search.path)).flatten() {
            // A later point is a better guide to the sides. Waiting twice as long each time keeps the failures cheap.
            (self.next_reduction, self.wait) = (epoch + self.wait, 2 * self.wait);
            if let Some(optimum) = reduce::finish(program, data, &search.path, split)? {
                (search.best, search.progress) = (optimum, Progress::Steady);
                return Ok(());
            }
        }
        let reshuffled =
            |steps: SmallSteps| SmallSteps { shuffle: steps.shuffle.map(|seed| hash(seed, epoch as u64)), ..steps };
        search.step(program, data, self.small_steps.map(reshuffled))?;
        let may_end = program.gap(&search.best) <= program.tol.max(NEAR);
        if may_end && program.resolves_faint(data, &search.best)? {
            *search = begin(&self.objective, program, Some(search.best.theta.clone()), None)?;
        }
        Ok(())
    }
}

fn begin(
    objective: &Objective,
    program: &Program,
    given: Option<Theta>,
    small_steps: Option<SmallSteps>,
) -> Result<Search> {
    let (data, usual) = (objective.data, program.usual_error);
    let width = match &given {
        Some(theta) => (WARM_WIDTH * objective.evaluate(theta.clone(), None)?.value).min(WIDEST * usual),
        None => program.gentler_slope() * (2.0 * data.baseline_loss).sqrt().clamp(usual, WIDEST * usual),
    };
    let theta = given.unwrap_or_else(|| program.snapped(&objective.zero(), 0.0));
    let smoothing = Smoothing { width: 1.0, lagging_width: FIRST_LAG }.times(width.max(program.rounding(&theta)));
    Search::new(program, data, Path::new(program, program.gram.plan().clone(), theta, smoothing), small_steps)
}

impl Descent for Sharpening<'_> {
    fn epoch(&mut self, loss_curve: &[f64]) -> Result<Epoch> {
        let objective = self.search.best.value;
        if !self.search.is_over(&self.program) {
            self.step(loss_curve.len())?;
        }
        let gap = self.has_tol.then(|| self.program.gap(&self.search.best));
        Ok(Epoch { objective, gap, progress: self.search.progress })
    }

    /// A dual point needs no second look.
    fn confirm(&mut self, _: &mut Epoch, _: usize, _: bool) -> Result<()> {
        Ok(())
    }

    fn theta(&self) -> Theta {
        self.objective.data.origin.to_user_units(&self.program.snapped(&self.search.best.theta, 0.0))
    }

    /// A stream gets the plain Gram matrix, since the last curvature lies in a handful of rows.
    fn finish(self: Box<Self>) -> Carryover {
        let (Estimate { theta, value, mut gradient, .. }, problem) = (self.search.best, self.objective.problem);
        problem.penalty.add_gradient(&theta, &mut gradient);
        let point = Point { theta, value, gradient, quadratics: vec![] };
        Carryover { loss: problem.loss, local: Some((self.program.gram, point)), updates: 0, moments: None }
    }
}
