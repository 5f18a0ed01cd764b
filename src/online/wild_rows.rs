//! Least squares beside a row of fill values, such as 1e20.
//!
//! Least squares fits such a row exactly, at the price of one direction. But the products of two of its cells would
//! leave no digits for the other rows. So the row's weight is cut until they do, which is still enough to fit it.

use super::Update;
use super::cells::Line;
use super::sums::Sums;
use crate::base::simd::{self, Cpu, Select, SimdBase, SimdMask, load, splat};

/// How many times the other rows' squares a row may add. They keep nine digits, and it is fitted to seven.
const DOMINANCE: f64 = 1e7;

/// The two largest squares among a row's cells, on the unit-free scale, if they are over a limit.
pub struct Largest {
    limit: f64,
    squares: [f64; 2],
}

impl Largest {
    /// For a row of this `weight`, among rows of this `total`.
    #[inline(always)]
    pub fn new(weight: f64, total: f64) -> Self {
        let limit = DOMINANCE * total / weight;
        Self { limit, squares: [limit; 2] }
    }

    #[inline(always)]
    pub fn observe<C: Cpu>(&mut self, cpu: C, cells: &Line, (units, means): &(Line, Line)) {
        let (units, apart) = (load(cpu, units), load(cpu, cells) - load(cpu, means));
        let is_over = units.simd_gt(0.0) & (apart * apart).simd_gt(units * self.limit);
        if is_over.any_true() {
            for square in *is_over.select((apart * apart / units).min(f64::MAX), splat(cpu, 0.0)) {
                self.squares = [self.squares[0].max(square), self.squares[1].max(square.min(self.squares[0]))];
            }
        }
    }

    /// Of the row's weight. One huge cell does no harm, so the second decides.
    #[inline(always)]
    pub fn share_kept(&self) -> f64 {
        if self.squares[1] > self.limit { self.limit / self.squares[1] } else { 1.0 }
    }
}

impl Update<'_> {
    /// Whether two or more of the columns' sums of `squares` are this `many` times those of rows of weight `total`.
    fn has_wild_squares(&self, squares: impl Fn(usize) -> f64, total: f64, many: f64) -> bool {
        let units = self.scratch.live_units[..self.stream.layout.matrix.len()].iter().enumerate();
        units.filter(|&(j, &unit)| unit > 0.0 && squares(j) > many * total * unit).count() >= 2
    }

    /// Whether rows of this `weight`, with these sums of `squares`, may hold one whose weight is to be cut. Their cells
    /// have been counted.
    pub(super) fn may_have_wild_row(&mut self, squares: impl Fn(usize) -> f64, weight: f64) -> bool {
        let total = self.tally.weight + weight;
        self.measure_units_among(total);
        self.has_wild_squares(squares, total, DOMINANCE)
    }

    /// A wild row among the very first could not be known for one. Once it is, the stream starts again.
    pub(super) fn drop_drowned_start(&mut self) {
        /// By then a quarter of the rows could have been wild, and still be outvoted.
        const FIRST_ROWS: f64 = 32.0;
        /// Rows whose weight was cut stay far below this, and the others still have some digits left.
        const DROWNED: f64 = 1e4 * DOMINANCE;
        let sums = &self.stream.memories[0].outputs[0].head.sums;
        if self.tally.rows > FIRST_ROWS || !self.has_wild_squares(|j| sums.column(j)[0], self.tally.weight, DROWNED) {
            return;
        }
        for memory in &mut self.stream.memories {
            let output = &mut memory.outputs[0];
            (output.head.sums, output.own_intercept) = (Sums::zeros(output.head.sums.columns()), 0.0);
            output.head.coef.copy_from_slice(&output.head.anchor);
            output.head.unsettle();
            (memory.rows, memory.weight, memory.next_review, memory.recent_loss) = (0.0, 0.0, 0.0, 0.0);
            memory.units = simd::zeros(memory.units.len());
        }
    }
}
