//! Past the width where a matrix pays, each column gets a rate of its own, and a row costs only its non-zeros.
//!
//! The step is a Kalman filter's that keeps only the diagonal: `w_j += rate_j x_j (y - h(x)) / (1 + sum_j rate_j x_j^2)`.
//! A rate starts from the column's scale and falls as evidence comes in. How bold the start should be depends on how
//! noisy the targets are, so three learners run side by side and the one with the lowest recent loss is the model.

use super::desk::{Desk, Gains, rate};
use super::{Field, Lesson, Tally, count_nonzeros};
use crate::base::error::Result;
use crate::base::simd::{self, Cpu, LANES, dispatch};
use crate::base::theta::Theta;
use crate::data::Tile;
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::problem::loss::{Loss, Terms};
use crate::problem::scale::Nonzeros;

#[derive(Clone)]
pub struct Adaptive {
    totals: Totals,
    columns: Vec<Column>,
    thetas: [Theta; 3],
    /// Laid out like a `Theta` without padding: for each learner, the information gathered on each parameter.
    evidence: Vec<[f64; 3]>,
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Totals {
    /// Each learner's loss, with recent rows counting more.
    losses: [f64; 3],
    /// The mean squared length of a row of scaled columns.
    row_size: f64,
    /// The columns seen, and the sum of the logarithms of their first squared values.
    columns_seen: f64,
    log_squares: f64,
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Column {
    /// With one unit of weight for each row.
    values: Nonzeros,
    /// The squared scale that the last step used, and that step's row.
    scale: f64,
    last_row: f64,
}

/// Working space for one call.
#[derive(Default)]
struct Room {
    desk: Desk,
    /// The columns whose state is on the desk, and not in the model.
    held: Vec<usize>,
    /// The row's values in them.
    values: Vec<f64>,
    /// The learners are scored as three rows with one target.
    margins: Vec<f64>,
    terms: Terms,
}

impl Adaptive {
    pub fn new(outputs: usize, columns: usize) -> Self {
        let thetas = [(); 3].map(|()| Theta::zeros(outputs, columns));
        Self {
            totals: Totals::default(),
            columns: vec![Column::default(); columns],
            thetas,
            evidence: vec![[0.0; 3]; outputs * (columns + 1)],
        }
    }

    pub fn after(theta: Theta, objective: &Objective, hessian: &Hessian, tally: &Tally) -> Self {
        let (weight, columns) = (objective.data.shape.weight, theta.columns());
        let remembered_rows = tally.rows * weight / tally.weight;
        let column_of = |values: &Nonzeros| Column {
            values: Nonzeros { weight: values.weight / weight * tally.rows, ..*values },
            scale: 0.0,
            last_row: tally.rows,
        };
        let row_size: f64 = objective.data.nonzeros.iter().map(|column| column.weight / weight).sum();
        let mut evidence = Vec::with_capacity(theta.outputs() * (columns + 1));
        for part in (0..theta.outputs()).map(|k| hessian.part(k)) {
            for (j, curvature) in part.diagonal.iter().enumerate() {
                let scale = objective.data.nonzeros.get(j).map_or(0.0, |column| column.squared_scale(weight));
                let prior = |learner| scale * row_size.max(1.0) / boldness(objective.problem.loss, learner);
                evidence.push(each(|learner| at_face_value(prior(learner), curvature * remembered_rows)));
            }
            evidence.push([at_face_value(1.0, part.mass * remembered_rows); 3]);
        }
        let mut own_columns: Vec<Column> = objective.data.nonzeros.iter().map(column_of).collect();
        own_columns.resize(columns, Column::default());
        Self {
            totals: Totals { row_size, ..Totals::default() },
            columns: own_columns,
            thetas: [theta.clone(), theta.clone(), theta],
            evidence,
        }
    }

    fn best(&self) -> usize {
        (1..3).fold(
            0,
            |best, learner| if self.totals.losses[learner] < self.totals.losses[best] { learner } else { best },
        )
    }

    pub fn theta(&self) -> &Theta {
        &self.thetas[self.best()]
    }

    pub fn assign(&mut self, theta: Theta) {
        self.thetas = [theta.clone(), theta.clone(), theta];
    }

    pub fn fields(&mut self) -> Vec<Field<'_>> {
        let mut fields: Vec<Field> = self.thetas.iter_mut().map(|theta| Field::theta("theta", theta)).collect();
        fields.push(Field::records("totals", std::slice::from_mut(&mut self.totals)));
        fields.push(Field::records("columns", &mut self.columns));
        fields.push(Field::records("evidence", &mut self.evidence));
        fields
    }

    pub fn learn(&mut self, lesson: &Lesson, tally: &mut Tally, nonzeros: &mut [Nonzeros]) -> Result<()> {
        let (block, mut room) = (lesson.block, Room::default());
        lesson.for_each_tile(|rows, tile| {
            for (i, row) in rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                tally.count_row(block.weight(row), lesson.retention);
                dispatch!(_ => count_nonzeros(nonzeros, tile, i, block.weight(row)));
                self.lay_out(tile, i, &mut room);
                dispatch!(cpu => self.learn_row(cpu, &mut room, lesson, tally, row));
            }
            lesson.team.checkpoint()
        })?;
        self.put_back(&mut room);
        Ok(())
    }

