//! Past the width where a matrix pays, each column gets a rate of its own, and a row costs only its non-zeros.
//!
//! The step is a Kalman filter's that keeps only the diagonal: `w_j += rate_j x_j (y - h(x)) / (1 + sum_j rate_j x_j^2)`.
//! A rate starts from the column's scale and falls as evidence comes in. How bold the start should be depends on how
//! noisy the targets are, so three learners run side by side and the one with the lowest recent loss is the model.

use super::{Field, Lesson, Tally, count_nonzeros};
use crate::data::Tile;
use crate::error::Result;
use crate::gauge::Gauge;
use crate::loss::{Locals, Loss};
use crate::objective::Objective;
use crate::penalty::Nonzeros;
use crate::simd::{self, Cpu, Quad, SimdBase, SimdFloat, dispatch};
use crate::theta::Theta;

/// A column that is this seldom zero is centred, so that a timestamp does not act as a second intercept.
const NEARLY_ALWAYS: f64 = 0.9;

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

/// One non-zero of the row being learned.
struct Entry {
    column: usize,
    /// The value is `centre + deviation`.
    centre: f64,
    deviation: f64,
    scale: f64,
    /// What is left of the coefficient, and of its evidence.
    trust: f64,
    retention: f64,
    rows_per_sighting: f64,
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

