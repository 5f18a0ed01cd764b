//! What a stream knows of a column's non-zero cells: enough for its unit-free scale, with wild cells set aside.
//!
//! A cell is wild if it is [`WILD`] times the geometric mean of the cells before it.

use crate::base::simd::{self, Cpu, LANES, Lanes, Select, SimdBase, SimdFloat, SimdMask, load, splat};
use crate::problem::scale::{Nonzeros, WEIGHT_ROUNDING, WILD, log2_size, tamed};

pub type Line = [f64; LANES];

/// A column that varies by less than this share of its mean is constant but for rounding.
const ROUNDING: f64 = 16.0 * f64::EPSILON;
/// Smaller squares would underflow in products with a weak prior.
const SMALLEST_SQUARE: f64 = 1e-280;

/// Weighted sums for one column, or with `T` a line or a vector, for eight.
#[derive(Clone, Copy, Default)]
pub struct Cells<T = f64> {
    /// The first tame cell. The tame sums are of differences from it, which keeps the digits of a timestamp.
    origin: T,
    weight: T,
    sum: T,
    squares: T,
    wild_weight: T,
    wild_sum: T,
    wild_squares: T,
    /// Of every cell's size, to base 2.
    log_sum: T,
}

impl<T: Copy> Cells<T> {
    #[inline(always)]
    pub fn from_array([origin, weight, sum, squares, wild_weight, wild_sum, wild_squares, log_sum]: [T; 8]) -> Self {
        Self { origin, weight, sum, squares, wild_weight, wild_sum, wild_squares, log_sum }
    }

    #[inline(always)]
    pub fn to_array(self) -> [T; 8] {
        let Self { origin, weight, sum, squares, wild_weight, wild_sum, wild_squares, log_sum } = self;
        [origin, weight, sum, squares, wild_weight, wild_sum, wild_squares, log_sum]
    }

    #[inline(always)]
    fn map<U: Copy>(&self, change: impl Fn(&T) -> U) -> Cells<U> {
        Cells {
            origin: change(&self.origin),
            weight: change(&self.weight),
            sum: change(&self.sum),
            squares: change(&self.squares),
            wild_weight: change(&self.wild_weight),
            wild_sum: change(&self.wild_sum),
            wild_squares: change(&self.wild_squares),
            log_sum: change(&self.log_sum),
        }
    }
}

impl Cells {
    /// From a fit's statistics, which have no logarithms: the root mean square stands for the geometric mean.
    pub fn of(Nonzeros { weight, mean, variance }: Nonzeros) -> Self {
        let log_sum = weight * log2_size((variance + mean * mean).sqrt());
        Self { origin: mean, weight, squares: weight * variance, log_sum, ..Self::default() }
    }

    /// The weight of the rows in which the column is not zero.
    #[inline(always)]
    pub fn activity(&self) -> f64 {
        self.weight + self.wild_weight
    }

    pub fn is_indicator(&self) -> bool {
        self.squares == 0.0 && self.wild_weight == 0.0
    }

    #[inline(always)]
    pub fn tame(&self) -> Nonzeros {
        let share = if self.weight > 0.0 { self.weight.recip() } else { 0.0 };
        let shift = self.sum * share;
        let (mean, variance) = (self.origin + shift, self.squares * share - shift * shift);
        let varies = variance > (ROUNDING * mean) * (ROUNDING * mean) + SMALLEST_SQUARE;
        Nonzeros { weight: self.weight, mean, variance: if varies { variance } else { 0.0 } }
    }

    /// The statistics that set the scale, among rows of weight `total`.
    pub fn nonzeros(&self, total: f64) -> Nonzeros {
        let tame = self.tame();
        if self.wild_weight == 0.0 {
            return tame;
        }
        let (weight, wild_mean) = (self.activity(), self.wild_sum / self.wild_weight);
        let (share, apart) = (self.wild_weight / weight, wild_mean - tame.mean);
        let wild_variance = (self.wild_squares / self.wild_weight - wild_mean * wild_mean).max(0.0);
        let variance = (1.0 - share) * (tame.variance + share * apart * apart) + share * wild_variance;
        let all = Nonzeros { weight, mean: tame.mean + share * apart, variance };
        // A cell may have seemed wild only because the few before it were small.
        let wild_size = 0.5 * log2_size(self.wild_squares / self.wild_weight);
        if wild_size > self.log_sum / weight + WILD.log2() { tamed(all, tame, total) } else { all }
    }
}

