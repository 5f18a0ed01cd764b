//! A batch of named columns, borrowed from whoever read them.

use std::ops::Range;
use std::sync::Arc;

use super::Kind;
use crate::data::{Codes, Pick, Values, runs};

/// Values that are widened at once, few enough to stay in the L1 cache.
const RUN: usize = 1024;

pub struct Table<'a> {
    pub rows: usize,
    pub columns: Vec<Column<'a>>,
}

pub struct Column<'a> {
    pub name: &'a str,
    pub cells: Cells<'a>,
    /// The row of each cell, if the other rows have none. So a record's absent keys cost nothing.
    pub rows: Option<&'a [u32]>,
}

#[derive(Clone, Copy)]
pub enum Cells<'a> {
    /// NaN is a gap.
    Numbers(Values<'a>, Kind),
    Codes(Codes<'a>, &'a Dictionary),
}

/// The spelled level of each code, or `None` for a null. Levels may repeat, and need not occur.
pub struct Dictionary(pub Vec<Option<Arc<str>>>);

impl Cells<'_> {
    pub fn count(self) -> usize {
        match self {
            Self::Numbers(values, _) => values.count(),
            Self::Codes(codes, _) => codes.count(),
        }
    }
}

impl Column<'_> {
    pub fn row(&self, cell: usize) -> usize {
        self.rows.map_or(cell, |rows| rows[cell] as usize)
    }
}

impl Table<'_> {
    pub fn is_consistent(&self) -> bool {
        self.columns.iter().all(|column| match column.rows {
            None => column.cells.count() == self.rows,
            Some(rows) => {
                let rises = rows.is_sorted_by(|a, b| a < b);
                column.cells.count() == rows.len() && rises && rows.last().is_none_or(|&row| (row as usize) < self.rows)
            }
        })
    }
}

/// Shows `visit` all the values as `f64`, a run at a time.
#[inline(always)]
pub(super) fn for_each_run(values: Values, mut visit: impl FnMut(Range<usize>, &[f64])) {
    let mut widened = vec![0.0; RUN.min(values.count())];
    for run in runs(0..values.count(), RUN) {
        if let Values::F64(values) = values {
            visit(run.clone(), &values[run]);
        } else {
            values.read(&Pick::Run(run.clone()), &mut widened);
            visit(run.clone(), &widened[..run.len()]);
        }
    }
}

/// The first cell that `is_wanted`, and its value.
pub(super) fn find(values: Values, is_wanted: impl Fn(usize, f64) -> bool) -> Option<(usize, f64)> {
    let mut widened = vec![0.0; RUN.min(values.count())];
    runs(0..values.count(), RUN).find_map(|run| {
        values.read(&Pick::Run(run.clone()), &mut widened);
        run.zip(widened.iter().copied()).find(|&(cell, value)| is_wanted(cell, value))
    })
}
