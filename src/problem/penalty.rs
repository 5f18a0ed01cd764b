//! `sum_j l1_j |w_j| + l2_j w_j^2 / 2`, with each `w_j` within its bounds. The intercept is always free.

mod kinks;

use std::sync::Arc;

pub use kinks::{Kinks, Stretch};

use crate::base::simd;
use crate::base::theta::Theta;

#[derive(Clone, Debug)]
pub struct Penalty {
    l1: Strength,
    ridge: Strength,
    bounds: Option<Bounds>,
    has_l1: bool,
    has_kinks: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Strength {
    Uniform(f64),
    PerColumn(Arc<[f64]>),
}

/// The least and the greatest value of a coefficient, either of which may be infinite.
#[derive(Clone, Debug, PartialEq)]
pub enum Bounds {
    Uniform([f64; 2]),
    PerColumn(Arc<[[f64; 2]]>),
}

pub const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

impl Strength {
    pub const ZERO: Self = Self::Uniform(0.0);

    #[inline(always)]
    pub fn at(&self, column: usize) -> f64 {
        match self {
            Self::Uniform(strength) => *strength,
            Self::PerColumn(strengths) => strengths.get(column).copied().unwrap_or(0.0),
        }
    }

    pub fn largest(&self) -> f64 {
        match self {
            Self::Uniform(strength) => *strength,
            Self::PerColumn(strengths) => strengths.iter().copied().fold(0.0, f64::max),
        }
    }

    pub fn is_zero(&self) -> bool {
        self.largest() == 0.0
    }

    /// For the listed columns alone.
    pub fn select(&self, columns: &[usize]) -> Self {
        match self {
            Self::Uniform(_) => self.clone(),
            Self::PerColumn(_) => Self::PerColumn(columns.iter().map(|&j| self.at(j)).collect()),
        }
    }

    /// The same, but zero for one of so many `columns`.
    pub fn sparing(self, spared: usize, columns: usize) -> Self {
        if self.at(spared) == 0.0 {
            return self;
        }
        Self::PerColumn((0..columns).map(|j| if j == spared { 0.0 } else { self.at(j) }).collect())
    }
}

impl Bounds {
    #[inline(always)]
    pub fn at(&self, column: usize) -> [f64; 2] {
        match self {
            Self::Uniform(bounds) => *bounds,
            Self::PerColumn(bounds) => bounds.get(column).copied().unwrap_or(UNBOUNDED),
        }
    }

    pub fn all(&self) -> &[[f64; 2]] {
        match self {
            Self::Uniform(bounds) => std::slice::from_ref(bounds),
            Self::PerColumn(bounds) => bounds,
        }
    }

    /// Whether a coefficient that may move can meet one.
    pub fn has_kinks(&self) -> bool {
        self.all().iter().any(|&bounds| bounds != UNBOUNDED && bounds[0] != bounds[1])
    }

    /// For the listed columns alone.
    pub fn select(&self, columns: &[usize]) -> Self {
        match self {
            Self::Uniform(_) => self.clone(),
            Self::PerColumn(_) => Self::PerColumn(columns.iter().map(|&j| self.at(j)).collect()),
        }
    }
}

impl Penalty {
    pub const NONE: Self =
        Self { l1: Strength::ZERO, ridge: Strength::ZERO, bounds: None, has_l1: false, has_kinks: false };

    pub fn new(l1: Strength, ridge: Strength) -> Self {
        let has_l1 = !l1.is_zero();
        Self { l1, ridge, bounds: None, has_l1, has_kinks: has_l1 }
    }

    /// The same bounds, with another `l1`, `l2` or both.
    pub fn with_strengths(&self, l1: Option<Strength>, ridge: Option<Strength>) -> Self {
        Self::new(l1.unwrap_or_else(|| self.l1.clone()), ridge.unwrap_or_else(|| self.ridge.clone()))
            .within(self.bounds.clone())
    }

    pub fn within(self, bounds: Option<Bounds>) -> Self {
        Self { has_kinks: self.has_l1 || bounds.as_ref().is_some_and(Bounds::has_kinks), bounds, ..self }
    }

