//! The first pass of a fit: column means and spreads, the first gradient, and the checks that they allow.

use std::sync::Arc;

use super::plan::is_narrow;
use crate::base::error::{Error, Result};
use crate::data::Centre;
use crate::objective::{Objective, Point};
use crate::pass::{Curvature, Evaluate, Moments, Origin, Trial, Typical};
use crate::problem::loss::Loss;
use crate::problem::penalty::{Nonzeros, Ridge};

/// Squares of numbers outside this range leave too little of `f64` to work in.
const WORKABLE: std::ops::Range<f64> = 1e-280..1e280;
/// A spread this small beside the mean is rounding, and the column is constant.
const ROUNDING: f64 = 1e-15;

pub struct Survey {
    /// Each column's weighted variance (without an intercept, its mean square). Exactly zero if it is constant.
    pub variance: Vec<f64>,
    /// The loss of the best constant prediction, or for a classifier of an even guess.
    pub baseline_loss: f64,
}

/// Column means (as offsets from the centre) and variances, weighted by curvature.
pub fn means_and_variances(moments: &Moments, columns: usize, centred: bool) -> (Vec<f64>, Vec<f64>) {
    let per_mass = if moments.mass > 0.0 { 1.0 / moments.mass } else { 0.0 };
    let mean: Vec<f64> =
        moments.first[..columns].iter().map(|sum| if centred { sum * per_mass } else { 0.0 }).collect();
    let variance =
        moments.second.iter().zip(&mean).map(|(sum, mean)| (sum * per_mass - mean * mean).max(0.0)).collect();
    (mean, variance)
}

impl Survey {
    /// The loss that the survey evaluates. Huber's curvature differs from row to row, so the square stands in for it.
    pub fn loss(objective: &Objective) -> Loss {
        if objective.loss.is_regression() { Loss::HalfSquared } else { objective.loss }
    }

    /// Evaluates [`Self::loss`] at zero, where every row and output has the same curvature. Moves the origin if the
    /// sample misled, and settles `l2="auto"`.
    pub fn take(objective: &mut Objective, curvature: &Curvature, auto_l2: bool) -> Result<(Self, Point)> {
        const MOST_ATTEMPTS: usize = 3;
        let (columns, weight) = (objective.shape.columns, objective.shape.weight);
        let loss = Self::loss(objective);
        let mut attempt = 0;
        let (mut point, mean, mut variance) = loop {
            attempt += 1;
            let trial = Trial { loss, ..objective.trial(objective.zero()) };
            let curvature = Some(Curvature { pooled: true, ..curvature.clone() });
            let point = objective.run(Evaluate {
                trial,
                curvature,
                count_nonzeros: auto_l2 || !is_narrow(loss.outputs(), columns),
            })?;
            check_magnitudes(&point, weight)?;
            let (mean, variance) = means_and_variances(&point.moments[0], columns, objective.fit_intercept);
            match better_origin(objective, &point, &mean, &variance) {
                Some(origin) if attempt < MOST_ATTEMPTS => objective.origin = Arc::new(origin),
                _ => break (point, mean, variance),
            }
        };
        let centre = &objective.origin.centre;
        for j in (0..columns).filter(|&j| objective.fit_intercept && mean[j] + centre.at(j) != 0.0) {
            if variance[j].sqrt() <= ROUNDING * (centre.at(j) + mean[j]).abs() {
                variance[j] = 0.0;
            }
        }
        if !point.nonzero_weight.is_empty() {
            let (mean, spread) = means_and_variances(&point.moments[0], columns, true);
            let of_column =
                |j: usize| Nonzeros::from_totals(weight, point.nonzero_weight[j], centre.at(j) + mean[j], spread[j]);
            objective.nonzeros = (0..columns).map(of_column).collect();
        }
        if auto_l2 {
            objective.penalty.ridge = Ridge::unit_free(&objective.nonzeros, weight);
        }
        if loss == Loss::HalfSquared {
            move_to_mean_target(&mut point, &mean);
        }
        Ok((Self { variance, baseline_loss: point.value }, point))
    }

    /// The columns whose spread comes from a few values so large, such as fill values, that all others are rounding.
    pub fn wild_columns(&self, objective: &Objective) -> Vec<usize> {
        const WILD: f64 = 1e7;
        let is_wild = |typical: &&Typical| {
            let usual =
                if objective.fit_intercept { typical.deviation } else { typical.deviation + typical.median.abs() };
            usual > 0.0 && self.variance[typical.column].sqrt() > WILD * usual
        };
        objective.shape.sample.columns.iter().filter(is_wild).map(|typical| typical.column).collect()
    }
}

/// The squared loss is a parabola in the intercept, so its best intercept takes no pass.
fn move_to_mean_target(point: &mut Point, mean: &[f64]) {
    let slope = std::mem::take(point.gradient.intercept_mut(0));
    *point.theta.intercept_mut(0) = -slope;
    point.value = (point.value - 0.5 * slope * slope).max(0.0);
    crate::base::simd::add_scaled(point.gradient.coef_mut(0), -slope, mean);
}

/// An origin at the means, for whatever lies so far from the present one that its variance has lost digits.
fn better_origin(objective: &Objective, point: &Point, mean: &[f64], variance: &[f64]) -> Option<Origin> {
    let is_far = |from: f64, offset: f64, variance: f64| offset * offset > 1e6 * variance && from + offset != from;
    let Origin { centre, target } = &*objective.origin;
    let far_columns: Vec<usize> = (0..mean.len()).filter(|&j| is_far(centre.at(j), mean[j], variance[j])).collect();
    let target_offset = if objective.loss.is_regression() { -point.gradient.intercept(0) } else { 0.0 };
    let target_is_far = is_far(*target, target_offset, 2.0 * point.value - target_offset * target_offset);
    (target_is_far || !far_columns.is_empty()).then(|| {
        let mut moved: Vec<f64> = (0..mean.len()).map(|j| centre.at(j)).collect();
        far_columns.iter().for_each(|&j| moved[j] += mean[j]);
        Origin { centre: Centre::new(&moved), target: target + if target_is_far { target_offset } else { 0.0 } }
    })
}

fn check_magnitudes(point: &Point, weight: f64) -> Result<()> {
    let check = |name: &dyn Fn() -> String, mean_square: f64, is_zero: bool| {
        if WORKABLE.contains(&mean_square) || (mean_square == 0.0 && is_zero) {
            return Ok(());
        }
        let size = if mean_square < 1.0 { "too little (under 1e-140)" } else { "too much (over 1e140)" };
        Err(Error::Invalid(format!("{} varies {size} to be squared in float64: rescale it", name())))
    };
    let (moments, gradient) = (&point.moments[0], point.gradient.coef(0));
    for j in 0..gradient.len() {
        let is_zero = moments.first[j] == 0.0 && (gradient[j] == 0.0 || gradient[j].is_nan());
        check(&|| format!("column {j} of X"), moments.second[j] / weight, is_zero)?;
    }
    check(&|| "y".into(), point.value, point.gradient.values().iter().all(|&slope| slope == 0.0))
}
