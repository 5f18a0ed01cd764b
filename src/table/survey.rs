//! What some rows hold: each column's levels, mean and gaps, by weight. A weightless row is a dropped row.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::column::{find, for_each_run};
use super::{Cells, Column, Dictionary, Kind, Table};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, LANES, dispatch};
use crate::data::{Codes, Pick, Values};

#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub(super) weight: f64,
    pub columns: Vec<Findings>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub name: Arc<str>,
    /// Gaps alone do not tell: pandas reads a block's empty text column as numbers.
    pub(super) kind: Option<Kind>,
    /// The mean of the numbers, and their weight.
    pub(super) mean: f64,
    pub(super) weight: f64,
    pub(super) gap_weight: f64,
    /// In order of first appearance, with their weights. A level may be listed twice.
    pub(super) levels: Vec<(Arc<str>, f64)>,
    /// The rows that have a level.
    pub rows_with_level: usize,
    pub(super) has_bad_number: bool,
}

impl Survey {
    pub fn of(table: &Table, weights: Option<&[f64]>, team: &Team) -> Result<Self> {
        let mut columns: Vec<Findings> = table.columns.iter().map(|_| Findings::default()).collect();
        let cells: usize = table.columns.iter().map(|column| column.cells.count()).sum();
        team.each(columns.iter_mut().zip(&table.columns), 2.0 * cells as f64, |(findings, column)| {
            findings.name = column.name.into();
            match weights {
                None => findings.read(column, |_| 1.0),
                Some(weights) => findings.read(column, |cell| weights[column.row(cell)]),
            }
        })?;
        Ok(Self { weight: weights.map_or(table.rows as f64, simd::sum), columns })
    }

    /// Whether a number is NaN or infinite, in any row.
    pub fn has_bad_number(&self) -> bool {
        self.columns.iter().any(|found| found.has_bad_number)
    }
}

impl Findings {
    fn read(&mut self, column: &Column, weight_of: impl Fn(usize) -> f64) {
        match column.cells {
            Cells::Numbers(values, kind) => self.read_numbers(values, kind, weight_of),
            Cells::Codes(codes, dictionary) => self.read_codes(codes, dictionary, weight_of),
        }
    }

    fn read_numbers(&mut self, values: Values, kind: Kind, weight_of: impl Fn(usize) -> f64) {
        // Measured from one of its values, a constant column's mean is exact, so filled gaps leave it constant.
        let first = find(values, |cell, value| !value.is_nan() && weight_of(cell) > 0.0).map(|found| found.1);
        let origin = first.unwrap_or(0.0);
        let [mut sums, mut weights, mut gap_weights, mut faults] = [[0.0; LANES]; 4];
        dispatch!(_ => for_each_run(values, #[inline(always)] |run, values| {
            let mut add = |lane: usize, cell: usize, value: f64| {
                let (weight, is_gap) = (weight_of(run.start + cell), value.is_nan());
                sums[lane] += if is_gap { 0.0 } else { weight * (value - origin) };
                weights[lane] += if is_gap { 0.0 } else { weight };
                gap_weights[lane] += if is_gap { weight } else { 0.0 };
                faults[lane] += 0.0 * value;
            };
            let (lines, rest) = values.as_chunks::<LANES>();
            for (line, values) in lines.iter().enumerate() {
                for lane in 0..LANES {
                    add(lane, line * LANES + lane, values[lane]);
                }
            }
            rest.iter().enumerate().for_each(|(lane, &value)| add(lane, lines.len() * LANES + lane, value));
        }));
        let [sum, weight, gap_weight, fault] =
            [sums, weights, gap_weights, faults].map(|lanes| lanes.iter().sum::<f64>());
        (self.kind, self.weight, self.gap_weight) = (first.map(|_| kind), weight, gap_weight);
        self.mean = if first.is_some() { origin + sum / weight } else { 0.0 };
        self.has_bad_number = fault.is_nan();
    }

    fn read_codes(&mut self, codes: Codes, Dictionary(levels): &Dictionary, weight_of: impl Fn(usize) -> f64) {
        let (mut totals, mut in_order) = (vec![(0.0, 0); levels.len() + 1], vec![]);
        codes.for_each(&Pick::Run(0..codes.count()), levels.len(), |cell, code| {
            let (weight, (total, rows)) = (weight_of(cell), &mut totals[code]);
            if weight > 0.0 {
                if *rows == 0 {
                    in_order.push(code);
                }
                (*total, *rows) = (*total + weight, *rows + 1);
            }
        });
        for code in in_order {
            let (total, rows) = totals[code];
            if let Some(Some(level)) = levels.get(code) {
                self.levels.push((level.clone(), total));
                self.rows_with_level += rows;
            } else {
                self.gap_weight += total;
            }
        }
        self.kind = (!self.levels.is_empty()).then_some(Kind::Category);
    }
}
