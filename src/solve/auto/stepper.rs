//! The three ways to find a lower point.

use super::lbfgs::Lbfgs;
use super::{line_search, svrg};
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
    kind: Kind,
    /// Corrects any kind's move by what earlier epochs learned of the curvature.
    lbfgs: Lbfgs,
    /// The step length to try first on a parabola.
    reach: f64,
}

enum Kind {
    /// L-BFGS from `P^-1`. With an exact `P` and no past moves, that is Newton's method.
    Lbfgs,
    /// L-BFGS from an epoch of small steps on the local quadratic, in the order of a seed or else as the rows come.
    Svrg {
        method: Method,
        seed: Option<u64>,
    },
    ProximalNewton(ProximalNewton),
}

impl Stepper {
    pub fn new(objective: &Objective, method: Method, seed: Option<u64>) -> Self {
        let kind = match method {
            _ if objective.problem.penalty.has_l1() => Kind::ProximalNewton(ProximalNewton::default()),
            Method::Batch => Kind::Lbfgs,
            method => Kind::Svrg { method, seed },
        };
        let (shape, outputs) = (&objective.data.shape, objective.problem.loss.outputs());
        let memory = cost::lbfgs_memory(shape.work, outputs, outputs * simd::padded(shape.columns + 1));
        Self { kind, lbfgs: Lbfgs::new(memory), reach: 1.0 }
    }

    pub fn is_lbfgs(&self) -> bool {
        matches!(self.kind, Kind::Lbfgs)
    }

    /// Forgets the past moves.
    pub fn restart(&mut self) {
        self.lbfgs.forget();
        self.reach = 1.0;
    }

    /// After a failure, returns whether another try could differ: past moves may be to blame, or an unlucky epoch.
    pub fn try_afresh(&mut self) -> bool {
        self.lbfgs.forget() || matches!(self.kind, Kind::Svrg { .. })
    }

    /// A point lower than `from`, if one can be found. It has the curvature that is due, if the first trial was kept.
    pub fn descend(
        &mut self,
        objective: &Objective,
        hessian: &Hessian,
        from: &Point,
        epoch: usize,
    ) -> Result<Option<Point>> {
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
        let lower = match &mut self.kind {
            Kind::Lbfgs if objective.has_constant_curvature() => search(lbfgs.direction(&from.gradient, solve)?)?,
            Kind::Lbfgs => search(lbfgs.direction(&from.gradient, |gradient| lbfgs.calibrated(solve, gradient))?)?,
            Kind::Svrg { method, seed } => search(lbfgs.direction(&from.gradient, |gradient| {
                let shuffle = seed.map(|seed| hash(seed, epoch as u64));
                let solution = svrg::solve(objective, hessian, &from.theta, gradient, *method, shuffle)?;
                Ok(without_common_shift(objective, solution))
            })?)?,
            Kind::ProximalNewton(newton) => {
                let path = newton.path(objective, hessian, from, lbfgs)?;
                line_search::backtrack(objective, from, curvature, |length| path.at(length))?
            }
        };
        Ok(lower.inspect(|lower| self.lbfgs.remember(from, lower)))
    }
}

/// Adding one vector to every class changes no probability, so the classes are kept summing to zero.
pub fn without_common_shift(objective: &Objective, mut theta: Theta) -> Theta {
    let outputs = theta.outputs();
    if objective.problem.loss.describe().is_shift_invariant {
        let mut total = vec![0.0; theta.columns() + 1];
        (0..outputs).for_each(|k| simd::add_scaled(&mut total, 1.0, theta.padded(k)));
        (0..outputs).for_each(|k| simd::add_scaled(theta.padded_mut(k), -1.0 / outputs as f64, &total));
    }
    theta
}
