//! `l1 |w|_1 + sum_j l2_j w_j^2 / 2`. The intercept is never penalised.

use std::sync::Arc;

use crate::base::simd;
use crate::base::theta::Theta;

#[derive(Clone, Debug)]
pub struct Penalty {
    l1: f64,
    ridge: Ridge,
}

#[derive(Clone, Debug)]
pub enum Ridge {
    Uniform(f64),
    PerColumn(Arc<[f64]>),
}

impl Penalty {
    pub const NONE: Self = Self { l1: 0.0, ridge: Ridge::Uniform(0.0) };

    pub fn new(l1: f64, ridge: Ridge) -> Self {
        Self { l1, ridge }
    }

    pub fn has_l1(&self) -> bool {
        self.l1 > 0.0
    }

    pub fn has_l2(&self) -> bool {
        self.largest_l2() > 0.0
    }

    #[inline(always)]
    pub fn l1(&self, _column: usize) -> f64 {
        self.l1
    }

    /// For loops that are quicker when they know which kind it is.
    #[inline(always)]
    pub fn ridge(&self) -> &Ridge {
        &self.ridge
    }

    /// What L1 makes of a coefficient in a step of `rate`.
    #[inline(always)]
    pub fn prox(&self, column: usize, coefficient: f64, rate: f64) -> f64 {
        soft_threshold(coefficient, rate * self.l1(column))
    }

    /// The slope of the objective along one coefficient, L1 included: zero where the penalty holds it at zero.
    #[inline(always)]
    pub fn least_subgradient(&self, column: usize, coefficient: f64, smooth_slope: f64) -> f64 {
        let l1 = self.l1(column);
        if coefficient == 0.0 { soft_threshold(smooth_slope, l1) } else { smooth_slope + l1.copysign(coefficient) }
    }

    #[inline(always)]
    pub fn l2(&self, column: usize) -> f64 {
        match &self.ridge {
            Ridge::Uniform(l2) => *l2,
            Ridge::PerColumn(l2) => l2[column],
        }
    }

    pub fn largest_l2(&self) -> f64 {
        match &self.ridge {
            Ridge::Uniform(l2) => *l2,
            Ridge::PerColumn(l2) => l2.iter().copied().fold(0.0, f64::max),
        }
    }

    /// The `l2` of every column, if that is all there is to the penalty: then a step scales all coefficients alike.
    #[inline(always)]
    pub fn plain_l2(&self) -> Option<f64> {
        match self.ridge {
            Ridge::Uniform(l2) if self.l1 == 0.0 => Some(l2),
            _ => None,
        }
    }

    pub fn value(&self, theta: &Theta) -> f64 {
        let of_output = |coef: &[f64]| {
            let lasso = if self.l1 > 0.0 { self.l1 * coef.iter().map(|w| w.abs()).sum::<f64>() } else { 0.0 };
            lasso
                + match &self.ridge {
                    Ridge::Uniform(0.0) => 0.0,
                    Ridge::Uniform(l2) => 0.5 * l2 * simd::dot(coef, coef),
                    Ridge::PerColumn(l2) => 0.5 * l2.iter().zip(coef).map(|(l2, w)| l2 * w * w).sum::<f64>(),
                }
        };
        (0..theta.outputs()).map(|k| of_output(theta.coef(k))).sum()
    }

    /// One coefficient's share of [`Self::value`].
    pub fn of_coefficient(&self, column: usize, coefficient: f64) -> f64 {
        (self.l1(column) + 0.5 * self.l2(column) * coefficient.abs()) * coefficient.abs()
    }

    /// How far it can be lowered by subtracting one vector from the coefficients of every output.
    pub fn gain_by_common_shift(&self, theta: &Theta) -> f64 {
        let (outputs, mut values) = (theta.outputs() as f64, vec![]);
        let of_column = |j: usize| {
            let (l1, l2) = (self.l1(j), self.l2(j));
            values.clear();
            values.extend((0..theta.outputs()).map(|k| theta.coef(k)[j]));
            let total: f64 = values.iter().sum();
            if l1 == 0.0 {
                return 0.5 * l2 * total * total / outputs;
            }
            // The best shift is where the slope, which rises by `2 l1` at each value, passes zero.
            values.sort_unstable_by(f64::total_cmp);
            let slope = |below: usize, shift: f64| l2 * (outputs * shift - total) + l1 * (2.0 * below as f64 - outputs);
            let next = (0..values.len() - 1).take_while(|&k| slope(k + 1, values[k]) < 0.0).count();
            let past = slope(next, values[next]);
            let shift = values[next] - if past > 0.0 && l2 > 0.0 { past / (l2 * outputs) } else { 0.0 };
            values.iter().map(|&w| self.of_coefficient(j, w) - self.of_coefficient(j, w - shift)).sum::<f64>().max(0.0)
        };
        (0..theta.columns()).map(of_column).sum()
    }

    /// How much the L1 term grows between two points, with the digits that subtracting their values would lose.
    pub fn l1_change(&self, from: &Theta, to: &Theta) -> f64 {
        let of_output = |k| from.coef(k).iter().zip(to.coef(k)).map(|(from, to)| to.abs() - from.abs()).sum::<f64>();
        if self.l1 > 0.0 { self.l1 * (0..from.outputs()).map(of_output).sum::<f64>() } else { 0.0 }
    }

    /// Adds the gradient of the smooth part.
    pub fn add_gradient(&self, theta: &Theta, gradient: &mut Theta) {
        for k in 0..theta.outputs() {
            let (coef, gradient) = (theta.coef(k), gradient.coef_mut(k));
            match &self.ridge {
                Ridge::Uniform(0.0) => {}
                Ridge::Uniform(l2) => simd::add_scaled(gradient, *l2, coef),
                Ridge::PerColumn(l2) => {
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
                let (penalty, intercepts) = (Penalty::new(l1, Ridge::Uniform(l2)), vec![0.0; values.len()]);
                let at = |shift: f64| Theta::new(&values.iter().map(|w| w - shift).collect::<Vec<_>>(), &intercepts);
                let lowest = (-4000..9000).map(|i| penalty.value(&at(f64::from(i) / 1e3))).fold(f64::MAX, f64::min);
                assert!((penalty.value(&at(0.0)) - penalty.gain_by_common_shift(&at(0.0)) - lowest).abs() < 1e-5);
            }
        }
    }
}
