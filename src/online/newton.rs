//! The SGD rule with a matrix in place of the rate:
//!
//! ```text
//! w := w + (sum over past rows of h x x' + prior)^-1 * (y - h(x)) * x
//! ```
//!
//! For the squared loss this is recursive least squares, and the coefficients are always those of a fit to all the rows
//! so far, however they were cut into calls. Other losses add each row's own parabola (stochastic Newton).

use super::factor::Factor;
use super::{Field, Lesson, Tally, count_nonzeros};
use crate::data::Tile;
use crate::error::Result;
use crate::gauge::Gauge;
use crate::linalg::MatRef;
use crate::loss::{Locals, Loss};
use crate::objective::Objective;
use crate::penalty::Nonzeros;
use crate::simd::{self, Cpu, SimdBase, SimdFloat, dispatch};
use crate::theta::Theta;

/// The prior holds each standardised coefficient with the weight of this many rows. It does not fade, which keeps
/// calendar columns tame when a short memory makes them collinear. A whole row would cost accuracy on correlated ones.
const PRIOR_ROWS: f64 = 1e-3;
/// It is also at least this share of the diagonal, or rounding would outgrow it in a long stream.
const PRIOR_SHARE: f64 = 1e-12;
const PANEL_ROWS: usize = 256;

#[derive(Clone)]
pub struct Newton {
    pub theta: Theta,
    memories: Vec<Memory>,
}

/// What one output remembers of the rows, each weighted by its curvature. The vectors are padded.
#[derive(Clone)]
struct Memory {
    totals: Totals,
    /// The mean row is `latest + offset`. As an offset it decays to exactly zero when a column falls silent.
    latest: Vec<f64>,
    offset: Vec<f64>,
    /// Each column's sum of squared deviations, without forgetting.
    spread: Vec<f64>,
    /// What the prior holds the coefficients to: zero, the last fit, or what the user assigned.
    anchor: Vec<f64>,
    /// Minus the gradient of the remembered loss. After a solve, the penalty and the prior balance it.
    pull: Vec<f64>,
    /// The centred curvature matrix.
    factor: Factor,
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Totals {
    /// The sum of the curvatures, with and without forgetting.
    mass: f64,
    lifetime_mass: f64,
    /// The margin of the mean row.
    level: f64,
}

/// One output's working space during a call.
struct Desk {
    /// Padded, with zeros in place of the intercept.
    coef: Vec<f64>,
    deviation: Vec<f64>,
    /// How far the intercept has moved since the last solve.
    drift: f64,
    /// Deviations that wait to be added to the matrix together, and their weights.
    panel: Vec<f64>,
    couplings: Vec<f64>,
}

impl Newton {
    pub fn new(outputs: usize, columns: usize) -> Self {
        let zeros = || vec![0.0; simd::padded(columns)];
        let (totals, factor) = (Totals::default(), Factor::zeros(columns));
        let memory = Memory {
            totals,
            latest: zeros(),
            offset: zeros(),
            spread: zeros(),
            anchor: zeros(),
            pull: zeros(),
            factor,
        };
        Self { theta: Theta::zeros(outputs, columns), memories: vec![memory; outputs] }
    }

    pub fn after(theta: Theta, objective: &Objective, gauge: &Gauge, tally: &Tally) -> Self {
        let (columns, weight) = (theta.columns(), objective.census.weight);
        let padded = |value: &dyn Fn(usize) -> f64| {
            (0..simd::padded(columns)).map(|j| if j < columns { value(j) } else { 0.0 }).collect()
        };
        let memory_of = |k: usize| {
            let (part, coef) = (gauge.part(k), theta.coef(k));
            Memory {
                totals: Totals { mass: part.mass * weight, lifetime_mass: part.mass * tally.weight, level: 0.0 },
                latest: padded(&|j| objective.origin.centre.at(j)),
                offset: padded(&|j| part.mean[j]),
                spread: padded(&|j| part.diagonal[j] * tally.weight),
                anchor: padded(&|j| coef[j]),
                pull: padded(&|j| objective.penalty.l2(j) * weight * coef[j]),
                factor: part.gram.as_ref().map_or_else(|| Factor::zeros(columns), |gram| Factor::of(gram, weight)),
            }
        };
        let mut newton = Self { memories: (0..theta.outputs()).map(memory_of).collect(), theta };
        newton.set_levels();
        newton
    }

