//! The SGD rule with a matrix in place of the rate:
//!
//! ```text
//! w := w + (sum over past rows of h x x' + prior)^-1 * (y - h(x)) * x
//! ```
//!
//! For the squared loss this is recursive least squares, and the coefficients are always those of a fit to all the rows
//! so far, however they were cut into calls. Other losses add each row's own parabola (stochastic Newton).

use super::factor::Factor;
use super::memory::{Memory, Step, Totals};
use super::{Field, Lesson, Tally, count_nonzeros};
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, Cpu, SimdBase, dispatch};
use crate::base::theta::Theta;
use crate::hessian::Hessian;
use crate::linalg::gram::{Gram, Precision, SLAB_ROWS};
use crate::objective::Objective;
use crate::pass::Quadratic;
use crate::problem::loss::Terms;
use crate::problem::scale::{Nonzeros, effective_weight};
use std::sync::Arc;

/// The prior holds each standardised coefficient with the weight of this many rows. It does not fade, which keeps
/// calendar columns tame when a short memory makes them collinear. A whole row would cost accuracy on correlated ones.
const PRIOR_ROWS: f64 = 1e-3;
/// A classifier with no penalty of its own would grow certain on its first, separable rows, and then stop learning.
const PRIOR_ROWS_OF_CLASSES: f64 = 4.0;
/// It is also at least this share of the diagonal, or rounding would outgrow it in a long stream.
const PRIOR_SHARE: f64 = 1e-12;
/// From this many rows, a pass over a call's block is quicker than taking them one by one.
const ROWS_FOR_A_PASS: usize = 256;

#[derive(Clone)]
pub struct Newton {
    pub theta: Theta,
    memories: Vec<Memory>,
    /// After a fit, each output's curvature, until its matrix is needed.
    unmultiplied: Vec<Arc<Quadratic>>,
    /// Kept between calls only to save allocating it for every row.
    room: Option<Box<Room>>,
}

/// One output's working space during a call.
#[derive(Clone)]
struct Draft {
    /// Padded, with zeros in place of the intercept.
    coef: Buffer,
    deviation: Buffer,
    /// How far the intercept has moved since the last solve.
    drift: f64,
    /// Deviations that wait to be added to the matrix together, each times the root of its weight.
    panel: Buffer,
    waiting: usize,
}

impl Newton {
    pub fn new(outputs: usize, columns: usize) -> Self {
        let zeros = || simd::zeros(simd::padded(columns));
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
        Self {
            theta: Theta::zeros(outputs, columns),
            memories: vec![memory; outputs],
            unmultiplied: vec![],
            room: None,
        }
    }

