//! The batch method's direction under an L1 penalty, which must be able to land on exact zeros.
//!
//! Each step minimises the penalty plus a quadratic model of the loss (proximal Newton), over the parameters that are in
//! use or eager to be. While those are too many for a matrix, it follows L-BFGS on the diagonal (OWL-QN).

mod local_model;
mod working_set;

use super::auto::lbfgs::Lbfgs;
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::hessian::Hessian;
use crate::objective::Objective;
use local_model::{LocalModel, Parameter};

#[derive(Default)]
pub struct ProximalNewton {
    /// The last model. Least squares can use it again.
    model: Option<LocalModel>,
    epochs_without_model: usize,
}

/// A line from the present point, bent so that no coefficient leaves its side of zero.
pub struct Path<'a> {
    from: &'a Theta,
    direction: Theta,
    /// A value whose sign each coefficient must keep. `None` if they may cross.
    sides: Option<Theta>,
    hessian: &'a Hessian,
}

impl Path<'_> {
    pub fn at(&self, length: f64) -> Theta {
        let mut theta = self.from.plus(length, &self.direction);
        let Some(sides) = &self.sides else { return theta };
        for k in 0..theta.outputs() {
            let mut removed = 0.0;
            for ((w, side), mean) in theta.coef_mut(k).iter_mut().zip(sides.coef(k)).zip(&self.hessian.part(k).mean) {
                if *side == 0.0 || w.is_sign_negative() != side.is_sign_negative() {
                    removed += std::mem::take(w) * mean;
                }
            }
            *theta.intercept_mut(k) += removed;
        }
        theta
    }
}

impl ProximalNewton {
    pub fn path<'a>(
        &mut self,
        objective: &Objective,
        hessian: &'a Hessian,
        point: &'a Point,
        lbfgs: &Lbfgs,
    ) -> Result<Path<'a>> {
        let smooth: Vec<Vec<f64>> =
            (0..point.theta.outputs()).map(|k| hessian.part(k).centred(&point.gradient, k)).collect();
        let (parameters, needed) = parameters_that_matter(objective, hessian, &point.theta, &smooth);
        let is_reusable =
            |model: &LocalModel| objective.has_constant_curvature() && model.covers(&parameters[..needed]);
        let mut model = self.model.take().filter(is_reusable);
        let (size, work) = (parameters.len(), objective.data.shape.work);
        if model.is_none() && cost::working_set_is_affordable(size, work, self.epochs_without_model) {
            model = LocalModel::measure(objective, hessian, &point.theta, parameters)?;
        }
        let Some(model) = model else {
            self.epochs_without_model += 1;
            return by_diagonal(objective, hessian, point, lbfgs, &smooth);
        };
        let direction = self.model.insert(model).step(objective, point, lbfgs)?;
        Ok(Path { from: &point.theta, direction, sides: None, hessian })
    }
}

fn by_diagonal<'a>(
    objective: &Objective,
    hessian: &'a Hessian,
    point: &'a Point,
    lbfgs: &Lbfgs,
    smooth: &[Vec<f64>],
) -> Result<Path<'a>> {
    // The slope with L1 included, and the side of zero where each coefficient is or wants to be.
    let (mut steepest, mut sides) = (point.gradient.clone(), point.theta.clone());
    for (k, smooth) in smooth.iter().enumerate() {
        for (j, side) in sides.coef_mut(k).iter_mut().enumerate() {
            let slope = objective.problem.penalty.least_subgradient(j, *side, smooth[j]);
            steepest.coef_mut(k)[j] += slope - smooth[j];
            *side = if *side == 0.0 { -slope } else { *side };
        }
    }
    let solve = |gradient: &Theta| {
        let mut solution = gradient.zeros_like();
        for (k, part) in (0..smooth.len()).map(|k| (k, hessian.part(k))) {
            let mut coef = part.centred(gradient, k);
            for ((value, scale), &side) in coef.iter_mut().zip(&part.scale).zip(sides.coef(k)) {
                *value = if side == 0.0 { 0.0 } else { *value * scale * scale };
            }
            part.complete(&coef, gradient, k, &mut solution);
        }
        Ok(solution)
    };
    let direction = lbfgs.direction(&steepest, |gradient| lbfgs.calibrated(solve, gradient))?;
    Ok(Path { from: &point.theta, direction, sides: Some(sides), hessian })
}

/// The coefficients in use, then those most eager to enter; and how many of them are in use or do want to enter.
fn parameters_that_matter(
    objective: &Objective,
    hessian: &Hessian,
    theta: &Theta,
    smooth: &[Vec<f64>],
) -> (Vec<Parameter>, usize) {
    let mut ranked = vec![];
    for (output, smooth) in smooth.iter().enumerate() {
        for (column, &scale) in hessian.part(output).scale.iter().enumerate().filter(|(_, scale)| **scale > 0.0) {
            let is_in_use = theta.coef(output)[column] != 0.0;
            let eagerness = if is_in_use {
                f64::INFINITY
            } else {
                (smooth[column].abs() - objective.problem.penalty.l1(column)) * scale
            };
            ranked.push((eagerness, Parameter { output, column }));
        }
    }
    let count = |least: f64| ranked.iter().filter(|(eagerness, _)| *eagerness >= least).count();
    let (in_use, wanting) = (count(f64::INFINITY), count(f64::MIN_POSITIVE));
    let size = cost::working_set(ranked.len(), in_use, wanting, hessian.part(0).quadratic.is_some());
    let most_eager_first = |a: &(f64, Parameter), b: &(f64, Parameter)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if size < ranked.len() {
        ranked.select_nth_unstable_by(size, most_eager_first);
        ranked.truncate(size);
    }
    if size <= cost::LARGEST_WORKING_SET {
        ranked.sort_by(most_eager_first);
    }
    (ranked.into_iter().map(|(_, parameter)| parameter).collect(), wanting.min(size))
}

/// Whether a coefficient that is not zero would be, after a step along it alone.
pub fn has_near_zeros(objective: &Objective, hessian: &Hessian, point: &Point) -> bool {
    let penalty = &objective.problem.penalty;
    penalty.has_l1()
        && (0..point.theta.outputs()).any(|k| {
            let part = hessian.part(k);
            let mut columns =
                point.theta.coef(k).iter().zip(part.centred(&point.gradient, k)).zip(&part.scale).enumerate();
            columns.any(|(j, ((&w, slope), scale))| w != 0.0 && (w / (scale * scale) - slope).abs() <= penalty.l1(j))
        })
}
