//! A quadratic model of the loss over some of the coefficients and the intercepts, for a proximal Newton step.

use super::working_set;
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::cost::{self, MOST_VALUES_FOR_CLASSES};
use crate::dataset::Point;
use crate::hessian::Hessian;
use crate::linalg::{self, Mat, MatRef};
use crate::objective::Objective;
use crate::pass::{Curvature, Detail, Quadratic};
use crate::problem::loss::CurvatureKind;
use crate::solve::auto::lbfgs::{Lbfgs, STRAIGHT};

/// The column after the last is the intercept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parameter {
    pub output: usize,
    pub column: usize,
}

pub struct LocalModel {
    /// Sorted.
    parameters: Vec<Parameter>,
    /// The model's intercepts are those of the columns centred here. Zero outside the model.
    centre: Vec<f64>,
    matrix: Mat<f64>,
    /// Whether `matrix` is the true one, so that past moves have nothing to add.
    is_faithful: bool,
}

/// One output's quadratic on the model's columns, as a mean over the rows and about its own mean.
struct Restricted {
    mass: f64,
    mean: Vec<f64>,
    /// The lower triangle.
    gram: Mat<f64>,
}

impl LocalModel {
    /// `None` if the outputs' matrices would be too large.
    pub fn measure(
        objective: &Objective,
        hessian: &Hessian,
        theta: &Theta,
        mut parameters: Vec<Parameter>,
    ) -> Result<Option<Self>> {
        let (width, outputs) = (theta.columns(), theta.outputs());
        let mut columns: Vec<usize> = parameters.iter().map(|parameter| parameter.column).collect();
        columns.sort_unstable();
        columns.dedup();
        if outputs * columns.len().pow(2) > MOST_VALUES_FOR_CLASSES {
            return Ok(None);
        }
        let parts = restrict(objective, hessian, theta, &columns)?;
        parameters.extend(
            (0..outputs).filter(|_| objective.problem.fit_intercept).map(|output| Parameter { output, column: width }),
        );
        parameters.sort_unstable();

        let mut centre = vec![0.0; width];
        columns.iter().zip(&parts[0].mean).for_each(|(&j, &mean)| centre[j] = mean);
        let places: Vec<Option<usize>> =
            parameters.iter().map(|parameter| columns.binary_search(&parameter.column).ok()).collect();
        let curvature = |part: &Restricted, a: usize, b: usize| {
            let shift = |place: Option<usize>| place.map_or(1.0, |place| part.mean[place] - parts[0].mean[place]);
            places[a].zip(places[b]).map_or(0.0, |(j, l)| part.gram[(j.max(l), j.min(l))])
                + part.mass * shift(places[a]) * shift(places[b])
        };
        let total_mass: f64 = parts.iter().map(|part| part.mass).sum();
        let mut matrix = Mat::zeros(parameters.len(), parameters.len());
        for (b, second) in parameters.iter().enumerate() {
            objective.data.team.checkpoint()?;
            for (a, first) in parameters.iter().enumerate().skip(b) {
                let (own, other) = (&parts[first.output], &parts[second.output]);
                matrix[(a, b)] = if first.output == second.output { curvature(own, a, b) } else { 0.0 };
                if objective.problem.loss.describe().is_shift_invariant {
                    // Moving all classes together changes nothing, so each class sees a move less the classes' mean move.
                    let (own_share, other_share) = (own.mass / total_mass, other.mass / total_mass);
                    let of_all: f64 = parts.iter().map(|part| curvature(part, a, b)).sum();
                    matrix[(a, b)] += own_share * other_share * of_all
                        - other_share * curvature(own, a, b)
                        - own_share * curvature(other, a, b);
                }
            }
            matrix[(b, b)] += if second.column < width { objective.problem.penalty.l2(second.column) } else { 0.0 };
        }
        linalg::mirror(&mut matrix);
        let is_exact =
            hessian.part(0).quadratic.is_none() || (hessian.detail() == Detail::Exact && hessian.is_fresh(objective));
        let is_faithful = is_exact && objective.problem.loss.describe().curvature != CurvatureKind::Approximate;
        Ok(Some(Self { parameters, centre, matrix, is_faithful }))
    }

    pub fn covers(&self, parameters: &[Parameter]) -> bool {
        parameters.iter().all(|parameter| self.parameters.binary_search(parameter).is_ok())
    }

