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
use crate::simd;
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
                evidence.push([0, 1, 2].map(|learner| at_face_value(prior(learner), curvature * remembered_rows)));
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
        let (mut margins, mut terms) = (vec![0.0; outputs], Locals::default());
        lesson.for_each_tile(|rows, tile| {
            for (i, row) in rows.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                let (target, weight, best) = (block.y[row], block.weight(row), self.best());
                tally.count_row(weight, lesson.retention);
                count_nonzeros(nonzeros, tile, i, weight);
                entries.clear();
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
                tile.for_each_entry(i, |j, value| {
                    entries.extend((value != 0.0).then(|| self.sight(j, value, tally.rows, lesson)))
                });
                let size: f64 = entries
                    .iter()
                    .filter(|entry| entry.scale > 0.0)
                    .map(|entry| entry.deviation.powi(2) / entry.scale)
                    .sum();
                self.totals.row_size += (size - self.totals.row_size) / tally.rows;

                let relative_weight = weight * tally.rows / tally.weight;
                for learner in 0..3 {
                    let theta = &mut self.thetas[learner];
                    lesson.loss.at_rows(&[target], predict(theta, &entries, &mut margins), &mut terms);
                    if learner == best {
                        tally.record_loss(weight * terms.values[0], weight, lesson.retention);
                    }
                    let memory = lesson.retention.min(1.0 - 4.0 / (tally.rows + 4.0));
                    self.totals.losses[learner] =
                        memory * self.totals.losses[learner] + relative_weight * terms.values[0];
                    if entries.iter().any(|entry| entry.trust < 1.0) {
                        (0..outputs).for_each(|k| {
                            entries.iter().for_each(|entry| {
                                entry.shift(theta, k, (entry.trust - 1.0) * theta.coef(k)[entry.column])
                            })
                        });
                        lesson.loss.at_rows(&[target], predict(theta, &entries, &mut margins), &mut terms);
                    }
                    for k in 0..outputs {
                        let curvature =
                            lesson.loss.steady_curvature(target, margins[k], terms.slopes[k], terms.curvatures[k]);
                        let row = Row {
                            entries: &entries,
                            residual: -terms.slopes[k] / curvature,
                            curvature,
                            weight: relative_weight,
                        };
                        self.step(learner, k, &row, lesson, &mut rates);
                    }
                }
            }
            lesson.team.checkpoint()
        })
    }

    /// A column's state lies in five places, which are all far from the last column's.
    fn prefetch(&self, column: usize) {
        simd::prefetch(&self.columns[column]);
        simd::prefetch(&self.evidence[column]);
        self.thetas.iter().for_each(|theta| simd::prefetch(&theta.coef(0)[column]));
    }

    /// Updates a column's statistics with `value`, from the stream's row number `rows`.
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

    fn step(&mut self, learner: usize, output: usize, row: &Row, lesson: &Lesson, rates: &mut Vec<f64>) {
        let (theta, columns) = (&mut self.thetas[learner], self.columns.len());
        let (evidence, of_intercept) = self.evidence[output * (columns + 1)..][..=columns].split_at_mut(columns);
        // A classifier's intercept must not run off after one row.
        let intercept_prior = if lesson.loss.is_regression() { 1e-8 } else { 0.1 };
        let prior_per_scale = self.totals.row_size.max(1.0) / boldness(lesson.loss, learner);
        rates.clear();
        rates.extend(row.entries.iter().map(|entry| {
            evidence[entry.column][learner] *= entry.retention;
            if entry.scale > 0.0 { rate(prior_per_scale * entry.scale, evidence[entry.column][learner]) } else { 0.0 }
        }));
        of_intercept[0][learner] *= lesson.retention;
        let intercept_rate = if lesson.settings.fit_intercept {
            rate(1.0, of_intercept[0][learner] + intercept_prior - 1.0)
        } else {
            0.0
        };

        let noise = 1.0 / (row.weight * row.curvature);
        let of_columns: f64 = row.entries.iter().zip(&*rates).map(|(entry, rate)| rate * entry.deviation.powi(2)).sum();
        let uncertainty = noise + intercept_rate + of_columns;
        // A column meets the penalty of all the rows that it sat out. The first steps' caution stands in for "auto".
        let penalty = lesson.settings.l2.unwrap_or(0.0) / (row.curvature * uncertainty);
        for (entry, rate) in row.entries.iter().zip(&*rates) {
            let (old, square) = (theta.coef(output)[entry.column], entry.deviation.powi(2));
            let new = (old + rate * entry.deviation * row.residual / uncertainty)
                / (1.0 + rate * penalty * entry.rows_per_sighting);
            entry.shift(theta, output, new - old);
            // What the other columns are unsure of is noise to this one.
            evidence[entry.column][learner] += square / (uncertainty - rate * square).max(noise);
        }
        *theta.intercept_mut(output) += intercept_rate * row.residual / uncertainty;
        of_intercept[0][learner] += 1.0 / (noise + of_columns);
    }
}

struct Row<'a> {
    entries: &'a [Entry],
    /// How far the margin is from where this row's parabola is lowest.
    residual: f64,
    curvature: f64,
    weight: f64,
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
fn rate(prior: f64, evidence: f64) -> f64 {
    let root = (1.0 + evidence / prior).sqrt();
    1.0 / (prior * root * root.sqrt())
}

impl Entry {
    /// Changes a coefficient, pivoting about the column's centre.
    #[inline(always)]
    fn shift(&self, theta: &mut Theta, output: usize, change: f64) {
        theta.coef_mut(output)[self.column] += change;
        *theta.intercept_mut(output) -= change * self.centre;
    }
}

fn predict<'m>(theta: &Theta, entries: &[Entry], margins: &'m mut [f64]) -> &'m [f64] {
    for (k, margin) in margins.iter_mut().enumerate() {
        let coef = theta.coef(k);
        *margin = entries
            .iter()
            .fold(theta.intercept(k), |sum, entry| sum + coef[entry.column] * (entry.centre + entry.deviation));
    }
    margins
}
