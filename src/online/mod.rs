//! The learners behind `partial_fit` with `"auto"`, whose memory does not grow with the stream.

mod adaptive;
mod desk;
mod factor;
mod field;
mod memory;
mod newton;

use std::ops::Range;

pub use adaptive::Adaptive;
pub use field::Field;
pub use newton::Newton;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd::{self, LANES, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Reading, Scratch, Tile};
use crate::pass::{TILE_VALUES, for_each_tile};
use crate::problem::loss::Loss;
use crate::problem::scale::Nonzeros;
use crate::settings::Settings;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The rows learned, and their weight before and after forgetting.
    pub rows: f64,
    pub weight: f64,
    pub remembered_weight: f64,
    /// The sum of the squared weights, before forgetting.
    pub squared_weight: f64,
    /// The weighted loss of the streamed rows before they were learned, and their weight, after forgetting.
    pub streamed_loss: f64,
    pub streamed_weight: f64,
    /// For the textbook rule: the updates so far, and the loss by which to recognise a blow-up.
    pub updates: f64,
    pub usual_loss: f64,
}

impl Tally {
    pub fn online_loss(&self) -> Option<f64> {
        (self.streamed_weight > 0.0).then(|| self.streamed_loss / self.streamed_weight)
    }

    #[inline(always)]
    pub fn count_row(&mut self, weight: f64, retention: f64) {
        self.rows += 1.0;
        self.weight += weight;
        self.squared_weight += weight * weight;
        self.remembered_weight = retention * self.remembered_weight + weight;
    }

    /// Where nothing is forgotten.
    pub fn count_block(&mut self, block: &Block) {
        self.rows += block.counted_rows as f64;
        self.weight += block.total_weight;
        self.squared_weight += block.squared_weight();
        self.remembered_weight += block.total_weight;
    }

    #[inline(always)]
    pub fn record_loss(&mut self, weighted_loss: f64, weight: f64, retention: f64) {
        self.streamed_loss = retention * self.streamed_loss + weighted_loss;
        self.streamed_weight = retention * self.streamed_weight + weight;
    }
}

/// What is left of a row's weight after one more row.
pub fn retention(half_life: Option<f64>) -> f64 {
    half_life.map_or(1.0, |rows| (-rows.recip()).exp2())
}

/// Multiplies `weights` by what is left of each at the end of the data, which is `later_rows` rows further on.
/// Weightless rows do not count towards age.
pub fn age(weights: &mut [f64], half_life: f64, later_rows: usize) {
    // The oldest rows keep a trace of weight, and so still count as rows.
    const MOST_HALVINGS: f64 = 300.0;
    for (age, weight) in weights.iter_mut().rev().filter(|weight| **weight > 0.0).enumerate() {
        *weight *= (-((age + later_rows) as f64 / half_life).min(MOST_HALVINGS)).exp2();
    }
}

/// One call's rows, with the settings that apply to them.
#[derive(Clone, Copy)]
pub struct Lesson<'a> {
    pub block: &'a Block<'a>,
    pub team: &'a Team<'a>,
    pub loss: Loss,
    pub settings: &'a Settings,
    pub retention: f64,
}

impl Lesson<'_> {
    pub fn for_each_tile(&self, visit: impl FnMut(Range<usize>, Tile) -> Result<()>) -> Result<()> {
        let (x, origin) = (self.block.x, Centre::origin());
        for_each_tile(
            x,
            0..x.rows(),
            Reading::distinct(&origin),
            x.rows_holding(TILE_VALUES),
            &mut Scratch::default(),
            self.team,
            visit,
        )
    }

    /// Everything that could stop a call half-way is refused here, so that a small call can update the model in place.
    pub fn check(&self, theta: &Theta) -> Result<()> {
        const LARGEST: f64 = 1e120;
        const LARGEST_MARGIN: f64 = 1e130;
        const LARGEST_WEIGHT: f64 = 1e50;
        let (block, mut margins) = (self.block, [0.0; TILE_VALUES / LANES]);
        // Two lengths bound a margin, but the coefficients' would cost a sparse row more than its margin does.
        let squared_length = if block.x.is_sparse() { f64::INFINITY } else { theta.dot(theta) };
        // A sum of squares is NaN or too large whenever one of its terms is.
        let mut is_fine = |rows: Range<usize>, tile: Tile| {
            let (margins, targets) = (&mut margins[..rows.len()], &block.y[rows.clone()]);
            dispatch!(cpu => {
                let squares = tile.bound_on_squares(cpu);
                let is_bounded = (squares + 1.0) * squared_length <= LARGEST_MARGIN * LARGEST_MARGIN;
                let mut is_fine = squares <= LARGEST * LARGEST;
                is_fine &= simd::dot_on(cpu, targets, targets) <= LARGEST * LARGEST;
                for k in (0..theta.outputs()).filter(|_| !is_bounded) {
                    tile.margins(cpu, theta.padded(k), theta.intercept(k), margins);
                    is_fine &= simd::dot_on(cpu, margins, margins) <= LARGEST_MARGIN * LARGEST_MARGIN;
                }
                is_fine && block.weights.is_none_or(|weights| simd::sum_on(cpu, &weights[rows]) <= LARGEST_WEIGHT)
            })
        };
        self.for_each_tile(|rows, tile| {
            if is_fine(rows.clone(), tile) {
                return Ok(());
            }
            block.check_finite(rows.clone())?;
            let is_wild =
                |&(i, row): &(usize, usize)| block.weight(row) > 0.0 && !is_fine(row..row + 1, tile.slice(i..i + 1));
            rows.enumerate().find(is_wild).map_or(Ok(()), |(_, row)| {
                Err(Error::Invalid(format!(
                    "row {row} is too large to learn online (a value over 1e120, a prediction over 1e130 or a \
                     weight over 1e50)"
                )))
            })
        })
    }
}

#[inline(always)]
pub fn count_nonzeros(columns: &mut [Nonzeros], tile: Tile, row: usize, weight: f64) {
    // With no branch, the loop over a dense row becomes vector code.
    let add = |column: &mut Nonzeros, value: f64| {
        let mut added = *column;
        added.add(value, weight);
        *column = if value != 0.0 { added } else { *column };
    };
    match tile {
        _ if columns.is_empty() || weight == 0.0 => {}
        Tile::Dense(tile) => columns.iter_mut().zip(tile.stored_row(row)).for_each(|(column, &x)| add(column, x)),
        Tile::Sparse(tile) => tile.row(row).entries().for_each(|(j, value)| add(&mut columns[j], value)),
    }
}
