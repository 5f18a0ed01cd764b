//! SGD and mini-batch steps under kinks.
//!
//! One row cannot tell which of many correlated coefficients belong at a kink, so the model says that, and has the free ones
//! make up for those that go there. The rest of the move, down the free ones' own slopes, is an epoch of small steps in
//! coordinates where their columns are white.

use super::factor::Factor;
use super::local_model::Restricted;
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::hessian::Hessian;
use crate::linalg::{Mat, cholesky};
use crate::objective::Objective;
use crate::solve::auto::coordinates::Coordinates;
use crate::solve::auto::svrg::SmallSteps;

/// How much further the small steps go from `point` than the model does on its way `to` its minimum. It has these
/// `columns`, and each output's curvature along them is one of the `parts`.
pub fn departure(
    (objective, hessian, point): (&Objective, &Hessian, &Point),
    small_steps: SmallSteps,
    (columns, parts): (&[usize], &[Restricted]),
    to: &Theta,
) -> Result<Theta> {
    let (penalty, mut systems) = (&objective.problem.penalty, vec![]);
    let (mut steepest, mut modelled) = (point.gradient.clone(), to.zeros_like());
    for (k, part) in parts.iter().enumerate() {
        let is_free = |j: usize| !penalty.kinks(j).is_at(to.coef(k)[j]) && hessian.part(k).scale[j] > 0.0;
        let free: Vec<usize> = (0..columns.len()).filter(|&a| is_free(columns[a])).collect();
        let ridge = |a: usize, b: usize| if a == b { penalty.l2(columns[free[a]]) } else { 0.0 };
        let matrix = Mat::from_fn(free.len(), free.len(), |a, b| part.at(free[a], free[b]) + ridge(a, b));
        let (mut factor, mut mean, mut moving) = (Factor::empty(), vec![0.0; to.columns()], vec![]);
        factor.extend(matrix.as_ref(), &Vec::from_iter(0..free.len()), objective.data.team)?;
        for (j, own_mean) in factor.members().iter().map(|&a| (columns[free[a]], part.mean[free[a]])) {
            steepest.coef_mut(k)[j] += penalty.l1(j).copysign(to.coef(k)[j]);
            mean[j] = own_mean;
            moving.push(j as u32);
        }
        let basis = cholesky::inverse_transposed(factor.lower());
        let system = Coordinates::of_columns(hessian.part(k), part.mass, mean, moving, basis);
        let (coef, intercept) = system.leave(&system.step_for(steepest.coef(k).to_vec(), steepest.intercept(k)));
        modelled.coef_mut(k).copy_from_slice(&coef);
        *modelled.intercept_mut(k) = intercept;
        systems.push(system);
    }
    Ok(modelled.plus(-1.0, &small_steps.solve_in(objective, &systems, &point.theta, &steepest)?))
}
