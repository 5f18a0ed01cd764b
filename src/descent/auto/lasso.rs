//! The batch method's direction under an L1 penalty, which must be able to land on exact zeros.
//!
//! While the signs of the coefficients are still changing, the step minimises the penalty plus a quadratic model of
//! the loss (proximal Newton). Once they hold, the objective is smooth and momentum takes over. Wide data get the model
//! on the columns that matter, and if even those are too many, only momentum and the diagonal (OWL-QN).

use super::momentum::Momentum;
use super::working_set::WorkingSet;
use crate::error::Result;
use crate::gauge::{Gauge, steepest_slope};
use crate::objective::{Objective, Point};
use crate::pass::{Curvature, Detail};
use crate::precondition::{MOST_VALUES_FOR_CLASSES, centred_gram, means_and_variances};
use crate::theta::Theta;

#[derive(Default)]
pub struct Lasso {
    /// The columns and the model of the last step on wide data. Least squares can use them again.
    kept: Option<(Vec<usize>, Vec<WorkingSet>)>,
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
        momentum: &Momentum,
    ) -> Result<Path<'a>> {
        let (from, l1, outputs) = (&point.theta, objective.penalty.l1, point.theta.outputs());
        let smooth: Vec<Vec<f64>> = (0..outputs).map(|k| gauge.part(k).centred(&point.gradient, k)).collect();
        // The slope with L1 included, and the side of zero where each coefficient is or wants to be.
        let (mut steepest, mut sides) = (point.gradient.clone(), from.clone());
        for k in 0..outputs {
            for (j, side) in sides.coef_mut(k).iter_mut().enumerate() {
                let slope = steepest_slope(smooth[k][j], *side, l1);
                steepest.coef_mut(k)[j] += slope - smooth[k][j];
                *side = if *side == 0.0 { -slope } else { *side };
            }
        }
        let with_momentum = |solve_coef: &dyn Fn(usize, Vec<f64>) -> Vec<f64>| {
            let solve = |gradient: &Theta| {
                let mut solution = gradient.zeros_like();
                for (k, part) in (0..outputs).map(|k| (k, gauge.part(k))) {
                    part.complete(&solve_coef(k, part.centred(gradient, k)), gradient, k, &mut solution);
                }
                Ok(solution)
            };
            momentum.direction(&steepest, |gradient| momentum.calibrated(solve, gradient))
        };

        let Some(models) = self.models(objective, gauge, point, &smooth)? else {
            let direction = with_momentum(&|k, mut slopes| {
                for ((slope, scale), &side) in slopes.iter_mut().zip(&gauge.part(k).scale).zip(sides.coef(k)) {
                    *slope = if side == 0.0 { 0.0 } else { *slope * scale * scale };
                }
                slopes
            })?;
            return Ok(Path { from, direction, sides: Some(sides), gauge });
        };
        let model = |k: usize| &models[k % models.len()];
        let (mut direction, mut signs_hold) = (from.zeros_like(), true);
        for k in 0..outputs {
            let minimiser = model(k).minimise(from.coef(k), &smooth[k], l1, objective.team)?;
            signs_hold &=
                minimiser.iter().zip(from.coef(k)).all(|(new, old)| new.partial_cmp(&0.0) == old.partial_cmp(&0.0));
            let back: Vec<f64> = minimiser.iter().zip(from.coef(k)).map(|(new, old)| old - new).collect();
            gauge.part(k).complete(&back, &point.gradient, k, &mut direction);
        }
        direction.scale(-1.0);
        if !signs_hold || momentum.is_empty() {
            return Ok(Path { from, direction, sides: None, gauge });
        }
        let solvers: Vec<_> = (0..outputs).map(|k| model(k).solver_on_nonzeros(from.coef(k))).collect();
        Ok(Path { from, direction: with_momentum(&|k, slopes| solvers[k](&slopes))?, sides: Some(from.clone()), gauge })
    }

    /// The curvature on all columns if the gauge has it, or else on those that matter. `None` if they are too many.
    fn models(
        &mut self,
        objective: &Objective,
        gauge: &Gauge,
        point: &Point,
        smooth: &[Vec<f64>],
    ) -> Result<Option<&[WorkingSet]>> {
        let (census, penalty) = (&objective.census, &objective.penalty);
        let is_constant = |j: usize| gauge.survey.variance[j] == 0.0;
        if gauge.part(0).gram.is_some() {
            let all: Vec<usize> = (0..census.columns).collect();
            let grams = gauge.parts().iter().filter_map(|part| part.gram.as_ref());
            let models = grams.map(|gram| WorkingSet::new(&all, gram, penalty, is_constant)).collect();
            return Ok(Some(&self.kept.insert((all, models)).1));
        }

        let (columns, needed) = columns_that_matter(gauge, point, smooth, penalty.l1);
        let covers = |(kept, _): &(Vec<usize>, _)| columns[..needed].iter().all(|j| kept.binary_search(j).is_ok());
        if !(objective.has_constant_curvature() && self.kept.as_ref().is_some_and(covers)) {
            let (size, outputs) = (columns.len(), point.theta.outputs());
            // Factorising must not cost more than the few hundred passes that the diagonal would take.
            if outputs * size * size > MOST_VALUES_FOR_CLASSES || (size as f64).powi(3) > (300.0 * census.work).max(1e9)
            {
                return Ok(None);
            }
            let mut columns = columns;
            columns.sort_unstable();
            let selected = Some(columns.iter().map(|&j| j as u32).collect());
            let curvature = Curvature { detail: Detail::Exact, pooled: false, columns: selected };
            let model_of = |moments| {
                let (mean, _) = means_and_variances(moments, size, objective.fit_intercept);
                WorkingSet::new(&columns, &centred_gram(moments, &mean, census.weight), penalty, is_constant)
            };
            let moments = objective.evaluate(point.theta.clone(), Some(curvature))?.moments;
            let models = moments.iter().map(model_of).collect();
            self.kept = Some((columns, models));
        }
        Ok(self.kept.as_ref().map(|(_, models)| &models[..]))
    }
}

/// The columns in use, then as many again of those most eager to enter; and how many of them are in use or do want to.
fn columns_that_matter(gauge: &Gauge, point: &Point, smooth: &[Vec<f64>], l1: f64) -> (Vec<usize>, usize) {
    let eagerness_in = |k: usize, j: usize| match gauge.part(k).scale[j] {
        _ if point.theta.coef(k)[j] != 0.0 => f64::INFINITY,
        0.0 => f64::NEG_INFINITY,
        scale => (smooth[k][j].abs() - l1) * scale,
    };
    let eagerness: Vec<f64> = (0..point.theta.columns())
        .map(|j| (0..smooth.len()).map(|k| eagerness_in(k, j)).fold(f64::NEG_INFINITY, f64::max))
        .collect();
    let in_use = eagerness.iter().filter(|&&eagerness| eagerness == f64::INFINITY).count();
    let mut columns: Vec<usize> = (0..eagerness.len()).collect();
    let (size, most_eager_first) =
        ((2 * in_use).max(128).min(columns.len()), |a: &usize, b: &usize| eagerness[*b].total_cmp(&eagerness[*a]));
    columns.select_nth_unstable_by(size - 1, most_eager_first);
    columns.truncate(size);
    columns.sort_by(most_eager_first);
    let needed = columns.partition_point(|&j| eagerness[j] > 0.0);
    (columns, needed)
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
