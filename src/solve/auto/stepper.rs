//! The ways to find a lower point: by all rows at once or by small steps, with kinks or without.

use super::few_rows;
use super::lbfgs::Lbfgs;
use super::line_search;
use super::svrg::SmallSteps;
use crate::base::error::Result;
use crate::base::random::hash;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::settings::Method;
use crate::solve::prox::ProximalNewton;

pub struct Stepper {
    method: Method,
    /// Of the small steps' order. `None` takes the rows as they come.
    seed: Option<u64>,
    /// If the penalty has kinks.
    proximal: Option<ProximalNewton>,
    /// Corrects a move by what earlier epochs learned of the curvature.
    lbfgs: Lbfgs,
    /// The step length to try first on a parabola.
    reach: f64,
    /// Its steps so far, until it has tried [`few_rows`].
    steps_before_restating: Option<usize>,
}

impl Stepper {
    pub fn new(objective: &Objective, method: Method, seed: Option<u64>) -> Self {
        let proximal = objective.problem.penalty.has_kinks().then(ProximalNewton::default);
        let (shape, outputs) = (&objective.data.shape, objective.problem.loss.outputs());
        let memory = cost::lbfgs_memory(shape.work, outputs, outputs * simd::padded(shape.columns + 1));
        let steps_before_restating = (method == Method::Batch && proximal.is_none()).then_some(0);
        Self { method, seed, proximal, lbfgs: Lbfgs::new(memory), reach: 1.0, steps_before_restating }
    }

    /// Whether its steps are L-BFGS from `P^-1`. With an exact `P` and no past moves, that is Newton's method.
    pub fn is_lbfgs(&self) -> bool {
        !self.takes_small_steps() && self.proximal.is_none()
    }

    pub fn takes_small_steps(&self) -> bool {
        self.method != Method::Batch
    }

    pub fn proximal(&self) -> Option<&ProximalNewton> {
        self.proximal.as_ref()
    }

    /// Forgets the past moves.
    pub fn restart(&mut self) {
        self.lbfgs.forget();
        self.reach = 1.0;
    }

    /// After a failure, returns whether another try could differ: past moves may be to blame, or an unlucky epoch.
    pub fn try_afresh(&mut self) -> bool {
        self.lbfgs.forget()
            || self.takes_small_steps()
            || self.proximal.as_ref().is_some_and(ProximalNewton::has_another_way)
    }

    /// A point lower than `from`, if one can be found. It has the curvature that is due, if the first trial was kept.
    pub fn descend(
        &mut self,
        objective: &Objective,
        hessian: &Hessian,
        from: &Point,
        epoch: usize,
    ) -> Result<Option<Point>> {
        if let Some(lower) = self.by_restating(objective, hessian, from)? {
            self.restart();
            return Ok(Some(lower));
        }
        let (lbfgs, curvature) = (&self.lbfgs, hessian.next_curvature(objective));
        let solve = |gradient: &Theta| Ok(without_common_shift(objective, hessian.solve(gradient)));
        let mut search = |direction: Theta| {
            if objective.has_constant_curvature() {
                return line_search::on_parabola(objective, from, &direction, &mut self.reach);
            }
            line_search::backtrack(objective, from, curvature.clone(), |length| {
                // Rounding in a long step would leave a shift that no later one removes.
                without_common_shift(objective, from.theta.plus(length, &direction))
            })
        };
        let shuffle = self.seed.map(|seed| hash(seed, epoch as u64));
        let small_steps = (self.method != Method::Batch).then_some(SmallSteps { method: self.method, shuffle });
        let lower = match (&mut self.proximal, small_steps) {
            (None, None) if objective.has_constant_curvature() => search(lbfgs.direction(&from.gradient, solve)?)?,
            (None, None) => search(lbfgs.direction(&from.gradient, |gradient| lbfgs.calibrated(solve, gradient))?)?,
            (None, Some(steps)) => search(lbfgs.direction(&from.gradient, |gradient| {
                Ok(without_common_shift(objective, steps.solve(objective, hessian.parts(), &from.theta, gradient)?))
            })?)?,
            (Some(proximal), _) => {
                let line = proximal.line(objective, hessian, from, lbfgs, small_steps)?;
                let lower = line_search::backtrack(objective, from, curvature, |length| line.at(length))?;
                proximal.note_outcome(lower.is_some());
                lower
            }
        };
        Ok(lower.inspect(|lower| self.lbfgs.remember(from, lower)))
    }

    /// Goes to the optimum of a fit with few rows in one step, when that is due.
    fn by_restating(&mut self, objective: &Objective, hessian: &Hessian, from: &Point) -> Result<Option<Point>> {
        let steps = self.steps_before_restating;
        let is_due = steps.is_some_and(|steps| few_rows::is_due(objective, hessian, &from.theta, steps));
        self.steps_before_restating = steps.filter(|_| !is_due).map(|steps| steps + 1);
        let Some(to) = (if is_due { few_rows::optimum(objective, hessian)? } else { None }) else { return Ok(None) };
        let direction = to.plus(-1.0, &from.theta);
        line_search::backtrack(objective, from, hessian.next_curvature(objective), |length| {
            without_common_shift(objective, from.theta.plus(length, &direction))
        })
    }
}

/// Adding one vector to every class changes no probability, so the classes are kept summing to zero.
pub fn without_common_shift(objective: &Objective, mut theta: Theta) -> Theta {
    let outputs = theta.outputs();
    if objective.problem.loss.describe().is_shift_invariant {
        let mut total = vec![0.0; theta.columns() + 1];
        (0..outputs).for_each(|k| simd::add_scaled(&mut total, 1.0, theta.padded(k)));
        let penalty = &objective.problem.penalty;
        (0..theta.columns())
            .filter(|&j| penalty.has_bounds() && penalty.held(j).is_some())
            .for_each(|j| total[j] = 0.0);
        (0..outputs).for_each(|k| simd::add_scaled(theta.padded_mut(k), -1.0 / outputs as f64, &total));
    }
    theta
}
