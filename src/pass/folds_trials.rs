//! Tries many models in one pass, each on its own training and held-out rows. The models lie side by side in the lanes of
//! vectors, so a tile meets them all in one matrix product.

use serde::{Deserialize, Serialize};

use super::{Additive, Origin, Parts, Pass, Shard, Sharding, Split, TILE_VALUES};
use crate::base::error::Result;
use crate::base::simd::{self, LANES, dispatch};
use crate::base::theta::Theta;
use crate::cost;
use crate::data::{Centre, Matrix, Pick, Reading, Tile};
use crate::linalg::{MatMut, MatRef};
use crate::problem::loss::{Loss, Terms};

/// Fewer rows would not repay reading the models' coefficients.
const LEAST_TILE_ROWS: usize = 32;

pub struct Candidate<'a> {
    /// Relative to the origin.
    pub theta: &'a Theta,
    pub split: &'a Split,
    /// A point to compare its curvature with.
    pub reference: Option<&'a Theta>,
}

/// The candidates take the first lanes, and their distinct references the next.
#[derive(Serialize, Deserialize)]
pub struct TryModels {
    loss: Loss,
    origin: Origin,
    /// The centre that the intercepts have taken from the origin, if any.
    absorbed: Vec<f64>,
    parts: Parts,
    lanes: usize,
    /// For each output, each column and then the intercept: a value for each lane.
    parameters: Vec<f64>,
    /// For each part, how often it counts in each lane.
    training: Vec<u8>,
    held_out: Vec<u8>,
    /// For each class, whether each lane scores it. Empty if all do.
    is_scored: Vec<u8>,
    /// The lane of each lane's reference. Empty if no gradients are wanted either.
    references: Vec<usize>,
}

/// Weighted sums of the loss, for each lane.
#[derive(Serialize, Deserialize)]
pub struct Scores {
    pub training: Vec<f64>,
    pub held_out: Vec<f64>,
    /// The least share that any training row has kept of its curvature at the reference.
    pub kept_curvature: Vec<f64>,
    /// Laid out like the parameters.
    gradients: Vec<f64>,
}

impl Additive for Scores {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.training, 1.0, &other.training);
        simd::add_scaled(&mut self.held_out, 1.0, &other.held_out);
        self.kept_curvature.iter_mut().zip(other.kept_curvature).for_each(|(own, other)| *own = own.min(other));
        simd::add_scaled(&mut self.gradients, 1.0, &other.gradients);
    }
}

impl Scores {
    /// The sum over its training rows, for a candidate that has a reference.
    pub fn gradient(&self, candidate: usize) -> Theta {
        let sums = Vec::from_iter(self.gradients[candidate..].iter().step_by(self.training.len()).copied());
        let (coef, intercept) = sums.split_at(sums.len() - 1);
        Theta::new(coef, intercept)
    }
}

impl TryModels {
    /// Only a loss of one margin may have references. If the origin `is_near` zero, the rows are read where they lie, and the
    /// intercepts take its centre.
    pub fn new(loss: Loss, (origin, is_near): (&Origin, bool), parts: Parts, candidates: &[Candidate]) -> Self {
        let (origin, absorbed) = match is_near {
            true => (Origin { centre: Centre::origin(), ..*origin }, origin.centre.values().to_vec()),
            false => (origin.clone(), vec![]),
        };
        let (mut thetas, mut references) = (Vec::from_iter(candidates.iter().map(|own| own.theta)), vec![]);
        for reference in candidates.iter().filter_map(|own| own.reference) {
            references.push(thetas.iter().position(|&known| known == reference).unwrap_or(thetas.len()));
            thetas.extend((references.last() == Some(&thetas.len())).then_some(reference));
        }
        let (lanes, width) = (simd::padded(thetas.len()), thetas[0].columns() + 1);
        references.extend((references.len()..lanes).filter(|_| candidates[0].reference.is_some()));
        let mut parameters = vec![0.0; loss.outputs() * width * lanes];
        for (place, values) in parameters.chunks_exact_mut(lanes).enumerate() {
            let (k, j) = (place / width, place % width);
            values.iter_mut().zip(&thetas).for_each(|(value, theta)| *value = theta.padded(k)[j]);
            if j + 1 == width {
                values.iter_mut().zip(&thetas).for_each(|(value, theta)| *value -= simd::dot(&absorbed, theta.coef(k)));
            }
        }
        let table = |len: usize, entry: &dyn Fn(&Split, usize) -> u8| {
            let cell = |place: usize| candidates.get(place % lanes).map_or(0, |own| entry(own.split, place / lanes));
            Vec::from_iter((0..len * lanes).map(cell))
        };
        let classes = if candidates.iter().all(|own| own.split.unseen.is_empty()) { 0 } else { loss.outputs() };
        Self {
            training: table(parts.count(), &|split, part| split.training[part]),
            held_out: table(parts.count(), &|split, part| split.held_out[part]),
            is_scored: table(classes, &|split, class| u8::from(!split.unseen.contains(&class))),
            loss,
            origin,
            absorbed,
            parts,
            lanes,
            parameters,
            references,
        }
    }

