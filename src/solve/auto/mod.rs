//! `learning_rate="auto"`: the same three loops, preconditioned, with lbfgs and a line search.
//!
//! Each epoch turns the gradient into a move. The batch method multiplies it by the inverse preconditioner; the other
//! two make an epoch of small steps ([`svrg`]). [`lbfgs`] corrects the move by what earlier epochs
//! learned of the curvature, and [`line_search`] sets its length in the pass that also gives the next gradient.

mod coordinates;
mod huber_scale;
pub(super) mod lbfgs;
mod line_search;
mod svrg;

use super::prox::{self, Lasso};
use super::{Descent, Epoch, Record};
use crate::base::error::Result;
use crate::base::random::hash;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::gauge::Gauge;
use crate::objective::{Objective, Point};
use crate::pass::Detail;
use crate::problem::loss::Loss;
use crate::settings::{Method, Settings};
use huber_scale::HuberScale;
use lbfgs::Lbfgs;

/// Epochs with neither a lower objective nor a lower gap, after which only rounding is left to fight.
const PATIENCE: usize = 50;

pub struct Auto {
    settings: Settings,
    gauge: Gauge,
    point: Point,
    gap: f64,
    lbfgs: Lbfgs,
    /// The step length to try first on a parabola.
    reach: f64,
    lasso: Lasso,
    huber_scale: Option<HuberScale>,
    lowest: [Record; 2],
    /// Epochs that began within `tol`.
    finishing_epochs: usize,
}

impl Auto {
    pub fn new(objective: &mut Objective, settings: &Settings, start: Option<Theta>) -> Result<Self> {
        let (mut gauge, mut point) = Gauge::new(objective, settings)?;
        let is_huber = matches!(objective.loss, Loss::Huber { .. });
        let mut huber_scale = None;
        if start.is_some() || is_huber {
            let theta = start.map_or_else(
                || objective.zero(),
                |start| confined(objective, &gauge, &objective.origin.to_centred(&start)),
            );
            huber_scale = HuberScale::start(objective, &gauge, &theta)?;
            point = if objective.has_constant_curvature() {
                objective.evaluate(theta, None)?
            } else {
                gauge.measure_at(objective, theta)?
            };
        }
        Ok(Self {
            settings: settings.clone(),
            gap: gauge.gap(objective, &point).bound,
            lbfgs: Lbfgs::new(objective.shape.work, &point.theta),
            reach: 1.0,
            lasso: Lasso::default(),
            huber_scale,
            lowest: [Record::NONE; 2],
            finishing_epochs: 0,
            gauge,
            point,
        })
    }

    /// Whether `P^-1 g` is the exact step to the optimum, but for rounding.
    fn is_newton(&self, objective: &Objective) -> bool {
        let is_smooth_parabola = objective.has_constant_curvature() && objective.penalty.l1 == 0.0;
        is_smooth_parabola
            && self.settings.method == Method::Batch
            && matches!(self.gauge.detail(), Detail::Exact | Detail::RowSpace)
    }

    /// Takes a Newton step with no pass to check it, if rounding cannot leave it anywhere near `tol`, and returns the
    /// most that its gap can be. Tiny problems always check: it costs nothing, and gains the last digits.
    fn try_one_step(&mut self, objective: &Objective, tol: f64) -> Option<f64> {
        const WORTH_SAVING: f64 = 2e4;
        let error = (self.is_newton(objective) && objective.shape.work > WORTH_SAVING)
            .then(|| self.gauge.newton_error(objective))??;
        let (step, start) = (self.gauge.solve(&self.point.gradient), self.point.value);
        let least = (1.0 - 10.0 * error) * start - 0.5 * step.dot(&self.point.gradient);
        let gap = error * error * start / least;
        (least > 1e-9 * start && gap < 1e-2 * tol).then(|| {
            self.point.theta.add_scaled(-1.0, &step);
            gap
        })
    }

    fn direction(&self, objective: &Objective, epoch: usize) -> Result<Theta> {
        let Self { gauge, point, settings, .. } = self;
        let solve = |gradient: &Theta| Ok(without_common_shift(gauge.solve(gradient)));
        self.lbfgs.direction(&point.gradient, |gradient| match settings.method {
            Method::Batch if objective.has_constant_curvature() => solve(gradient),
            Method::Batch => self.lbfgs.calibrated(solve, gradient),
            method => {
                let shuffle = settings.shuffle.then(|| hash(settings.seed, epoch as u64));
                svrg::solve(objective, gauge, &point.theta, gradient, method, shuffle).map(without_common_shift)
            }
        })
    }

    /// A lower point, if one can be found.
    fn descend(&mut self, objective: &Objective, epoch: usize) -> Result<Option<Point>> {
        let curvature = self.gauge.next_curvature(objective);
        if objective.penalty.l1 > 0.0 {
            let path = self.lasso.path(objective, &self.gauge, &self.point, &self.lbfgs)?;
            return line_search::backtrack(objective, &self.point, curvature, |length| path.at(length));
        }
        let direction = self.direction(objective, epoch)?;
        if objective.has_constant_curvature() {
            line_search::on_parabola(objective, &self.point, &direction, &mut self.reach)
        } else {
            line_search::backtrack(objective, &self.point, curvature, |length| {
                self.point.theta.plus(length, &direction)
            })
        }
    }

