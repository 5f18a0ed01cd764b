//! A quadratic model of the loss over some of the coefficients and the intercepts, for a proximal Newton step.

use super::active_set::{ActiveSet, Problem};
use super::small_steps;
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
use crate::problem::penalty::Kinks;
use crate::solve::auto::lbfgs::{Lbfgs, STRAIGHT};
use crate::solve::auto::svrg::SmallSteps;

/// A Gram matrix has few digits of a direction that curves this little.
const FAINT: f64 = 1e-11;

/// The column after the last is the intercept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parameter {
    pub output: usize,
    pub column: usize,
}

pub struct LocalModel {
    /// Sorted.
    parameters: Vec<Parameter>,
    /// Their columns, and each output's curvature along those.
    columns: Vec<usize>,
    parts: Vec<Restricted>,
    /// The model's intercepts are those of the columns centred here. Zero outside the model.
    centre: Vec<f64>,
    set: ActiveSet,
    /// Whether its matrix is the true one, so that past moves have nothing to add.
    is_faithful: bool,
}

/// One output's quadratic on the model's columns, as a mean over the rows and about its own mean.
pub struct Restricted {
    pub mass: f64,
    pub mean: Vec<f64>,
    /// The lower triangle.
    gram: Mat<f64>,
}

impl Restricted {
    pub fn at(&self, a: usize, b: usize) -> f64 {
        self.gram[(a.max(b), a.min(b))]
    }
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
        let mut matrix = Mat::zeros(parameters.len(), parameters.len());
        if let [only] = &parts[..] {
            matrix.submatrix_mut(0, 0, columns.len(), columns.len()).copy_from_triangular_lower(&only.gram);
            (columns.len()..parameters.len()).for_each(|intercept| matrix[(intercept, intercept)] = only.mass);
        } else {
            couple(objective, &parameters, &columns, &parts, &mut matrix)?;
        }
        for (a, at) in parameters.iter().enumerate().filter(|(_, at)| at.column < width) {
            matrix[(a, a)] += objective.problem.penalty.l2(at.column);
        }
        let is_exact =
            hessian.part(0).quadratic.is_none() || (hessian.detail() == Detail::Exact && hessian.is_fresh(objective));
        let is_faithful = is_exact && objective.problem.loss.describe().curvature != CurvatureKind::Approximate;
        Ok(Some(Self { parameters, columns, parts, centre, set: ActiveSet::new(matrix), is_faithful }))
    }

    pub fn covers(&self, parameters: &[Parameter]) -> bool {
        parameters.iter().all(|parameter| self.parameters.binary_search(parameter).is_ok())
    }

    /// Its matrix and columns, if that is the true matrix.
    pub fn working_set(&self) -> Option<(&ActiveSet, &[usize])> {
        self.is_faithful.then_some((&self.set, &self.columns))
    }

    /// The minimum of the model plus the kinks, or with `small_steps` the point nearest to where they lead. Also returns
    /// whether that is in doubt, for lack of digits in the matrix.
    pub fn minimise(
        &mut self,
        objective: &Objective,
        hessian: &Hessian,
        point: &Point,
        lbfgs: &Lbfgs,
        small_steps: Option<SmallSteps>,
    ) -> Result<(Theta, bool)> {
        let (penalty, team, from) = (&objective.problem.penalty, objective.data.team, &point.theta);
        let kinks_of = |at: &Parameter| if at.column < from.columns() { penalty.kinks(at.column) } else { Kinks::NONE };
        let kinks: Vec<Kinks> = self.parameters.iter().map(kinks_of).collect();
        // Only the intercepts' moves matter, so they start from zero.
        let start: Vec<f64> =
            self.parameters.iter().map(|at| *from.coef(at.output).get(at.column).unwrap_or(&0.0)).collect();
        let (mut gradient, terms) = (self.of_gradient(&point.gradient), (2.0 * point.value).sqrt());
        let mut corrected = self.corrected(lbfgs);
        let set = corrected.as_mut().unwrap_or(&mut self.set);
        let minimum = set.minimise(&Problem { start: &start, gradient: &gradient, kinks: &kinks, terms }, team)?;
        let (free, mut values) = (set.factor(), minimum.values);
        let is_loose = |&a: &usize| self.parameters[a].column < from.columns() && !kinks[a].is_at(values[a]);
        let is_clear = free.is_clear(set.matrix())
            && free.members().iter().copied().filter(is_loose).count() == (0..start.len()).filter(is_loose).count();
        let mut bases = hessian.parts().iter().flat_map(|part| &part.basis);
        let is_in_doubt = !minimum.is_resolved || (!is_clear && bases.any(|basis| basis.weakest_curvature() < FAINT));
        if let Some(small_steps) = small_steps {
            let (curvature, to) = ((&self.columns[..], &self.parts[..]), self.moved(from, &values, &start));
            let departure = small_steps::departure((objective, hessian, point), small_steps, curvature, &to)?;
            let departure = self.of_step(&departure).expect("small steps move only the model's parameters");
            // The model whose minimum is where the small steps ended, but for the kinks that they passed.
            let set = corrected.as_mut().unwrap_or(&mut self.set);
            set.add_product(&mut gradient, (0..start.len()).map(|a| values[a] - start[a] - departure[a]));
            values = set.minimise(&Problem { start: &values, gradient: &gradient, kinks: &kinks, terms }, team)?.values;
        }
        let mut to = self.moved(from, &values, &start);
        share_among_collinear(objective, hessian, from, &mut to);
        Ok((to, is_in_doubt))
    }

    /// `theta` after the move from `start` to `values`.
    fn moved(&self, theta: &Theta, values: &[f64], start: &[f64]) -> Theta {
        let mut theta = theta.clone();
        for (a, at) in self.parameters.iter().enumerate() {
            if at.column < theta.columns() {
                theta.coef_mut(at.output)[at.column] = values[a];
            }
            *theta.intercept_mut(at.output) -= self.centre.get(at.column).unwrap_or(&-1.0) * (values[a] - start[a]);
        }
        theta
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

    /// The Hessian, made to agree with the latest moves by BFGS updates. `None` if they have nothing to add.
    fn corrected(&self, lbfgs: &Lbfgs) -> Option<ActiveSet> {
        if self.is_faithful || lbfgs.moves().len() == 0 {
            return None;
        }
        let (mut matrix, size) = (self.set.matrix().to_owned(), self.parameters.len());
        for (step, change) in lbfgs.moves().take(cost::bfgs_corrections(size)).rev() {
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
        Some(ActiveSet::new(matrix))
    }
}

/// Fills the lower triangle of the Hessian of several outputs.
fn couple(
    objective: &Objective,
    parameters: &[Parameter],
    columns: &[usize],
    parts: &[Restricted],
    matrix: &mut Mat<f64>,
) -> Result<()> {
    let places: Vec<Option<usize>> = parameters.iter().map(|at| columns.binary_search(&at.column).ok()).collect();
    let curvature = |part: &Restricted, a: usize, b: usize| {
        let shift = |place: Option<usize>| place.map_or(1.0, |place| part.mean[place] - parts[0].mean[place]);
        places[a].zip(places[b]).map_or(0.0, |(j, l)| part.at(j, l)) + part.mass * shift(places[a]) * shift(places[b])
    };
    let total_mass: f64 = parts.iter().map(|part| part.mass).sum();
    let is_shift_invariant = objective.problem.loss.describe().is_shift_invariant;
    for (b, second) in parameters.iter().enumerate() {
        objective.data.team.checkpoint()?;
        for (a, first) in parameters.iter().enumerate().skip(b) {
            let (own, other) = (&parts[first.output], &parts[second.output]);
            matrix[(a, b)] = if first.output == second.output { curvature(own, a, b) } else { 0.0 };
            if is_shift_invariant {
                // Moving all classes together changes nothing, so each class sees a move less the classes' mean move.
                let (own_share, other_share) = (own.mass / total_mass, other.mass / total_mass);
                let of_all: f64 = parts.iter().map(|part| curvature(part, a, b)).sum();
                matrix[(a, b)] += own_share * other_share * of_all
                    - other_share * curvature(own, a, b)
                    - own_share * curvature(other, a, b);
            }
        }
    }
    Ok(())
}

/// An active set leaves one of some collinear columns alone. If none of them has a kink, they share the step as in a
/// smooth fit, which takes the one of least norm.
fn share_among_collinear(objective: &Objective, hessian: &Hessian, from: &Theta, to: &mut Theta) {
    let is_smooth = |j: usize| objective.problem.penalty.kinks(j) == Kinks::NONE;
    for k in (0..to.outputs()).filter(|_| (0..from.columns()).any(is_smooth)) {
        let Some(basis) = &hessian.part(k).basis else { continue };
        let collinear: Vec<usize> = basis.left_out().iter().enumerate().filter(|own| *own.1).map(|own| own.0).collect();
        if collinear.is_empty() || !collinear.iter().all(|&j| is_smooth(j)) {
            continue;
        }
        let mut step = to.plus(-1.0, from);
        basis.confine(&mut step, k);
        for j in collinear {
            let shared = from.coef(k)[j] + step.coef(k)[j];
            *to.intercept_mut(k) +=
                hessian.part(k).mean[j] * (std::mem::replace(&mut to.coef_mut(k)[j], shared) - shared);
        }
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
