//! A loss with a kink along a direction: its slope at several lengths, for a line search, and the slopes that a whole Newton
//! step predicts for the rows, which are a point of the dual problem.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Additive, Origin, Pass, Shard, Sharding, TILE_VALUES};
use crate::base::error::Result;
use crate::base::simd::{self, Cpu, dispatch};
use crate::base::theta::Theta;
use crate::data::{Matrix, Pick, Reading, Tile};
use crate::problem::loss::Kink;

#[derive(Serialize, Deserialize)]
pub struct Line {
    pub kink: Kink,
    pub origin: Arc<Origin>,
    pub theta: Theta,
    pub direction: Theta,
    pub lengths: Vec<f64>,
    /// A row with less weight than this is light.
    pub usual_weight: f64,
}

/// Weighted sums over the rows, where `e` is a row's error and `u` its dual slope.
#[derive(Serialize, Deserialize)]
pub struct AlongLine {
    /// Of the smoothed loss, at each length.
    pub slopes: Vec<f64>,
    /// At each length, how far the light rows' slopes have run past their dual ones, times the weight that they lack.
    pub strains: Vec<f64>,
    /// Of the sharp loss, at a length of 1.
    pub rise: f64,
    /// Of `u (x, 1)`.
    pub dual_gradient: Theta,
    /// Of `loss(e) - u e`.
    pub slack: f64,
    /// The most by which any `u` is steeper than the loss, as a share of that.
    pub overshoot: f64,
}

impl Additive for AlongLine {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.slopes, 1.0, &other.slopes);
        simd::add_scaled(&mut self.strains, 1.0, &other.strains);
        self.rise += other.rise;
        self.dual_gradient.add_scaled(1.0, &other.dual_gradient);
        self.slack += other.slack;
        self.overshoot = self.overshoot.max(other.overshoot);
    }
}

/// A tile's errors and how a step changes them, both zero in a weightless row.
#[derive(Default)]
pub(super) struct Errors {
    pub weights: Vec<f64>,
    pub errors: Vec<f64>,
    pub changes: Vec<f64>,
}

impl Errors {
    /// The `weights` have been read.
    #[inline(always)]
    pub fn compute<C: Cpu>(&mut self, cpu: C, tile: Tile, y: &[f64], origin: &Origin, [theta, step]: [&Theta; 2]) {
        let Self { weights, errors, changes } = self;
        errors.resize(y.len(), 0.0);
        changes.resize(y.len(), 0.0);
        tile.margins(cpu, theta.padded(0), theta.intercept(0), errors);
        tile.margins(cpu, step.padded(0), step.intercept(0), changes);
        for (((error, change), &target), &weight) in errors.iter_mut().zip(changes).zip(y).zip(&*weights) {
            *error = if weight > 0.0 { *error - (target - origin.target) } else { 0.0 };
            *change = if weight > 0.0 { *change } else { 0.0 };
        }
    }

    /// Fills `out` with a function of each row's error and change.
    #[inline(always)]
    fn map(&self, out: &mut Vec<f64>, function: impl Fn(f64, f64) -> f64) {
        out.resize(self.errors.len(), 0.0);
        for ((out, &error), &change) in out.iter_mut().zip(&self.errors).zip(&self.changes) {
            *out = function(error, change);
        }
    }
}

impl Pass for Line {
    type Sums = AlongLine;
    const TAG: u8 = 50;

    fn sharding(&self, x: &Matrix) -> Sharding {
        /// A square root and a division.
        const PER_SLOPE: f64 = 4.0;
        let work = 1.5 * x.work() + PER_SLOPE * ((self.lengths.len() + 3) * x.rows()) as f64;
        Sharding::contiguous(x, work, self.theta.values().len())
    }

    fn sum(&self, shard: &Shard) -> Result<AlongLine> {
        let (block, kink, zeros) = (shard.block, self.kink, vec![0.0; self.lengths.len()]);
        let dual_gradient = self.theta.zeros_like();
        let mut sums =
            AlongLine { slopes: zeros.clone(), strains: zeros, rise: 0.0, dual_gradient, slack: 0.0, overshoot: 0.0 };
        let (mut seen, mut terms, mut duals, mut lacks) = (Errors::default(), vec![], vec![], vec![]);
        shard.for_each_tile(Reading::linear(&self.origin.centre), block.x.rows_holding(TILE_VALUES), |rows, tile| {
            dispatch!(cpu => {
                block.read_weights(&Pick::Run(rows.clone()), 1.0, &mut seen.weights);
                seen.compute(cpu, tile, &block.y[rows], &self.origin, [&self.theta, &self.direction]);
                seen.map(&mut terms, #[inline(always)] |error, change| kink.rise(error, change));
                sums.rise += simd::dot_on(cpu, &seen.weights, &terms);
                seen.map(&mut duals, #[inline(always)] |error, change| kink.room_after(error, change));
                sums.add_duals(cpu, kink, tile, &seen, &mut duals, &mut terms);

                lacks.clear();
                if block.weights.is_some() {
                    lacks.extend(seen.weights.iter().map(|weight| (self.usual_weight - weight).max(0.0)));
                }
                duals.iter_mut().zip(&seen.changes).for_each(|(dual, change)| *dual *= change);
                let predicted = simd::dot_on(cpu, &lacks, &duals[..lacks.len()]);
                for ((slope, strain), &length) in sums.slopes.iter_mut().zip(&mut sums.strains).zip(&self.lengths) {
                    seen.map(&mut terms, #[inline(always)] |error, change| kink.slope(error + length * change) * change);
                    *slope += simd::dot_on(cpu, &seen.weights, &terms);
                    *strain += simd::dot_on(cpu, &lacks, &terms[..lacks.len()]) - predicted;
                }
            });
            Ok(())
        })?;
        Ok(sums)
    }
}

impl AlongLine {
    /// Turns the `rooms` into the dual slopes, and overwrites the `terms`.
    #[inline(always)]
    fn add_duals<C: Cpu>(
        &mut self,
        cpu: C,
        kink: Kink,
        tile: Tile,
        seen: &Errors,
        rooms: &mut [f64],
        terms: &mut [f64],
    ) {
        let mut is_outside = false;
        for ((term, &room), &error) in terms.iter_mut().zip(&*rooms).zip(&seen.errors) {
            *term = room * error.abs();
            is_outside |= (room < 0.0) | (room > kink.range());
        }
        self.slack += simd::dot_on(cpu, &seen.weights, terms);
        if is_outside {
            let of_rows = rooms.iter().zip(&seen.errors).map(|(&room, &error)| kink.overshoot(error, room));
            self.overshoot = of_rows.fold(self.overshoot, f64::max);
        }
        for (((room, term), &error), &weight) in rooms.iter_mut().zip(&mut *terms).zip(&seen.errors).zip(&seen.weights)
        {
            *room = kink.slope_with(error, *room);
            *term = weight * *room;
        }
        tile.add_gradient(cpu, terms, &mut self.dual_gradient, 0);
    }
}