    /// The prior moves with the coefficients, and the remembered rows pull no more than they did.
    pub fn assign(&mut self, theta: Theta) {
        for (k, memory) in self.memories.iter_mut().enumerate() {
            for (j, (&new, &old)) in theta.coef(k).iter().zip(self.theta.coef(k)).enumerate() {
                memory.anchor[j] += new - old;
            }
        }
        self.theta = theta;
        self.set_levels();
    }

    fn set_levels(&mut self) {
        for (k, memory) in self.memories.iter_mut().enumerate() {
            memory.totals.level = self.theta.intercept(k) + memory.mean_dot(self.theta.coef(k));
        }
    }

    pub fn fields(&mut self) -> Vec<Field<'_>> {
        let columns = self.theta.columns();
        let mut fields = vec![Field::theta("theta", &mut self.theta)];
        for Memory { totals, latest, offset, spread, anchor, pull, factor } in &mut self.memories {
            fields.push(Field::records("totals", std::slice::from_mut(totals)));
            let vectors =
                [("latest", latest), ("offset", offset), ("spread", spread), ("anchor", anchor), ("pull", pull)];
            fields.extend(vectors.map(|(name, vector)| Field::new(name, &mut vector[..columns])));
            fields.extend(factor.fields());
        }
        fields
    }

