//! The unit-free scale of a column, on which `l2="auto"` penalises it.

/// Weights added in another order differ by about this share, which must not pass for zeros in a column of timestamps.
const WEIGHT_ROUNDING: f64 = 1e-11;

/// Each column's `l2` under `l2="auto"`, for rows of total `weight`.
pub fn unit_free_l2(columns: &[Nonzeros], weight: f64) -> Vec<f64> {
    columns.iter().map(|column| column.squared_scale(weight) / weight).collect()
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

    #[inline(always)]
    fn share_of_zeros(weight: f64, total: f64) -> f64 {
        let share = (total - weight) / total;
        if share < WEIGHT_ROUNDING { 0.0 } else { share.min(1.0 - f64::EPSILON) }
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