    /// Adds a tile's losses to the `scores`, and weights its slopes for training.
    #[inline(always)]
    fn score(&self, rows: &mut Rows, scores: &mut Scores, tile: Tile) {
        let (lanes, Terms { values, slopes, curvatures, .. }) = (self.lanes, &mut rows.terms);
        for first in (0..lanes).step_by(LANES) {
            let line = |table: &[u8], place: usize| counts_at(table, place * lanes + first);
            let references = self.references.get(first..).and_then(<[usize]>::first_chunk::<LANES>);
            let (mut training, mut held_out, mut kept) =
                ([0.0; LANES], [0.0; LANES], line_at(&scores.kept_curvature, first));
            for (i, (&part, &weight)) in rows.parts.iter().zip(&rows.weights).enumerate() {
                if let (Tile::Dense(tile), 0) = (tile, first) {
                    // The next tile comes from memory while this one is worked on.
                    simd::prefetch_run(
                        tile.stored_row(i).as_ptr().wrapping_add(tile.rows() * tile.columns()),
                        tile.columns(),
                    );
                }
                let (in_training, mut in_test) =
                    (line(&self.training, part as usize), line(&self.held_out, part as usize));
                if !self.is_scored.is_empty() {
                    let is_scored = line(&self.is_scored, rows.targets[i * lanes] as usize);
                    (0..LANES).for_each(|l| in_test[l] *= is_scored[l]);
                }
                let values = line_at(values, i * lanes + first);
                for l in 0..LANES {
                    training[l] += weighted(values[l], weight * in_training[l]);
                    held_out[l] += weighted(values[l], weight * in_test[l]);
                }
                let Some(references) = references else { continue };
                let (own, slopes) = (&curvatures[i * lanes..][..lanes], &mut slopes[i * lanes + first..][..LANES]);
                let (now, mut has_lost_more) = (line_at(own, first), false);
                for l in 0..LANES {
                    slopes[l] = weighted(slopes[l], weight * in_training[l]);
                    has_lost_more |= (weight * in_training[l] > 0.0) & (now[l] < kept[l] * own[references[l]]);
                }
                // Few rows set a new low, so few take a division.
                if has_lost_more {
                    for l in (0..LANES).filter(|&l| weight * in_training[l] > 0.0) {
                        kept[l] = kept[l].min(now[l] / own[references[l]]);
                    }
                }
            }
            simd::add_scaled(&mut scores.training[first..], 1.0, &training);
            simd::add_scaled(&mut scores.held_out[first..], 1.0, &held_out);
            scores.kept_curvature[first..][..LANES].copy_from_slice(&kept);
        }
    }
}

impl Pass for TryModels {
    type Sums = Scores;
    const TAG: u8 = 42;

