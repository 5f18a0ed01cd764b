//! Two things that [`Evaluate`] can measure on its way, while a tile is still in the cache.

use serde::{Deserialize, Serialize};

use super::strips::Cached;
use super::{Additive, Curvature, Detail, Evaluate, Pass, Quadratic, Shard, Sharding, Sums};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Matrix, Pick};

impl<A: Additive, B: Additive> Additive for (A, B) {
    fn add(&mut self, other: Self) {
        self.0.add(other.0);
        self.1.add(other.1);
    }
}

/// The columns' moments by weight alone, for a survey at a point where the rows differ in curvature.
#[derive(Serialize, Deserialize)]
pub struct WithMoments(pub Evaluate);

impl Pass for WithMoments {
    type Sums = (Sums, Quadratic);
    const TAG: u8 = 22;

    fn sharding(&self, x: &Matrix) -> Sharding {
        self.0.sharding(x)
    }

    fn sum(&self, shard: &Shard) -> Result<Self::Sums> {
        let (block, mut weights, mut weighted) = (shard.block, vec![], vec![]);
        let mut moments = Quadratic::zeros(Curvature::new(Detail::Diagonal).fidelity(), block.x.columns(), 0);
        let sums = self.0.sum_beside(shard, &mut |rows, cached| {
            block.read_weights(&Pick::Run(rows), 1.0, &mut weights);
            dispatch!(cpu => {
                moments.mass += simd::sum_on(cpu, &weights);
                match cached {
                    Cached::Tile(tile) => tile.add_moments(cpu, &weights, &mut moments.first, &mut moments.second),
                    Cached::Strips(strips) => {
                        strips.count(&weights, &mut moments.first);
                        for (j, strip) in strips.numbers() {
                            weighted.clear();
                            weighted.extend(strip.iter().zip(&weights).map(|(value, weight)| value * weight));
                            moments.first[j] += simd::sum_on(cpu, &weighted);
                            moments.second[j] += simd::dot_on(cpu, &weighted, strip);
                        }
                    }
                }
            });
        })?;
        // A level is its own square.
        block.x.categories().into_iter().flatten().for_each(|j| moments.second[j] = moments.first[j]);
        Ok((sums, moments))
    }
}

/// The furthest that a step with one output moves the margin of any row that has weight.
#[derive(Serialize, Deserialize)]
pub struct WithDrift(pub Evaluate, pub Theta);

#[derive(Serialize, Deserialize)]
pub struct Drift(pub f64);

impl Additive for Drift {
    fn add(&mut self, other: Self) {
        self.0 = self.0.max(other.0);
    }
}

impl Pass for WithDrift {
    type Sums = (Sums, Drift);
    const TAG: u8 = 23;

    fn sharding(&self, x: &Matrix) -> Sharding {
        self.0.sharding(x)
    }

    fn sum(&self, shard: &Shard) -> Result<Self::Sums> {
        // Sizes are in the order of their bits, whose maximum the compiler may take in any order.
        let (Self(pass, step), mut moves, mut furthest) = (self, vec![], 0);
        let sums = pass.sum_beside(shard, &mut |rows, cached| {
            moves.resize(rows.len(), 0.0);
            dispatch!(cpu => {
                cached.margins(cpu, step, 0, &mut moves);
                if let Some(weights) = shard.block.weights {
                    let rows = moves.iter_mut().zip(&weights[rows]);
                    rows.for_each(|(moved, &weight)| *moved = if weight > 0.0 { *moved } else { 0.0 });
                }
                furthest = moves.iter().fold(furthest, |furthest, moved| moved.abs().to_bits().max(furthest));
            });
        })?;
        Ok((sums, Drift(f64::from_bits(furthest).min(f64::INFINITY))))
    }
}
