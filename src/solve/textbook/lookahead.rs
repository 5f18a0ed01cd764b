//! Lets SGD on dense rows predict a row without waiting for the previous steps to reach the coefficients.
//!
//! A step makes `w := shrink * w + push * x_i`, so it makes a later row's `x_j . w := shrink * (x_j . w) + push *
//! (x_j . x_i)`. The dot products are taken a few rows early and corrected like this: the same rule, but the CPU
//! overlaps the rows.

use super::coefficients::Coefficients;
use super::stochastic::Hypothesis;
use crate::base::simd::{self, Buffer, Cpu, SimdBase, SimdFloat};
use crate::data::{DenseTile, Tile};

const AHEAD: usize = 2;

pub struct Lookahead<'a, C> {
    cpu: C,
    x: DenseTile<'a>,
    coef: Buffer,
    intercept: f64,
    /// The intercept's `x`: 1, or 0 if it is not fitted.
    one: f64,
    l2: f64,
    /// The next rows, and `x . w` for each.
    coming: [&'a [f64]; AHEAD],
    dots: [f64; AHEAD],
}

impl<'a, C: Cpu> Lookahead<'a, C> {
    /// `None` unless the rows are dense, with one output and a penalty that is linear in the coefficients.
    #[inline(always)]
    pub fn new(cpu: C, coefficients: &mut Coefficients, tile: Tile<'a>) -> Option<Self> {
        let (Tile::Dense(x), Some(l2)) = (tile, coefficients.penalty.plain_l2()) else { return None };
        let one = f64::from(coefficients.fit_intercept);
        let theta = Some(coefficients.theta_mut()).filter(|theta| theta.outputs() == 1)?;
        let mut coef = simd::zeros(simd::padded(theta.columns()));
        coef[..theta.columns()].copy_from_slice(theta.coef(0));
        let coming = [x.packed_row(0), x.packed_row(1.min(x.rows() - 1))];
        let dots = [simd::dot_on(cpu, coming[0], &coef), simd::dot_on(cpu, coming[1], &coef)];
        Some(Self { cpu, x, coef, intercept: theta.intercept(0), one, l2, coming, dots })
    }

    #[inline(always)]
    pub fn finish(self, coefficients: &mut Coefficients) {
        let theta = coefficients.theta_mut();
        let columns = theta.columns();
        theta.coef_mut(0).copy_from_slice(&self.coef[..columns]);
        *theta.intercept_mut(0) = self.intercept;
    }
}

impl<C: Cpu> Hypothesis for Lookahead<'_, C> {
    #[inline(always)]
    fn predict(&mut self, _: usize, margins: &mut [f64]) {
        margins[0] = self.dots[0] + self.intercept;
    }

    #[inline(always)]
    fn step(&mut self, row: usize, rate: f64, factor: f64, slopes: &[f64]) {
        let (cpu, push, shrink) = (self.cpu, factor * slopes[0], 1.0 - rate * self.l2);
        let coef = simd::lines_mut(&mut self.coef);
        let (lines, after) = (coef.len(), self.x.packed_row((row + AHEAD).min(self.x.rows() - 1)));
        let [this, next] = self.coming;
        self.coming = [next, after];
        let (this, next, after) =
            (&simd::lines(this)[..lines], &simd::lines(next)[..lines], &simd::lines(after)[..lines]);
        let mut sums = [simd::splat(cpu, 0.0); 3];
        for line in 0..lines {
            let (w, x, x_after) =
                (simd::load(cpu, &coef[line]), simd::load(cpu, &this[line]), simd::load(cpu, &after[line]));
            sums[0] = x.mul_add(simd::load(cpu, &next[line]), sums[0]);
            sums[1] = x.mul_add(x_after, sums[1]);
            sums[2] = w.mul_add(x_after, sums[2]);
            x.mul_add(push, w * shrink).store_array(&mut coef[line]);
        }
        // Separate totals, so that the first two need not wait for the third, which waits for the last step.
        let [with_next, with_after, after_dot] = [sums[0].reduce_sum(), sums[1].reduce_sum(), sums[2].reduce_sum()];
        self.dots = [shrink * self.dots[1] + push * with_next, shrink * after_dot + push * with_after];
        self.intercept += (factor * self.one) * slopes[0];
    }
}