    /// The same, with the coefficient of one of so many `columns` held at 1 and not penalised.
    pub fn with_offset(self, offset: usize, columns: usize) -> Self {
        let bounds = (0..columns).map(|j| if j == offset { [1.0; 2] } else { self.bounds(j) }).collect();
        Self::new(self.l1.sparing(offset, columns), self.ridge.sparing(offset, columns))
            .within(Some(Bounds::PerColumn(bounds)))
    }

    pub fn has_l1(&self) -> bool {
        self.has_l1
    }

    /// Whether L1 or a bound can stop a coefficient, which takes proximal steps. One that is [held](Self::held) takes none.
    pub fn has_kinks(&self) -> bool {
        self.has_kinks
    }

    #[inline(always)]
    pub fn kinks(&self, column: usize) -> Kinks {
        let [lower, upper] = self.bounds(column);
        Kinks { l1: self.l1(column), lower, upper }
    }

    /// Whether any coefficient is bounded or held.
    pub fn has_bounds(&self) -> bool {
        self.bounds.is_some()
    }

    #[inline(always)]
    pub fn bounds(&self, column: usize) -> [f64; 2] {
        self.bounds.as_ref().map_or(UNBOUNDED, |bounds| bounds.at(column))
    }

    /// The one value that a coefficient may take, if its bounds are equal.
    #[inline(always)]
    pub fn held(&self, column: usize) -> Option<f64> {
        let [lower, upper] = self.bounds(column);
        (lower == upper).then_some(lower)
    }

    pub fn has_l2(&self) -> bool {
        self.largest_l2() > 0.0
    }

    #[inline(always)]
    pub fn l1(&self, column: usize) -> f64 {
        self.l1.at(column)
    }

    /// For loops that are quicker when they know which kind it is.
    #[inline(always)]
    pub fn ridge(&self) -> &Strength {
        &self.ridge
    }

    /// What L1 and the bounds make of a coefficient in a step of `rate`.
    #[inline(always)]
    pub fn prox(&self, column: usize, coefficient: f64, rate: f64) -> f64 {
        self.kinks(column).prox(coefficient, rate)
    }

    /// The slope of the objective along one coefficient, L1 included: zero where a kink holds it.
    #[inline(always)]
    pub fn least_subgradient(&self, column: usize, coefficient: f64, smooth_slope: f64) -> f64 {
        self.kinks(column).least_subgradient(coefficient, smooth_slope)
    }

    #[inline(always)]
    pub fn l2(&self, column: usize) -> f64 {
        self.ridge.at(column)
    }

    pub fn largest_l2(&self) -> f64 {
        self.ridge.largest()
    }

    /// The `l2` of every column, if that is all there is to the penalty: then a step scales all coefficients alike.
    #[inline(always)]
    pub fn plain_l2(&self) -> Option<f64> {
        match self.ridge {
            Strength::Uniform(l2) if !self.has_l1 && self.bounds.is_none() => Some(l2),
            _ => None,
        }
    }

    pub fn value(&self, theta: &Theta) -> f64 {
        let of_output = |coef: &[f64]| {
            let lasso = self.l1_sum(coef.iter().map(|w| w.abs()));
            lasso
                + match &self.ridge {
                    Strength::Uniform(0.0) => 0.0,
                    Strength::Uniform(l2) => 0.5 * l2 * simd::dot(coef, coef),
                    Strength::PerColumn(l2) => 0.5 * l2.iter().zip(coef).map(|(l2, w)| l2 * w * w).sum::<f64>(),
                }
        };
        (0..theta.outputs()).map(|k| of_output(theta.coef(k))).sum()
    }

    /// One coefficient's share of [`Self::value`].
    pub fn of_coefficient(&self, column: usize, coefficient: f64) -> f64 {
        (self.l1(column) + 0.5 * self.l2(column) * coefficient.abs()) * coefficient.abs()
    }