    /// Puts a tile's row `i` on the desk. Full rows share one layout of all the columns, and others get their own.
    fn lay_out(&mut self, tile: Tile, i: usize, room: &mut Room) {
        let columns = self.columns.len();
        let is_full = dispatch!(_ => match tile {
            Tile::Dense(tile) => 3 * tile.stored_row(i).iter().filter(|&&value| value != 0.0).count() > columns,
            Tile::Sparse(_) => false,
        });
        if !(is_full && room.held.len() == columns) {
            self.put_back(room);
            room.values.clear();
            if is_full {
                room.held.extend(0..columns);
            } else {
                dispatch!(cpu => tile.for_each_nonzero(cpu, i, |j, value| {
                    self.prefetch(j);
                    room.held.push(j);
                    room.values.push(value);
                }));
            }
            self.take_out(room);
        }
        room.values.resize(simd::padded(room.held.len()), 0.0);
        dispatch!(cpu => {
            if is_full {
                tile.write_row(cpu, i, &mut room.values);
            }
            room.desk.columns.iter_mut().zip(simd::lines(&room.values)).for_each(|(own, line)| own.deviation = *line);
        });
    }

    /// A column's state lies in five places, which are all far from the last column's.
    #[inline(always)]
    fn prefetch(&self, column: usize) {
        simd::prefetch(&self.columns[column]);
        simd::prefetch(&self.evidence[column]);
        self.thetas.iter().for_each(|theta| simd::prefetch(&theta.coef(0)[column]));
    }

    fn take_out(&mut self, room: &mut Room) {
        room.desk.clear(self.thetas[0].outputs(), room.held.len());
        self.pair_with_desk(room, |own, on_desk| *on_desk = *own);
    }

    fn put_back(&mut self, room: &mut Room) {
        self.pair_with_desk(room, |own, on_desk| *own = *on_desk);
        room.held.clear();
    }

    /// Shows `visit` each value of the held columns' state, and its place on the desk.
    #[inline(always)]
    fn pair_with_desk(&mut self, Room { desk, held, .. }: &mut Room, visit: impl Fn(&mut f64, &mut f64)) {
        for (held, on_desk) in held.chunks(LANES).zip(&mut desk.columns) {
            for (lane, &j) in held.iter().enumerate() {
                let Column { values, scale, last_row } = &mut self.columns[j];
                visit(&mut values.weight, &mut on_desk.sightings[lane]);
                visit(&mut values.mean, &mut on_desk.mean[lane]);
                visit(&mut values.variance, &mut on_desk.variance[lane]);
                visit(scale, &mut on_desk.scale[lane]);
                visit(last_row, &mut on_desk.last_row[lane]);
            }
        }
        let of_outputs = desk.weights.chunks_mut(desk.columns.len().max(1));
        for (k, (weights, evidence)) in of_outputs.zip(self.evidence.chunks_mut(self.columns.len() + 1)).enumerate() {
            let coef = self.thetas.each_mut().map(|theta| theta.coef_mut(k));
            for (held, on_desk) in held.chunks(LANES).zip(weights) {
                for (lane, &j) in held.iter().enumerate() {
                    for l in 0..3 {
                        visit(&mut coef[l][j], &mut on_desk.coef[l][lane]);
                        visit(&mut evidence[j][l], &mut on_desk.evidence[l][lane]);
                    }
                }
            }
        }
    }

