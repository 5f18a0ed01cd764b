//! CSR storage, and how its rows get into a tile. Indices are checked as they are read and never trusted.

use std::ops::Range;

use super::{Pick, Reading, Selection, SparseTile, Values};
use crate::base::error::{Error, Result};
use crate::base::simd::{self, dispatch};

#[derive(Clone, Copy)]
pub enum Indices<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

impl Indices<'_> {
    fn count(self) -> usize {
        match self {
            Self::I32(indices) => indices.len(),
            Self::I64(indices) => indices.len(),
        }
    }

    #[inline(always)]
    fn at(self, position: usize) -> i64 {
        match self {
            Self::I32(indices) => indices[position].into(),
            Self::I64(indices) => indices[position],
        }
    }

    /// An index that `u32` cannot hold becomes one that no matrix has.
    #[inline(always)]
    fn append(self, span: Range<usize>, out: &mut Vec<u32>) {
        match self {
            Self::I32(indices) => out.extend_from_slice(bytemuck::cast_slice(&indices[span])),
            Self::I64(indices) => out.extend(indices[span].iter().map(|&j| (j as u64).min(u32::MAX.into()) as u32)),
        }
    }

    #[inline(always)]
    fn prefetch(self, start: usize, len: usize) {
        match self {
            Self::I32(indices) => simd::prefetch_run(indices.as_ptr().wrapping_add(start), len),
            Self::I64(indices) => simd::prefetch_run(indices.as_ptr().wrapping_add(start), len),
        }
    }
}

pub struct Csr<'a> {
    pub values: Values<'a>,
    pub indices: Indices<'a>,
    pub indptr: Indices<'a>,
}

#[derive(Default)]
pub(super) struct Scratch {
    /// The rows of the last tile, if they were copied.
    pub rows: CopiedRows,
    pub untidy: CopiedRows,
    /// For each column, one more than its place in the row being tidied, or zero.
    pub places: Vec<u32>,
}

#[derive(Default)]
pub struct CopiedRows {
    pub starts: Vec<usize>,
    pub indices: Vec<u32>,
    pub values: Vec<f64>,
}

impl CopiedRows {
    pub fn clear(&mut self) {
        self.starts.clear();
        self.starts.push(0);
        self.indices.clear();
        self.values.clear();
    }

    pub fn tile(&self, columns: usize) -> SparseTile<'_> {
        self.overlaid((None, None), columns)
    }

    fn overlaid<'t>(&'t self, (indices, values): Borrowed<'t>, columns: usize) -> SparseTile<'t> {
        let (indices, values) = (indices.unwrap_or(&self.indices), values.unwrap_or(&self.values));
        SparseTile { starts: &self.starts, indices, values, columns }
    }
}

/// The indices and the values of a tile, each where it did not have to be copied.
type Borrowed<'a> = (Option<&'a [u32]>, Option<&'a [f64]>);