    pub fn learn(&mut self, lesson: &Lesson, tally: &mut Tally, nonzeros: &mut [Nonzeros]) -> Result<()> {
        let (block, columns, outputs) = (lesson.block, self.theta.columns(), self.theta.outputs());
        let width = simd::padded(columns);
        let new_desk = |k| {
            let coef = self.theta.coef(k).iter().copied().chain(std::iter::repeat(0.0)).take(width).collect();
            Desk { coef, deviation: vec![0.0; width], drift: 0.0, panel: vec![], couplings: vec![] }
        };
        let mut call = Call {
            lesson,
            desks: (0..outputs).map(new_desk).collect(),
            row: vec![0.0; 2 * width],
            margins: vec![0.0; 2 * outputs],
            terms: Locals::default(),
            // Squared-loss rows do not depend on the coefficients, so many can be added as one matrix product.
            in_bulk: lesson.loss == Loss::HalfSquared && block.counted_rows > 4 + columns / 4,
        };
        // The rows of a large first call would all be scored by a model that knows nothing.
        let rows_per_solve = |tally: &Tally| if lesson.loss == Loss::HalfSquared { tally.rows.max(64.0) } else { 1.0 };
        let (mut next_solve, last_row) = (tally.rows + rows_per_solve(tally), tally.rows + block.counted_rows as f64);
        self.make_ready(&mut call);
        lesson.for_each_tile(|rows, tile| {
            dispatch!(cpu => for (i, row) in rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                count_nonzeros(nonzeros, tile, i, block.weight(row));
                self.absorb(cpu, &mut call, tally, tile, i, row);
                if tally.rows >= next_solve.min(last_row) {
                    self.solve(&mut call, tally, nonzeros);
                    next_solve = tally.rows + rows_per_solve(tally);
                    if tally.rows < last_row {
                        self.make_ready(&mut call);
                    }
                }
            });
            if call.in_bulk { Ok(()) } else { lesson.team.checkpoint() }
        })
    }

    /// Puts the matrices in the form that the call adds to.
    #[inline(never)]
    fn make_ready(&mut self, call: &mut Call) {
        for Memory { factor, .. } in self.memories.iter_mut().filter(|_| call.in_bulk) {
            factor.expand();
        }
    }

    #[inline(always)]
    fn absorb<C: Cpu>(&mut self, cpu: C, call: &mut Call, tally: &mut Tally, tile: Tile, i: usize, row: usize) {
        let Lesson { block, loss, retention, settings, .. } = *call.lesson;
        let (target, weight, width) = (block.y[row], block.weight(row), call.row.len() / 2);
        let ((x, _), (margins, _)) = (call.row.split_at_mut(width), call.margins.split_at_mut(call.desks.len()));
        tile.write_row(cpu, i, x);
        for ((memory, desk), margin) in self.memories.iter().zip(&mut call.desks).zip(&mut *margins) {
            *margin = memory.margin(cpu, x, desk);
        }
        if loss == Loss::HalfSquared {
            let unaided = crate::loss::half_squared(target, margins[0] - call.desks[0].drift);
            tally.record_loss(weight * unaided.value, weight, retention);
        } else {
            loss.at_rows(&[target], margins, &mut call.terms);
            tally.record_loss(weight * call.terms.values[0], weight, retention);
        }
        tally.count_row(weight, retention);

        for (k, (memory, desk)) in self.memories.iter_mut().zip(&mut call.desks).enumerate() {
            let (curvature, residual) = if loss == Loss::HalfSquared {
                (1.0, target - margins[k])
            } else {
                let slope = call.terms.slopes[k];
                let curvature = loss.steady_curvature(target, margins[k], slope, call.terms.curvatures[k]);
                (curvature, -slope / curvature)
            };
            let (totals, mass) = (&mut memory.totals, weight * curvature);
            (totals.mass, totals.lifetime_mass) = (retention * totals.mass + mass, totals.lifetime_mass + mass);
            // Welford's update: the row moves the mean by its share, and the rest of its weight goes to the matrix.
            let share = if settings.fit_intercept && mass > 0.0 { mass / totals.mass } else { 0.0 };
            let coupling = mass * (1.0 - share);
            totals.level += share * (margins[k] + residual - totals.level);
            desk.drift += share * residual;
            memory.remember(
                cpu,
                x,
                &desk.deviation,
                Step { share, coupling, residual, retention },
                settings.fit_intercept,
            );
            if memory.factor.is_factored() {
                memory.factor.fade(retention);
                memory.factor.add_row(cpu, coupling, &mut desk.deviation);
            } else {
                desk.panel.extend_from_slice(&desk.deviation);
                desk.couplings.push(coupling);
                if desk.couplings.len() == PANEL_ROWS {
                    desk.flush(&mut memory.factor, self.theta.columns(), retention);
                }
            }
        }
    }

    /// Brings the coefficients up to date with the rows absorbed.
    #[inline(never)]
    fn solve(&mut self, call: &mut Call, tally: &Tally, nonzeros: &[Nonzeros]) {
        let (columns, width, l2) = (self.theta.columns(), call.row.len() / 2, call.lesson.settings.l2);
        let (prior, held) = call.row.split_at_mut(width);
        let (prior, held) = (&mut prior[..columns], &mut held[..columns]);
        for (k, (memory, desk)) in self.memories.iter_mut().zip(&mut call.desks).enumerate() {
            desk.flush(&mut memory.factor, columns, call.lesson.retention);
            let Totals { mass, lifetime_mass, level } = memory.totals;
            let per_spread =
                PRIOR_ROWS / tally.rows + if lifetime_mass > 0.0 { PRIOR_SHARE * mass / lifetime_mass } else { 0.0 };
            match l2 {
                Some(l2) => prior.fill(l2 * tally.remembered_weight),
                None => prior
                    .iter_mut()
                    .zip(nonzeros)
                    .for_each(|(prior, column)| *prior = column.squared_scale(tally.weight)),
            }
            let (spread, anchor, pull, coef) =
                (&memory.spread[..columns], &memory.anchor[..columns], &mut memory.pull, &mut desk.coef[..columns]);
            for j in 0..columns {
                // The penalty and the prior together pull with `prior * w - held`.
                held[j] = per_spread * spread[j] * anchor[j];
                prior[j] += per_spread * spread[j];
                pull[j] -= prior[j] * coef[j] - held[j];
            }
            memory.factor.follow_prior(prior);
            dispatch!(cpu => memory.factor.solve(cpu, prior, pull, coef));
            (0..columns).for_each(|j| pull[j] += prior[j] * coef[j] - held[j]);
            self.theta.coef_mut(k).copy_from_slice(coef);
            *self.theta.intercept_mut(k) = level - memory.mean_dot(coef);
            desk.drift = 0.0;
        }
    }
}

