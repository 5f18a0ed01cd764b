//! The unit-free scale of a column, on which `l2="auto"` penalises it: its standard deviation over the root of its share
//! of non-zeros. A few huge values would inflate that until the penalty erased the column, so they are left out.

/// A cell this many times the geometric mean of its column's non-zero sizes is wild. A normal column has none short of
/// 16 deviations.
pub const WILD: f64 = 30.0;
/// Wild cells that are more than this share of the non-zeros are the column's substance, as in a bell-shaped feature.
const MOST_WILD: f64 = 0.25;
/// Values at one end of a column are a code, such as 9999 among years, if the scale is this many times less without them.
const CODE: f64 = 10.0;
/// Weights added in another order differ by about this share, which must not pass for zeros in a column of timestamps.
pub const WEIGHT_ROUNDING: f64 = 1e-11;

/// Each column's `l2` under `l2="auto"`, for rows of this sum of weights and of squared weights.
pub fn unit_free_l2(columns: &[Nonzeros], weight: f64, squared_weight: f64) -> Vec<f64> {
    let rows = effective_weight(weight, squared_weight);
    columns.iter().map(|column| column.squared_scale(weight) / rows).collect()
}

/// How many rows the weights amount to. Whole weights count as repeats, and fractions of any size as Kish's effective
/// number of rows.
pub fn effective_weight(sum: f64, sum_of_squares: f64) -> f64 {
    if sum_of_squares > 0.0 { sum.max(sum / sum_of_squares * sum) } else { sum }
}

/// `log2 |value|` to 0.008, by a parabola between the powers of two. Unlike a call, it lets a loop become vector code.
#[inline(always)]
pub fn log2_size(value: f64) -> f64 {
    const BULGE: f64 = 0.3466;
    const MANTISSA: u64 = (1 << 52) - 1;
    // A float from 2^52 up holds a whole number in its low bits.
    const WHOLE: f64 = (1u64 << 52) as f64;
    let bits = value.abs().to_bits();
    let exponent = f64::from_bits(WHOLE.to_bits() | bits >> 52) - (WHOLE + 1023.0);
    let fraction = f64::from_bits(1f64.to_bits() | bits & MANTISSA) - 1.0;
    exponent + fraction * (1.0 + BULGE * (1.0 - fraction))
}

/// `all` with the moments of its `tame` cells, if the others are few, and leaving them out shrinks the scale but not to
/// nothing. The rows have a `total` weight.
pub fn tamed(all: Nonzeros, tame: Nonzeros, total: f64) -> Nonzeros {
    if tame.weight >= (1.0 - MOST_WILD) * all.weight { all.shrunk_to(tame, total, 1.0) } else { all }
}

/// A part of a column that may give a better scale than the whole.
#[derive(Clone, Copy)]
pub enum Trim {
    /// Sizes up to this.
    Wild(f64),
    /// Values in this range, which leaves out one end.
    Code([f64; 2]),
}

impl Trim {
    /// The trims that are worth a pass, given the least and greatest of the non-zeros and their mean `log2_size`.
    pub fn candidates(all: Nonzeros, [least, greatest]: [f64; 2], log2: f64, total: f64) -> [Option<Self>; 3] {
        /// The rest of a column stays within about this many of its own deviations.
        const SPAN: f64 = 5.0;
        let limit = WILD * log2.exp2();
        let wild = (greatest.max(-least) > limit).then_some(Self::Wild(limit));

        // Two clusters of no width lie `z` and `1 / z` deviations from their mean.
        let (below, above) = ((all.mean - least) / all.variance.sqrt(), (greatest - all.mean) / all.variance.sqrt());
        let is_two_clusters = all.variance > 0.0 && below.min(above) <= below.max(above).recip() + SPAN / CODE;
        let smallest = Nonzeros { mean: least.max(-greatest).max(0.0), variance: 0.0, ..all };
        let can_shrink = all.squared_scale(total) > CODE * CODE * smallest.squared_scale(total);
        let code = |rest| (is_two_clusters && can_shrink).then_some(Self::Code(rest));
        [wild, code([least, 0.5 * (all.mean + greatest)]), code([0.5 * (all.mean + least), greatest])]
    }

    /// The least and the greatest value that it keeps.
    pub fn window(self) -> [f64; 2] {
        match self {
            Self::Wild(limit) => [-limit, limit],
            Self::Code(window) => window,
        }
    }

    /// The statistics to take the scale from, given those of the values `kept`.
    pub fn apply(self, all: Nonzeros, kept: Nonzeros, total: f64) -> Nonzeros {
        match self {
            Self::Wild(_) => tamed(all, kept, total),
            Self::Code(_) => all.shrunk_to(kept, total, CODE),
        }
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

    /// From the weighted sums of 1, `x - centre` and its square.
    pub fn from_sums([weight, first, second]: [f64; 3], centre: f64) -> Self {
        /// Below this share of the mean square, a variance is what the subtraction left of a constant.
        const CANCELLATION: f64 = 1e-13;
        if weight == 0.0 {
            return Self::default();
        }
        let (shift, square) = (first / weight, second / weight);
        let variance = square - shift * shift;
        Self { weight, mean: centre + shift, variance: if variance > CANCELLATION * square { variance } else { 0.0 } }
    }

    /// These non-zeros with the moments of `part`, if that divides the scale by `factor` or more, and leaves one.
    fn shrunk_to(self, part: Self, total: f64, factor: f64) -> Self {
        let shrunk = Self { weight: self.weight, ..part };
        let scale = shrunk.squared_scale(total);
        if scale > 0.0 && factor * factor * scale < self.squared_scale(total) { shrunk } else { self }
    }

    pub fn has_zeros(&self, total: f64) -> bool {
        Self::share_of_zeros(self.weight, total) > 0.0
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_is_within_its_stated_error() {
        for value in (-5000..5000).map(|i| (f64::from(i) * 0.0371).exp()) {
            assert!((log2_size(-value) - value.log2()).abs() < 0.008, "{value}");
        }
    }
}
