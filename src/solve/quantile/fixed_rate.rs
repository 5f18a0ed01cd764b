//! A numeric `learning_rate`: the textbook rule, on a subgradient. That says nothing of how far the optimum is, so under a
//! `tol` the optimum is found first, and each epoch is held against it.

use super::Sharpening;
use super::program::{Estimate, Program};
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::objective::Objective;
use crate::settings::{FixedRate, Method, Settings};
use crate::solve::textbook::Textbook;
use crate::solve::{Carryover, Descent, Epoch, Progress, Record, Start};

/// Of `tol`, the most that the optimum's own gap adds.
const SHARE_OF_TOL: f64 = 0.1;
const MOST_STEPS: usize = 200;
/// Epochs with no new lowest objective, after which the rate has done what it can. A subgradient often leads uphill.
const PATIENCE: usize = 50;

struct Judged<'a> {
    textbook: Textbook<'a>,
    objective: Objective<'a>,
    program: Program,
    optimum: Estimate,
    lowest: Record,
}

pub fn descent<'a>(
    objective: Objective<'a>,
    quantile: f64,
    settings: &Settings,
    rate: FixedRate,
    start: Start,
) -> Result<Box<dyn Descent + 'a>> {
    let textbook = Textbook::new(objective.clone(), settings, rate, Start { theta: start.theta, survey: None })?;
    let Some(tol) = settings.tol else { return Ok(Box::new(textbook)) };
    let exact = Settings { method: Method::Batch, tol: Some(SHARE_OF_TOL * tol), ..settings.clone() };
    let mut solver = Sharpening::new(objective, quantile, &exact, Start { theta: None, survey: start.survey })?;
    for _ in 0..MOST_STEPS {
        solver.objective.data.team.checkpoint()?;
        solver.epoch(&[])?;
    }
    let Sharpening { objective, program, search, .. } = solver;
    Ok(Box::new(Judged { textbook, objective, program, optimum: search.best, lowest: Record::NONE }))
}

impl Descent for Judged<'_> {
    fn epoch(&mut self, loss_curve: &[f64]) -> Result<Epoch> {
        let objective = self.textbook.epoch(loss_curve)?.objective;
        let value = self.objective.evaluate(self.objective.data.origin.to_centred(&self.theta()), None)?.value;
        let least = self.optimum.value - self.optimum.excess;
        let gap = self.program.relative(&Estimate { excess: (value - least).max(0.0), ..self.optimum.clone() }, least);
        let progress = if self.lowest.age_after(value) >= PATIENCE { Progress::Stalled } else { Progress::Steady };
        Ok(Epoch { objective, gap: Some(gap), progress })
    }

    fn confirm(&mut self, _: &mut Epoch, _: usize, _: bool) -> Result<()> {
        Ok(())
    }

    fn theta(&self) -> Theta {
        self.textbook.theta()
    }

    fn earlier_steps(&mut self) -> Vec<Theta> {
        self.textbook.earlier_steps()
    }

    fn finish(self: Box<Self>) -> Carryover {
        Box::new(self.textbook).finish()
    }
}
