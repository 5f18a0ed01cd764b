//! Dense rows in memory, read a few columns at a time. They are centred, and each is multiplied by the root of its share of
//! the weight, so that the loss is half a squared length.

use super::screen::Screen;
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::data::{Block, Centre, Pick, Reading, Scratch, Selection, runs};
use crate::dataset::Dataset;
use crate::pass::Source;

pub struct Columns {
    /// The rows that have weight.
    rows: Vec<usize>,
    roots: Vec<f64>,
    /// As offsets from the dataset's origin. Zero without an intercept.
    pub mean: Vec<f64>,
    pub mean_target: f64,
    pub targets: Vec<f64>,
}

/// With the columns as the user declared them.
pub fn block_in_memory<'a>(data: &'a Dataset) -> Option<&'a Block<'a>> {
    let (Source::Memory(block) | Source::Selected(&Source::Memory(block), _)) = data.source() else { return None };
    Some(block)
}

fn dense_block<'a>(data: &'a Dataset) -> Option<&'a Block<'a>> {
    block_in_memory(data).filter(|block| !block.x.is_sparse() && block.x.coded().is_none())
}

impl Columns {
    /// `None` unless the rows are a dense array in memory.
    pub fn new(data: &Dataset, mean: &[f64], fit_intercept: bool) -> Option<Self> {
        let block = dense_block(data)?;
        let rows: Vec<usize> = (0..block.x.rows()).filter(|&row| block.weight(row) > 0.0).collect();
        let (share, target) =
            (|row| block.weight(row) / data.shape.weight, |row: usize| block.y[row] - data.origin.target);
        let mean_target = if fit_intercept { rows.iter().map(|&row| share(row) * target(row)).sum() } else { 0.0 };
        let roots: Vec<f64> = rows.iter().map(|&row| share(row).sqrt()).collect();
        let targets = rows.iter().zip(&roots).map(|(&row, root)| root * (target(row) - mean_target)).collect();
        Some(Self { rows, roots, mean: mean.to_vec(), mean_target, targets })
    }

    /// Writes the listed columns to `out`, one after another.
    pub fn gather(&self, data: &Dataset, columns: &[usize], out: &mut [f64]) -> Result<()> {
        let whole = dense_block(data).expect("the rows are those of `new`").x;
        let (declared, height) = (columns.iter().map(|&j| data.declared_column(j)).collect(), self.rows.len());
        let selection = Selection::new(declared, whole.columns());
        let centre = Centre::new(&Vec::from_iter(columns.iter().map(|&j| data.origin.centre.at(j))));
        let (x, mut scratch) = (whole.select(&selection), Scratch::default());
        for run in runs(0..height, 2 * simd::LANES) {
            let tile = x.tile(Pick::Listed(&self.rows[run.clone()]), Reading::linear(&centre), &mut scratch)?;
            for (in_tile, i) in run.enumerate() {
                tile.for_each_entry(in_tile, |c, value| {
                    out[c * height + i] = self.roots[i] * (value - self.mean[columns[c]])
                });
            }
        }
        data.team.checkpoint()
    }

    /// A rough copy of all the columns, given their `lengths`.
    pub fn screen(&self, data: &Dataset, lengths: &[f64]) -> Result<Screen> {
        let whole = dense_block(data).expect("the rows are those of `new`").x;
        let scale: Vec<f64> = lengths.iter().map(|&length| if length > 0.0 { length.recip() } else { 0.0 }).collect();
        let selected = data.selection.as_ref().map(|selection| whole.select(selection));
        let (x, reading) = (selected.as_ref().unwrap_or(whole), Reading::linear(&data.origin.centre));
        Screen::new(self.rows.len(), &scale, data.team, |run, visit| {
            let (mut row, mut scratch) = (vec![0.0; simd::padded(lengths.len())], Scratch::default());
            // Rows that lie by column are worth turning only several at a time.
            for part in runs(run, x.shortest_run()) {
                let listed = &self.rows[part.clone()];
                let pick = if let &[only] = listed { Pick::Run(only..only + 1) } else { Pick::Listed(listed) };
                let tile = x.tile(pick, reading, &mut scratch).expect("only sparse rows can be broken");
                for (i, root) in self.roots[part].iter().enumerate() {
                    dispatch!(cpu => {
                        tile.write_row(cpu, i, &mut row);
                        row.iter_mut().zip(&self.mean).for_each(|(value, mean)| *value = root * (*value - mean));
                    });
                    visit(&row);
                }
            }
        })
    }
}