/// What the columns' scales are measured against.
#[derive(Clone, Copy)]
pub struct Scaling {
    /// The weight of all rows.
    pub total: f64,
    pub fit_intercept: bool,
}

impl Scaling {
    /// Without an intercept a constant column takes its place, and is held about as little.
    #[inline(always)]
    fn of_a_constant(self) -> f64 {
        if self.fit_intercept { 0.0 } else { 1e-3 }
    }

    /// The squared scale. It is zero for a column that can teach nothing yet.
    #[inline(always)]
    pub fn unit(self, column: Nonzeros) -> f64 {
        let unit = column.squared_scale(self.total);
        let unit = if unit > 0.0 { unit } else { self.of_a_constant() * column.mean * column.mean };
        if unit > SMALLEST_SQUARE { unit } else { 0.0 }
    }
}

impl Cells<Line> {
    #[inline(always)]
    pub fn lane(&self, lane: usize) -> Cells {
        self.map(|line| line[lane])
    }

    /// Up to eight columns, side by side.
    #[inline(always)]
    pub fn pack<C: Cpu>(cpu: C, columns: impl Iterator<Item = Cells>) -> Self {
        let mut square = [splat(cpu, 0.0); LANES];
        for (vector, column) in square.iter_mut().zip(columns) {
            *vector = load(cpu, &column.to_array());
        }
        Cells::from_array(simd::transpose(square)).map(|vector| **vector)
    }

    #[inline(always)]
    pub fn unpack<C: Cpu>(&self, cpu: C) -> [Cells; LANES] {
        let (square, mut columns) = (simd::transpose(self.vectors(cpu).to_array()), [Cells::default(); LANES]);
        for lane in 0..LANES {
            columns[lane] = Cells::from_array(*square[lane]);
        }
        columns
    }

    #[inline(always)]
    fn vectors<C: Cpu>(&self, cpu: C) -> Cells<Lanes<C>> {
        self.map(
            #[inline(always)]
            |line| load(cpu, line),
        )
    }

    #[inline(always)]
    pub fn activities<C: Cpu>(&self, cpu: C) -> Lanes<C> {
        load(cpu, &self.weight) + load(cpu, &self.wild_weight)
    }

    /// Counts rows in order, each with its weight.
    #[inline(always)]
    pub fn add<'a, C: Cpu>(&mut self, cpu: C, rows: impl Iterator<Item = (&'a Line, f64)>) {
        let (mut own, zero) = (self.vectors(cpu), splat(cpu, 0.0));
        let (mut total, mut origin_size) = (own.weight + own.wild_weight, sizes(cpu, own.origin));
        for (cells, weight) in rows {
            let cells = load(cpu, cells);
            let mut weight = cells.simd_eq(zero).select(zero, splat(cpu, weight));
            let (size, limit, earlier) = (sizes(cpu, cells), total.mul_add(WILD.log2(), own.log_sum), total);
            (total, own.log_sum) = (total + weight, weight.mul_add(size, own.log_sum));
            let counts = weight.simd_gt(zero);
            if (counts & !(size.max(origin_size) * earlier).simd_lt(limit)).any_true() {
                // The first cell had none to be compared with, and may prove wild later.
                own.restart(cpu, (counts & (origin_size * earlier).simd_gt(limit)).select(splat(cpu, 1.0), zero));
                let wild = (size * earlier).simd_gt(limit).select(weight, zero);
                own.wild_weight += wild;
                own.wild_sum = wild.mul_add(cells, own.wild_sum);
                own.wild_squares = (wild * cells).mul_add(cells, own.wild_squares);
                weight -= wild;
                own.origin = (own.weight.simd_eq(zero) & counts).select(cells, own.origin);
                origin_size = sizes(cpu, own.origin);
            }
            let shift = cells - own.origin;
            own.weight += weight;
            own.sum = weight.mul_add(shift, own.sum);
            own.squares = (weight * shift).mul_add(shift, own.squares);
        }
        *self = own.map(|vector| **vector);
    }

    /// Each column's squared scale, and the mean of its non-zeros.
    #[inline(always)]
    pub fn units_and_means<C: Cpu>(&self, cpu: C, scaling: Scaling) -> (Line, Line) {
        // [`Cells::tame`] and [`Scaling::unit`], eight at a time.
        let (own, zero) = (self.vectors(cpu), splat(cpu, 0.0));
        let share = own.weight.simd_gt(zero).select(own.weight.recip(), zero);
        let shift = own.sum * share;
        let (mean, variance) = (own.origin + shift, own.squares * share - shift * shift);
        let square = mean * mean;
        let variance = variance.simd_gt(square.mul_add(ROUNDING * ROUNDING, SMALLEST_SQUARE)).select(variance, zero);
        let zeros = (splat(cpu, scaling.total) - own.weight) * scaling.total.recip();
        let unit = zeros.simd_lt(WEIGHT_ROUNDING).select(zero, zeros).mul_add(square, variance);
        let unit = unit.simd_gt(zero).select(unit, square * scaling.of_a_constant());
        let (mut units, mut means) = (*unit.simd_gt(SMALLEST_SQUARE).select(unit, zero), *mean);
        let mut wild_lanes = simd::nonzero_lanes(cpu, load(cpu, &self.wild_weight));
        while wild_lanes != 0 {
            let lane = wild_lanes.trailing_zeros() as usize;
            let column = self.lane(lane).nonzeros(scaling.total);
            (units[lane], means[lane]) = (scaling.unit(column), column.mean);
            wild_lanes &= wild_lanes - 1;
        }
        (units, means)
    }
}

