//! The penalties that a path goes through. At strength `t`, a column of unit-free scale `s` has
//!
//! ```text
//! l1 = t s      or      l2 = t s^2,      or with both chosen      l1 = t s   and   l2 = mixture t s^2
//! ```

use super::Chosen;
use super::study::{Null, Study};
use crate::dataset::Dataset;
use crate::problem::penalty::{Penalty, Strength};
use crate::problem::scale::Nonzeros;

/// With both chosen, the ridge beside a row's curvature at the top of the path: from all but a lasso to all but a ridge.
const MIXTURES: [f64; 4] = [0.01, 0.3, 3.0, 100.0];
/// Far past any strength that frees a coefficient, in the units of the loss.
const OVERWHELMING: f64 = 1e30;
/// A ridge path starts where all columns together have about this many degrees of freedom.
const FIRST_FREEDOM: f64 = 0.1;
/// Far outliers may make the estimate of a quantile's curvature this many times too low.
const DOUBT_OF_DENSITY: f64 = 100.0;
/// A lasso path starts this much above the slope that would free a coefficient, which is known only to `tol`.
const CLEARANCE: f64 = 1.001;
/// The weakest strength beside a row's curvature or the top. Sums in `f64` hold three digits of such a direction.
const FAINTEST: f64 = 1e-13;

#[derive(Clone, Copy)]
pub struct Family<'a> {
    /// The penalty that is not chosen, and the bounds.
    given: &'a Penalty,
    scales: &'a [f64],
    /// What the strength is multiplied by, for each of the two that is chosen.
    l1: Option<f64>,
    l2: Option<f64>,
    pub strongest: f64,
    pub faintest: f64,
}

/// The unit-free scales. That of a held coefficient is zero, and so is that of a constant column unless it is empty: a later
/// stream may fill that one, so it gets the median.
pub struct Scales {
    pub by_column: Vec<f64>,
    median: f64,
}

impl Scales {
    pub fn new(study: &Study, nonzeros: &[Nonzeros]) -> Self {
        let (data, is_free) = (study.data, |j: usize| study.problem.penalty.held(j).is_none());
        let of_column = |j: usize| f64::from(is_free(j)) * nonzeros[j].squared_scale(data.shape.weight).sqrt();
        let mut by_column = Vec::from_iter((0..data.shape.columns).map(of_column));
        let mut positive = Vec::from_iter(by_column.iter().copied().filter(|&scale| scale > 0.0));
        let middle = positive.len() / 2;
        let median = if positive.is_empty() { 1.0 } else { *positive.select_nth_unstable_by(middle, f64::total_cmp).1 };
        (0..by_column.len()).filter(|&j| nonzeros[j].weight == 0.0 && is_free(j)).for_each(|j| by_column[j] = median);
        Self { by_column, median }
    }

    /// Whether some column's scale is far above its `other`.
    pub fn far_exceeds(&self, other: &Self) -> bool {
        /// From this ratio of variances on, a held-out wild cell costs more than its column gains on all other rows.
        const HARMFUL: f64 = 2.0;
        self.by_column.iter().zip(&other.by_column).any(|(own, other)| own * own > HARMFUL * other * other)
    }

    /// For all the columns of the user's `X`.
    pub fn declared(&self, data: &Dataset) -> Vec<f64> {
        let mut all =
            vec![self.median; data.selection.as_ref().map_or(data.shape.columns, |selection| selection.declared)];
        self.by_column.iter().enumerate().for_each(|(j, &scale)| all[data.declared_column(j)] = scale);
        all
    }
}

impl<'a> Family<'a> {
    /// Before anything is known of the strengths that matter. Only its `strongest` means anything.
    pub fn overwhelming(study: &'a Study, scales: &'a [f64], chosen: Chosen) -> Self {
        let strongest = OVERWHELMING * study.data.baseline_loss.sqrt().max(1.0);
        let (l1, l2) = (chosen.l1.then_some(1.0), chosen.l2.then_some(f64::from(!chosen.l1)));
        Self { given: &study.problem.penalty, scales, l1, l2, strongest, faintest: strongest }
    }

    /// Those to try, given the fit under this overwhelming one.
    pub fn to_try(self, study: &Study, null: &Null) -> Vec<Self> {
        let penalised = || (0..self.scales.len()).filter(|&j| self.scales[j] > 0.0 && study.data.variance[j] > 0.0);
        if self.l1.is_none() {
            // A wild cell makes the variance far more than the squared scale, and is not to stretch the path.
            let trace: f64 = penalised().map(|j| (study.data.variance[j] / self.scales[j].powi(2)).min(1.0)).sum();
            let doubt = if study.problem.loss.describe().quantile.is_some() { DOUBT_OF_DENSITY } else { 1.0 };
            let strongest = doubt * null.curvature * trace.max(1.0) / FIRST_FREEDOM;
            return vec![Self { strongest, faintest: FAINTEST * null.curvature, ..self }];
        }
        let pull = |(k, j): (usize, usize)| {
            let (coef, [lower, upper]) = (null.theta.coef(k)[j], self.given.bounds(j));
            let slope = null.gradient.coef(k)[j] + if self.l2.is_none() { self.given.l2(j) * coef } else { 0.0 };
            let may_follow = if slope < 0.0 { 0.0 <= coef && coef < upper } else { lower < coef && coef <= 0.0 };
            f64::from(may_follow) * slope.abs() / self.scales[j]
        };
        let coefficients = (0..null.theta.outputs()).flat_map(|k| penalised().map(move |j| (k, j)));
        let strongest =
            Some(CLEARANCE * coefficients.map(pull).fold(0.0, f64::max)).filter(|&top| top > 0.0).unwrap_or(1.0);
        let lasso = Self { strongest, faintest: FAINTEST * strongest, ..self };
        match self.l2 {
            None => vec![lasso],
            Some(_) => MIXTURES.map(|mixture| Self { l2: Some(mixture * null.curvature / strongest), ..lasso }).into(),
        }
    }

    pub fn has_l1(&self) -> bool {
        self.l1.is_some()
    }

    /// `l1` and `l2` for columns of these `scales`, each if it is chosen.
    pub fn strengths(&self, strength: f64, scales: &[f64]) -> [Option<Strength>; 2] {
        let each = |factor: f64, power| {
            Strength::PerColumn(scales.iter().map(|scale| strength * factor * scale.powi(power)).collect())
        };
        [self.l1.map(|factor| each(factor, 1)), self.l2.map(|factor| each(factor, 2))]
    }

    pub fn at(&self, strength: f64) -> Penalty {
        let [l1, l2] = self.strengths(strength, self.scales);
        self.given.with_strengths(l1, l2)
    }

    /// Whether every penalised one of these coefficients is as near zero as its bounds allow.
    pub fn is_null(&self, coef: &[f64]) -> bool {
        coef.iter().enumerate().all(|(j, &coef)| self.scales[j] == 0.0 || coef == self.given.kinks(j).clamp(0.0))
    }
}
