//! Copies out the rows that lie near a fit, and sums the others into two: those above it and those below (Portnoy and
//! Koenker 1997). The pinball loss of a mean row is at most the mean of the rows' losses, and equal while none changes sides.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::line::Errors;
use super::{Additive, Origin, Pass, Shard, TILE_VALUES};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Pick, Reading, Tile};

/// Later steps are taken to move a row by no more than this many times the last one, beyond the band.
const LATER_MOVES: f64 = 2.0;

#[derive(Serialize, Deserialize)]
pub struct SplitRows {
    pub origin: Arc<Origin>,
    /// A row is near if `step` from `theta` leaves its error within about `band`.
    pub theta: Theta,
    pub step: Theta,
    pub band: f64,
    /// So is one that any of these models has on the other side.
    pub tried: Vec<Theta>,
    /// If more rows than this are near, they are only counted.
    pub most_rows: usize,
}

/// Dense rows in the user's units.
#[derive(Default, Serialize, Deserialize)]
pub struct Copied {
    pub x: Vec<f64>,
    pub y: Vec<f64>,
    pub weights: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct NearRows {
    pub count: usize,
    most_rows: usize,
    rows: Copied,
    /// For each side, the weighted sums of `(x, 1)` and of `y`, about the origin.
    far_x: [Theta; 2],
    far_y: [f64; 2],
}

impl Additive for NearRows {
    fn add(&mut self, mut other: Self) {
        self.count += other.count;
        if self.count <= self.most_rows {
            self.rows.x.append(&mut other.rows.x);
            self.rows.y.append(&mut other.rows.y);
            self.rows.weights.append(&mut other.rows.weights);
        }
        for side in 0..2 {
            self.far_x[side].add_scaled(1.0, &other.far_x[side]);
            self.far_y[side] += other.far_y[side];
        }
    }
}

impl NearRows {
    /// The near rows and then each side's mean row, unless they are too many.
    pub fn with_means(mut self, origin: &Origin) -> Option<Copied> {
        for (x, y) in self.far_x.iter().zip(self.far_y).filter(|(x, _)| x.intercept(0) > 0.0) {
            let weight = x.intercept(0);
            self.rows.x.extend(x.coef(0).iter().enumerate().map(|(j, sum)| origin.centre.at(j) + sum / weight));
            self.rows.y.push(origin.target + y / weight);
            self.rows.weights.push(weight);
        }
        (self.count <= self.most_rows).then_some(self.rows)
    }

    fn keep(&mut self, tile: Tile, row: usize, origin: &Origin, target: f64, weight: f64) {
        self.count += 1;
        if self.count <= self.most_rows {
            let (Copied { x, y, weights }, centre) = (&mut self.rows, &origin.centre);
            let start = x.len();
            x.extend((0..tile.columns()).map(|j| centre.at(j)));
            tile.for_each_entry(row, |j, value| x[start + j] += value);
            y.push(target);
            weights.push(weight);
        }
    }
}

impl Pass for SplitRows {
    type Sums = NearRows;
    const TAG: u8 = 51;

    fn sum(&self, shard: &Shard) -> Result<NearRows> {
        let (block, origin, far_x) = (shard.block, &*self.origin, [self.theta.zeros_like(), self.theta.zeros_like()]);
        let mut sums =
            NearRows { count: 0, most_rows: self.most_rows, rows: Copied::default(), far_x, far_y: [0.0; 2] };
        // A row's side is 1 or -1, or 0 if it is near.
        let (mut seen, mut sides, mut terms) = (Errors::default(), vec![], vec![]);
        shard.for_each_tile(Reading::linear(&origin.centre), block.x.rows_holding(TILE_VALUES), |rows, tile| {
            let y = &block.y[rows.clone()];
            terms.resize(y.len(), 0.0);
            sides.resize(y.len(), 0.0);
            dispatch!(cpu => {
                block.read_weights(&Pick::Run(rows), 1.0, &mut seen.weights);
                seen.compute(cpu, tile, y, origin, [&self.theta, &self.step]);
                for ((side, error), change) in sides.iter_mut().zip(&seen.errors).zip(&seen.changes) {
                    let is_far = (error + change).abs() > self.band + LATER_MOVES * change.abs();
                    *side = if is_far { 1f64.copysign(error + change) } else { 0.0 };
                }
                for theta in &self.tried {
                    tile.margins(cpu, theta.padded(0), theta.intercept(0), &mut terms);
                    for ((side, margin), target) in sides.iter_mut().zip(&terms).zip(y) {
                        *side = if *side * (margin - (target - origin.target)) > 0.0 { *side } else { 0.0 };
                    }
                }
                for (place, own) in [-1.0, 1.0].into_iter().enumerate() {
                    for ((term, &side), &weight) in terms.iter_mut().zip(&sides).zip(&seen.weights) {
                        *term = if side == own { weight } else { 0.0 };
                    }
                    tile.add_gradient(cpu, &terms, &mut sums.far_x[place], 0);
                    terms.iter_mut().zip(y).for_each(|(term, target)| *term *= target - origin.target);
                    sums.far_y[place] += simd::sum_on(cpu, &terms);
                }
            });
            for i in (0..y.len()).filter(|&i| sides[i] == 0.0 && seen.weights[i] > 0.0) {
                sums.keep(tile, i, origin, y[i], seen.weights[i]);
            }
            Ok(())
        })?;
        Ok(sums)
    }
}