impl<C: Cpu> Cells<Lanes<C>> {
    /// Moves the tame cells among the wild ones, in the lanes where `chosen` is 1.
    #[inline(always)]
    fn restart(&mut self, cpu: C, chosen: Lanes<C>) {
        let (sum, kept) = (self.weight.mul_add(self.origin, self.sum), splat(cpu, 1.0) - chosen);
        self.wild_weight += chosen * self.weight;
        self.wild_sum += chosen * sum;
        self.wild_squares += chosen * (sum + self.sum).mul_add(self.origin, self.squares);
        (self.weight, self.sum, self.squares) = (kept * self.weight, kept * self.sum, kept * self.squares);
    }
}

/// `log2 |cell|` to 0.05: a float's bits are a straight line between the powers of two.
#[inline(always)]
fn sizes<C: Cpu>(cpu: C, cells: Lanes<C>) -> Lanes<C> {
    /// Shifted into the mantissa of this power of two, the exponent's last bit is worth 1.
    const CARRIER: f64 = 4096.0;
    const MEAN_SHORTFALL: f64 = 0.043;
    let carried = Lanes::from_bits((cells.abs().to_bits() >> 12) | splat(cpu, CARRIER).to_bits());
    carried - (CARRIER + 1023.0 - MEAN_SHORTFALL)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::simd::dispatch;

    #[test]
    fn eight_columns_at_once_have_the_scales_of_their_tame_cells() {
        let rows: Vec<Line> = (0..200)
            .map(|i| {
                let (wave, at) = (f64::from(i).sin() + 2.0, |row| f64::from(i == row) * 1e9);
                [wave, wave + at(0), wave + at(1), wave + at(150), 1.7e9 + wave, f64::from(i % 7 == 0), 0.1, 0.0]
            })
            .collect();
        let (mut cells, scaling) = (Cells::<Line>::default(), Scaling { total: 200.0, fit_intercept: true });
        dispatch!(cpu => cells.add(cpu, rows.iter().map(|row| (row, 1.0))));
        let (units, _) = dispatch!(cpu => cells.units_and_means(cpu, scaling));
        for (lane, expected) in [0.5, 0.5, 0.5, 0.5, 0.5, 171.0 / 200.0, 0.0, 0.0].into_iter().enumerate() {
            assert!((units[lane] - expected).abs() <= 0.02 * expected, "{lane}: {units:?}");
            assert!((units[lane] - scaling.unit(cells.lane(lane).nonzeros(200.0))).abs() < 1e-12);
        }
    }
}
