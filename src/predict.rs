//! Applies a model to rows.

use std::sync::Mutex;

use crate::data::{Centre, Matrix, Reading, Scratch, Tile};
use crate::error::{Error, Result};
use crate::loss::{self, Locals};
use crate::parallel::Team;
use crate::pass::{TILE_VALUES, for_each_tile};
use crate::simd::{self, dispatch};
use crate::theta::Theta;

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// `h(x)` for each output.
    Margins,
    /// The number of the likeliest class.
    Class,
    Probabilities,
    LogProbabilities,
}

impl Output {
    /// How many values each row gets.
    pub fn width(self, outputs: usize) -> usize {
        match self {
            Self::Margins => outputs,
            Self::Class => 1,
            Self::Probabilities | Self::LogProbabilities => outputs.max(2),
        }
    }
}

#[derive(Default)]
struct Room {
    tile: Scratch,
    margins: Vec<f64>,
    locals: Locals,
}

/// Fills `out` row by row.
pub fn predict(x: &Matrix, theta: &Theta, output: Output, out: &mut [f64], team: &Team) -> Result<()> {
    let (outputs, width, origin) = (theta.outputs(), output.width(theta.outputs()), Centre::origin());
    let predict_run = |start: usize, out: &mut [f64]| {
        let mut room = Room::default();
        let (run, tile_rows) = (start..start + out.len() / width, x.rows_holding(TILE_VALUES));
        for_each_tile(x, run, Reading::linear(&origin), tile_rows, &mut room.tile, team, |rows, tile| {
            let (count, out) = (rows.len(), &mut out[(rows.start - start) * width..][..rows.len() * width]);
            let is_direct = output == Output::Margins && outputs == 1;
            // Two classes have one margin, which stands against a margin of zero.
            let zeros = if outputs == 1 { count } else { 0 };
            if !is_direct {
                room.margins.clear();
                room.margins.resize(zeros + outputs * count, 0.0);
            }
            dispatch!(cpu => {
                let margins = if is_direct { &mut *out } else { &mut room.margins[zeros..] };
                for (k, margins) in margins.chunks_exact_mut(count).enumerate() {
                    tile.margins(cpu, theta.padded(k), theta.intercept(k), margins);
                }
                if !simd::sum_on(cpu, margins).is_finite() {
                    x.check_finite(0..rows.end)?;
                    recover_overflow(tile, theta, output, rows.start, margins)?;
                }
                match output {
                    Output::Margins if is_direct => {}
                    Output::Margins => out.iter_mut().enumerate().for_each(|(at, out)| *out = room.margins[at % width * count + at / width]),
                    Output::Class => likeliest(&room.margins, out),
                    _ => loss::probabilities(&room.margins, count, output == Output::LogProbabilities, &mut room.locals, out),
                }
                Ok(())
            })
        })
    };

    let threads = team.useful_threads(x.work() * outputs as f64);
    if threads < 2 {
        return predict_run(0, out);
    }
    let run = x.rows().div_ceil(threads).next_multiple_of(8);
    let pieces: Vec<Mutex<&mut [f64]>> = out.chunks_mut(run * width).map(Mutex::new).collect();
    let predict_piece = |index: usize| predict_run(index * run, &mut pieces[index].lock().expect("one user"));
    team.fold(pieces.len(), threads, predict_piece, |()| {})
}

#[inline(always)]
fn likeliest(margins: &[f64], out: &mut [f64]) {
    let rows = out.len();
    for (i, out) in out.iter_mut().enumerate() {
        let better = |best: usize, k: usize| if margins[k * rows + i] > margins[best * rows + i] { k } else { best };
        *out = (1..margins.len() / rows).fold(0, better) as f64;
    }
}

/// Finite rows whose margins overflow. A class is still certain, so its margins are scaled down until they fit.
#[cold]
fn recover_overflow(tile: Tile, theta: &Theta, output: Output, first_row: usize, margins: &mut [f64]) -> Result<()> {
    const SHRINK: f64 = 1e-155;
    let rows = tile.rows();
    for i in (0..rows)
        .filter(|&i| margins.iter().skip(i).step_by(rows).any(|margin| !margin.is_finite()))
        .collect::<Vec<_>>()
    {
        if output == Output::Margins {
            return Err(Error::Invalid(format!(
                "the prediction for row {} of X is too large for float64",
                first_row + i
            )));
        }
        for k in 0..theta.outputs() {
            let mut margin = 0.0;
            tile.for_each_entry(i, |j, value| margin += (value * SHRINK) * (theta.coef(k)[j] * SHRINK));
            margins[k * rows + i] = (margin * 1e100).clamp(f64::MIN / 2.0, f64::MAX / 2.0);
        }
    }
    Ok(())
}
