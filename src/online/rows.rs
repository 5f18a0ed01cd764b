//! Reading a call's rows, and refusing those that could stop it half-way, so that a small call can update the model in
//! place.

use std::cell::Cell;
use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd::{self, LANES, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Matrix, Pick, Reading, Scratch, Tile, runs};
use crate::pass::{TILE_VALUES, TILES_PER_CHECKPOINT};

/// Sums of squares of values up to these, times such a weight, stay within `f64`.
const LARGEST: f64 = 1e120;
pub const LARGEST_MARGIN: f64 = 1e130;
const LARGEST_WEIGHT: f64 = 1e50;

/// The rows at `places` among `rows`.
pub fn part_of<'a>(rows: &Pick<'a>, places: Range<usize>) -> Pick<'a> {
    match rows {
        Pick::Run(run) => Pick::Run(run.start + places.start..run.start + places.end),
        Pick::Listed(rows) => Pick::Listed(&rows[places]),
    }
}

/// Shows `visit` the `rows` in tiles, each with its places among them.
pub fn for_each_tile(x: &Matrix, rows: &Pick, mut visit: impl FnMut(Range<usize>, Tile) -> Result<()>) -> Result<()> {
    // Allocating is much of what a single row costs.
    thread_local!(static FOR_ONE_ROW: Cell<Scratch> = Cell::default());
    let origin = Centre::origin();
    if rows.count() == 1 {
        let mut scratch = FOR_ONE_ROW.take();
        visit(0..1, x.tile(rows.clone(), Reading::distinct(&origin), &mut scratch)?)?;
        FOR_ONE_ROW.set(scratch);
        return Ok(());
    }
    let (mut scratch, tile_rows) = (Scratch::default(), x.rows_holding(TILE_VALUES));
    runs(0..rows.count(), x.shortest_run().next_multiple_of(tile_rows)).try_for_each(|run| {
        let tile = x.tile(part_of(rows, run.clone()), Reading::distinct(&origin), &mut scratch)?;
        runs(0..run.len(), tile_rows)
            .try_for_each(|part| visit(run.start + part.start..run.start + part.end, tile.slice(part)))
    })
}

fn too_large(row: usize) -> Error {
    Error::Invalid(format!(
        "row {row} is too large to learn online (a value over 1e120, a prediction over 1e130 or a weight over 1e50)"
    ))
}

pub fn check_block(block: &Block, theta: &Theta, team: &Team) -> Result<()> {
    let (mut margins, mut tiles) = ([0.0; TILE_VALUES / LANES], 0usize);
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
    for_each_tile(block.x, &Pick::Run(0..block.x.rows()), |rows, tile| {
        tiles += 1;
        if tiles.is_multiple_of(TILES_PER_CHECKPOINT) {
            team.checkpoint()?;
        }
        if is_fine(rows.clone(), tile) {
            return Ok(());
        }
        block.check_finite(rows.clone())?;
        let is_wild =
            |&(i, row): &(usize, usize)| block.weight(row) > 0.0 && !is_fine(row..row + 1, tile.slice(i..i + 1));
        rows.enumerate().find(is_wild).map_or(Ok(()), |(_, row)| Err(too_large(row)))
    })
}

/// Whether a row of `(column, value)` pairs has weight and would pass [`check_block`].
pub fn is_ordinary(row: &[(u32, f64)], target: f64, weight: f64, theta: &Theta) -> bool {
    row.iter().all(|&(column, value)| value.abs() <= LARGEST && (column as usize) < theta.columns())
        && (0..theta.outputs()).all(|k| theta.margin_of(row, k).abs() <= LARGEST_MARGIN)
        && target.abs() <= LARGEST
        && weight > 0.0
        && weight <= LARGEST_WEIGHT
}
