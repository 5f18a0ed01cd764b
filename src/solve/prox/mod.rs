//! The batch method's direction under an L1 penalty, which must be able to land on exact zeros.
//!
//! Each step minimises the penalty plus a quadratic model of the loss (proximal Newton), over the parameters that are in
//! use or eager to be. While those are too many for a matrix, it follows lbfgs and the diagonal (OWL-QN).

mod local_model;
mod working_set;

use super::auto::lbfgs::Lbfgs;
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::gauge::{Gauge, steepest_slope};
use crate::objective::{Objective, Point};
use local_model::{LocalModel, Parameter};

const MOST_PARAMETERS: usize = 4096;
const FEW_PARAMETERS: usize = 256;

#[derive(Default)]
pub struct Lasso {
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
    gauge: &'a Gauge,
}

impl Path<'_> {
    pub fn at(&self, length: f64) -> Theta {
        let mut theta = self.from.plus(length, &self.direction);
        let Some(sides) = &self.sides else { return theta };
        for k in 0..theta.outputs() {
            let mut removed = 0.0;
            for ((w, side), mean) in theta.coef_mut(k).iter_mut().zip(sides.coef(k)).zip(&self.gauge.part(k).mean) {
                if *side == 0.0 || w.is_sign_negative() != side.is_sign_negative() {
                    removed += std::mem::take(w) * mean;
                }
            }
            *theta.intercept_mut(k) += removed;
        }
        theta
    }
}

impl Lasso {
    pub fn path<'a>(
        &mut self,
        objective: &Objective,
        gauge: &'a Gauge,
        point: &'a Point,
        lbfgs: &Lbfgs,
    ) -> Result<Path<'a>> {
        let smooth: Vec<Vec<f64>> =
            (0..point.theta.outputs()).map(|k| gauge.part(k).centred(&point.gradient, k)).collect();
        let (parameters, needed) = parameters_that_matter(objective, gauge, &point.theta, &smooth);
        let is_reusable =
            |model: &LocalModel| objective.has_constant_curvature() && model.covers(&parameters[..needed]);
        let mut model = self.model.take().filter(is_reusable);
        // A model is worth a few hundred passes at first, and more the longer the diagonal has taken.
        let budget = (300.0 * objective.shape.work).max(2e9) * (1.0 + self.epochs_without_model as f64 / 4.0);
        if model.is_none() && parameters.len() <= MOST_PARAMETERS && (parameters.len() as f64).powi(3) <= budget {
            model = LocalModel::measure(objective, gauge, &point.theta, parameters)?;
        }
        let Some(model) = model else {
            self.epochs_without_model += 1;
            return by_diagonal(objective, gauge, point, lbfgs, &smooth);
        };
        let direction = self.model.insert(model).step(objective, point, lbfgs)?;
        Ok(Path { from: &point.theta, direction, sides: None, gauge })
    }
}

fn by_diagonal<'a>(
    objective: &Objective,
    gauge: &'a Gauge,
    point: &'a Point,
    lbfgs: &Lbfgs,
    smooth: &[Vec<f64>],
) -> Result<Path<'a>> {
    // The slope with L1 included, and the side of zero where each coefficient is or wants to be.
    let (mut steepest, mut sides) = (point.gradient.clone(), point.theta.clone());
    for (k, smooth) in smooth.iter().enumerate() {
        for (j, side) in sides.coef_mut(k).iter_mut().enumerate() {
            let slope = steepest_slope(smooth[j], *side, objective.penalty.l1);
            steepest.coef_mut(k)[j] += slope - smooth[j];
            *side = if *side == 0.0 { -slope } else { *side };
        }
    }
    let solve = |gradient: &Theta| {
        let mut solution = gradient.zeros_like();
        for (k, part) in (0..smooth.len()).map(|k| (k, gauge.part(k))) {
            let mut coef = part.centred(gradient, k);
            for ((value, scale), &side) in coef.iter_mut().zip(&part.scale).zip(sides.coef(k)) {
                *value = if side == 0.0 { 0.0 } else { *value * scale * scale };
            }
            part.complete(&coef, gradient, k, &mut solution);
        }
        Ok(solution)
    };
    let direction = lbfgs.direction(&steepest, |gradient| lbfgs.calibrated(solve, gradient))?;
    Ok(Path { from: &point.theta, direction, sides: Some(sides), gauge })
}

/// The coefficients in use, then those most eager to enter; and how many of them are in use or do want to enter.
fn parameters_that_matter(
    objective: &Objective,
    gauge: &Gauge,
    theta: &Theta,
    smooth: &[Vec<f64>],
) -> (Vec<Parameter>, usize) {
    let mut ranked = vec![];
    for (output, smooth) in smooth.iter().enumerate() {
        for (column, &scale) in gauge.part(output).scale.iter().enumerate().filter(|(_, scale)| **scale > 0.0) {
            let is_in_use = theta.coef(output)[column] != 0.0;
            let eagerness =
                if is_in_use { f64::INFINITY } else { (smooth[column].abs() - objective.penalty.l1) * scale };
            ranked.push((eagerness, Parameter { output, column }));
        }
    }
    let count = |least: f64| ranked.iter().filter(|(eagerness, _)| *eagerness >= least).count();
    let (in_use, wanting) = (count(f64::INFINITY), count(f64::MIN_POSITIVE));
    // With a matrix already measured, a wider model costs no pass. Without one, the set may double each time.
    let has_matrix = gauge.part(0).gram.is_some() && ranked.len() <= 4 * FEW_PARAMETERS;
    let size = if has_matrix {
        ranked.len()
    } else {
        (2 * in_use).min(wanting + in_use / 8 + 32).max(FEW_PARAMETERS).min(ranked.len())
    };
    let most_eager_first = |a: &(f64, Parameter), b: &(f64, Parameter)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if size < ranked.len() {
        ranked.select_nth_unstable_by(size, most_eager_first);
        ranked.truncate(size);
    }
    if size <= MOST_PARAMETERS {
        ranked.sort_by(most_eager_first);
    }
    (ranked.into_iter().map(|(_, parameter)| parameter).collect(), wanting.min(size))
}

/// Whether a coefficient that is not zero would be, after a step along it alone.
pub fn has_near_zeros(objective: &Objective, gauge: &Gauge, point: &Point) -> bool {
    let l1 = objective.penalty.l1;
    l1 > 0.0
        && (0..point.theta.outputs()).any(|k| {
            let part = gauge.part(k);
            let mut columns = point.theta.coef(k).iter().zip(part.centred(&point.gradient, k)).zip(&part.scale);
            columns.any(|((&w, slope), scale)| w != 0.0 && (w / (scale * scale) - slope).abs() <= l1)
        })
}
