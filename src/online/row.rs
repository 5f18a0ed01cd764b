//! Learning one row.

use super::columns::Place;
use super::head::Step;
use super::parabola::{Parabola, Prediction, Shaping};
use super::quantile::kink_variance;
use super::tail::{Belief, Share};
use super::wild_rows::Largest;
use super::{Scratch, Stream, Update};
use crate::base::error::Result;
use crate::base::simd::{self, Cpu, dispatch};
use crate::data::{Block, Pick, Tile};
use crate::problem::loss::Link;

impl Update<'_> {
    pub(super) fn learn_one_by_one(&mut self, block: &Block, rows: Pick) -> Result<()> {
        super::for_each_tile(block.x, &rows, |places, tile| {
            for (i, row) in places.map(|place| rows.row(place)).enumerate().filter(|&(_, row)| block.weight(row) > 0.0)
            {
                self.load(tile, i);
                self.learn_loaded(block.y[row], block.weight(row))?;
            }
            if rows.count() > 1 { self.team.checkpoint() } else { Ok(()) }
        })
    }

    /// Splits a row between the matrix and the tail, and admits its new columns.
    pub(super) fn load(&mut self, tile: Tile, i: usize) {
        if matches!(tile, Tile::Dense(tile) if self.load_full(tile.stored_row(i))) {
            return;
        }
        let mut entries = std::mem::take(&mut self.scratch.entries);
        entries.clear();
        dispatch!(cpu => tile.for_each_nonzero(cpu, i, |column, value| entries.push((column as u32, value))));
        self.load_entries(&entries);
        self.scratch.entries = entries;
    }

    /// Loads a dense row with no look-ups, unless it is mostly zeros or has a new column. The whole tail stays active
    /// from one such row to the next.
    fn load_full(&mut self, row: &[f64]) -> bool {
        let (in_use, tail) = (self.stream.columns_in_use(), self.stream.tail.len());
        dispatch!(cpu => {
            let count = |values: &[f64]| values.iter().filter(|&&value| value != 0.0).count();
            let nonzeros = if tail > 0 || in_use < row.len() { count(row) } else { 0 };
            if tail > 0 && 3 * nonzeros < in_use {
                return false;
            }
            if tail > 0 && !self.scratch.is_tail_active {
                self.put_back();
                self.scratch.active.take_out(cpu, &self.stream.tail, 0..tail as u32, self.restrictions);
                self.scratch.is_tail_active = true;
            }
            let Scratch { row: head_row, active, .. } = &mut *self.scratch;
            self.stream.layout.gather_dense(row, head_row);
            active.set_values(&self.stream.tail.columns, |&column| row[column as usize]);
            in_use == row.len() || count(head_row) + active.count_nonzeros() == nonzeros
        })
    }

    pub(super) fn load_entries(&mut self, entries: &[(u32, f64)]) {
        entries.iter().for_each(|entry| self.stream.layout.prefetch(entry.0));
        self.put_back();
        let nonzeros = entries.iter().filter(|entry| entry.1 != 0.0);
        if self.stream.tail.is_empty() {
            let new = nonzeros.clone().map(|entry| entry.0).filter(|column| self.stream.layout.find(*column).is_none());
            self.admit(new.collect());
        }
        self.scratch.row.fill(0.0);
        self.scratch.in_tail.clear();
        let parts = self.stream.parts();
        for &(column, value) in nonzeros {
            match self.stream.layout.find(column).unwrap_or_else(|| self.stream.admit_to_tail(column, self.theta)) {
                Place::Matrix(slot) => self.scratch.row[usize::from(slot)] = value,
                Place::Tail(slot) => {
                    self.stream.tail.prefetch(slot as usize, parts);
                    self.scratch.in_tail.push((slot, value));
                }
            }
        }
        let Scratch { active, in_tail, .. } = &mut *self.scratch;
        dispatch!(cpu => active.take_out(cpu, &self.stream.tail, in_tail.iter().map(|entry| entry.0), self.restrictions));
        active.set_values(in_tail, |entry| entry.1);
    }

    /// Returns the active columns to the tail.
    #[inline(never)]
    pub(super) fn put_back(&mut self) {
        if self.scratch.active.len() > 0 {
            dispatch!(cpu => self.scratch.active.put_back(cpu, &mut self.stream.tail, self.stream.leader, self.theta));
        }
        self.scratch.is_tail_active = false;
    }

    /// Counts the loaded row, scores it and learns it.
    pub(super) fn learn_loaded(&mut self, target: f64, weight: f64) -> Result<()> {
        self.tally.count(1, weight, weight * weight);
        self.observe_label(target);
        let kept = self.observe_cells(weight);
        self.observe_level(target, weight);
        self.check_fitted_size(target)?;
        let is_square = self.loss.has_constant_curvature();
        if is_square {
            self.drop_drowned_start();
        }
        let mut margin = 0.0;
        for index in 0..self.stream.memories.len() {
            let retention = self.stream.memories[index].count(1.0, weight);
            self.scratch.losses[index] =
                self.step(index, target, if is_square { kept * weight } else { weight }, retention)?;
            margin = if index == self.stream.leader { self.scratch.predicted[0] } else { margin };
        }
        let leader = self.stream.leader;
        let retention = if self.stream.memories.len() == 1 { self.stream.memories[0].retention } else { 1.0 };
        self.tally.record_loss(weight * self.scratch.losses[leader], weight, retention);
        match self.loss.link() {
            Link::Identity => self.observe_residual(target, target - margin),
            Link::Log { .. } => self.check_first_amounts(target),
        }
        self.follow_leader(weight);
        self.see_to_priors()
    }

    /// Returns the share of its weight that least squares can bear the row to have.
    fn observe_cells(&mut self, weight: f64) -> f64 {
        let mut largest = Largest::new(weight, self.tally.weight);
        let (scaling, mean_weight) = (self.scaling(), self.tally.weight / self.tally.rows);
        let Scratch { row, live_units, active, .. } = &mut *self.scratch;
        dispatch!(cpu => {
            for ((cells, row), units) in self.stream.cells.iter_mut().zip(simd::lines(row)).zip(simd::lines_mut(live_units)) {
                cells.add(cpu, [(row, weight)].into_iter());
                let scales = cells.units_and_means(cpu, scaling);
                largest.observe(cpu, row, &scales);
                *units = scales.0;
            }
            self.stream.layout.clear_held(self.restrictions, live_units);
            if !self.stream.tail.is_empty() {
                let length = active.observe(cpu, weight, scaling, mean_weight);
                let (mean, share) = (&mut self.stream.tail_length, recency(self.tally.rows));
                *mean += (length - *mean) * if *mean > 0.0 { share } else { 1.0 };
            }
        });
        largest.share_kept()
    }

    pub(super) fn shaping(&self) -> Shaping {
        let (usual_residual, is_sorted) = (self.stream.residuals.size, self.stream.labels.is_sorted());
        Shaping {
            loss: self.loss,
            unit_weight: self.unit_weight(),
            usual_residual,
            is_sorted,
            has_only_zeros: self.has_only_zeros(),
            is_wide: !self.stream.tail.is_empty(),
        }
    }

    /// Has one memory learn the loaded row. Returns the row's loss before it did.
    #[inline(never)]
    pub(super) fn step(&mut self, index: usize, target: f64, weight: f64, retention: f64) -> Result<f64> {
        let loss = dispatch!(cpu => self.step_on(cpu, index, target, weight, retention))?;
        if let Some(growth) = self.curvature_growth() {
            self.solve_if_unsettled(index)?;
            let Scratch { slope, heads, .. } = &*self.scratch;
            self.stream.memories[index].follow_margins(growth, -slope, (-slope, &heads[0].deviation));
        }
        self.solve_if_unsettled(index).map(|()| loss)
    }

    #[inline(always)]
    pub(super) fn solve_if_unsettled(&mut self, index: usize) -> Result<()> {
        let memory = &mut self.stream.memories[index];
        let restraint = memory.restraint(&self.stream.layout.matrix, &self.scratch.units, self.restrictions);
        for (output, scratch) in memory.outputs.iter_mut().zip(&mut self.scratch.heads) {
            // One row fixes no coefficients without a prior, and the review that chooses the first is next.
            if !output.head.is_settled && output.head.strength > 0.0 {
                output.head.solve(&restraint, scratch, self.team)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn step_on<C: Cpu>(&mut self, cpu: C, index: usize, target: f64, weight: f64, retention: f64) -> Result<f64> {
        let (shaping, is_centred, recency) = (self.shaping(), self.settings.fit_intercept, recency(self.tally.rows));
        let usual_strength = self.usual_tail_strength();
        let Stream { memories, layout, tail, residuals, .. } = &mut *self.stream;
        let Scratch {
            row,
            live_units,
            units,
            active,
            heads,
            predicted,
            margins,
            variances,
            shares,
            parabolas,
            slope: slope_after,
            ..
        } = &mut *self.scratch;
        let (memory, outputs) = (&mut memories[index], heads.len());
        let is_exact = self.loss.has_constant_curvature() && tail.is_empty();
        memory.blend_units(live_units, !is_exact, units);
        let restraint = memory.restraint(&layout.matrix, units, self.restrictions);

        for k in 0..outputs {
            let (holding, output) = (memory.holding(k, usual_strength, self.restrictions), &mut memory.outputs[k]);
            let rest =
                output.head.meet(cpu, row, retention, &restraint, &mut heads[k], self.team)? + output.own_intercept;
            shares[k] =
                if active.len() > 0 { active.meet(cpu, index * outputs + k, holding) } else { Share::default() };
            (predicted[k], margins[k]) = (rest + shares[k].predicted, rest + shares[k].margin);
            variances[k] =
                if is_exact { 0.0 } else { output.head.variance(is_centred, &mut heads[k]) + shares[k].variance };
        }
        let loss = parabolas.score(self.loss, target, predicted);
        let error = margins[0] - target;
        let is_robust = self.loss.is_of_residual() && !self.loss.has_constant_curvature();
        let weight = if is_robust && residuals.is_wild(error, self.tally.rows) { 0.0 } else { weight };
        let prediction = Prediction { target, weight, margins, variances };
        parabolas.find(&shaping, &prediction);
        if let Some(quantile) = self.loss.describe().quantile {
            let (forgets, output, parabola) = (memory.forgets(), &mut memory.outputs[0], &mut parabolas.found[0]);
            let extra = output.errors.adapt(parabola, quantile, &shaping, &prediction, forgets) - parabola.residual;
            if is_centred && extra != 0.0 {
                output.own_intercept += extra / (parabola.mass.recip() + variances[0]) / output.head.sums.mass;
            }
            output.errors.observe(quantile, error, residuals.size, weight / self.tally.weight * self.tally.rows);
        }

        for (k, &Parabola { mass, residual }) in parabolas.found.iter().enumerate() {
            let (holding, output) = (memory.holding(k, usual_strength, self.restrictions), &mut memory.outputs[k]);
            let target = self.loss.has_constant_curvature().then(|| target - output.own_intercept - shares[k].margin);
            let (noise, total) = (mass.recip(), mass.recip() + variances[k]);
            *slope_after = if total.is_finite() { -residual / total } else { 0.0 };
            if total.is_finite() && !is_exact {
                let slope = mass * residual;
                output.squared_slopes += recency * (slope * slope * (noise / total) - output.squared_slopes);
                output.masses += recency * (mass - output.masses);
                if active.len() > 0 {
                    output.boldness.observe(shares[k].held, residual, total);
                    output.own_intercept += active.step(cpu, index * outputs + k, holding, residual, [noise, total]);
                }
            }
            output.own_intercept += shares[k].intercept_change;
            // What the tail is unsure of is noise to the matrix.
            let mass = mass / (1.0 + mass * shares[k].variance);
            output.head.step(cpu, Step { mass, residual, target, retention, is_centred }, &mut heads[k]);
        }
        Ok(loss)
    }

    pub(super) fn observe_label(&mut self, label: f64) {
        if let Some(curvature) = self.stream.labels.observe(label) {
            self.limit_mean_curvature(curvature);
        }
    }

    /// Fades the rows so far, if they were remembered as steeper than this.
    fn limit_mean_curvature(&mut self, curvature: f64) {
        for memory in &mut self.stream.memories {
            let mass =
                memory.outputs.iter().map(|output| output.head.sums.mass).sum::<f64>() / memory.outputs.len() as f64;
            if mass > curvature * memory.weight {
                memory.forget(curvature * memory.weight / mass);
            }
        }
    }

    fn observe_residual(&mut self, target: f64, residual: f64) {
        /// After these, a quantile's errors shrink because the noise does, and the earlier rows still hold.
        const FIRST_ROWS: f64 = 64.0;
        if !self.loss.is_of_residual() || self.loss.has_constant_curvature() || self.tally.rows == 1.0 {
            return;
        }
        let is_first = self.stream.residuals.size == 0.0;
        let stated = self.settings.loss.scale().filter(|scale| scale.is_finite());
        let may_fade = kink_variance(self.loss).is_none() || self.tally.rows < FIRST_ROWS;
        if let Some(kept) =
            self.stream.residuals.observe(target, residual, stated, self.tally.rows).filter(|_| may_fade)
        {
            self.stream.memories.iter_mut().for_each(|memory| memory.forget(kept));
        }
        let level = self.stream.residuals.check_start(target, is_first, self.settings.fit_intercept);
        self.loss = self.stream.loss(self.settings.loss);
        if is_first {
            self.limit_mean_curvature(self.shaping().usual_curvature());
        }
        self.limit_density();
        if let Some(level) = level {
            self.restart_at(level, self.shaping().usual_curvature());
        }
    }

    /// Drops what the first rows have taught, but that their margins lie about `level`, and have this `curvature`.
    #[cold]
    pub(super) fn restart_at(&mut self, level: f64, curvature: f64) {
        self.put_back();
        let stream = &mut *self.stream;
        stream.memories.iter_mut().for_each(|memory| memory.restart_at(level, stream.residuals.size, curvature));
        for belief in &mut stream.tail.beliefs {
            *belief = Belief { coef: belief.anchor, anchor: belief.anchor, ..Belief::default() };
        }
        stream.publish_tail(self.theta);
        // This row's losses were the wild target's doing, and must not choose the half-life.
        self.scratch.losses.fill(0.0);
    }

    /// With several half-lives, makes the one whose recent loss is lowest the model.
    fn follow_leader(&mut self, weight: f64) {
        /// Enough rows to tell a real difference from luck.
        const WINDOW: f64 = 1000.0;
        /// A wild row counts as no more than this many usual ones, or it would decide for many windows.
        const WORST: f64 = 50.0;
        /// A rare class rightly costs far more than usual, so a log loss is held to that of one chance in a thousand.
        const WORST_LOG_LOSS: f64 = 7.0;
        /// A change rewrites the tail's coefficients, so it waits for a row for so many of them.
        const COLUMNS_PER_ROW: usize = 64;
        let (Stream { memories, leader, tail, .. }, rows) = (&mut *self.stream, self.tally.rows);
        if memories.len() == 1 {
            return;
        }
        let usual = memories[*leader].recent_loss;
        let (share, importance) = (recency(rows).max(WINDOW.recip()), weight * rows / self.tally.weight);
        let worst = match self.loss.is_of_classes() {
            true => WORST_LOG_LOSS * importance,
            false if usual > 0.0 => WORST * usual,
            false => f64::MAX,
        };
        for (memory, loss) in memories.iter_mut().zip(&self.scratch.losses) {
            memory.recent_loss += share * ((loss * importance).min(worst) - memory.recent_loss);
        }
        let is_better = |best: usize, index: usize| memories[index].recent_loss < memories[best].recent_loss;
        let best = (0..memories.len()).fold(*leader, |best, index| if is_better(best, index) { index } else { best });
        if best != *leader && (rows as usize).is_multiple_of(1 + tail.len() / COLUMNS_PER_ROW) {
            self.put_back();
            self.stream.leader = best;
            self.stream.publish_tail(self.theta);
        }
    }
}

/// A row's share in a mean that is mostly of the last quarter of the rows.
#[inline(always)]
pub fn recency(rows: f64) -> f64 {
    4.0 / (rows + 3.0)
}
