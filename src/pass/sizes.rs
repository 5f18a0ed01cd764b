//! How large each column's non-zero values are. The first pass gathers it on the way, for the losses and penalties that
//! a few wild cells could mislead.

use serde::{Deserialize, Serialize};

use super::strips::Strips;
use super::{Additive, Layout};
use crate::base::simd::{self, LANES, SimdBase, dispatch};
use crate::data::{Centre, Tile};
use crate::problem::scale::log2_size;

/// Of the values before their centre is subtracted, in rows that have weight. Each vector is padded.
#[derive(Default, Serialize, Deserialize)]
pub struct Sizes {
    pub weight: Vec<f64>,
    /// The weighted sum of [`log2_size`].
    pub logarithms: Vec<f64>,
    pub least: Vec<f64>,
    pub greatest: Vec<f64>,
}

impl Additive for Sizes {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.weight, 1.0, &other.weight);
        simd::add_scaled(&mut self.logarithms, 1.0, &other.logarithms);
        self.least.iter_mut().zip(other.least).for_each(|(own, other)| *own = own.min(other));
        self.greatest.iter_mut().zip(other.greatest).for_each(|(own, other)| *own = own.max(other));
    }
}

/// With no branch, a loop over this becomes vector code.
#[inline(always)]
fn take([weight, logarithms, least, greatest]: [&mut f64; 4], value: f64, row_weight: f64) {
    let counts = (value != 0.0) & (row_weight > 0.0);
    *weight += if counts { row_weight } else { 0.0 };
    *logarithms += if counts { row_weight * log2_size(value) } else { 0.0 };
    *least = if counts & (value < *least) { value } else { *least };
    *greatest = if counts & (value > *greatest) { value } else { *greatest };
}

impl Sizes {
    pub(super) fn new(columns: usize) -> Self {
        let filled = |value| vec![value; simd::padded(columns)];
        Self { weight: filled(0.0), logarithms: filled(0.0), least: filled(f64::MAX), greatest: filled(f64::MIN) }
    }

    pub(super) fn add_strips(&mut self, strips: &Strips, centre: &Centre, weights: &[f64]) {
        strips.count(weights, &mut self.weight);
        dispatch!(_ => for (j, strip) in strips.numbers() {
            let [mut a, mut b, mut c, mut d] = [0.0, 0.0, f64::MAX, f64::MIN].map(|start| [start; LANES]);
            let ((lines, rest), (weights, last_weights)) = (strip.as_chunks::<LANES>(), weights.as_chunks::<LANES>());
            let centre = centre.at(j);
            for (values, weights) in lines.iter().zip(weights) {
                for i in 0..LANES {
                    take([&mut a[i], &mut b[i], &mut c[i], &mut d[i]], values[i] + centre, weights[i]);
                }
            }
            for (value, &weight) in rest.iter().zip(last_weights) {
                take([&mut a[0], &mut b[0], &mut c[0], &mut d[0]], value + centre, weight);
            }
            self.weight[j] += a.iter().sum::<f64>();
            self.logarithms[j] += b.iter().sum::<f64>();
            self.least[j] = c.into_iter().fold(self.least[j], f64::min);
            self.greatest[j] = d.into_iter().fold(self.greatest[j], f64::max);
        });
    }

    /// Completes what [`Self::add_strips`] has counted.
    pub(super) fn note_levels(&mut self, layout: &Layout) {
        for j in layout.levels().filter(|&j| self.weight.get(j).is_some_and(|&weight| weight > 0.0)) {
            (self.least[j], self.greatest[j]) = (1.0, 1.0);
        }
    }

    pub(super) fn add_rows(&mut self, tile: Tile, centre: &Centre, weights: &[f64]) {
        let Self { weight, logarithms, least, greatest } = self;
        match tile {
            Tile::Dense(tile) => dispatch!(cpu => for line in 0..weight.len() / LANES {
                let sums = [&mut *weight, logarithms, least, greatest].map(|sums| &mut simd::lines_mut(sums)[line]);
                let [mut a, mut b, mut c, mut d] = [*sums[0], *sums[1], *sums[2], *sums[3]];
                for (row, &row_weight) in weights.iter().enumerate() {
                    let values = tile.stored_line(cpu, row, line).to_array();
                    for i in 0..LANES {
                        take([&mut a[i], &mut b[i], &mut c[i], &mut d[i]], values[i], row_weight);
                    }
                }
                (*sums[0], *sums[1], *sums[2], *sums[3]) = (a, b, c, d);
            }),
            Tile::Sparse(tile) => {
                for (row, &row_weight) in weights.iter().enumerate() {
                    for (j, value) in tile.row(row).entries() {
                        let sums = [&mut weight[j], &mut logarithms[j], &mut least[j], &mut greatest[j]];
                        take(sums, value + centre.at(j), row_weight);
                    }
                }
            }
        }
    }
}