    /// Moves to a lower point, or clears away what may have hidden one. Returns whether neither was possible.
    fn step(&mut self, objective: &Objective, epoch: usize) -> Result<bool> {
        match self.descend(objective, epoch)? {
            Some(mut next) => {
                self.lbfgs.remember(&self.point, &next);
                if next.moments.is_empty() && self.gauge.next_curvature(objective).is_some() {
                    // The curvature was measured at a trial that the line search did not keep.
                    next = objective.evaluate(next.theta, self.gauge.next_curvature(objective))?;
                }
                self.gauge.advance(objective, &mut next)?;
                self.point = next;
            }
            // Old curvature or old lbfgs may be to blame. A stochastic epoch may just have been unlucky.
            None if !self.gauge.is_fresh(objective) => {
                self.point = self.gauge.measure_at(objective, self.point.theta.clone())?
            }
            None => return Ok(!self.lbfgs.forget() && self.settings.method == Method::Batch),
        }
        Ok(false)
    }

    /// Returns whether Huber's `delta` changed, and the objective with it.
    fn follow_huber_scale(&mut self, objective: &mut Objective) -> Result<bool> {
        let Some(scale) = &mut self.huber_scale else { return Ok(false) };
        let rescaled = scale.update(objective, &self.gauge, &self.point.theta)?;
        if rescaled {
            self.point = self.gauge.measure_at(objective, self.point.theta.clone())?;
            self.lowest = [Record::NONE; 2];
        }
        Ok(rescaled)
    }

    /// Updates the gap. Returns whether the gauge changed to another kind of preconditioner on the way.
    fn judge(&mut self, objective: &Objective) -> Result<bool> {
        let detail = self.gauge.detail();
        self.gap = self.gauge.judge(objective, &mut self.point, self.settings.tol.unwrap_or(0.0))?;
        let upgraded = self.gauge.detail() != detail;
        if upgraded {
            // The diagonal's steps were free to wander where the new preconditioner's cannot follow.
            self.point = objective.evaluate(confined(objective, &self.gauge, &self.point.theta), None)?;
            self.gap = self.gauge.gap(objective, &self.point).bound;
            self.lbfgs.forget();
            (self.reach, self.lowest) = (1.0, [Record::NONE; 2]);
        } else if objective.loss == Loss::Logistic && detail == Detail::Exact && self.gauge.is_fresh(objective) {
            // Lbfgs only spoils a step that is Newton's already.
            self.lbfgs.forget();
        }
        Ok(upgraded)
    }
}

impl Descent for Auto {
    fn epoch(&mut self, objective: &mut Objective, loss_curve: &[f64]) -> Result<Epoch> {
        let (seen, tol) = (self.point.value, self.settings.tol);
        let is_finishing = tol.is_some_and(|tol| self.gap <= tol);
        self.finishing_epochs += usize::from(is_finishing);
        if is_finishing && self.is_newton(objective) {
            // One more exact step removes the rounding of the first. It can only help, so it needs no pass.
            self.point.theta.add_scaled(-1.0, &self.gauge.solve(&self.point.gradient));
            return Ok(Epoch { objective: seen, gap: Some(self.gap), settled: true, stalled: false });
        }

        if let Some(gap) = tol.filter(|_| loss_curve.is_empty()).and_then(|tol| self.try_one_step(objective, tol)) {
            return Ok(Epoch { objective: seen, gap: Some(gap), settled: true, stalled: false });
        }

        let stuck = self.step(objective, loss_curve.len())?;
        let rescaled = self.follow_huber_scale(objective)?;
        let upgraded = self.judge(objective)?;
        let age = self.lowest[0].age_after(self.point.value).min(self.lowest[1].age_after(self.gap));
        let has_near_zeros = || self.finishing_epochs < 5 && prox::has_near_zeros(objective, &self.gauge, &self.point);
        Ok(Epoch {
            objective: seen,
            gap: tol.map(|_| self.gap),
            settled: !(rescaled || self.is_newton(objective) || has_near_zeros()),
            stalled: !rescaled && ((stuck && !upgraded) || age >= PATIENCE),
        })
    }

    fn theta(&self, objective: &Objective) -> Theta {
        let mut theta = objective.origin.to_user_units(&self.point.theta);
        // L1 decides the common shift of the classes' coefficients, but nothing decides that of their intercepts.
        let (outputs, total) = (theta.outputs(), theta.intercepts().iter().sum::<f64>());
        (0..outputs).filter(|_| outputs > 1).for_each(|k| *theta.intercept_mut(k) -= total / outputs as f64);
        theta
    }

    fn finish(self: Box<Self>) -> (Option<Gauge>, u64) {
        (Some(self.gauge), 0)
    }
}

/// `given`, without the parts that the data say nothing about: no step would remove them from the answer.
fn confined(objective: &Objective, gauge: &Gauge, given: &Theta) -> Theta {
    let mut theta = given.clone();
    for k in 0..theta.outputs() {
        let part = gauge.part(k);
        theta.coef_mut(k).iter_mut().zip(&part.scale).filter(|(_, scale)| **scale == 0.0).for_each(|(w, _)| *w = 0.0);
        if let Some(basis) = part.basis.as_ref().filter(|_| objective.penalty.l1 == 0.0) {
            basis.confine(&mut theta, k);
        }
        *theta.intercept_mut(k) += simd::dot(&part.mean, given.coef(k)) - simd::dot(&part.mean, theta.coef(k));
    }
    if objective.penalty.l1 == 0.0 { without_common_shift(theta) } else { theta }
}

/// Adding one vector to every class changes no probability, so the classes are kept summing to zero.
fn without_common_shift(mut theta: Theta) -> Theta {
    let outputs = theta.outputs();
    if outputs > 1 {
        let mut total = vec![0.0; theta.columns() + 1];
        (0..outputs).for_each(|k| simd::add_scaled(&mut total, 1.0, theta.padded(k)));
        (0..outputs).for_each(|k| simd::add_scaled(theta.padded_mut(k), -1.0 / outputs as f64, &total));
    }
    theta
}
