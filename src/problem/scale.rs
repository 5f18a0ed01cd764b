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
    if tame.weight >= (1.0 - MOST_WILD) * all.weight {
        all.shrunk_to(Nonzeros { weight: all.weight, ..tame }, total, 1.0).unwrap_or(all)
    } else {
        all
    }
}

/// A part of a column that may give a better scale than the whole.
#[derive(Clone, Copy)]
pub struct Trim {
    /// The least and the greatest value that it keeps.
    pub window: [f64; 2],
    /// Whether it leaves out a code at one end or both, and not wild cells.
    is_of_code: bool,
}

impl Trim {
    /// The trims that are worth a pass, given the least and greatest of the non-zeros and their mean `log2_size`.
    pub fn candidates(all: Nonzeros, [least, greatest]: [f64; 2], log2: f64, total: f64) -> [Option<Self>; 3] {
        /// An ordinary column stays within about this many of its own deviations.
        const SPAN: f64 = 6.0;
        let limit = WILD * log2.exp2();
        let window = [least.max(-limit), greatest.min(limit)];
        let wild = (window != [least, greatest]).then_some(Self { window, is_of_code: false });

        let smallest = Nonzeros { mean: least.max(-greatest).max(0.0), variance: 0.0, ..all };
        let can_shrink =
            all.has_few_zeros(total) || all.squared_scale(total) > CODE * CODE * smallest.squared_scale(total);
        let code = |window| (all.variance > 0.0 && can_shrink).then_some(Self { window, is_of_code: true });
        let (below, above) = ((all.mean - least) / all.variance.sqrt(), (greatest - all.mean) / all.variance.sqrt());
        let (near, far, low, high) =
            (below.min(above), below.max(above), 0.5 * (all.mean + least), 0.5 * (all.mean + greatest));
        // Two clusters of no width lie `z` and `1 / z` deviations from their mean. Either may be the code.
        if near <= far.recip() + SPAN / CODE {
            return [wild, code([least, high]), code([low, greatest])];
        }
        // Codes of both signs, such as ±9999, widen the deviation, and so lie fewer of them away.
        let span = if least == -greatest { SPAN / 4.0 } else { SPAN };
        [wild, code([low, high]).filter(|_| near > span), None]
    }

    /// The statistics to take the scale from, if those of the values `kept` are better than `all`.
    pub fn apply(self, all: Nonzeros, kept: Nonzeros, total: f64) -> Option<Nonzeros> {
        if self.is_of_code {
            return all.shrunk_to(Nonzeros { weight: all.weight, ..kept }.without_zero_code(total), total, CODE);
        }
        Some(tamed(all, kept, total)).filter(|tamed| tamed.variance != all.variance)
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

    /// The same, for values that lie from `least` to `greatest`. What rounding leaves of the variance of an indicator's ones
    /// would otherwise pass for its scale, and its zeros for a code.
    pub fn within(self, least: f64, greatest: f64) -> Self {
        Self { variance: self.variance.min((0.5 * greatest - 0.5 * least).powi(2)), ..self }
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

    /// `other`, if that divides the scale by `factor` or more, and leaves one.
    fn shrunk_to(self, other: Self, total: f64, factor: f64) -> Option<Self> {
        let scale = other.squared_scale(total);
        (scale > 0.0 && factor * factor * scale < self.squared_scale(total)).then_some(other)
    }

    fn has_few_zeros(self, total: f64) -> bool {
        Self::share_of_zeros(self.weight, total) <= MOST_WILD
    }

    /// As if the column had no zeros, where those are a code, as among years or latitudes.
    pub fn without_zero_code(self, total: f64) -> Self {
        self.shrunk_to(Self { weight: total, ..self }, total, CODE)
            .filter(|_| self.has_few_zeros(total))
            .unwrap_or(self)
    }

    #[inline(always)]
    pub fn share_of_zeros(weight: f64, total: f64) -> f64 {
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