    pub fn after(theta: Theta, objective: &Objective, hessian: &Hessian, tally: &Tally) -> Self {
        let (columns, weight) = (theta.columns(), objective.data.shape.weight);
        let padded = |value: &dyn Fn(usize) -> f64| {
            let mut vector = simd::zeros(simd::padded(columns));
            (0..columns).for_each(|j| vector[j] = value(j));
            vector
        };
        let memory_of = |k: usize| {
            let (part, coef) = (hessian.part(k), theta.coef(k));
            Memory {
                totals: Totals { mass: part.mass * weight, lifetime_mass: part.mass * tally.weight, level: 0.0 },
                latest: padded(&|j| objective.data.origin.centre.at(j)),
                offset: padded(&|j| part.mean[j]),
                spread: padded(&|j| part.diagonal[j] * tally.weight),
                anchor: padded(&|j| coef[j]),
                pull: padded(&|j| objective.problem.penalty.l2(j) * weight * coef[j]),
                factor: Factor::zeros(0),
            }
        };
        let memories = (0..theta.outputs()).map(memory_of).collect();
        let unmultiplied = (0..theta.outputs()).filter_map(|k| hessian.part(k).quadratic.clone()).collect();
        let mut newton = Self { memories, unmultiplied, theta, room: None };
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

    fn multiply_rows(&mut self) {
        for (memory, quadratic) in self.memories.iter_mut().zip(self.unmultiplied.drain(..)) {
            let gram = quadratic.centred_gram(&memory.offset[..self.theta.columns()], 1.0, &Team::alone());
            memory.factor = Factor::of(&gram.ok().flatten().expect("a narrow fit has a matrix"), 1.0);
        }
    }

    pub fn fields(&mut self) -> Vec<Field<'_>> {
        self.multiply_rows();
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
        self.multiply_rows();
        let (block, columns, outputs) = (lesson.block, self.theta.columns(), self.theta.outputs());
        let mut room = self.room.take().unwrap_or_else(|| Box::new(Room::new(outputs, simd::padded(columns))));
        room.drafts
            .iter_mut()
            .enumerate()
            .for_each(|(k, draft)| draft.coef[..columns].copy_from_slice(self.theta.coef(k)));
        if lesson.loss.has_constant_curvature() && lesson.retention == 1.0 && block.counted_rows >= ROWS_FOR_A_PASS {
            return self.learn_by_passes(&mut room, lesson, tally);
        }
        // Squared-loss rows do not depend on the coefficients, so many can be added as one matrix product.
        let in_bulk = lesson.loss.has_constant_curvature() && block.counted_rows > 4 + columns / 4;
        let rows_per_solve =
            |tally: &Tally| if lesson.loss.has_constant_curvature() { rows_per_solve(tally) } else { 1.0 };
        let (mut next_solve, last_row) = (tally.rows + rows_per_solve(tally), tally.rows + block.counted_rows as f64);
        self.make_ready(in_bulk, lesson.team)?;
        lesson.for_each_tile(|rows, tile| {
            dispatch!(cpu => {
                for (i, row) in rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                    count_nonzeros(nonzeros, tile, i, block.weight(row));
                    tile.write_row(cpu, i, &mut room.row);
                    self.absorb(cpu, &mut room, lesson, tally, row)?;
                    if tally.rows >= next_solve.min(last_row) {
                        self.solve(&mut room, lesson, tally, nonzeros)?;
                        next_solve = tally.rows + rows_per_solve(tally);
                        self.make_ready(in_bulk && tally.rows < last_row, lesson.team)?;
                    }
                }
                Ok::<_, Error>(())
            })?;
            if in_bulk { Ok(()) } else { lesson.team.checkpoint() }
        })?;
        self.room = (!in_bulk).then_some(room);
        Ok(())
    }

    fn learn_by_passes(&mut self, room: &mut Room, lesson: &Lesson, tally: &mut Tally) -> Result<()> {
        let (block, mut rows) = (lesson.block, 0..0);
        while rows.end < block.x.rows() {
            rows = block.run_of(rows.end, rows_per_solve(tally) as usize);
            block.with_rows(rows.clone(), |part| {
                let loss =
                    self.memories[0].merge(part, &room.drafts[0].coef, lesson.settings.fit_intercept, lesson.team)?;
                tally.record_loss(loss, part.total_weight, 1.0);
                tally.count_block(part);
                self.solve(room, lesson, tally, &[])
            })?;
        }
        Ok(())
    }

    /// Puts the matrices in the form that the coming rows are added to.
    #[inline(never)]
    fn make_ready(&mut self, in_bulk: bool, team: &Team) -> Result<()> {
        self.memories.iter_mut().filter(|_| in_bulk).try_for_each(|memory| memory.factor.expand(team))
    }

    /// Takes in the block's `row`, whose values are in the room.
    #[inline(always)]
    fn absorb<C: Cpu>(
        &mut self,
        cpu: C,
        room: &mut Room,
        lesson: &Lesson,
        tally: &mut Tally,
        row: usize,
    ) -> Result<()> {
        let Lesson { block, loss, retention, settings, .. } = *lesson;
        let (target, weight, x, margins) = (block.y[row], block.weight(row), &room.row, &mut room.margins);
        for ((memory, draft), margin) in self.memories.iter().zip(&mut room.drafts).zip(&mut *margins) {
            *margin = memory.margin(cpu, x, &draft.coef, &mut draft.deviation);
        }
        if loss.has_constant_curvature() {
            let unaided = loss.at(target, margins[0] - room.drafts[0].drift);
            tally.record_loss(weight * unaided.value, weight, retention);
        } else {
            loss.at_rows(&[target], margins, &mut room.terms);
            tally.record_loss(weight * room.terms.values[0], weight, retention);
        }
        tally.count_row(weight, retention);

        for (k, (memory, draft)) in self.memories.iter_mut().zip(&mut room.drafts).enumerate() {
            let (curvature, residual) = if loss.has_constant_curvature() {
                (1.0, target - margins[k])
            } else {
                let slope = room.terms.slopes[k];
                let curvature = loss.steady_curvature(target, margins[k], slope, room.terms.curvatures[k]);
                (curvature, -slope / curvature)
            };
            let (totals, mass) = (&mut memory.totals, weight * curvature);
            (totals.mass, totals.lifetime_mass) = (retention * totals.mass + mass, totals.lifetime_mass + mass);
            // Welford's update: the row moves the mean by its share, and the rest of its weight goes to the matrix.
            let share = if settings.fit_intercept && mass > 0.0 { mass / totals.mass } else { 0.0 };
            let coupling = mass * (1.0 - share);
            totals.level += share * (margins[k] + residual - totals.level);
            draft.drift += share * residual;
            memory.remember(
                cpu,
                x,
                &draft.deviation,
                Step { share, coupling, residual, retention },
                settings.fit_intercept,
            );
            if memory.factor.is_factored() {
                memory.factor.fade(retention);
                memory.factor.add_row(cpu, coupling, &mut draft.deviation);
            } else {
                draft.set_aside(cpu, coupling);
                if draft.waiting == SLAB_ROWS {
                    draft.flush(&mut memory.factor, &mut room.gram, lesson)?;
                }
            }
        }
        Ok(())
    }

    /// Brings the coefficients up to date with the rows absorbed.
    #[inline(never)]
    fn solve(&mut self, room: &mut Room, lesson: &Lesson, tally: &Tally, nonzeros: &[Nonzeros]) -> Result<()> {
        let (columns, l2) = (self.theta.columns(), lesson.settings.l2);
        let prior_rows = if lesson.loss.is_of_residual() || l2.is_none() { PRIOR_ROWS } else { PRIOR_ROWS_OF_CLASSES };
        // What a solve leaves is taken up by the next. Only least squares has an exact answer to keep to meanwhile.
        let tolerance = if lesson.loss.has_constant_curvature() { 1e-8 } else { 1e-2 };
        let (prior, held) = (&mut room.prior[..columns], &mut room.row[..columns]);
        for (k, (memory, draft)) in self.memories.iter_mut().zip(&mut room.drafts).enumerate() {
            draft.flush(&mut memory.factor, &mut room.gram, lesson)?;
            let Totals { mass, lifetime_mass, level } = memory.totals;
            let per_spread =
                prior_rows / tally.rows + if lifetime_mass > 0.0 { PRIOR_SHARE * mass / lifetime_mass } else { 0.0 };
            let per_row = tally.weight / effective_weight(tally.weight, tally.squared_weight);
            match l2 {
                Some(l2) => prior.fill(l2 * tally.remembered_weight),
                None => prior
                    .iter_mut()
                    .zip(nonzeros)
                    .for_each(|(prior, column)| *prior = column.squared_scale(tally.weight) * per_row),
            }
            let (spread, anchor, pull, coef) =
                (&memory.spread[..columns], &memory.anchor[..columns], &mut memory.pull, &mut draft.coef[..columns]);
            for j in 0..columns {
                // The penalty and the prior together pull with `prior * w - held`.
                held[j] = per_spread * spread[j] * anchor[j];
                prior[j] += per_spread * spread[j];
                pull[j] -= prior[j] * coef[j] - held[j];
            }
            memory.factor.follow_prior(prior, lesson.team)?;
            dispatch!(_ => memory.factor.solve(prior, tolerance, pull, coef));
            (0..columns).for_each(|j| pull[j] += prior[j] * coef[j] - held[j]);
            self.theta.coef_mut(k).copy_from_slice(coef);
            *self.theta.intercept_mut(k) = level - memory.mean_dot(coef);
            draft.drift = 0.0;
        }
        Ok(())
    }
}

