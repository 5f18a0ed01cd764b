//! Fits of the same rows under one penalty after another. Each starts where the last ended, with all that it had measured.

use super::{Auto, Record};
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::objective::Objective;
use crate::problem::penalty::Penalty;
use crate::settings::Settings;
use crate::solve::prox::Wide;
use crate::solve::{Descent, Ending, Start, drive};

pub struct RowPath<'a> {
    auto: Auto<'a>,
    settings: Settings,
    /// While there is one, it has the latest fit, and `auto` is left behind.
    wide: Option<Wide>,
}

pub struct PathFit {
    /// In the user's units, for the dataset's columns.
    pub theta: Theta,
    pub gap: f64,
    pub converged: bool,
}

impl<'a> RowPath<'a> {
    /// The penalties to come must have the bounds of the `objective`'s.
    pub fn new(objective: Objective<'a>, settings: &Settings, start: Start) -> Result<Self> {
        let settings = Settings { tol: settings.tol.or(Settings::default().tol), ..settings.clone() };
        Ok(Self { auto: Auto::new(objective, &settings, start)?, settings, wide: None })
    }

    pub fn solve(&mut self, penalty: Penalty) -> Result<PathFit> {
        let (auto, tol) = (&mut self.auto, self.settings.tol.unwrap_or(0.0));
        let mut objective = auto.objective.clone();
        objective.problem.penalty = penalty;
        if self.wide.is_none() && objective.problem.penalty.has_kinks() {
            self.wide = Wide::new(&objective, &auto.hessian, &auto.point.theta)?;
        }
        let mut start = None;
        if let Some(mut wide) = self.wide.take() {
            let (gap, theta) = (wide.solve(&objective, tol)?, wide.theta());
            if let Some(gap) = gap.filter(|&gap| gap <= tol) {
                self.wide = Some(wide);
                return Ok(PathFit { theta: objective.data.origin.to_user_units(&theta), gap, converged: true });
            }
            start = Some(theta);
        }
        auto.turn_to(objective.clone(), start, &self.settings)?;
        let (_, gap, ending) = drive(auto, &objective, &self.settings, None)?;
        Ok(PathFit { theta: auto.theta(), gap: gap.unwrap_or(f64::INFINITY), converged: ending == Ending::Converged })
    }
}

impl<'a> Auto<'a> {
    /// Carries on under another penalty, from `start` or else from the present point.
    fn turn_to(&mut self, objective: Objective<'a>, start: Option<Theta>, settings: &Settings) -> Result<()> {
        /// A loss that is this share of the objective is worth a pass of its own.
        const FEW_DIGITS_LEFT: f64 = 1e-6;
        let (old, new) = (&self.objective.problem.penalty, &objective.problem.penalty);
        let is_alike = old.ridge() == new.ridge() && old.has_kinks() == new.has_kinks();
        let stepped = self.last_step.take().map(|step| self.point.theta.plus(-1.0, &step));
        let theta = start.or(stepped).unwrap_or_else(|| self.point.theta.clone());
        let loss = self.point.value - old.value(&self.point.theta);
        if !is_alike {
            self.point = self.hessian.measure_at(&objective, theta)?;
            self.stepper = super::Stepper::new(&objective, settings.method, settings.shuffle.then_some(settings.seed));
        } else if theta != self.point.theta || loss < FEW_DIGITS_LEFT * self.point.value {
            self.point = objective.evaluate(theta, None)?;
            self.hessian.advance(&objective, &mut self.point)?;
        } else {
            self.point.value = loss + new.value(&theta);
        }
        self.gap = self.judge.estimate(&objective, &self.hessian, &self.point);
        (self.objective, self.objection, self.lowest) = (objective, None, [Record::NONE; 2]);
        (self.idle_objections, self.finishing_epochs) = (0, 0);
        Ok(())
    }
}
