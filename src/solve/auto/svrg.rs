//! One epoch of SGD or mini-batch steps that has no noise floor (SVRG), in coordinates where the columns are white.
//!
//! A row's gradient is replaced by its change since the epoch began, plus the full gradient `g` at that time. For a
//! move `u` so far, that is `h (x . u) x + g`, with `h` the row's curvature. The first term is the textbook step for
//! the squared loss with a target of zero, so the textbook loops take it. The second is the same for every row, so it
//! is added in instalments, and a sparse step still costs only its non-zeros.

use super::coordinates::Coordinates;
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Packed, Pick, Reading};
use crate::hessian::Preconditioner;
use crate::objective::Objective;
use crate::pass::Linearised;
use crate::problem::loss::Loss;
use crate::problem::penalty::Penalty;
use crate::settings::Method;
use crate::solve::textbook::coefficients::Coefficients;
use crate::solve::textbook::minibatch::{Batch, Precondition};
use crate::solve::textbook::pipeline::{Examples, Pipeline};
use crate::solve::textbook::{Schedule, descend_by_rows};

/// How an epoch visits the rows.
#[derive(Clone, Copy)]
pub struct SmallSteps {
    pub method: Method,
    /// The seed of their order, or `None` for the order given.
    pub shuffle: Option<u64>,
}

impl SmallSteps {
    /// An approximation of `H^-1 gradient`, for the Hessian `H` at `theta`. There is one of the `parts` for each output, or one for all.
    pub fn solve<'p>(
        self,
        objective: &Objective,
        parts: impl IntoIterator<Item = &'p Preconditioner>,
        theta: &Theta,
        gradient: &Theta,
    ) -> Result<Theta> {
        let systems: Vec<Coordinates> =
            parts.into_iter().map(|part| Coordinates::new(objective, part, self.method)).collect::<Result<_>>()?;
        let mut solution = self.solve_in(objective, &systems, theta, gradient)?;
        // Rotated rows cannot move the coefficients in a direction that none of them has.
        for (k, system) in
            systems.iter().cycle().take(theta.outputs()).enumerate().filter(|(_, system)| system.rotated_width() > 0)
        {
            let part = system.part;
            if let Some((step, _)) =
                part.basis.as_ref().and_then(|basis| basis.outside_rows(&part.centred(gradient, k)))
            {
                simd::add_scaled(solution.coef_mut(k), 1.0, &step);
                *solution.intercept_mut(k) -= simd::dot(&part.mean, &step);
            }
        }
        Ok(solution)
    }

    /// The same, within what these coordinates span.
    pub fn solve_in(
        self,
        objective: &Objective,
        systems: &[Coordinates],
        theta: &Theta,
        gradient: &Theta,
    ) -> Result<Theta> {
        let (Self { method, shuffle }, shape, outputs) = (self, &objective.data.shape, theta.outputs());
        let system = |k: usize| &systems[k % systems.len()];
        let pace = Pace::new(objective, system(0), method, shuffle.is_some());
        let mut loops: Vec<InnerLoop> =
            (0..outputs).map(|k| InnerLoop::new(objective, system(k), &pace, method, gradient, k)).collect();

        let trial = objective.trial(theta.clone());
        let unit_weight = shape.weight / shape.counted_rows as f64;
        let prepare = |chunk: &mut Chunk, block: &Block, pick: Pick| {
            let is_flat = objective.has_constant_curvature();
            if !is_flat || systems.iter().any(Coordinates::is_white) {
                chunk.raw.fill(block.x, pick.clone(), Reading::linear(&objective.data.origin.centre))?;
            }
            if is_flat {
                block.read_weights(&pick, 1.0, &mut chunk.weights);
            } else {
                chunk.linearised.compute(&trial, block, &pick, chunk.raw.tile())?;
                chunk.weights.clone_from(&chunk.linearised.terms.curvatures);
            }
            chunk.zeros.resize(pick.count(), 0.0);
            chunk.expressed.resize_with(systems.len(), Packed::default);
            for (system, own) in systems.iter().zip(&mut chunk.expressed) {
                system.express(block, &pick, &chunk.raw, own, &mut chunk.scratch)?;
            }
            for (k, weights) in chunk.weights.chunks_exact_mut(pick.count()).enumerate() {
                if system(k).is_plain() {
                    weights.iter_mut().for_each(|weight| *weight /= unit_weight);
                    continue;
                }
                let (rows, per_unit) =
                    (chunk.expressed[k % systems.len()].tile(), 1.0 / (unit_weight * system(k).mass));
                dispatch!(cpu => for (i, weight) in weights.iter_mut().enumerate() {
                    *weight = pace.damped(*weight * per_unit, 1.0 + rows.squared_norm(cpu, i));
                });
            }
            Ok(())
        };
        let prepared_width = systems.iter().map(Coordinates::rotated_width).sum();
        Pipeline { source: objective.data.source(), team: objective.data.team, shuffle, prepared_width }.run(
            prepare,
            |chunk| {
                for (k, (inner, weights)) in
                    loops.iter_mut().zip(chunk.weights.chunks_exact(chunk.zeros.len())).enumerate()
                {
                    let x = if system(k).is_plain() { &chunk.raw } else { &chunk.expressed[k % systems.len()] }.tile();
                    inner.take(Examples { x, targets: &chunk.zeros, weights }, &pace);
                }
            },
        )?;

        let mut solution = gradient.zeros_like();
        loops.into_iter().enumerate().for_each(|(k, inner)| inner.finish(k, &mut solution));
        // In a direction of unit curvature, this is the share of the way that the epoch covers.
        solution.scale(-1.0 / (1.0 - (-pace.time).exp()));
        Ok(solution)
    }
}