    /// The move to the minimum of the model plus the L1 penalty.
    pub fn step(&self, objective: &Objective, point: &Point, lbfgs: &Lbfgs) -> Result<Theta> {
        let width = self.centre.len();
        let l1: Vec<f64> = self
            .parameters
            .iter()
            .map(|at| if at.column < width { objective.problem.penalty.l1(at.column) } else { 0.0 })
            .collect();
        // Only the intercepts' moves matter, so they start from zero.
        let start: Vec<f64> =
            self.parameters.iter().map(|at| *point.theta.coef(at.output).get(at.column).unwrap_or(&0.0)).collect();
        let minimiser = working_set::minimise(
            self.corrected(lbfgs),
            &start,
            &self.of_gradient(&point.gradient),
            &l1,
            objective.data.team,
        )?;

        let mut step = point.theta.zeros_like();
        for (a, at) in self.parameters.iter().enumerate() {
            step.padded_mut(at.output)[at.column] = minimiser[a] - start[a];
        }
        (0..step.outputs()).for_each(|k| *step.intercept_mut(k) -= simd::dot(&self.centre, step.coef(k)));
        Ok(step)
    }

    fn of_gradient(&self, gradient: &Theta) -> Vec<f64> {
        let centred = |at: &Parameter| {
            gradient.padded(at.output)[at.column]
                - self.centre.get(at.column).unwrap_or(&0.0) * gradient.intercept(at.output)
        };
        self.parameters.iter().map(centred).collect()
    }

    /// `None` if the step moved a coefficient that is not in the model.
    fn of_step(&self, step: &Theta) -> Option<Vec<f64>> {
        let value_of = |at: &Parameter| step.padded(at.output)[at.column];
        let moved = |values: &mut dyn Iterator<Item = f64>| values.filter(|&value| value != 0.0).count();
        let centred = |at: &Parameter| {
            value_of(at)
                + if at.column < self.centre.len() { 0.0 } else { simd::dot(&self.centre, step.coef(at.output)) }
        };
        let is_inside = moved(&mut self.parameters.iter().map(value_of)) == moved(&mut step.values().iter().copied());
        is_inside.then(|| self.parameters.iter().map(centred).collect())
    }

    /// The Hessian, made to agree with the latest moves by BFGS updates.
    fn corrected(&self, lbfgs: &Lbfgs) -> Mat<f64> {
        let (mut matrix, size) = (self.matrix.clone(), self.parameters.len());
        let affordable = if self.is_faithful { 0 } else { cost::bfgs_corrections(size) };
        for (step, change) in lbfgs.moves().take(affordable).rev() {
            let (Some(step), change) = (self.of_step(step), self.of_gradient(change)) else { continue };
            let predicted = linalg::times(matrix.as_ref(), &step);
            let (modelled, found) = (simd::dot(&predicted, &step), simd::dot(&change, &step));
            if modelled > 0.0 && found > STRAIGHT * modelled {
                for (vector, factor) in [(&predicted, -1.0 / modelled), (&change, 1.0 / found)] {
                    let column = MatRef::from_column_major_slice(vector, size, 1);
                    linalg::add_product(matrix.as_mut(), factor, column, column.transpose());
                }
            }
        }
        matrix
    }
}

/// From the preconditioner if it has kept its matrices, and otherwise from a pass.
fn restrict(objective: &Objective, hessian: &Hessian, theta: &Theta, columns: &[usize]) -> Result<Vec<Restricted>> {
    let weight = objective.data.shape.weight;
    let restricted = |quadratic: &Quadratic, places: &[usize]| {
        let mean = quadratic.means_and_variances(objective.problem.fit_intercept).0;
        let mut is_kept = vec![0.0; mean.len()];
        places.iter().for_each(|&j| is_kept[j] = 1.0);
        let gram = quadratic.scaled_gram(&mean, weight, &is_kept);
        Restricted { mass: quadratic.mass / weight, mean: places.iter().map(|&j| mean[j]).collect(), gram }
    };
    let of_part = |k: usize| Some(restricted(hessian.part(k).quadratic.as_deref()?, columns));
    if let Some(parts) = (0..theta.outputs()).map(of_part).collect() {
        return Ok(parts);
    }
    // A pass needs a column to measure, even if the model has none.
    let selected = columns.iter().chain([&0]).take(columns.len().max(1)).map(|&j| j as u32).collect();
    let curvature = Curvature { columns: Some(selected), ..Curvature::new(Detail::Exact) };
    let (point, places) = (objective.evaluate(theta.clone(), Some(curvature))?, Vec::from_iter(0..columns.len()));
    Ok(point.quadratics.iter().map(|quadratic| restricted(quadratic, &places)).collect())
}
