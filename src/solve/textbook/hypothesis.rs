//! Runs [`stochastic`](super::stochastic)'s rule in the quickest form that the rows, the loss and the penalty allow.

use super::Schedule;
use super::coefficients::Coefficients;
use super::lookahead::Lookahead;
use super::minibatch::Parameters;
use super::pipeline::Examples;
use super::stochastic::{Hypothesis, step_through};
use crate::base::simd::{Cpu, dispatch};
use crate::data::Tile;
use crate::problem::loss::Loss;

/// Takes one step for each row. Returns the weighted sum of each row's loss just before its step.
pub fn descend_by_rows(coefficients: &mut Coefficients, rows: Examples, loss: Loss, schedule: &mut Schedule) -> f64 {
    coefficients.prepare_for(rows.x);
    dispatch!(cpu => match (Lookahead::new(cpu, coefficients, rows.x), rows.x) {
        (Some(mut model), _) => {
            let seen = specialised(&mut model, rows, loss, schedule);
            model.finish(coefficients);
            seen
        }
        (None, Tile::Sparse(x)) => specialised(&mut Plain { cpu, coefficients, x: Tile::Sparse(x) }, rows, loss, schedule),
        (None, x) => specialised(&mut Plain { cpu, coefficients, x }, rows, loss, schedule),
    })
}

/// Spelling out the common cases lets the compiler build a loop for each, with its state in registers.
#[inline(always)]
fn specialised(model: &mut impl Hypothesis, rows: Examples, loss: Loss, schedule: &mut Schedule) -> f64 {
    let mut rates = *schedule;
    let seen = match loss {
        Loss::SQUARED => step_through(model, rows, Loss::SQUARED, &mut rates, [&mut [0.0], &mut [0.0]]),
        _ => step_through(
            model,
            rows,
            loss,
            &mut rates,
            [&mut vec![0.0; loss.outputs()], &mut vec![0.0; loss.outputs()]],
        ),
    };
    *schedule = rates;
    seen
}

struct Plain<'a, 'p, C> {
    cpu: C,
    coefficients: &'a mut Coefficients<'p>,
    x: Tile<'a>,
}

impl<C: Cpu> Hypothesis for Plain<'_, '_, C> {
    #[inline(always)]
    fn predict(&mut self, row: usize, margins: &mut [f64]) {
        self.coefficients.predict(self.cpu, self.x.slice(row..row + 1), margins);
    }

    #[inline(always)]
    fn step(&mut self, row: usize, rate: f64, factor: f64, slopes: &[f64]) {
        match self.x {
            Tile::Dense(x) => {
                self.coefficients.step_all(rate, slopes.iter().map(|slope| (factor * slope, x.packed_row(row), 1.0)))
            }
            Tile::Sparse(x) => {
                let row = x.row(row);
                self.coefficients.step_some(
                    rate,
                    row.indices,
                    slopes.iter().map(|slope| (factor * slope, row.values, 1.0)),
                );
            }
        }
    }
}