struct Call<'a> {
    lesson: &'a Lesson<'a>,
    desks: Vec<Desk>,
    /// Room for two padded vectors.
    row: Vec<f64>,
    margins: Vec<f64>,
    terms: Locals,
    in_bulk: bool,
}

#[derive(Clone, Copy)]
struct Step {
    share: f64,
    coupling: f64,
    residual: f64,
    retention: f64,
}

impl Memory {
    fn mean_dot(&self, coef: &[f64]) -> f64 {
        simd::dot(&self.latest, coef) + simd::dot(&self.offset, coef)
    }

    /// Also leaves the row's deviation from the mean on the desk.
    #[inline(always)]
    fn margin<C: Cpu>(&self, cpu: C, x: &[f64], desk: &mut Desk) -> f64 {
        let [x, latest, offset, coef] = [x, &self.latest, &self.offset, &desk.coef].map(simd::lines);
        let mut sum = simd::splat(cpu, 0.0);
        for (line, out) in simd::lines_mut(&mut desk.deviation).iter_mut().enumerate() {
            let deviation =
                (simd::load(cpu, &x[line]) - simd::load(cpu, &latest[line])) - simd::load(cpu, &offset[line]);
            deviation.store_array(out);
            sum = deviation.mul_add(simd::load(cpu, &coef[line]), sum);
        }
        self.totals.level + sum.reduce_sum()
    }

    #[inline(always)]
    fn remember<C: Cpu>(&mut self, cpu: C, x: &[f64], deviation: &[f64], step: Step, moves_mean: bool) {
        let [latest, offset, spread, pull] =
            [&mut self.latest, &mut self.offset, &mut self.spread, &mut self.pull].map(|v| simd::lines_mut(v));
        for (line, (x, deviation)) in simd::lines(x).iter().zip(simd::lines(deviation)).enumerate() {
            let deviation = simd::load(cpu, deviation);
            let coupled = deviation * step.coupling;
            coupled.mul_add(deviation, simd::load(cpu, &spread[line])).store_array(&mut spread[line]);
            coupled.mul_add(step.residual, simd::load(cpu, &pull[line]) * step.retention).store_array(&mut pull[line]);
            if moves_mean {
                latest[line] = *x;
                (deviation * (step.share - 1.0)).store_array(&mut offset[line]);
            }
        }
    }
}

impl Desk {
    #[inline(never)]
    fn flush(&mut self, factor: &mut Factor, columns: usize, retention: f64) {
        if self.couplings.is_empty() {
            return;
        }
        let (width, mut left) = (self.deviation.len(), 1.0);
        dispatch!(_ => for (row, coupling) in self.panel.chunks_exact_mut(width).zip(&self.couplings).rev() {
            let root = (coupling * left).sqrt();
            simd::lines_mut(row).iter_mut().for_each(|line| line.iter_mut().for_each(|value| *value *= root));
            left *= retention;
        });
        factor.fade(left);
        factor.add_rows(MatRef::from_row_major_slice_with_stride(&self.panel, self.couplings.len(), columns, width));
        self.panel.clear();
        self.couplings.clear();
    }
}
