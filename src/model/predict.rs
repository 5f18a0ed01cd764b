//! Applies a model to rows.

use std::ops::Range;
use std::sync::Mutex;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Centre, ColumnSums, Matrix, Pick, Reading, Scratch, Tile, runs};
use crate::pass::{TILE_VALUES, for_each_tile};
use crate::problem::loss::{self, Link, Terms};

/// Rows of a column that are read at once: enough for memory to reach its pace.
const COLUMN_RUN: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// `h(x)` for each output.
    Margins,
    /// `e^h(x)`.
    Means,
    /// The number of the likeliest class.
    Class,
    Probabilities,
    LogProbabilities,
}

impl Output {
    /// What a regressor predicts in place of its margins.
    pub fn through(self, link: Link) -> Self {
        if self == Self::Margins && link != Link::Identity { Self::Means } else { self }
    }

    /// How many values each row gets.
    pub fn width(self, outputs: usize) -> usize {
        match self {
            Self::Margins | Self::Means => outputs,
            Self::Class => 1,
            Self::Probabilities | Self::LogProbabilities => outputs.max(2),
        }
    }
}

/// Fills `out` row by row.
pub fn predict(x: &Matrix, theta: &Theta, output: Output, out: &mut [f64], team: &Team) -> Result<()> {
    let (job, width) = (Job { x, theta, output, team }, output.width(theta.outputs()));
    let threads = team.claim_threads(x.work() * theta.outputs() as f64);
    if threads < 2 {
        return job.predict_run(0, out);
    }
    let shortest = if x.by_column().is_some() { (8 * COLUMN_RUN).min(x.rows().div_ceil(2)) } else { 1 };
    let run = x.rows().div_ceil(threads).max(shortest).next_multiple_of(8);
    let pieces: Vec<Mutex<&mut [f64]>> = out.chunks_mut(run * width).map(Mutex::new).collect();
    let predict_piece = |index: usize| job.predict_run(index * run, &mut pieces[index].lock().expect("one user"));
    team.fold(pieces.len(), threads, predict_piece, |()| {})
}

#[derive(Clone, Copy)]
struct Job<'a> {
    x: &'a Matrix<'a>,
    theta: &'a Theta,
    output: Output,
    team: &'a Team<'a>,
}

/// Writes some rows' margins for one output.
type MarginsOf<'a> = &'a mut dyn FnMut(usize, &mut [f64]);

#[derive(Default)]
struct Workspace {
    margins: Vec<f64>,
    locals: Terms,
}

impl Job<'_> {
    fn predict_run(&self, start: usize, out: &mut [f64]) -> Result<()> {
        let (Self { x, theta, team, .. }, width) = (*self, self.output.width(self.theta.outputs()));
        let (run, mut workspace) = (start..start + out.len() / width, Workspace::default());
        let mut finish = |rows: Range<usize>, margins_of: MarginsOf| {
            let out = &mut out[(rows.start - start) * width..][..rows.len() * width];
            self.finish(rows, margins_of, &mut workspace, out)
        };
        let Some(columns) = x.by_column() else {
            let (origin, tile_rows) = (Centre::origin(), x.rows_holding(TILE_VALUES));
            let visit = |rows, tile: Tile| {
                finish(rows, &mut |k, margins| {
                    dispatch!(cpu => tile.margins(cpu, theta.padded(k), theta.intercept(k), margins));
                })
            };
            return for_each_tile(x, run, Reading::linear(&origin), tile_rows, &mut Scratch::default(), team, visit);
        };
        // Turning columns into rows would take longer than adding them up.
        let mut sums = ColumnSums::default();
        runs(run, COLUMN_RUN.div_ceil(theta.outputs()).next_multiple_of(x.shortest_run())).try_for_each(|rows| {
            finish(rows.clone(), &mut |k, margins| {
                sums.margins(columns, rows.clone(), theta.coef(k), theta.intercept(k), margins)
            })?;
            team.checkpoint()
        })
    }

    /// Turns the margins of `rows` into their part of the result.
    fn finish(
        &self,
        rows: Range<usize>,
        margins_of: MarginsOf,
        workspace: &mut Workspace,
        out: &mut [f64],
    ) -> Result<()> {
        let (count, outputs, output) = (rows.len(), self.theta.outputs(), self.output);
        let is_direct = matches!(output, Output::Margins | Output::Means) && outputs == 1;
        // Two classes have one margin, which stands against a margin of zero.
        let zeros = if outputs == 1 { count } else { 0 };
        if !is_direct {
            workspace.margins.clear();
            workspace.margins.resize(zeros + outputs * count, 0.0);
        }
        let margins = if is_direct { &mut *out } else { &mut workspace.margins[zeros..] };
        margins.chunks_exact_mut(count).enumerate().for_each(|(k, margins)| margins_of(k, margins));
        if !simd::sum(margins).is_finite() {
            self.x.check_finite(0..rows.end)?;
            self.recover_overflow(rows.clone(), margins)?;
        }
        if output == Output::Means {
            margins.iter_mut().for_each(|margin| *margin = margin.exp());
            rows.cycle()
                .zip(margins)
                .find(|(_, mean)| mean.is_infinite())
                .map_or(Ok(()), |(row, _)| Err(too_large(row)))?;
        }
        if !is_direct {
            let Workspace { margins, locals } = workspace;
            dispatch!(_ => match output {
                Output::Margins | Output::Means => {
                    out.iter_mut().enumerate().for_each(|(at, out)| *out = margins[at % outputs * count + at / outputs])
                }
                Output::Class => likeliest(margins, out),
                _ => loss::probabilities(margins, count, output == Output::LogProbabilities, locals, out),
            });
        }
        Ok(())
    }

    /// Finite rows whose margins overflow. A class is still certain, so its margins are scaled down until they fit.
    #[cold]
    fn recover_overflow(&self, rows: Range<usize>, margins: &mut [f64]) -> Result<()> {
        const SHRINK: f64 = 1e-155;
        let (count, origin, mut scratch) = (rows.len(), Centre::origin(), Scratch::default());
        for (i, row) in rows.enumerate() {
            if margins.iter().skip(i).step_by(count).all(|margin| margin.is_finite()) {
                continue;
            }
            if matches!(self.output, Output::Margins | Output::Means) {
                return Err(too_large(row));
            }
            let tile = self.x.tile(Pick::Run(row..row + 1), Reading::linear(&origin), &mut scratch)?;
            for k in 0..self.theta.outputs() {
                let mut margin = 0.0;
                tile.for_each_entry(0, |j, value| margin += (value * SHRINK) * (self.theta.coef(k)[j] * SHRINK));
                margins[k * count + i] = (margin * 1e100).clamp(f64::MIN / 2.0, f64::MAX / 2.0);
            }
        }
        Ok(())
    }
}

fn too_large(row: usize) -> Error {
    Error::Invalid(format!("the prediction for row {row} of X is too large for float64"))
}

#[inline(always)]
fn likeliest(margins: &[f64], out: &mut [f64]) {
    let rows = out.len();
    for (i, out) in out.iter_mut().enumerate() {
        let better = |best: usize, k: usize| if margins[k * rows + i] > margins[best * rows + i] { k } else { best };
        *out = (1..margins.len() / rows).fold(0, better) as f64;
    }
}