    pub fn after(theta: Theta, objective: &Objective, gauge: &Gauge, tally: &Tally) -> Self {
        let (weight, columns) = (objective.census.weight, theta.columns());
        let remembered_rows = tally.rows * weight / tally.weight;
        let column_of = |values: &Nonzeros| Column {
            values: Nonzeros { weight: values.weight / weight * tally.rows, ..*values },
            scale: 0.0,
            last_row: tally.rows,
        };
        let row_size: f64 = objective.nonzeros.iter().map(|column| column.weight / weight).sum();
        let mut evidence = Vec::with_capacity(theta.outputs() * (columns + 1));
        for part in (0..theta.outputs()).map(|k| gauge.part(k)) {
            for (j, curvature) in part.diagonal.iter().enumerate() {
                let scale = objective.nonzeros.get(j).map_or(0.0, |column| column.squared_scale(weight));
                let prior = |learner| scale * row_size.max(1.0) / boldness(objective.loss, learner);
                evidence.push(each(|learner| at_face_value(prior(learner), curvature * remembered_rows)));
            }
            evidence.push([at_face_value(1.0, part.mass * remembered_rows); 3]);
        }
        let mut own_columns: Vec<Column> = objective.nonzeros.iter().map(column_of).collect();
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
        let (block, outputs) = (lesson.block, lesson.loss.outputs());
        let (mut entries, mut rates) = (Vec::with_capacity(64), Vec::with_capacity(64));
        // The learners are scored as three rows with one target.
        let (mut margins, mut terms) = (vec![0.0; 3 * outputs], Locals::default());
        lesson.for_each_tile(|rows, tile| {
            for (i, row) in rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                let (target, weight) = (block.y[row], block.weight(row));
                tally.count_row(weight, lesson.retention);
                count_nonzeros(nonzeros, tile, i, weight);
                self.read_row(tile, i, tally.rows, lesson, &mut entries);

                self.predict(&entries, &mut margins);
                lesson.loss.at_rows(&[target; 3], &margins, &mut terms);
                tally.record_loss(weight * terms.values[self.best()], weight, lesson.retention);
                let (memory, weight) =
                    (lesson.retention.min(1.0 - 4.0 / (tally.rows + 4.0)), weight * tally.rows / tally.weight);
                self.totals
                    .losses
                    .iter_mut()
                    .zip(&terms.values)
                    .for_each(|(total, loss)| *total = memory * *total + weight * loss);
                if self.shrink_young_coefficients(&entries) {
                    self.predict(&entries, &mut margins);
                    lesson.loss.at_rows(&[target; 3], &margins, &mut terms);
                }
                for k in 0..outputs {
                    let [margins, slopes, curvatures] =
                        [&margins, &terms.slopes, &terms.curvatures].map(|all| &all[3 * k..][..3]);
                    let curvature =
                        each(|l| lesson.loss.steady_curvature(target, margins[l], slopes[l], curvatures[l]));
                    let row =
                        Row { entries: &entries, residual: each(|l| -slopes[l] / curvature[l]), curvature, weight };
                    dispatch!(cpu => self.step(cpu, k, &row, lesson, &mut rates));
                }
            }
            lesson.team.checkpoint()
        })
    }

    /// Fills `entries` from a tile's row `i`, which is the stream's row number `rows`.
    fn read_row(&mut self, tile: Tile, i: usize, rows: f64, lesson: &Lesson, entries: &mut Vec<Entry>) {
        if let Tile::Sparse(tile) = tile {
            tile.row(i).indices.iter().for_each(|&j| self.prefetch(j as usize));
        }
        // New columns are counted before any scale is read, so the order of a row's entries does not matter.
        tile.for_each_entry(i, |j, value| {
            if value != 0.0 && self.columns[j].values.weight == 0.0 {
                self.totals.columns_seen += 1.0;
                self.totals.log_squares += 2.0 * value.abs().ln();
            }
        });
        entries.clear();
        tile.for_each_entry(i, |j, value| {
            if value != 0.0 {
                entries.push(self.sight(j, value, rows, lesson));
            }
        });
        let size: f64 =
            entries.iter().filter(|entry| entry.scale > 0.0).map(|entry| entry.deviation.powi(2) / entry.scale).sum();
        self.totals.row_size += (size - self.totals.row_size) / rows;
    }

    fn predict(&self, entries: &[Entry], margins: &mut [f64]) {
        for (k, margins) in margins.as_chunks_mut::<3>().0.iter_mut().enumerate() {
            let coef = self.thetas.each_ref().map(|theta| theta.coef(k));
            let add = |sums: [f64; 3], entry: &Entry| {
                each(|l| sums[l] + coef[l][entry.column] * (entry.centre + entry.deviation))
            };
            *margins = entries.iter().fold(each(|l| self.thetas[l].intercept(k)), add);
        }
    }

    /// Returns whether any changed.
    fn shrink_young_coefficients(&mut self, entries: &[Entry]) -> bool {
        let mut changed = false;
        for entry in entries.iter().filter(|entry| entry.trust < 1.0) {
            for theta in &mut self.thetas {
                for k in 0..theta.outputs() {
                    let change = (entry.trust - 1.0) * theta.coef(k)[entry.column];
                    theta.coef_mut(k)[entry.column] += change;
                    *theta.intercept_mut(k) -= change * entry.centre;
                }
            }
            changed = true;
        }
        changed
    }

    /// A column's state lies in five places, which are all far from the last column's.
    fn prefetch(&self, column: usize) {
        simd::prefetch(&self.columns[column]);
        simd::prefetch(&self.evidence[column]);
        self.thetas.iter().for_each(|theta| simd::prefetch(&theta.coef(0)[column]));
    }

    /// Updates a column's statistics with `value`, from the stream's row number `rows`.
    #[inline(always)]
    fn sight(&mut self, j: usize, value: f64, rows: f64, lesson: &Lesson) -> Entry {
        let (column, totals) = (&mut self.columns[j], &self.totals);
        column.values.add(value, 1.0);
        let Nonzeros { weight: sightings, mean, variance } = column.values;
        let is_centred = lesson.settings.fit_intercept && sightings > NEARLY_ALWAYS * rows;
        let (centre, mut scale) =
            if is_centred { (mean, column.values.squared_scale(rows)) } else { (0.0, variance + mean * mean) };
        if sightings <= 3.0 && scale > 0.0 && value != 1.0 && totals.columns_seen > 0.0 {
            // A first value may be tiny by chance, and would earn a huge coefficient. Other columns tell what is usual.
            scale = scale.max(3.5 * (totals.log_squares / totals.columns_seen).exp());
        }
        scale = if scale < 1e-280 { 0.0 } else { scale };
        // A young coefficient was learned in steps to suit a scale that has now proved too small.
        let trust = if sightings < 30.0 && column.scale > 0.0 && scale > 2.0 * column.scale {
            (column.scale / scale).sqrt()
        } else {
            1.0
        };
        let retention =
            lesson.settings.half_life.map_or(1.0, |half_life| ((column.last_row - rows) / half_life).exp2());
        (column.scale, column.last_row) = (scale, rows);
        Entry {
            column: j,
            centre,
            deviation: value - centre,
            scale,
            trust,
            retention,
            rows_per_sighting: rows / sightings,
        }
    }

    /// One output's step, with a learner in each SIMD lane.
    #[inline(always)]
    fn step<C: Cpu>(&mut self, cpu: C, output: usize, row: &Row, lesson: &Lesson, rates: &mut Vec<[f64; 4]>) {
        let columns = self.columns.len();
        let (evidence, of_intercept) = self.evidence[output * (columns + 1)..][..=columns].split_at_mut(columns);
        let prior_per_scale = simd::triple(cpu, each(|l| self.totals.row_size.max(1.0) / boldness(lesson.loss, l)));
        let mut of_columns = Quad::splat(cpu, 0.0);
        rates.clear();
        for entry in row.entries {
            let known = simd::triple(cpu, evidence[entry.column]) * entry.retention;
            let rate =
                if entry.scale > 0.0 { rate(prior_per_scale * entry.scale, known) } else { Quad::splat(cpu, 0.0) };
            of_columns += rate * (entry.deviation * entry.deviation);
            rates.push(rate.to_array());
        }
        // A classifier's intercept must not run off after one row.
        let intercept_prior = if lesson.loss.is_regression() { 1e-8 } else { 0.1 };
        let known_of_intercept = simd::triple(cpu, of_intercept[0]) * lesson.retention;
        let intercept_rate = rate(Quad::splat(cpu, 1.0), known_of_intercept + (intercept_prior - 1.0))
            * f64::from(lesson.settings.fit_intercept);

        let curvature = simd::triple(cpu, row.curvature);
        let noise = (curvature * row.weight).recip();
        let uncertainty = noise + intercept_rate + of_columns;
        let gain = simd::triple(cpu, row.residual) / uncertainty;
        // A column meets the penalty of all the rows that it sat out. The first steps' caution stands in for "auto".
        let l2 = lesson.settings.l2.unwrap_or(0.0);
        let (penalty, mut intercept_change) = (Quad::splat(cpu, l2) / (curvature * uncertainty), intercept_rate * gain);
        let mut coef = self.thetas.each_mut().map(|theta| theta.coef_mut(output));
        for (entry, &rate) in row.entries.iter().zip(&*rates) {
            let (j, rate, square) = (entry.column, Quad::load_array(cpu, rate), entry.deviation * entry.deviation);
            let old = simd::triple(cpu, [coef[0][j], coef[1][j], coef[2][j]]);
            let mut new = old + rate * gain * entry.deviation;
            if l2 > 0.0 {
                new /= rate * penalty * entry.rows_per_sighting + 1.0;
            }
            // The change pivots about the column's centre.
            intercept_change -= (new - old) * entry.centre;
            // What the other columns are unsure of is noise to this one.
            let known = simd::triple(cpu, evidence[j]) * entry.retention
                + Quad::splat(cpu, square) / (uncertainty - rate * square).max(noise);
            for (l, coef) in coef.iter_mut().enumerate() {
                (coef[j], evidence[j][l]) = (new[l], known[l]);
            }
        }
        let known_of_intercept = known_of_intercept + (noise + of_columns).recip();
        for (l, theta) in self.thetas.iter_mut().enumerate() {
            *theta.intercept_mut(output) += intercept_change[l];
            of_intercept[0][l] = known_of_intercept[l];
        }
    }
}

