//! The squared loss and its gradient for every column of a 2-D `y`, as two matrix products for each tile.

use serde::{Deserialize, Serialize};

use super::{Additive, Pass, Shard, Sharding};
use crate::base::error::{Error, Result};
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Centre, Matrix, Pick, Reading, Scratch};
use crate::linalg::{Mat, MatMut};

/// Rows for which a matrix product is worth setting up, and values of them that stay in the L2 cache.
const TILE_ROWS: usize = 128;
const TILE_VALUES: usize = 1 << 15;

#[derive(Serialize, Deserialize)]
pub struct EvaluateTargets {
    /// Subtracted from the rows, and from the targets.
    pub centre: Centre,
    pub target_centre: Centre,
    /// An output for each target.
    pub theta: Theta,
}

#[derive(Serialize, Deserialize)]
pub struct TargetSums {
    pub losses: Vec<f64>,
    pub gradient: Theta,
}

impl Additive for TargetSums {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.losses, 1.0, &other.losses);
        self.gradient.add_scaled(1.0, &other.gradient);
    }
}

impl Pass for EvaluateTargets {
    type Sums = TargetSums;
    const TAG: u8 = 19;

    fn sharding(&self, x: &Matrix) -> Sharding {
        let work = (x.work() + x.rows() as f64) * self.theta.outputs().div_ceil(8) as f64;
        Sharding::contiguous(x, work, self.theta.values().len())
    }

    fn sum(&self, shard: &Shard) -> Result<TargetSums> {
        let (block, count, columns) = (shard.block, self.theta.outputs(), self.theta.columns());
        let targets = block.targets.filter(|targets| targets.columns() == count);
        let targets = targets.ok_or_else(|| Error::Invalid(format!("y must have {count} columns in every block")))?;
        let is_zero = (0..count).all(|k| self.theta.coef(k).iter().all(|&w| w == 0.0));
        let negated = (!is_zero).then(|| Mat::from_fn(count, columns, |k, j| -self.theta.coef(k)[j]));
        let (width, intercepts) = (simd::padded(count), self.theta.intercepts());
        let tile_rows = block.x.rows_holding(TILE_VALUES).min(TILE_ROWS);

        // Each holds a row's values side by side, one for each target.
        let (mut errors, mut downhill) = (simd::zeros(tile_rows * width), Mat::zeros(count, columns));
        let (mut squares, mut totals) = (vec![0.0; count], vec![0.0; count]);
        let (mut target_scratch, mut scratch) = (Scratch::default(), vec![]);
        shard.for_each_tile(Reading::linear(&self.centre), tile_rows, |rows, tile| {
            let y = targets.tile(Pick::Run(rows.clone()), Reading::linear(&self.target_centre), &mut target_scratch)?;
            dispatch!(cpu => for i in 0..rows.len() {
                y.write_row(cpu, i, &mut errors[i * width..][..width]);
            });
            if let Some(negated) = &negated {
                tile.project(negated.as_ref(), false, by_row(&mut errors, count, rows.len()), &mut scratch);
            }
            dispatch!(_ => for (row, errors) in rows.clone().zip(errors.chunks_exact_mut(width)) {
                let (weight, sums) = (block.weight(row), squares.iter_mut().zip(&mut totals));
                for ((error, intercept), (square, total)) in errors.iter_mut().zip(&intercepts).zip(sums) {
                    let unweighted = *error - intercept;
                    *error = weight * unweighted;
                    (*square, *total) = (*square + *error * unweighted, *total + *error);
                }
            });
            tile.spread(by_row(&mut errors, count, rows.len()).as_ref(), downhill.as_mut(), &mut scratch);
            shard.team.checkpoint()
        })?;

        let mut gradient = self.theta.zeros_like();
        for k in 0..count {
            gradient.coef_mut(k).iter_mut().enumerate().for_each(|(j, slope)| *slope = -downhill[(k, j)]);
            *gradient.intercept_mut(k) = -totals[k];
        }
        Ok(TargetSums { losses: squares.iter().map(|square| 0.5 * square).collect(), gradient })
    }
}

fn by_row(padded: &mut [f64], targets: usize, rows: usize) -> MatMut<'_, f64> {
    MatMut::from_column_major_slice_with_stride_mut(padded, targets, rows, simd::padded(targets))
}