    /// How far it can be lowered by subtracting one vector from the coefficients of every output, within their bounds.
    pub fn gain_by_common_shift(&self, theta: &Theta) -> f64 {
        let (outputs, mut values) = (theta.outputs() as f64, vec![]);
        let of_column = |j: usize| {
            let (Kinks { l1, lower, upper }, l2) = (self.kinks(j), self.l2(j));
            values.clear();
            values.extend((0..theta.outputs()).map(|k| theta.coef(k)[j]));
            let total: f64 = values.iter().sum();
            let within_bounds = |shift: f64, w: &f64| shift.max(w - upper).min(w - lower);
            if l1 == 0.0 {
                let shift = values.iter().fold(total / outputs, within_bounds);
                return l2 * shift * (total - 0.5 * outputs * shift);
            }
            // The best shift is where the slope, which rises by `2 l1` at each value, passes zero.
            values.sort_unstable_by(f64::total_cmp);
            let slope = |below: usize, shift: f64| l2 * (outputs * shift - total) + l1 * (2.0 * below as f64 - outputs);
            let next = (0..values.len() - 1).take_while(|&k| slope(k + 1, values[k]) < 0.0).count();
            let past = slope(next, values[next]);
            let shift = values[next] - if past > 0.0 && l2 > 0.0 { past / (l2 * outputs) } else { 0.0 };
            let shift = values.iter().fold(shift, within_bounds);
            values.iter().map(|&w| self.of_coefficient(j, w) - self.of_coefficient(j, w - shift)).sum::<f64>().max(0.0)
        };
        (0..theta.columns()).map(of_column).sum()
    }

    /// How much the L1 term grows between two points, with the digits that subtracting their values would lose.
    pub fn l1_change(&self, from: &Theta, to: &Theta) -> f64 {
        let of_output = |k| self.l1_sum(from.coef(k).iter().zip(to.coef(k)).map(|(from, to)| to.abs() - from.abs()));
        (0..from.outputs()).map(of_output).sum()
    }

    /// `sum_j l1_j sizes_j`.
    fn l1_sum(&self, sizes: impl Iterator<Item = f64>) -> f64 {
        match &self.l1 {
            _ if !self.has_l1 => 0.0,
            Strength::Uniform(l1) => l1 * sizes.sum::<f64>(),
            Strength::PerColumn(l1) => l1.iter().zip(sizes).map(|(l1, size)| l1 * size).sum(),
        }
    }

    /// Adds the gradient of the smooth part.
    pub fn add_gradient(&self, theta: &Theta, gradient: &mut Theta) {
        for k in 0..theta.outputs() {
            let (coef, gradient) = (theta.coef(k), gradient.coef_mut(k));
            match &self.ridge {
                Strength::Uniform(0.0) => {}
                Strength::Uniform(l2) => simd::add_scaled(gradient, *l2, coef),
                Strength::PerColumn(l2) => {
                    gradient.iter_mut().zip(l2.iter()).zip(coef).for_each(|((g, l2), w)| *g += l2 * w)
                }
            }
        }
    }
}

/// The proximal step of L1: towards zero by `threshold`, and no further.
#[inline(always)]
pub fn soft_threshold(value: f64, threshold: f64) -> f64 {
    if value.abs() <= threshold { 0.0 } else { value - threshold.copysign(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gain_by_a_common_shift_is_that_of_a_search() {
        for (l1, l2) in [(0.0, 1.0), (1.0, 0.0), (1.0, 0.1), (0.1, 1.0)] {
            for values in [&[1.0, 2.0, 9.0][..], &[-3.0, 0.0, 0.0, 0.5], &[4.0, 4.0, 5.0, 7.0]] {
                let (penalty, intercepts) =
                    (Penalty::new(Strength::Uniform(l1), Strength::Uniform(l2)), vec![0.0; values.len()]);
                let at = |shift: f64| Theta::new(&values.iter().map(|w| w - shift).collect::<Vec<_>>(), &intercepts);
                let lowest = (-4000..9000).map(|i| penalty.value(&at(f64::from(i) / 1e3))).fold(f64::MAX, f64::min);
                assert!((penalty.value(&at(0.0)) - penalty.gain_by_common_shift(&at(0.0)) - lowest).abs() < 1e-5);
            }
        }
    }
}