/// The rows of a large first call would all be scored by a model that knows nothing, so it solves as the rows double.
fn rows_per_solve(tally: &Tally) -> f64 {
    tally.rows.max(64.0)
}

/// Working space. The vectors are padded.
#[derive(Clone)]
struct Room {
    drafts: Vec<Draft>,
    row: Buffer,
    prior: Buffer,
    margins: Vec<f64>,
    terms: Terms,
    gram: Gram,
}

impl Room {
    fn new(outputs: usize, width: usize) -> Self {
        let zeros = || simd::zeros(width);
        let draft = Draft { coef: zeros(), deviation: zeros(), drift: 0.0, panel: simd::zeros(0), waiting: 0 };
        Self {
            drafts: vec![draft; outputs],
            row: zeros(),
            prior: zeros(),
            margins: vec![0.0; outputs],
            terms: Terms::default(),
            gram: Gram::new(Precision::Double),
        }
    }
}

impl Draft {
    #[inline(always)]
    fn set_aside<C: Cpu>(&mut self, cpu: C, weight: f64) {
        let (width, root) = (self.deviation.len(), weight.sqrt());
        if self.panel.len() == self.waiting * width {
            self.panel.resize((4 * self.waiting).clamp(1, SLAB_ROWS) * width, 0.0);
        }
        for (out, line) in
            simd::lines_mut(&mut self.panel[self.waiting * width..]).iter_mut().zip(simd::lines(&self.deviation))
        {
            (simd::load(cpu, line) * root).store_array(out);
        }
        self.waiting += 1;
    }

    #[inline(never)]
    fn flush(&mut self, factor: &mut Factor, gram: &mut Gram, lesson: &Lesson) -> Result<()> {
        let retention = lesson.retention;
        let (rows, width) = (std::mem::take(&mut self.waiting), self.deviation.len());
        if rows == 0 {
            return Ok(());
        }
        if retention < 1.0 {
            let (mut left, root) = (1.0, retention.sqrt());
            dispatch!(_ => for row in self.panel[..rows * width].chunks_exact_mut(width).rev() {
                row.iter_mut().for_each(|value| *value *= left);
                left *= root;
            });
            factor.fade(left * left);
        }
        gram.add_panel(&mut factor.plain_columns(), 1.0, &self.panel[..rows * width], lesson.team)
    }
}