impl Csr<'_> {
    pub(super) fn check_shape(&self, rows: usize) -> Result<()> {
        if self.indptr.count() != rows + 1 || self.indices.count() != self.values.count() || self.indptr.at(0) != 0 {
            return Err(Error::Invalid(format!(
                "X is a broken sparse matrix: {rows} rows need an indptr of {} entries that starts at 0, and as many \
                 indices as values",
                rows + 1
            )));
        }
        Ok(())
    }

    /// For estimates: `indptr` has not been checked.
    pub(super) fn entries(&self) -> usize {
        let span = self.indptr.at(self.indptr.count() - 1).saturating_sub(self.indptr.at(0));
        span.clamp(0, self.values.count() as i64) as usize
    }

    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        let indptr = match self.indptr {
            Indices::I32(starts) => Indices::I32(&starts[rows.start..=rows.end]),
            Indices::I64(starts) => Indices::I64(&starts[rows.start..=rows.end]),
        };
        Self { indptr, ..*self }
    }

    #[inline(always)]
    fn span(&self, row: usize) -> Result<Range<usize>> {
        let (start, end) = (self.indptr.at(row), self.indptr.at(row + 1));
        if start < 0 || end < start || end > self.values.count() as i64 {
            return Err(Error::Invalid(format!(
                "X is a broken sparse matrix: indptr gives row {row} the entries {start} to {end} of {}",
                self.values.count()
            )));
        }
        Ok(start as usize..end as usize)
    }

    pub(super) fn tile<'t>(
        &'t self,
        pick: Pick,
        mut columns: usize,
        selection: Option<&Selection>,
        reading: Reading,
        scratch: &'t mut Scratch,
    ) -> Result<SparseTile<'t>> {
        let Scratch { rows: copied, untidy, places } = scratch;
        let mut borrowed = match &pick {
            Pick::Run(run) if !reading.packed => self.borrow_run(run, copied)?,
            _ => self.copy_rows(&pick, copied).map(|()| (None, None))?,
        };
        let tile = copied.overlaid(borrowed, columns);
        if dispatch!(_ => tile.indices.iter().fold(0, |largest, &j| largest.max(j))) as usize >= columns {
            return Err(stray_index(&pick, tile));
        }
        if let Some(selection) = selection {
            copied.indices.extend(borrowed.0.take().unwrap_or_default());
            copied.indices.iter_mut().for_each(|j| *j = selection.places[*j as usize]);
            columns = selection.columns.len();
        }
        let tile = copied.overlaid(borrowed, columns);
        if reading.centre.nonzero.is_empty() && (!reading.distinct || dispatch!(_ => is_strictly_sorted(tile))) {
            return Ok(copied.overlaid(borrowed, columns));
        }
        std::mem::swap(copied, untidy);
        places.resize(columns, 0);
        tidy(untidy.overlaid(borrowed, columns), reading, places, copied);
        Ok(copied.tile(columns))
    }

    /// Borrows the indices and values of consecutive rows if they have the tile's types, and copies the rest.
    fn borrow_run(&self, run: &Range<usize>, copied: &mut CopiedRows) -> Result<Borrowed<'_>> {
        copied.clear();
        let mut entries = 0..0;
        for row in run.clone() {
            let span = self.span(row)?;
            entries = if row == run.start { span } else { entries.start..span.end };
            copied.starts.push(entries.len());
        }
        let mut borrowed = (None, None);
        match self.indices {
            Indices::I32(indices) => borrowed.0 = Some(bytemuck::cast_slice(&indices[entries.clone()])),
            indices => dispatch!(_ => indices.append(entries.clone(), &mut copied.indices)),
        }
        if let Values::F64(values) = self.values {
            borrowed.1 = Some(&values[entries]);
        } else {
            copied.values.resize(entries.len(), 0.0);
            dispatch!(_ => self.values.read(&Pick::Run(entries), &mut copied.values));
        }
        Ok(borrowed)
    }

    fn copy_rows(&self, pick: &Pick, copied: &mut CopiedRows) -> Result<()> {
        const AHEAD: usize = 8;
        let spans = (0..pick.count()).map(|position| self.span(pick.row(position))).collect::<Result<Vec<_>>>()?;
        copied.clear();
        copied.values.resize(spans.iter().map(Range::len).sum(), 0.0);
        dispatch!(_ => for (position, span) in spans.iter().enumerate() {
            if let Some(later) = spans.get(position + AHEAD) {
                self.indices.prefetch(later.start, later.len().min(256));
                self.values.prefetch(later.start, later.len().min(256));
            }
            self.values.read(&Pick::Run(span.clone()), &mut copied.values[copied.indices.len()..]);
            self.indices.append(span.clone(), &mut copied.indices);
            copied.starts.push(copied.indices.len());
        });
        Ok(())
    }
}

#[cold]
fn stray_index(pick: &Pick, tile: SparseTile) -> Error {
    let entry = tile.indices.iter().position(|&j| j as usize >= tile.columns).unwrap_or(0);
    let row = pick.row(tile.starts.partition_point(|&start| start <= entry) - 1);
    Error::Invalid(format!(
        "X is a broken sparse matrix: row {row} has a column index outside 0 to {}",
        tile.columns - 1
    ))
}

/// Whether each row's indices rise, which rules out duplicates.
#[inline(always)]
fn is_strictly_sorted(tile: SparseTile) -> bool {
    let indices = tile.indices;
    let falls = indices.iter().zip(indices.iter().skip(1)).map(|(a, b)| usize::from(a >= b)).sum::<usize>();
    let row_starts = tile.starts.windows(2).filter(|row| 0 < row[0] && row[0] < row[1]).map(|row| row[0]);
    falls == row_starts.filter(|&start| indices[start - 1] >= indices[start]).count()
}

/// Copies the rows with duplicates added up and the centre subtracted.
pub(super) fn tidy(tile: SparseTile, reading: Reading, places: &mut [u32], out: &mut CopiedRows) {
    out.clear();
    for i in 0..tile.rows() {
        let start = out.indices.len();
        let shifts = reading.centre.nonzero.iter().map(|&j| (j as usize, -reading.centre.at(j as usize)));
        tile.row(i).entries().chain(shifts).for_each(|(j, value)| match places[j] {
            0 => {
                out.indices.push(j as u32);
                out.values.push(value);
                places[j] = (out.indices.len() - start) as u32;
            }
            place => out.values[start + place as usize - 1] += value,
        });
        out.indices[start..].iter().for_each(|&j| places[j as usize] = 0);
        out.starts.push(out.indices.len());
    }
}