    /// Learns the block's `row`, which is on the desk and has been counted.
    #[inline(always)]
    fn learn_row<C: Cpu>(&mut self, cpu: C, room: &mut Room, lesson: &Lesson, tally: &mut Tally, row: usize) {
        let (target, weight, totals) = (lesson.block.y[row], lesson.block.weight(row), &mut self.totals);
        // New columns are counted before any scale is read, so the order of a row's entries does not matter.
        let has_young = room.desk.find_new_columns(cpu, |value| {
            totals.columns_seen += 1.0;
            totals.log_squares += 2.0 * value.abs().ln();
        });
        let knows_usual = has_young && totals.columns_seen > 0.0;
        let usual_scale = if knows_usual { 3.5 * (totals.log_squares / totals.columns_seen).exp() } else { 0.0 };
        totals.row_size += (room.desk.sight(cpu, tally.rows, usual_scale, lesson) - totals.row_size) / tally.rows;

        self.score(cpu, room, lesson.loss, target);
        tally.record_loss(weight * room.terms.values[self.best()], weight, lesson.retention);
        let (memory, weight) =
            (lesson.retention.min(1.0 - 4.0 / (tally.rows + 4.0)), weight * tally.rows / tally.weight);
        self.totals.losses = each(|l| memory * self.totals.losses[l] + weight * room.terms.values[l]);
        if room.desk.has_distrusted() {
            (0..lesson.loss.outputs()).for_each(|k| self.move_intercepts(k, room.desk.shrink_distrusted(k)));
            self.score(cpu, room, lesson.loss, target);
        }
        for k in 0..lesson.loss.outputs() {
            let [margins, slopes, curvatures] =
                [&room.margins, &room.terms.slopes, &room.terms.curvatures].map(|all| &all[3 * k..][..3]);
            let curvature = each(|l| lesson.loss.steady_curvature(target, margins[l], slopes[l], curvatures[l]));
            let row = Row { residual: each(|l| -slopes[l] / curvature[l]), curvature, weight, number: tally.rows };
            self.step(cpu, &mut room.desk, k, &row, lesson);
        }
    }

    #[inline(always)]
    fn score<C: Cpu>(&self, cpu: C, room: &mut Room, loss: Loss, target: f64) {
        room.margins.clear();
        for k in 0..loss.outputs() {
            let margins = room.desk.margins(cpu, k);
            room.margins.extend(each(|l| margins[l] + self.thetas[l].intercept(k)));
        }
        loss.at_rows(&[target; 3], &room.margins, &mut room.terms);
    }

    fn move_intercepts(&mut self, output: usize, moves: [f64; 3]) {
        self.thetas.iter_mut().zip(moves).for_each(|(theta, moved)| *theta.intercept_mut(output) += moved);
    }

    #[inline(always)]
    fn step<C: Cpu>(&mut self, cpu: C, desk: &mut Desk, output: usize, row: &Row, lesson: &Lesson) {
        let priors = each(|l| self.totals.row_size.max(1.0) / boldness(lesson.loss, l));
        let of_columns = desk.set_rates(cpu, output, priors, lesson.settings.half_life.is_some());
        // A classifier's intercept must not run off after one row.
        let intercept_prior = if lesson.loss.is_of_residual() { 1e-8 } else { 0.1 };
        let evidence = &mut self.evidence[(output + 1) * (self.columns.len() + 1) - 1];
        let mut known = [0.0; LANES];
        known[..3].copy_from_slice(&each(|l| evidence[l] * lesson.retention));
        let intercept_rates = *(rate(simd::splat(cpu, 1.0), simd::load(cpu, &known) + (intercept_prior - 1.0))
            * f64::from(lesson.settings.fit_intercept));

        let noise = each(|l| (row.curvature[l] * row.weight).recip());
        let uncertainty = each(|l| noise[l] + intercept_rates[l] + of_columns[l]);
        // The first steps' caution stands in for `l2="auto"`.
        let penalty = each(|l| lesson.settings.l2.unwrap_or(0.0) / (row.curvature[l] * uncertainty[l]));
        let gains = Gains { noise, uncertainty, gain: each(|l| row.residual[l] / uncertainty[l]), penalty };
        *evidence = each(|l| known[l] + (noise[l] + of_columns[l]).recip());
        let pivots = desk.step(cpu, output, &gains, row.number);
        self.move_intercepts(output, each(|l| intercept_rates[l] * gains.gain[l] + pivots[l]));
    }
}

struct Row {
    /// For each learner, how far the margin is from where this row's parabola is lowest.
    residual: [f64; 3],
    curvature: [f64; 3],
    weight: f64,
    /// In the stream, from 1.
    number: f64,
}

#[inline(always)]
fn each(of_learner: impl Fn(usize) -> f64) -> [f64; 3] {
    [of_learner(0), of_learner(1), of_learner(2)]
}

/// The ratio of signal to noise that a learner expects. A classifier's curvature is at most a quarter.
fn boldness(loss: Loss, learner: usize) -> f64 {
    [1.5, 0.25, 10.0][learner] * if loss.is_of_residual() { 1.0 } else { 4.0 }
}

/// The evidence at which [`rate`] is a Kalman filter's for `information`. A fit has allowed for correlation already.
fn at_face_value(prior: f64, information: f64) -> f64 {
    if information > 0.0 && prior > 0.0 {
        information * (1.0 + information / prior).min(1e30).cbrt()
    } else {
        information
    }
}
