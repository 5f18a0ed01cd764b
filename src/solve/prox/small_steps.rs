//! SGD and mini-batch steps under kinks.
//!
//! One row cannot tell which of many correlated coefficients belong at a kink, so the model says that. An epoch of small steps
//! then moves the others, in coordinates where their columns are white.

use super::factor::Factor;
use super::local_model::Restricted;
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::data::runs;
use crate::hessian::Hessian;
use crate::linalg::{self, Mat, cholesky};
use crate::objective::Objective;
use crate::solve::auto::coordinates::Coordinates;
use crate::solve::auto::svrg::SmallSteps;

/// Where the small steps end, less where the model's `step` does. `free` has each output's free columns, by their places
/// among the model's `columns`, whose curvature is in `parts`.
pub fn departure(
    (objective, hessian, theta): (&Objective, &Hessian, &Theta),
    small_steps: SmallSteps,
    (columns, parts): (&[usize], &[Restricted]),
    free: &[Vec<usize>],
    step: &Theta,
) -> Result<Theta> {
    const BLOCK: usize = 96;
    let (mut systems, mut free_step, mut downhill) = (vec![], step.zeros_like(), step.zeros_like());
    for (k, (part, free)) in parts.iter().zip(free).enumerate() {
        let ridge = |a: usize, b: usize| if a == b { objective.problem.penalty.l2(columns[free[a]]) } else { 0.0 };
        let matrix = Mat::from_fn(free.len(), free.len(), |a, b| part.at(free[a], free[b]) + ridge(a, b));
        let mut factor = Factor::empty();
        for block in runs(0..free.len(), BLOCK) {
            factor.extend(matrix.as_ref(), &Vec::from_iter(block));
            objective.data.team.checkpoint()?;
        }
        // The slope that the free coefficients feel, once the others have gone to their kinks.
        let mut moves = vec![0.0; free.len()];
        factor.members().iter().for_each(|&a| moves[a] = step.coef(k)[columns[free[a]]]);
        let level =
            step.intercept(k) + columns.iter().zip(&part.mean).map(|(&j, mean)| mean * step.coef(k)[j]).sum::<f64>();
        let (slopes, mut mean) = (linalg::times(matrix.as_ref(), &moves), vec![0.0; step.columns()]);
        for &a in factor.members() {
            let j = columns[free[a]];
            mean[j] = part.mean[free[a]];
            (free_step.coef_mut(k)[j], downhill.coef_mut(k)[j]) = (moves[a], slopes[a] + mean[j] * part.mass * level);
        }
        *free_step.intercept_mut(k) = level - simd::dot(&mean, free_step.coef(k));
        *downhill.intercept_mut(k) = part.mass * level;
        let moving = factor.members().iter().map(|&a| columns[free[a]] as u32).collect();
        let basis = cholesky::inverse_transposed(factor.lower());
        systems.push(Coordinates::of_columns(hessian.part(k), part.mass, mean, moving, basis));
    }
    Ok(small_steps.solve_in(objective, &systems, theta, &downhill)?.plus(-1.0, &free_step))
}
