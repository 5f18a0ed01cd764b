//! Steps that need no model. The coefficients that kinks hold stay where they are, and the others take a smooth step, each
//! as far as its next kink. On a diagonal that is OWL-QN, and with a matrix the projected Newton method.

use super::line::Line;
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::hessian::{Hessian, Preconditioner};
use crate::objective::Objective;
use crate::problem::Problem;
use crate::problem::loss::CurvatureKind;
use crate::problem::penalty::{Bounds, Penalty, Strength, Stretch, UNBOUNDED};
use crate::solve::auto::lbfgs::Lbfgs;
use crate::solve::auto::svrg::SmallSteps;

pub struct Face<'a> {
    objective: &'a Objective<'a>,
    hessian: &'a Hessian,
    point: &'a Point,
    /// The gradient with L1 included.
    steepest: Theta,
    /// Output by output. That of a held coefficient is a single point.
    stretches: Vec<Stretch>,
}

/// Preconditioners of the fit's own kind, each beside which columns it takes as held.
pub type FaceHessians = Vec<(Vec<bool>, Hessian)>;

impl<'a> Face<'a> {
    pub fn new(objective: &'a Objective<'a>, hessian: &'a Hessian, point: &'a Point) -> Self {
        let (mut steepest, mut stretches) = (point.gradient.clone(), vec![]);
        for k in 0..point.theta.outputs() {
            let (part, coef) = (hessian.part(k), point.theta.coef(k));
            for (j, smooth) in part.centred(&point.gradient, k).into_iter().enumerate() {
                let (kinks, w) = (objective.problem.penalty.kinks(j), coef[j]);
                let is_held = part.scale[j] == 0.0 || (kinks.is_at(w) && kinks.eagerness(w, smooth) <= 0.0);
                let stretch =
                    if is_held { Stretch { lower: w, upper: w, slope: -smooth } } else { kinks.stretch(w, smooth) };
                steepest.coef_mut(k)[j] += stretch.slope;
                stretches.push(stretch);
            }
        }
        Self { objective, hessian, point, steepest, stretches }
    }

    pub fn by_diagonal(self, lbfgs: &Lbfgs, small_steps: Option<SmallSteps>) -> Result<Line<'a>> {
        let of_output = |(k, stretches): (usize, &[Stretch])| {
            let part = self.hessian.part(k);
            let scale = part.scale.iter().zip(stretches).map(|(&scale, own)| if own.is_point() { 0.0 } else { scale });
            let (mean, diagonal, scale) = (part.mean.clone(), part.diagonal.clone(), scale.collect());
            Preconditioner { mass: part.mass, mean, diagonal, scale, basis: None, by_levels: None, quadratic: None }
        };
        let parts: Vec<_> = self.stretches.chunks_exact(self.steepest.columns()).enumerate().map(of_output).collect();
        let direction = self.direction(&Vec::from_iter(&parts), lbfgs, small_steps)?;
        Ok(self.line(direction, 0.0))
    }

    /// Measures a preconditioner for each output's face, unless one that is `known` still suits.
    pub fn by_matrix(
        self,
        known: &mut FaceHessians,
        lbfgs: &Lbfgs,
        small_steps: Option<SmallSteps>,
    ) -> Result<Line<'a>> {
        let Self { objective, hessian, point, .. } = self;
        let by_output = || self.stretches.chunks_exact(point.theta.columns());
        let faces: Vec<Vec<bool>> =
            by_output().map(|own| own.iter().map(|stretch| stretch.is_point()).collect()).collect();
        known.retain(|(is_held, _)| objective.has_constant_curvature() && faces.contains(is_held));
        for (k, (is_held, stretches)) in faces.iter().zip(by_output()).enumerate() {
            let part = hessian.part(k);
            let holds_no_more = is_held.iter().zip(&part.scale).all(|(&is_held, &scale)| !is_held || scale == 0.0);
            let needs_its_own = !holds_no_more || (part.basis.is_none() && part.by_levels.is_none());
            if needs_its_own && !known.iter().any(|(other, _)| other == is_held) {
                known.push((is_held.clone(), hessian.of_another(&self.smooth(stretches), point.theta.clone())?.0));
            }
        }
        let of_output = |k: usize| known.iter().find(|own| own.0 == faces[k]).map_or(hessian, |own| &own.1).part(k);
        let parts: Vec<&Preconditioner> = (0..faces.len()).map(of_output).collect();
        let is_newton =
            small_steps.is_none() && objective.problem.loss.describe().curvature != CurvatureKind::Approximate;
        let no_moves = Lbfgs::new(1);
        let direction = self.direction(&parts, if is_newton { &no_moves } else { lbfgs }, small_steps)?;
        // Correlated columns can make any bend lead uphill. Up to the first one the step is sure to gain.
        let moves = direction.all_coef().into_iter().zip(point.theta.all_coef()).zip(&self.stretches);
        let lengths = moves.map(|((step, w), stretch)| (stretch.end(step) - w) / step);
        let first_bend = lengths.filter(|&length| length > 0.0).fold(f64::INFINITY, f64::min);
        Ok(self.line(direction, if first_bend < 1.0 { first_bend * (1.0 + 4.0 * f64::EPSILON) } else { 0.0 }))
    }

    /// An objective with the curvature of this one, whose only bounds are the held coefficients'.
    fn smooth(&self, stretches: &[Stretch]) -> Objective<'a> {
        let problem = &self.objective.problem;
        let bounds = stretches.iter().map(|own| if own.is_point() { [own.lower; 2] } else { UNBOUNDED });
        let penalty = Penalty::new(Strength::ZERO, problem.penalty.ridge().clone());
        let penalty = penalty.within(Some(Bounds::PerColumn(bounds.collect())));
        Objective::new(self.objective.data, Problem { penalty, ..problem.clone() })
    }

    fn direction(&self, parts: &[&Preconditioner], lbfgs: &Lbfgs, small_steps: Option<SmallSteps>) -> Result<Theta> {
        let solve = |gradient: &Theta| {
            let mut solution = gradient.zeros_like();
            parts.iter().enumerate().for_each(|(k, part)| part.solve(gradient, k, &mut solution));
            Ok(solution)
        };
        lbfgs.direction(&self.steepest, |gradient| match small_steps {
            Some(steps) => steps.solve(self.objective, parts.iter().copied(), &self.point.theta, gradient),
            None => lbfgs.calibrated(solve, gradient),
        })
    }

    fn line(self, direction: Theta, landmark: f64) -> Line<'a> {
        Line::Bent { from: &self.point.theta, direction, stretches: self.stretches, landmark, hessian: self.hessian }
    }
}
