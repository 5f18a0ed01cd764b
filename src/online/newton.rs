//! Many rows of a smooth loss at once: Newton's method on their true loss plus the parabolas of all earlier rows. Their
//! own parabolas are then taken where it ends. There is one memory, and no tail.

use super::bulk::{Piece, Targets};
use super::head::Head;
use super::row::recency;
use super::sums::Sums;
use super::{Update, age, for_each_tile, log_link};
use crate::base::error::Result;
use crate::base::simd::{self, Buffer, SimdBase, dispatch};
use crate::data::{Block, Pick};
use crate::problem::loss::{Link, Terms};
use crate::problem::scale::WILD;

/// A piece's rows under the current coefficients. Margins and masses hold one output after another.
struct Batch<'a> {
    block: &'a Block<'a>,
    rows: Pick<'a>,
    /// Each output's sums before the piece, and the share of them that outlasts it.
    earlier: Vec<Sums>,
    retention: f64,
    targets: Vec<f64>,
    weights: Vec<f64>,
    margins: Vec<f64>,
    terms: Terms,
    masses: Vec<f64>,
}

impl Update<'_> {
    /// `order` lists the rows that have weight.
    pub(super) fn learn_by_newton(&mut self, block: &Block, mut order: &[usize]) -> Result<()> {
        /// Pieces double from this size, so that each starts near its answer and is scored by a fair model.
        const FIRST_PIECE: usize = 512;
        /// Bounds the working space.
        const MOST_MARGINS: usize = 1 << 18;
        let has_link = self.loss.link() != Link::Identity;
        while has_link && (self.tally.rows <= log_link::FIRST_ROWS || self.has_only_zeros()) && !order.is_empty() {
            self.learn_one_by_one(block, Pick::Listed(&order[..1]))?;
            order = &order[1..];
        }
        self.stream.publish_matrix(self.theta);
        while !order.is_empty() {
            let longest =
                (self.stream.memories[0].half_life as usize).min(FIRST_PIECE.max(MOST_MARGINS / self.theta.outputs()));
            let length = (self.tally.rows as usize).max(FIRST_PIECE).min(longest).min(order.len());
            let (rows, rest) = order.split_at(length);
            let is_run = rows.windows(2).all(|pair| pair[0] + 1 == pair[1]);
            self.learn_piece(block, if is_run { Pick::Run(rows[0]..rows[0] + length) } else { Pick::Listed(rows) })?;
            order = rest;
        }
        Ok(())
    }

    fn learn_piece(&mut self, block: &Block, rows: Pick) -> Result<()> {
        let picked = (0..rows.count()).map(|place| rows.row(place));
        let (targets, mut weights): (Vec<f64>, Vec<f64>) = picked.map(|row| (block.y[row], block.weight(row))).unzip();
        let (margins, mut terms) = (self.margins(block, &rows)?, Terms::default());
        self.loss.at_rows(&targets, &margins, &mut terms);
        if self.moves_the_level(&weights, &terms) {
            self.learn_one_by_one(block, rows)?;
            self.stream.publish_matrix(self.theta);
            return Ok(());
        }
        let piece = Piece { x: block.x, rows: rows.clone(), layout: &self.stream.layout };
        piece.count_cells(&mut self.stream.cells, Some(&weights), self.team)?;
        self.tally.count(rows.count(), simd::sum(&weights), simd::dot(&weights, &weights));
        targets.iter().for_each(|&label| self.observe_label(label));
        if self.stream.memories[0].forgets() {
            age(&mut weights, self.stream.memories[0].half_life, 0);
        }
        let retention = self.stream.memories[0].count(rows.count() as f64, simd::sum(&weights));

        let mut batch = Batch {
            block,
            rows: rows.clone(),
            earlier: self.stream.memories[0].outputs.iter().map(|output| output.head.sums.clone()).collect(),
            retention,
            margins,
            targets,
            weights,
            terms,
            masses: vec![],
        };
        self.tally.record_loss(simd::dot(&batch.weights, &batch.terms.values), simd::sum(&batch.weights), retention);
        let mut far = self.far_rows(block, &rows)?;
        if self.loss.link() != Link::Identity {
            let level = self.stream.memories[0].outputs[0].level();
            far.extend((0..rows.count()).filter(|&i| log_link::is_far(batch.targets[i], batch.margins[i], level)));
            far.sort_unstable();
            far.dedup();
        }
        let far: Vec<(usize, f64)> =
            far.into_iter().map(|place| (rows.row(place), std::mem::take(&mut batch.weights[place]))).collect();
        self.stream.memories[0].units.copy_from_slice(&self.scratch.live_units);
        let start = self.stream.memories[0].outputs[0].head.coef.clone();
        self.settle(&mut batch)?;
        if let Some(growth) = self.curvature_growth() {
            self.follow_piece(&batch.earlier[0], [growth, retention], &start)?;
        }
        for (row, weight) in far {
            for_each_tile(block.x, &Pick::Listed(&[row]), |_, tile| {
                self.load(tile, 0);
                Ok(())
            })?;
            self.step(0, block.y[row], weight, 1.0)?;
        }
        self.stream.publish_matrix(self.theta);
        Ok(())
    }

    /// Under a log link: whether these rows would raise the means so far that the earlier parabolas would not hold.
    fn moves_the_level(&self, weights: &[f64], terms: &Terms) -> bool {
        const FAR: f64 = 0.5;
        let mass = || self.stream.memories[0].outputs[0].head.sums.mass + simd::dot(weights, &terms.curvatures);
        self.curvature_growth().is_some() && -simd::dot(weights, &terms.slopes) > FAR * mass()
    }

    /// Has the `earlier` rows' curvature follow their margins, which have moved with the coefficients from `start`.
    fn follow_piece(&mut self, earlier: &Sums, [growth, retention]: [f64; 2], start: &[f64]) -> Result<()> {
        let memory = &mut self.stream.memories[0];
        let Head { sums, coef, .. } = &memory.outputs[0].head;
        let pull = retention * earlier.mass * (sums.intercept(coef) - earlier.intercept(coef));
        let (mut change, mut moment) = (coef.clone(), simd::zeros(coef.len()));
        simd::add_scaled(&mut change, -1.0, start);
        earlier.multiply(&change, &mut moment);
        (0..sums.columns()).for_each(|j| moment[j] = retention * moment[j] + pull * (earlier.mean[j] - sums.mean[j]));
        memory.follow_margins(growth, pull, (1.0, &moment));
        self.solve_if_unsettled(0)
    }

    fn margins(&self, block: &Block, rows: &Pick) -> Result<Vec<f64>> {
        let mut margins = vec![0.0; self.theta.outputs() * rows.count()];
        for_each_tile(block.x, rows, |places, tile| {
            dispatch!(cpu => for (k, margins) in margins.chunks_exact_mut(rows.count()).enumerate() {
                tile.margins(cpu, self.theta.padded(k), self.theta.intercept(k), &mut margins[places.clone()]);
            });
            Ok(())
        })?;
        Ok(margins)
    }

    /// The places of the rows with a cell far from its column's mean. They are learned one by one, which tames them.
    fn far_rows(&mut self, block: &Block, rows: &Pick) -> Result<Vec<usize>> {
        self.measure_units();
        let (scaling, mut far) = (self.scaling(), vec![]);
        let piece = Piece { x: block.x, rows: rows.clone(), layout: &self.stream.layout };
        let (mut means, mut per_scale) = (simd::zeros(self.scratch.row.len()), simd::zeros(self.scratch.row.len()));
        for slot in (0..piece.layout.matrix.len()).filter(|&slot| self.scratch.live_units[slot] > 0.0) {
            let cells = self.stream.cells_at(slot);
            means[slot] = cells.nonzeros(scaling.total).mean * cells.activity() / scaling.total;
            per_scale[slot] = self.scratch.live_units[slot].sqrt().recip();
        }
        piece.for_each_panel(0..rows.count(), piece.small_panel(), |places, panel| {
            dispatch!(cpu => for (row, place) in panel.chunks_exact(means.len()).zip(places) {
                let mut farthest = simd::splat(cpu, 0.0);
                for ((row, means), per_scale) in simd::lines(row).iter().zip(simd::lines(&means)).zip(simd::lines(&per_scale)) {
                    farthest = farthest.max(((simd::load(cpu, row) - simd::load(cpu, means)) * simd::load(cpu, per_scale)).abs());
                }
                if farthest.reduce_max() > WILD {
                    far.push(place);
                }
            });
            Ok(())
        })?;
        Ok(far)
    }

    /// Descends, and reviews the prior if that is due. Parabolas hold only near where they were taken, so they are taken
    /// again if the prior changes much.
    fn settle(&mut self, batch: &mut Batch) -> Result<()> {
        const MOST_REVIEWS: usize = 5;
        /// One step of the grid that strengths are chosen from, and some.
        const SMALL_CHANGE: f64 = 3.0;
        let strengths =
            |update: &Self| update.stream.memories[0].outputs.iter().map(|output| output.head.strength).collect();
        let is_due = self.tally.rows >= self.stream.memories[0].next_review;
        // With no prior worth the name, separable rows would end so sure that their parabolas were flat.
        let needs_prior = is_due && 2.0 * batch.rows.count() as f64 >= self.tally.rows;
        self.add_parabolas(batch)?;
        if needs_prior {
            self.review(0);
        }
        for reviews in 1.. {
            self.descend(batch)?;
            if reviews == 1 && !self.loss.is_of_classes() {
                self.measure_noise(batch);
            }
            if !is_due {
                break;
            }
            let old: Vec<f64> = strengths(self);
            self.review(0);
            self.solve_afresh(0)?;
            let is_near = |(old, new): (f64, f64)| old.max(new) <= SMALL_CHANGE * old.min(new);
            if reviews == MOST_REVIEWS || old.into_iter().zip(strengths(self)).all(is_near) {
                break;
            }
            self.stream.publish_matrix(self.theta);
            batch.margins = self.margins(batch.block, &batch.rows)?;
            self.loss.at_rows(&batch.targets, &batch.margins, &mut batch.terms);
            self.replace_parabolas(batch)?;
        }
        Ok(())
    }

    /// Counts the rows in the recent means whose quotient is the noise.
    fn measure_noise(&mut self, batch: &Batch) {
        let (count, output) = (batch.targets.len() as f64, &mut self.stream.memories[0].outputs[0]);
        let share = (count * recency(self.tally.rows)).min(1.0);
        let squares: f64 =
            batch.weights.iter().zip(&batch.terms.slopes).map(|(weight, slope)| (weight * slope).powi(2)).sum();
        output.squared_slopes += share * (squares / count - output.squared_slopes);
        output.masses += share * (simd::sum(&batch.masses) / count - output.masses);
    }

    /// The sums hold the rows' parabolas at the coefficients, on top of the earlier ones.
    fn descend(&mut self, batch: &mut Batch) -> Result<()> {
        const MOST_STEPS: usize = 20;
        /// The parabolas will do once they misjudge their step by less than this share of the rows' loss.
        const TOLERANCE: f64 = 0.02;
        let outputs = &self.stream.memories[0].outputs;
        let mut point: Vec<(Buffer, f64)> =
            outputs.iter().map(|output| (output.head.coef.clone(), output.intercept())).collect();
        let (mut moved, mut terms) = (vec![], Terms::default());
        for step in 0..MOST_STEPS {
            if step > 0 {
                self.replace_parabolas(batch)?;
            }
            self.solve_afresh(0)?;
            self.stream.publish_matrix(self.theta);
            // Those parabolas lie above the loss, so their step is safe.
            if self.stream.labels.is_sorted() {
                break;
            }
            let mut change = self.margins(batch.block, &batch.rows)?;
            simd::add_scaled(&mut change, -1.0, &batch.margins);
            // How the loss's slope along the step differs from the parabolas', in all and row by row.
            let loss = self.loss;
            let mut misjudged = |length: f64| {
                moved.clone_from(&batch.margins);
                simd::add_scaled(&mut moved, length, &change);
                loss.at_rows(&batch.targets, &moved, &mut terms);
                (0..change.len()).zip(batch.weights.iter().cycle()).fold((0.0, 0.0), |(sum, sizes), (i, weight)| {
                    let error = change[i]
                        * (weight * (terms.slopes[i] - batch.terms.slopes[i]) - length * batch.masses[i] * change[i]);
                    (sum + error, sizes + error.abs())
                })
            };
            if misjudged(1.0).1 <= TOLERANCE * simd::dot(&batch.weights, &batch.terms.values) {
                break;
            }
            let curvature = self.curvature_from(&point);
            // The longest of the halvings at which the objective is still about level or falling.
            let mut lengths = (0..50).map(|halvings| 0.5f64.powi(halvings));
            let length = lengths.find(|&length| misjudged(length).0 <= (1.0 - 0.5 * length) * curvature).unwrap_or(0.0);
            (batch.margins, batch.terms) = (std::mem::take(&mut moved), std::mem::take(&mut terms));
            for ((coef, intercept), output) in point.iter_mut().zip(&self.stream.memories[0].outputs) {
                coef.iter_mut().zip(output.head.coef.iter()).for_each(|(own, new)| *own += length * (new - *own));
                *intercept += length * (output.intercept() - *intercept);
            }
        }
        Ok(())
    }

    fn replace_parabolas(&mut self, batch: &mut Batch) -> Result<()> {
        let outputs = self.stream.memories[0].outputs.iter_mut();
        outputs.zip(&batch.earlier).for_each(|(output, sums)| output.head.sums.clone_from(sums));
        self.add_parabolas(batch)
    }

    /// Adds the rows' parabolas at their margins to the sums.
    fn add_parabolas(&mut self, batch: &mut Batch) -> Result<()> {
        let (shaping, count, is_centred) = (self.shaping(), batch.rows.count(), self.settings.fit_intercept);
        let piece = Piece { x: batch.block.x, rows: batch.rows.clone(), layout: &self.stream.layout };
        let mut lowest = vec![0.0; count];
        batch.masses.resize(batch.margins.len(), 0.0);
        for (k, output) in self.stream.memories[0].outputs.iter_mut().enumerate() {
            for (place, i) in (k * count..(k + 1) * count).enumerate() {
                let (margin, slope, weight) = (batch.margins[i], batch.terms.slopes[i], batch.weights[place]);
                let curvature = shaping.curvature(batch.targets[place], margin, slope, batch.terms.curvatures[i]);
                (batch.masses[i], lowest[place]) =
                    if weight > 0.0 { (weight * curvature, margin - slope / curvature) } else { (0.0, 0.0) };
            }
            let targets = Targets {
                values: &lowest,
                less: output.own_intercept,
                masses: Some(&batch.masses[k * count..][..count]),
            };
            let (products, centre) = piece.products(targets, is_centred, self.team, None)?;
            output.head.sums.add_products(&products, &centre, batch.retention, is_centred);
        }
        Ok(())
    }

    /// The curvature of the parabolas and the ridge along the step from `point` to the coefficients.
    fn curvature_from(&mut self, point: &[(Buffer, f64)]) -> f64 {
        let memory = &self.stream.memories[0];
        let restraint = memory.restraint(&self.stream.layout.matrix, &self.scratch.units, self.restrictions);
        let of_output = |(output, (coef, intercept)): (&super::memory::Output, &(Buffer, f64))| {
            let mut change = output.head.coef.clone();
            simd::add_scaled(&mut change, -1.0, coef);
            output.head.curvature_along(&change, output.intercept() - intercept, &restraint, &mut self.scratch.heads[0])
        };
        memory.outputs.iter().zip(point).map(of_output).sum()
    }
}
