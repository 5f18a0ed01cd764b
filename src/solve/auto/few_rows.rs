//! A ridge fit with far more columns than rows, restated with one column for each row.
//!
//! Once each column is scaled so that its ridge is 1, the optimum is a combination of the rows `A`. If `A A' = L L'`, the rows
//! of `L` have the same products, and so the same optimal margins. Unlike a preconditioner, `L` does not depend on the rows'
//! curvature, so it is found once. It only proposes a point: the line search and the verdict see the real rows.

use crate::base::error::{Error, Result, has_room};
use crate::base::simd;
use crate::base::theta::Theta;
use crate::cost;
use crate::data::{Block, Matrix, Pick, Reading, Scratch, runs};
use crate::hessian::Hessian;
use crate::linalg::cholesky::{self, Diagonal};
use crate::linalg::gram::gram_of;
use crate::linalg::{self, Mat};
use crate::objective::Objective;
use crate::pass::{Detail, Source};
use crate::problem::penalty::{Bounds, Strength};
use crate::settings::Settings;
use crate::solve::fit;
use crate::solve::prox::block_in_memory;

/// Centred or repeated rows are dependent. This share of each one's squared length is just above its rounding.
const JITTER: f64 = 1e-13;
/// A verdict by the diagonal rests on the ridge alone, and so needs some more digits than `tol`.
const TOL: f64 = 1e-13;
/// Only rounding or a hopeless fit takes longer, and the ordinary steps carry on from wherever it ends.
const MOST_EPOCHS: usize = 200;

/// Whether the fit can be restated, and that is likely to be quicker than more steps like the `steps` so far.
pub fn is_due(objective: &Objective, hessian: &Hessian, theta: &Theta, steps: usize) -> bool {
    let (shape, problem, scale) = (&objective.data.shape, &objective.problem, &hessian.part(0).scale);
    let (mut moving, by_rows) = ((0..shape.columns).filter(|&j| scale[j] > 0.0), hessian.detail() == Detail::RowSpace);
    let is_cold = || (0..shape.columns).all(|j| scale[j] == 0.0 || theta.coef(0)[j] == 0.0);
    !problem.loss.is_of_residual()
        && (by_rows || (hessian.detail() == Detail::Diagonal && !shape.sparse))
        && cost::few_rows_can_be_restated(shape.counted_rows, moving.clone().count())
        && cost::restating_is_due(shape.counted_rows, shape.columns, steps, is_cold(), by_rows)
        && moving.all(|j| problem.penalty.l2(j) > 0.0)
        && block_in_memory(objective.data).is_some_and(|block| block.x.coded().is_none())
        && has_room(2.0 * (shape.counted_rows * shape.columns) as f64)
}

/// The optimum, but for rounding. `None` if the restated fit has no answer.
pub fn optimum(objective: &Objective, hessian: &Hessian) -> Result<Option<Theta>> {
    let (data, problem, part) = (objective.data, &objective.problem, hessian.part(0));
    let (block, columns) = (block_in_memory(data).expect("it was due"), data.shape.columns);
    let rows: Vec<usize> = (0..block.x.rows()).filter(|&row| block.weight(row) > 0.0).collect();
    let scale_of = |j: usize| if part.scale[j] > 0.0 { problem.penalty.l2(j).sqrt().recip() } else { 0.0 };
    let scale: Vec<f64> = (0..columns).map(scale_of).collect();
    let held: Vec<(usize, f64)> = (0..columns).filter_map(|j| Some((j, problem.penalty.held(j)?))).collect();

    // What the held coefficients add to each margin becomes one more column, held at 1.
    let (count, width) = (rows.len(), rows.len() + usize::from(!held.is_empty()));
    let (mut scaled, mut restated) = (Mat::zeros(columns, count), vec![0.0; count * width]);
    block.with_columns(data.selection.as_ref(), |block| {
        let mut scratch = Scratch::default();
        for run in runs(0..count, block.x.shortest_run()) {
            let tile =
                block.x.tile(Pick::Listed(&rows[run.clone()]), Reading::linear(&data.origin.centre), &mut scratch)?;
            for (in_tile, i) in run.enumerate() {
                let row = scaled.col_as_slice_mut(i);
                tile.for_each_entry(in_tile, |j, value| row[j] += value);
                held.iter().for_each(|&(j, w)| restated[i * width + count] += w * row[j]);
                row.iter_mut().zip(&part.mean).zip(&scale).for_each(|((x, mean), scale)| *x = (*x - mean) * scale);
            }
            data.team.checkpoint()?;
        }
        Ok(())
    })?;
    let products = gram_of(scaled.as_ref(), data.team)?;
    let typical = (0..count).map(|i| products[(i, i)]).sum::<f64>() / count as f64;
    let lower = cholesky::factorise_with_jitter(&products, |i| products[(i, i)].max(typical), JITTER, data.team)?;
    (0..count).for_each(|j| (j..count).for_each(|i| restated[i * width + j] = lower[(i, j)]));

    let y: Vec<f64> = rows.iter().map(|&row| block.y[row]).collect();
    let weights: Option<Vec<f64>> = block.weights.map(|all| rows.iter().map(|&row| all[row]).collect());
    let bounds_of = |j: usize| if j < count { [f64::NEG_INFINITY, f64::INFINITY] } else { [1.0; 2] };
    let settings = Settings {
        loss: problem.loss,
        l2: Some(Strength::PerColumn((0..width).map(|j| f64::from(j < count)).collect())),
        bounds: (width > count).then(|| Bounds::PerColumn((0..width).map(bounds_of).collect())),
        fit_intercept: problem.fit_intercept,
        tol: Some(TOL),
        max_iter: MOST_EPOCHS,
        ..Settings::default()
    };
    let x = Matrix::row_major(&restated, width)?;
    let small = Block::new(&x, &y, weights.as_deref())?;
    let found = match fit(Source::Memory(&small), data.team, &settings, None, None) {
        Ok(fitted) => fitted.data.declared_theta(&fitted.solution.theta),
        Err(error @ (Error::Caller(_) | Error::Abandoned)) => return Err(error),
        // Such as products too large for `f64`, which the ordinary steps never form.
        Err(_) => return Ok(None),
    };

    let mut theta = objective.zero();
    for k in 0..theta.outputs() {
        let mut shares = found.coef(k)[..count].to_vec();
        cholesky::solve_backward(lower.as_ref(), Diagonal::Stored, &mut shares);
        let coef: Vec<f64> = linalg::times(scaled.as_ref(), &shares).iter().zip(&scale).map(|(w, s)| w * s).collect();
        *theta.intercept_mut(k) = found.intercept(k) - simd::dot(&part.mean, &coef);
        theta.coef_mut(k).copy_from_slice(&coef);
        held.iter().for_each(|&(j, w)| theta.coef_mut(k)[j] = w);
    }
    Ok(theta.is_finite().then_some(theta))
}