#[derive(Default)]
struct Chunk {
    raw: Packed,
    linearised: Linearised,
    expressed: Vec<Packed>,
    weights: Vec<f64>,
    zeros: Vec<f64>,
    scratch: (Packed, Vec<f64>),
}

/// The step size, which follows from the shape because white coordinates have unit curvature.
struct Pace {
    /// The sum of an epoch's rates. The error falls like `e^-time`, and the noise grows like `time * columns / rows`.
    time: f64,
    rate: f64,
    rows: usize,
    /// Rows between instalments of the full gradient.
    period: usize,
    /// How much the other rows of a batch may curve along any one row.
    crowding: f64,
}

impl Pace {
    fn new(objective: &Objective, coordinates: &Coordinates, method: Method, shuffled: bool) -> Self {
        const INSTALMENTS: usize = 32;
        let shape = &objective.data.shape;
        let rows = shape.counted_rows;
        let batch_size = if let Method::Minibatch { size } = method { size.min(rows) } else { 1 };
        let period = rows.div_ceil(INSTALMENTS).next_multiple_of(batch_size);
        // A long run of alike rows is noise too, and blocks are shuffled only within themselves.
        let longest = if shape.blocks > 1 || !shuffled { 1.0 } else { (rows.div_ceil(period) as f64).min(4.0) };
        let time = (0.3 * (rows as f64 / coordinates.width() as f64).ln()).clamp(1.0, longest);
        let steepest = if coordinates.is_white() { 1.0 } else { 1.0 + shape.entries as f64 / shape.rows as f64 };
        Self { time, rate: time / rows as f64, rows, period, crowding: (batch_size - 1) as f64 * steepest }
    }

    /// The weight that makes a row's step implicit, so that even a far-out row cannot overshoot.
    #[inline(always)]
    fn damped(&self, weight: f64, squared_norm: f64) -> f64 {
        weight / (1.0 + self.rate * (weight * squared_norm + self.crowding))
    }
}

/// One output's move, as the epoch builds it.
struct InnerLoop<'a> {
    coordinates: &'a Coordinates<'a>,
    penalty: &'a Penalty,
    moved: Coefficients<'static>,
    batch: Option<Batch<'a>>,
    schedule: Schedule,
    /// The move that the full gradient calls for.
    full_step: Theta,
    rows_taken: usize,
}

impl<'a> InnerLoop<'a> {
    fn new(
        objective: &'a Objective,
        coordinates: &'a Coordinates,
        pace: &Pace,
        method: Method,
        gradient: &Theta,
        output: usize,
    ) -> Self {
        let full_step = coordinates.step_for(gradient.coef(output).to_vec(), gradient.intercept(output));
        let Pace { rate, crowding, .. } = *pace;
        // The implicit step for a whole batch, damped by the curvature along its own gradient or by the usual one.
        let precondition = move |gradient: &mut Theta, loss: f64| {
            let direction = coordinates.step_for(gradient.coef(0).to_vec(), gradient.intercept(0));
            let curvature = if loss > 0.0 { gradient.dot(&direction) / (2.0 * loss) } else { 0.0 };
            *gradient = direction;
            gradient.scale(1.0 / (1.0 + rate * curvature.max(crowding)));
        };
        let precondition = coordinates.is_plain().then(|| Box::new(precondition) as Precondition);
        Self {
            coordinates,
            penalty: &objective.problem.penalty,
            moved: Coefficients::new(full_step.zeros_like(), &Penalty::NONE, objective.problem.fit_intercept),
            batch: if let Method::Minibatch { size } = method {
                Some(Batch::new(size, true, full_step.zeros_like(), precondition))
            } else {
                None
            },
            schedule: Schedule { rate: pace.rate, decay: 0.0, updates: 0 },
            full_step,
            rows_taken: 0,
        }
    }

    fn take(&mut self, rows: Examples, pace: &Pace) {
        let mut start = 0;
        while start < rows.count() {
            let into_period = self.rows_taken % pace.period;
            if into_period == 0 {
                self.pay_instalment(pace.rate * pace.period.min(pace.rows.saturating_sub(self.rows_taken)) as f64);
            }
            let piece = rows.slice(start..rows.count().min(start + pace.period - into_period));
            match &mut self.batch {
                Some(batch) => batch.descend(&mut self.moved, piece, Loss::SQUARED, &mut self.schedule),
                None => descend_by_rows(&mut self.moved, piece, Loss::SQUARED, &mut self.schedule),
            };
            (start, self.rows_taken) = (start + piece.count(), self.rows_taken + piece.count());
        }
    }

    /// What the full gradient and the penalty would have done in steps whose rates add up to `time`.
    fn pay_instalment(&mut self, time: f64) {
        let moved = self.moved.theta_mut();
        if self.penalty.has_l2() {
            let mut resistance = self.coordinates.leave(moved).0;
            resistance.iter_mut().enumerate().for_each(|(j, value)| *value *= self.penalty.l2(j));
            moved.add_scaled(-time, &self.coordinates.step_for(resistance, 0.0));
        }
        moved.add_scaled(-time, &self.full_step);
    }

    fn finish(mut self, output: usize, out: &mut Theta) {
        if let Some(batch) = &mut self.batch {
            batch.finish(&mut self.moved, &mut self.schedule);
        }
        let (coef, intercept) = self.coordinates.leave(&self.moved.into_theta());
        out.coef_mut(output).copy_from_slice(&coef);
        *out.intercept_mut(output) = intercept;
    }
}