    fn sharding(&self, x: &Matrix) -> Sharding {
        let work =
            (x.work() / 4.0 + cost::EXPONENTIAL_LOSS * x.rows() as f64) * (self.lanes * self.loss.outputs()) as f64;
        Sharding::contiguous(x, work, self.lanes + self.references.len() * x.columns())
    }

    fn sum(&self, shard: &Shard) -> Result<Scores> {
        let (block, columns, lanes) = (shard.block, shard.block.x.columns(), self.lanes);
        let gradients = vec![0.0; self.references.len() * (columns + 1)];
        let mut scores = Scores {
            training: vec![0.0; lanes],
            held_out: vec![0.0; lanes],
            kept_curvature: vec![1.0; lanes],
            gradients,
        };
        let (mut rows, mut scratch) = (Rows::default(), vec![]);
        let tile_rows = block.x.rows_holding(2 * TILE_VALUES).max(LEAST_TILE_ROWS);
        shard.for_each_tile(Reading::linear(&self.origin.centre), tile_rows, |run, tile| {
            let count = run.len();
            self.parts.read(block, run.clone(), &mut rows.parts);
            block.read_weights(&Pick::Run(run.clone()), 1.0, &mut rows.weights);
            rows.targets.resize(count * lanes, 0.0);
            dispatch!(_ => for (copies, target) in rows.targets.chunks_exact_mut(lanes).zip(&block.y[run.clone()]) {
                simd::lines_mut(copies).fill([target - self.origin.target; LANES]);
            });
            rows.margins.resize(self.loss.outputs() * count * lanes, 0.0);
            let outputs = self.parameters.chunks_exact((columns + 1) * lanes);
            for (margins, parameters) in rows.margins.chunks_exact_mut(count * lanes).zip(outputs) {
                let (coef, intercepts) = parameters.split_at(columns * lanes);
                simd::fill_rows(margins, intercepts);
                let margins = MatMut::from_column_major_slice_mut(margins, lanes, count);
                tile.project(MatRef::from_column_major_slice(coef, lanes, columns), false, margins, &mut scratch);
            }
            self.loss.at_rows(&rows.targets, &rows.margins, &mut rows.terms);
            dispatch!(_ => self.score(&mut rows, &mut scores, tile));
            if !self.references.is_empty() {
                let (slopes, (of_coef, of_intercepts)) =
                    (&rows.terms.slopes, scores.gradients.split_at_mut(columns * lanes));
                let sums = MatMut::from_column_major_slice_mut(of_coef, lanes, columns);
                tile.spread(MatRef::from_column_major_slice(slopes, lanes, count), sums, &mut scratch);
                dispatch!(cpu => for row in slopes.chunks_exact(lanes) {
                    simd::add_scaled_on(cpu, of_intercepts, 1.0, row);
                });
            }
            Ok(())
        })?;
        let (of_coef, of_intercepts) = scores.gradients.split_at_mut(self.references.len() * columns);
        of_coef
            .chunks_exact_mut(lanes)
            .zip(&self.absorbed)
            .for_each(|(sums, centre)| simd::add_scaled(sums, -centre, of_intercepts));
        Ok(scores)
    }
}

/// A tile's rows. The last three have an entry for each lane of each.
#[derive(Default)]
struct Rows {
    weights: Vec<f64>,
    parts: Vec<u32>,
    targets: Vec<f64>,
    margins: Vec<f64>,
    terms: Terms,
}

#[inline(always)]
fn line_at<T: Copy>(values: &[T], start: usize) -> [T; LANES] {
    *values[start..].first_chunk().expect("lanes come in whole vectors")
}

#[inline(always)]
fn counts_at(table: &[u8], start: usize) -> [f64; LANES] {
    let (counts, mut line) = (line_at(table, start), [0.0; LANES]);
    for l in 0..LANES {
        line[l] = f64::from(counts[l]);
    }
    line
}

/// A weightless row adds nothing, even where its loss has overflowed.
#[inline(always)]
fn weighted(term: f64, weight: f64) -> f64 {
    if weight > 0.0 { term * weight } else { 0.0 }
}
