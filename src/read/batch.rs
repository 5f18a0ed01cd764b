//! The columns of some rows, with the cells that gave no value.

use std::ops::Range;

use super::format::{Format, Markers, Reading};
use super::{clipped, count_line_ends};
use crate::table::Coder;

/// Keeps a batch to 32 MB even where short lines stand for wide rows, as `{}` does.
const MOST_CELLS: usize = 1 << 22;
/// A column's gaps are told apart by this many spellings, and so are its faults. The last counts all the others too.
pub const MOST_SPELLINGS: usize = 8;
/// The code of a text cell that the row does not have.
pub const ABSENT: i32 = -1;

/// What to do with the cell at one place in a row.
#[derive(Clone, Debug)]
pub enum Use {
    Skip,
    /// It belongs to no column, and must be blank.
    Spare,
    /// It goes to this column of `numbers`.
    Quantity(usize, Format),
    /// It goes to this column of `codes`.
    Text(usize),
}

#[derive(Default)]
pub struct Plan {
    pub uses: Vec<Use>,
    pub markers: Markers,
    quantities: usize,
    texts: usize,
}

impl Plan {
    pub fn new(markers: Markers) -> Self {
        Self { markers, ..Self::default() }
    }

    pub fn push_quantity(&mut self, format: Format) {
        self.uses.push(Use::Quantity(self.quantities, format));
        self.quantities += 1;
    }

    pub fn push_text(&mut self) {
        self.uses.push(Use::Text(self.texts));
        self.texts += 1;
    }
}

/// Cells of one column and spelling that gave no value.
#[derive(Debug, PartialEq)]
pub struct Oddity {
    pub is_gap: bool,
    pub cell: String,
    pub count: usize,
    pub first_row: usize,
}

/// `numbers` and `codes` hold one column after another.
pub struct Batch<'a> {
    plan: &'a Plan,
    capacity: usize,
    pub numbers: Vec<f64>,
    pub oddities: Vec<Vec<Oddity>>,
    pub codes: Vec<i32>,
    pub coders: Vec<Coder>,
    /// The line on which each row starts.
    pub lines: Vec<u32>,
    /// Rows with nothing in any cell, used or not. They add no oddity.
    pub empty_rows: Vec<u32>,
}

/// How much of a chunk a batch has taken.
#[derive(Debug, PartialEq)]
pub struct Taken {
    pub bytes: usize,
    pub lines: usize,
}

impl<'a> Batch<'a> {
    /// With room for the rows of `text`, or `most_rows` of them.
    pub fn new(plan: &'a Plan, text: &str, most_rows: usize) -> Self {
        let lines = count_line_ends(text.as_bytes()) + usize::from(!text.ends_with(['\n', '\r']));
        let capacity = lines.min(most_rows).min(MOST_CELLS / (plan.quantities + plan.texts + 1)).max(1);
        Self {
            plan,
            capacity,
            numbers: vec![0.0; capacity * plan.quantities],
            oddities: (0..plan.quantities).map(|_| vec![]).collect(),
            codes: vec![0; capacity * plan.texts],
            coders: (0..plan.texts).map(|_| Coder::default()).collect(),
            lines: Vec::with_capacity(capacity),
            empty_rows: vec![],
        }
    }

    pub fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    pub fn is_full(&self) -> bool {
        self.rows() == self.capacity
    }

    #[inline]
    pub fn put_number(&mut self, column: usize, value: f64) {
        self.numbers[column * self.capacity + self.lines.len()] = value;
    }

    #[inline]
    pub fn put_text(&mut self, column: usize, bytes: &[u8], cell: Range<usize>) {
        self.codes[column * self.capacity + self.lines.len()] = self.coders[column].code_within(bytes, cell) as i32;
    }

    /// Fills one cell of the row under way.
    #[inline]
    pub fn put(&mut self, usage: &Use, cell: &str) {
        match *usage {
            Use::Skip | Use::Spare => {}
            Use::Text(column) => self.put_text(column, cell.as_bytes(), 0..cell.len()),
            Use::Quantity(column, ref format) => self.put_quantity(column, format, cell),
        }
    }

    fn put_quantity(&mut self, column: usize, format: &Format, cell: &str) {
        let is_gap = match format.read(cell, &self.plan.markers) {
            Reading::Value(value) => return self.put_number(column, value),
            reading => reading == Reading::Gap,
        };
        self.put_number(column, f64::NAN);
        let (cell, first_row, oddities) = (clipped(cell.trim()), self.rows(), &mut self.oddities[column]);
        let mut alike = oddities.iter_mut().filter(|oddity| oddity.is_gap == is_gap).enumerate();
        match alike.find(|(i, oddity)| oddity.cell == cell || i + 1 == MOST_SPELLINGS) {
            Some((_, oddity)) => oddity.count += 1,
            None => oddities.push(Oddity { is_gap, cell: cell.into(), count: 1, first_row }),
        }
    }

    pub fn end_row(&mut self, line: usize) {
        self.lines.push(line as u32);
    }

    pub fn add_empty_row(&mut self, line: usize) {
        let row = self.rows();
        self.numbers.iter_mut().skip(row).step_by(self.capacity).for_each(|value| *value = f64::NAN);
        self.codes.iter_mut().skip(row).step_by(self.capacity).for_each(|code| *code = ABSENT);
        self.empty_rows.push(row as u32);
        self.end_row(line);
    }

    /// Closes up the room that blank lines and line breaks in cells have left after each column.
    pub fn pack(&mut self) {
        fn pack<T: Copy>(cells: &mut Vec<T>, capacity: usize, rows: usize) {
            let columns = cells.len() / capacity;
            for column in 1..columns {
                cells.copy_within(column * capacity..column * capacity + rows, column * rows);
            }
            cells.truncate(columns * rows);
            cells.shrink_to_fit();
        }
        if !self.is_full() {
            pack(&mut self.numbers, self.capacity, self.lines.len());
            pack(&mut self.codes, self.capacity, self.lines.len());
        }
    }
}
