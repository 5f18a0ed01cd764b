//! The moments of some columns' non-zero values, without those that lie outside given bounds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Additive, Origin, Pass, Shard, Sharding, TILE_VALUES};
use crate::base::error::Result;
use crate::data::{Matrix, Reading, Tile};

#[derive(Serialize, Deserialize)]
pub struct Trimmed {
    pub origin: Arc<Origin>,
    /// Columns in rising order, each with the least and the greatest value to keep. A column may come several times.
    pub windows: Vec<(usize, [f64; 2])>,
}

/// Of the values inside one window.
#[derive(Clone, Serialize, Deserialize)]
pub struct Kept {
    /// The weighted sums of 1, `x - centre` and its square.
    pub sums: [f64; 3],
    /// The least and the greatest.
    pub range: [f64; 2],
}

impl Additive for Kept {
    fn add(&mut self, other: Self) {
        self.sums = std::array::from_fn(|power| self.sums[power] + other.sums[power]);
        self.range = [self.range[0].min(other.range[0]), self.range[1].max(other.range[1])];
    }
}

impl Additive for Vec<Kept> {
    fn add(&mut self, other: Self) {
        self.iter_mut().zip(other).for_each(|(own, other)| own.add(other));
    }
}

impl Trimmed {
    /// What a window's sums are about. A centre outside it could be a huge value, beside which those inside have no digits.
    pub fn centre(&self, window: usize) -> f64 {
        let (column, [least, greatest]) = self.windows[window];
        Some(self.origin.centre.at(column)).filter(|centre| (least..=greatest).contains(centre)).unwrap_or(0.0)
    }
}

impl Pass for Trimmed {
    type Sums = Vec<Kept>;
    const TAG: u8 = 7;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, x.work(), x.columns() + 3 * self.windows.len())
    }

    fn sum(&self, shard: &Shard) -> Result<Vec<Kept>> {
        let (block, centre, windows) = (shard.block, &self.origin.centre, &self.windows);
        let (mut sums, mut first_window) = (
            vec![Kept { sums: [0.0; 3], range: [f64::MAX, f64::MIN] }; windows.len()],
            vec![windows.len(); block.x.columns()],
        );
        windows.iter().enumerate().rev().for_each(|(place, (j, _))| first_window[*j] = place);
        let centres: Vec<f64> = (0..windows.len()).map(|place| self.centre(place)).collect();
        let mut take = |place: usize, value: f64, weight: f64| {
            let (_, [least, greatest]) = windows[place];
            if value != 0.0 && weight > 0.0 && (least..=greatest).contains(&value) {
                let shifted = value - centres[place];
                sums[place]
                    .add(Kept { sums: [weight, weight * shifted, weight * shifted * shifted], range: [value; 2] });
            }
        };
        shard.for_each_tile(Reading::distinct(centre), block.x.rows_holding(TILE_VALUES), |rows, tile| {
            for (i, weight) in rows.map(|row| block.weight(row)).enumerate() {
                match tile {
                    Tile::Dense(tile) => {
                        let row = tile.stored_row(i);
                        windows.iter().enumerate().for_each(|(place, (j, _))| take(place, row[*j], weight));
                    }
                    Tile::Sparse(tile) => tile.row(i).entries().for_each(|(j, value)| {
                        let own = (first_window[j]..windows.len()).take_while(|&place| windows[place].0 == j);
                        own.for_each(|place| take(place, value + centre.at(j), weight));
                    }),
                }
            }
            Ok(())
        })?;
        Ok(sums)
    }
}
