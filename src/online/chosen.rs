//! A penalty that a fit chose by cross-validation, for the columns that were empty or constant then, or have come since.
//! Their scales follow the stream, and their strength on the unit-free scale is that of the others.

use super::archive::Archive;
use super::{Stream, Summary};
use crate::base::error::Result;
use crate::problem::penalty::Strength;

#[derive(Clone, Default)]
pub struct Chosen {
    /// `l1` for each unit of scale, and `l2` for each unit of its square. Zero for one that was not chosen.
    pub strengths: [f64; 2],
    /// The columns whose scales the fit knew, in rising order.
    pub measured: Vec<u32>,
}

impl Summary {
    /// The choice that gave the fit these penalties. Its rows have a `total` weight.
    pub fn chosen(&self, [l1, l2]: [&Strength; 2], total: f64) -> Chosen {
        let units = self.columns.iter().zip(&self.nonzeros).map(|(&column, own)| (column, own.squared_scale(total)));
        let measured: Vec<(u32, f64)> = units.filter(|&(_, unit)| unit > 0.0).collect();
        // All the columns agree, but for an offset, which has no penalty.
        let strength = |of: &Strength, power: f64| {
            measured.iter().map(|&(column, unit)| of.at(column as usize) / unit.powf(power)).fold(0.0, f64::max)
        };
        Chosen {
            strengths: [strength(l1, 0.5), strength(l2, 1.0)],
            measured: measured.iter().map(|own| own.0).collect(),
        }
    }
}

impl Chosen {
    pub(super) fn archive(&mut self, archive: &mut Archive, columns: usize) -> Result<()> {
        if self.strengths != [0.0; 2] || archive.len_of("chosen_l1") > 0 {
            let [l1, l2] = &mut self.strengths;
            archive.counts([("chosen_l1", l1), ("chosen_l2", l2)])?;
            archive.rising_columns("measured_columns", &mut self.measured, columns)?;
        }
        Ok(())
    }
}

impl Stream {
    /// Writes `l1` or `l2`, as `which` is 0 or 1, for each column in use that has it from its scale.
    pub fn write_chosen(&self, which: usize, total: f64, by_column: &mut [f64]) {
        let Chosen { strengths, measured } = &*self.chosen;
        let follows = |(column, _): &(u32, _)| strengths[which] > 0.0 && measured.binary_search(column).is_err();
        for (column, own) in self.nonzeros(total).filter(follows) {
            by_column[column as usize] = strengths[which] * own.squared_scale(total).powf([0.5, 1.0][which]);
        }
    }
}