struct Row<'a> {
    entries: &'a [Entry],
    /// For each learner, how far the margin is from where this row's parabola is lowest.
    residual: [f64; 3],
    curvature: [f64; 3],
    weight: f64,
}

#[inline(always)]
fn each(of_learner: impl Fn(usize) -> f64) -> [f64; 3] {
    [of_learner(0), of_learner(1), of_learner(2)]
}

/// The ratio of signal to noise that a learner expects. A classifier's curvature is at most a quarter.
fn boldness(loss: Loss, learner: usize) -> f64 {
    [1.5, 0.25, 10.0][learner] * if loss.is_regression() { 1.0 } else { 4.0 }
}

/// The evidence at which [`rate`] is a Kalman filter's for `information`. A fit has allowed for correlation already.
fn at_face_value(prior: f64, information: f64) -> f64 {
    if information > 0.0 && prior > 0.0 {
        information * (1.0 + information / prior).min(1e30).cbrt()
    } else {
        information
    }
}

/// A Kalman filter's rate would fall like `1 / evidence`. The diagonal overstates what correlated columns have taught,
/// so this falls more slowly, by the power 3/4.
#[inline(always)]
fn rate<C: Cpu>(prior: Quad<C>, evidence: Quad<C>) -> Quad<C> {
    let root = (evidence / prior + 1.0).sqrt();
    (prior * root * root.sqrt()).recip()
}
