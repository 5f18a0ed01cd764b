//! `l1 |w|_1 + sum_j l2_j w_j^2 / 2`. The intercept is never penalised.

use crate::base::simd;
use crate::base::theta::Theta;

#[derive(Clone, Debug)]
pub struct Penalty {
    pub l1: f64,
    pub ridge: Ridge,
}

#[derive(Clone, Debug)]
pub enum Ridge {
    Uniform(f64),
    PerColumn(Vec<f64>),
}

impl Penalty {
    pub const NONE: Self = Self { l1: 0.0, ridge: Ridge::Uniform(0.0) };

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
                Ridge::PerColumn(l2) => gradient.iter_mut().zip(l2).zip(coef).for_each(|((g, l2), w)| *g += l2 * w),
            }
        }
    }
}

/// The proximal step of L1: towards zero by `threshold`, and no further.
#[inline(always)]
pub fn soft_threshold(value: f64, threshold: f64) -> f64 {
    if value.abs() <= threshold { 0.0 } else { value - threshold.copysign(value) }
}

impl Ridge {
    /// `l2="auto"`, for rows of total `weight`.
    pub fn unit_free(columns: &[Nonzeros], weight: f64) -> Self {
        Self::PerColumn(columns.iter().map(|column| column.squared_scale(weight) / weight).collect())
    }
}

/// The weight, mean and variance of a column's non-zero values. Keeping them costs only the non-zeros.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Nonzeros {
    pub weight: f64,
    pub mean: f64,
    pub variance: f64,
}

impl Nonzeros {
    /// From the `mean` and `variance` of the whole column, zeros included, over rows of weight `total`.
    pub fn from_totals(total: f64, weight: f64, mean: f64, variance: f64) -> Self {
        if weight == 0.0 {
            return Self::default();
        }
        let zeros = Self::share_of_zeros(weight, total);
        let mean = mean / (1.0 - zeros);
        Self { weight, mean, variance: (variance / (1.0 - zeros) - zeros * mean * mean).max(0.0) }
    }

    /// Weights added in another order differ by rounding, which must not pass for zeros in a column of timestamps.
    #[inline(always)]
    fn share_of_zeros(weight: f64, total: f64) -> f64 {
        let share = (total - weight) / total;
        if share < 1e-11 { 0.0 } else { share.min(1.0 - f64::EPSILON) }
    }

    #[inline(always)]
    pub fn add(&mut self, value: f64, weight: f64) {
        self.weight += weight;
        let (share, deviation) = (weight / self.weight, value - self.mean);
        self.mean += share * deviation;
        self.variance = (1.0 - share) * (self.variance + share * deviation * deviation);
    }

    /// The whole column's variance over its share of non-zeros. It follows the column's unit, and is near 1 for any
    /// indicator, however rare.
    #[inline(always)]
    pub fn squared_scale(&self, total: f64) -> f64 {
        self.variance + Self::share_of_zeros(self.weight, total) * self.mean * self.mean
    }
}
