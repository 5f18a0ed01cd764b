//! How the classes' margins curve together: the part of a softmax Hessian that the other passes leave out.

use serde::{Deserialize, Serialize};

use super::{Additive, Linearised, Pass, Shard, Sharding, Trial};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::cost;
use crate::data::{Matrix, Pick, Reading};
use crate::linalg::gram::{Gram, Precision, SLAB_ROWS, Triangle};

/// Sums `s p_k p_l a a'` for every two classes, with `a = (x - centre, 1)`, as the blocks of one matrix.
#[derive(Serialize, Deserialize)]
pub struct Coupling(pub Trial);

impl Additive for Triangle {
    fn add(&mut self, other: Self) {
        Triangle::add(self, &other);
    }
}

impl Coupling {
    pub fn side(&self) -> usize {
        self.0.theta.outputs() * (self.0.theta.columns() + 1)
    }
}

impl Pass for Coupling {
    type Sums = Triangle;
    const TAG: u8 = 9;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(
            x,
            x.rows() as f64 * cost::gram_row(self.side()),
            self.side() * (self.side() / 2 + SLAB_ROWS),
        )
    }

    fn sum(&self, shard: &Shard) -> Result<Triangle> {
        let (block, columns, width) = (shard.block, self.0.theta.columns(), simd::padded(self.side()));
        let (mut sums, mut gram) = (Triangle::zeros(self.side()), Gram::new(Precision::Double));
        let (mut rows_seen, mut row) = (Linearised::default(), vec![0.0; simd::padded(columns + 1)]);
        let mut panel = simd::zeros(SLAB_ROWS.min(block.x.rows()) * width);
        shard.for_each_tile(Reading::linear(&self.0.origin.centre), SLAB_ROWS, |rows, tile| {
            rows_seen.compute(&self.0, block, &Pick::Run(rows.clone()), tile)?;
            dispatch!(cpu => for (i, out) in panel.chunks_exact_mut(width).take(rows.len()).enumerate() {
                let (weight, own_class) = (block.weight(rows.start + i), rows_seen.targets[i] as usize);
                let per_root = if weight > 0.0 { weight.sqrt().recip() } else { 0.0 };
                tile.write_row(cpu, i, &mut row);
                row[columns] = 1.0;
                for (k, out) in out[..self.side()].chunks_exact_mut(columns + 1).enumerate() {
                    // A slope is the weight times the probability, less 1 for the row's own class.
                    let factor = (rows_seen.terms.slopes[k * rows.len() + i] + weight * f64::from(k == own_class)) * per_root;
                    out.iter_mut().zip(&row).for_each(|(out, value)| *out = factor * value);
                }
            });
            gram.add_panel(&mut sums.columns_mut(), 1.0, &panel[..rows.len() * width], &Team::alone())?;
            shard.team.checkpoint()
        })?;
        Ok(sums)
    }
}
