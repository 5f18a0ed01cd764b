//! Choosing the prior again as the rows grow.

use super::cells::Scaling;
use super::evidence::{Evidence, Noise};
use super::memory::{Memory, Output};
use super::quantile::kink_variance;
use super::tail::Holding;
use super::{Stream, Update};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::data::runs;
use crate::problem::loss::Link;
use crate::problem::scale::WILD;

/// The weakest prior, as a share of the rows' mass. Any less, and rounding would decide between collinear columns.
const LEAST_SHARE: f64 = 1e-12;
/// The strongest. Should a signal begin, the prior gives way to it before the next review.
const MOST_SHARE: f64 = 0.25;
/// So many of the tail's columns stay in cache.
const COLUMNS_AT_ONCE: usize = 1024;

/// What sets the strength of the matrix's prior. It is the larger of the two, if both apply.
#[derive(Clone, Copy, PartialEq)]
pub struct Prior {
    pub by_evidence: bool,
    /// `l2="auto"` is a prior of one row.
    pub by_auto_l2: bool,
}

impl Update<'_> {
    pub(super) fn prior(&self) -> Prior {
        let by_auto_l2 = self.settings.l2.is_none();
        // Only least squares has an exact answer to keep to. Another loss would be misled for good by wild first steps.
        let is_exact_ridge = self.loss.has_constant_curvature() && (by_auto_l2 || self.restrictions.has_l2);
        Prior { by_evidence: self.settings.prior && !is_exact_ridge, by_auto_l2 }
    }

    /// After a row: renews and reviews the priors that are due.
    pub(super) fn see_to_priors(&mut self) -> Result<()> {
        for index in 0..self.stream.memories.len() {
            let (memory, rows) = (&mut self.stream.memories[index], self.tally.rows);
            let (is_renewed, is_reviewed) =
                (memory.forgets() && memory.since_renewal(rows) == 0, rows >= memory.next_review);
            if is_reviewed {
                self.review(index);
            }
            if is_renewed || is_reviewed {
                self.solve_afresh(index)?;
            }
        }
        Ok(())
    }

    /// Sets a memory's coefficients from its sums, with a new factor.
    pub(super) fn solve_afresh(&mut self, index: usize) -> Result<()> {
        self.measure_units();
        let memory = &mut self.stream.memories[index];
        memory.renew_prior(self.tally.rows);
        memory.blend_units(&self.scratch.live_units, false, &mut self.scratch.units);
        let restraint = memory.restraint(&self.stream.layout.matrix, &self.scratch.units, self.restrictions);
        let mut heads = memory.outputs.iter_mut().zip(&mut self.scratch.heads);
        heads.try_for_each(|(output, scratch)| output.head.solve(&restraint, scratch, self.team))
    }

    pub(super) fn measure_units(&mut self) {
        self.measure_units_among(self.tally.weight);
    }

    /// For rows of this `total` weight.
    pub(super) fn measure_units_among(&mut self, total: f64) {
        let (scaling, lines) = (Scaling { total, ..self.scaling() }, simd::lines_mut(&mut self.scratch.live_units));
        dispatch!(cpu => for (units, cells) in lines.iter_mut().zip(&self.stream.cells) {
            *units = cells.units_and_means(cpu, scaling).0;
        });
        self.stream.layout.clear_held(self.restrictions, &mut self.scratch.live_units);
    }

    pub(super) fn schedule_review(&mut self, index: usize) {
        let stream = &mut *self.stream;
        // A large call admits its columns before it comes to them.
        let seen =
            (0..stream.layout.matrix.len()).map(|slot| stream.cells_at(slot).activity()).filter(|&own| own > 0.0);
        let (sizes, least_share) =
            ([seen.clone().count(), stream.tail.len()], seen.fold(f64::MAX, f64::min) / self.tally.weight);
        stream.memories[index].schedule_review(self.tally.rows, sizes, least_share);
    }

    /// Takes the columns' scales as they now are, and chooses the strengths. A solve must follow.
    pub(super) fn review(&mut self, index: usize) {
        self.put_back();
        if !self.stream.tail.is_empty() {
            self.review_tail(index);
            if index == 0 {
                self.rebalance();
            }
        }
        self.measure_units();
        if !self.loss.has_constant_curvature() {
            self.release_pinned_columns(index);
        }
        self.stream.memories[index].units.copy_from_slice(&self.scratch.live_units);
        for k in 0..self.theta.outputs() {
            let memory = &self.stream.memories[index];
            self.stream.memories[index].outputs[k].head.strength = self.matrix_strength(memory, &memory.outputs[k]);
        }
        self.schedule_review(index);
    }

    /// A wild cell among a column's first could not be known for one, and has pinned its coefficient at zero. Only
    /// least squares is meant to be that faithful.
    fn release_pinned_columns(&mut self, index: usize) {
        /// More wild cells than this are the column's nature.
        const FEW: f64 = 2.5;
        let (total, mean_weight) = (self.tally.weight, self.tally.weight / self.tally.rows);
        for slot in 0..self.stream.layout.matrix.len() {
            let (cells, unit) = (self.stream.cells_at(slot), self.scratch.live_units[slot]);
            let (tame, share) = (cells.tame(), cells.activity() / total);
            if tame.weight == cells.activity() || cells.activity() - tame.weight > FEW * mean_weight {
                continue;
            }
            for Output { head, .. } in &mut self.stream.memories[index].outputs {
                if head.sums.column(slot)[0] > WILD * WILD * head.sums.mass * share * unit && unit > 0.0 {
                    head.sums.release(slot, f64::from(self.settings.fit_intercept) * share * tame.mean);
                }
            }
        }
    }

    /// The variance of a target of unit weight about its margin.
    fn noise(&self, output: &Output) -> f64 {
        match kink_variance(self.loss) {
            Some(variance) => self.unit_weight() * variance / self.shaping().usual_curvature(),
            None if self.loss.is_of_classes() => self.unit_weight(),
            None => output.squared_slopes / output.masses,
        }
    }

    /// Under a log link a row of rare events has next to no mass, and a signal as large as its noise would be absurd. So
    /// the margins are expected to vary by no more than about 1.
    fn least_usual_mass(&self, output: &Output) -> f64 {
        if self.loss.link() != Link::Identity && output.masses > 0.0 { self.noise(output) } else { 0.0 }
    }

    pub(super) fn matrix_strength(&self, memory: &Memory, output: &Output) -> f64 {
        let (prior, sums) = (self.prior(), &output.head.sums);
        let weakest = if prior.by_auto_l2 { self.unit_weight() } else { LEAST_SHARE * sums.mass };
        let live = memory.units.iter().filter(|&&unit| unit > 0.0).count() as f64;
        let degrees_of_freedom = memory.rows - f64::from(self.settings.fit_intercept);
        // Two points say nothing of the noise, and everyone expects the line through them.
        let is_line = live == 1.0 && degrees_of_freedom <= 1.0 && self.loss.has_constant_curvature();
        if !prior.by_evidence || is_line || sums.mass == 0.0 {
            return weakest;
        }
        // At this strength the signal is expected to be as large as the noise.
        let usual = (live.max(1.0) * sums.mass / memory.rows).max(live * self.least_usual_mass(output));
        let mut evidence = Evidence::new(usual, weakest, (MOST_SHARE * sums.mass).max(16.0 * usual));
        let squares = evidence.add_matrix(sums, &memory.units, &output.head.anchor);
        let noise = if self.loss.has_constant_curvature() {
            Noise::Unknown { degrees_of_freedom }
        } else {
            Noise::Known(self.noise(output))
        };
        evidence.best(noise, squares).max(weakest)
    }

    /// Chooses the strength of the tail's prior, and has the columns that sat out catch up with any penalty or forgetting.
    fn review_tail(&mut self, index: usize) {
        let outputs = self.theta.outputs();
        for k in 0..outputs {
            let noise = self.noise(&self.stream.memories[index].outputs[k]);
            self.stream.memories[index].outputs[k].boldness.review(noise);
        }
        if !self.restrictions.apply() && !self.stream.memories[index].forgets() {
            return;
        }
        self.sweep_tail(|update| {
            for k in 0..outputs {
                let holding = update.holding(index, k);
                let share = dispatch!(cpu => update.scratch.active.meet(cpu, index * outputs + k, holding));
                update.stream.memories[index].outputs[k].own_intercept += share.intercept_change;
            }
        });
    }

    pub(super) fn holding(&self, index: usize, output: usize) -> Holding {
        self.stream.memories[index].holding(output, self.usual_tail_strength(), self.restrictions)
    }

    /// At this strength the tail's signal is expected to be as large as the noise, or for numbers twice that.
    #[inline(always)]
    pub(super) fn usual_tail_strength(&self) -> f64 {
        /// The log loss's, where it is greatest.
        const CURVATURE_OF_CLASSES: f64 = 0.25;
        let (mean_weight, recent) = (self.tally.weight / self.tally.rows, self.stream.memories[0].outputs[0].masses);
        let mass = match self.loss.is_of_classes() {
            true => CURVATURE_OF_CLASSES * mean_weight,
            false if self.loss.is_of_residual() => 0.5 * mean_weight * self.shaping().usual_curvature(),
            false if recent > 0.0 => 0.5 * recent.max(self.least_usual_mass(&self.stream.memories[0].outputs[0])),
            false => 0.5 * mean_weight,
        };
        self.stream.tail_length.max(1.0) * mass
    }

    /// Makes all the tail's columns active for `visit`, some at a time.
    fn sweep_tail(&mut self, mut visit: impl FnMut(&mut Self)) {
        let (scaling, mean_weight) = (self.scaling(), self.tally.weight / self.tally.rows);
        for slots in runs(0..self.stream.tail.len(), COLUMNS_AT_ONCE) {
            let (Stream { tail, .. }, active) = (&*self.stream, &mut self.scratch.active);
            dispatch!(cpu => {
                active.take_out(cpu, tail, slots.map(|slot| slot as u32), self.restrictions);
                active.observe_none(cpu, scaling, mean_weight);
            });
            visit(self);
            self.put_back();
        }
    }
}
