//! The user's rows, borrowed as they lie in memory and served as cache-sized [`Tile`]s. Knows no loss.
//!
//! However a matrix is stored, a tile is row-major `f64` or CSR, so each kernel exists twice at most.

mod block;
mod coded;
mod column_sums;
mod dense;
mod dense_tile;
mod packed;
mod selection;
mod sparse;
mod tile;
mod values;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use block::{Block, check_weights};
pub use coded::{Categorical, Coded, Codes, Numeric};
pub use column_sums::ColumnSums;
pub use dense::Dense;
pub use dense_tile::DenseTile;
pub use packed::Packed;
pub use selection::Selection;
pub use sparse::{Csr, Indices};
pub use tile::{SparseRow, SparseTile, Tile};
pub use values::{Number, Values};

use crate::base::error::{Error, Result};
use crate::base::simd::{self, Buffer};

pub struct Matrix<'a> {
    rows: usize,
    columns: usize,
    storage: Storage<'a>,
}

pub enum Storage<'a> {
    Dense(Dense<'a>),
    Sparse(Csr<'a>),
    Coded(Coded<'a>),
    /// Some columns of another matrix.
    Selected(Box<Matrix<'a>>, &'a Selection),
    /// Some rows of another matrix.
    Listed(&'a Matrix<'a>, &'a [usize]),
}

/// Which rows to read.
#[derive(Clone)]
pub enum Pick<'a> {
    Run(Range<usize>),
    Listed(&'a [usize]),
}

impl Pick<'_> {
    #[inline(always)]
    pub fn count(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Listed(rows) => rows.len(),
        }
    }

    #[inline(always)]
    pub fn row(&self, position: usize) -> usize {
        match self {
            Self::Run(run) => run.start + position,
            Self::Listed(rows) => rows[position],
        }
    }
}

/// A point that is subtracted from every row as it is read. Subtracting it from the sums afterwards would lose the
/// digits of a column such as a timestamp.
#[derive(Clone, Serialize, Deserialize)]
pub struct Centre {
    /// Padded. Empty for the origin, which a model of millions of sparse columns should not have to allocate.
    values: Buffer,
    nonzero: Vec<u32>,
}

impl Centre {
    pub fn origin() -> Self {
        Self { values: simd::zeros(0), nonzero: vec![] }
    }

    pub fn new(point: &[f64]) -> Self {
        let nonzero: Vec<u32> = (0..point.len() as u32).filter(|&j| point[j as usize] != 0.0).collect();
        if nonzero.is_empty() {
            return Self::origin();
        }
        let mut values = simd::zeros(simd::padded(point.len()));
        values[..point.len()].copy_from_slice(point);
        Self { values, nonzero }
    }

    pub fn at(&self, column: usize) -> f64 {
        self.values.get(column).copied().unwrap_or(0.0)
    }

    /// The coordinates, of which any past the end are zero.
    pub fn values(&self) -> &[f64] {
        &self.values
    }
}

/// How rows are to be read.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    centre: &'a Centre,
    /// Add up a sparse row's duplicate entries.
    distinct: bool,
    /// Copy the rows even where they could be borrowed.
    packed: bool,
}

impl<'a> Reading<'a> {
    /// For sums that are linear in each row.
    pub fn linear(centre: &'a Centre) -> Self {
        Self { centre, distinct: false, packed: false }
    }

    pub fn distinct(centre: &'a Centre) -> Self {
        Self { centre, distinct: true, packed: false }
    }

    pub fn packed(self) -> Self {
        Self { packed: true, ..self }
    }
}

/// Working space for a tile that cannot be borrowed.
pub struct Scratch {
    values: Buffer,
    strip: Vec<f64>,
    sparse: sparse::Scratch,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { values: simd::zeros(0), strip: vec![], sparse: Default::default() }
    }
}

impl Scratch {
    fn dense(&mut self, len: usize) -> &mut [f64] {
        if self.values.len() < len {
            self.values = simd::zeros(len);
        }
        &mut self.values[..len]
    }
}

impl<'a> Matrix<'a> {
    /// Column numbers are `u32` inside, and each column costs a fit several `f64`.
    pub const MOST_COLUMNS: usize = 1 << 28;

    pub fn new(rows: usize, columns: usize, storage: Storage<'a>) -> Result<Self> {
        if columns == 0 {
            return Err(Error::Invalid(format!(
                "X has 0 feature(s) (shape=({rows}, 0)) while a minimum of 1 is required."
            )));
        }
        if columns > Self::MOST_COLUMNS {
            return Err(Error::TooLarge(format!("X has {columns} columns, and the limit is {}", Self::MOST_COLUMNS)));
        }
        match &storage {
            Storage::Dense(dense) => dense.check_shape(rows, columns)?,
            Storage::Sparse(csr) => csr.check_shape(rows)?,
            Storage::Coded(coded) => coded.check_shape(rows, columns)?,
            Storage::Selected(..) | Storage::Listed(..) => {}
        }
        Ok(Self { rows, columns, storage })
    }

    pub fn row_major(values: &'a [f64], columns: usize) -> Result<Self> {
        let storage = Storage::Dense(Dense::Rows { values: Values::F64(values), stride: columns });
        Self::new(values.len() / columns.max(1), columns, storage)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Whether the tiles are sparse.
    pub fn is_sparse(&self) -> bool {
        match &self.storage {
            Storage::Dense(_) => false,
            Storage::Sparse(_) => true,
            Storage::Coded(coded) => !coded.is_dense(self.columns),
            Storage::Selected(whole, _) => whole.is_sparse(),
            Storage::Listed(whole, _) => whole.is_sparse(),
        }
    }

    /// The numbers and codes, if this is a table.
    pub fn coded(&self) -> Option<&Coded<'a>> {
        if let Storage::Coded(coded) = &self.storage { Some(coded) } else { None }
    }

    /// The same if this is a table or some rows of one, and where its `rows` lie in that.
    pub fn coded_rows(&self, rows: Range<usize>) -> Option<(&Coded<'a>, Pick<'a>)> {
        match self.storage {
            Storage::Listed(whole, listed) => Some((whole.coded()?, Pick::Listed(&listed[rows]))),
            _ => Some((self.coded()?, Pick::Run(rows))),
        }
    }

    /// Each category's columns. Every row has exactly one 1 in each range.
    pub fn categories(&self) -> Vec<Range<usize>> {
        self.coded_rows(0..0).map_or(vec![], |(coded, _)| coded.ranges.clone())
    }

    /// The columns that are not a category's.
    pub fn numeric_columns(&self) -> Vec<usize> {
        self.coded_rows(0..0)
            .map_or_else(|| (0..self.columns).collect(), |(coded, _)| coded.numeric_columns().collect())
    }

    /// Whether any column is `f32`.
    pub fn stores_single_precision(&self) -> bool {
        let is_single = |values: &Values| matches!(values, Values::F32(_));
        match &self.storage {
            Storage::Dense(Dense::Rows { values, .. }) | Storage::Sparse(Csr { values, .. }) => is_single(values),
            Storage::Dense(Dense::Columns(columns)) => columns.iter().any(is_single),
            Storage::Coded(coded) => coded.numbers.iter().any(|number| is_single(&number.values)),
            Storage::Selected(whole, _) => whole.stores_single_precision(),
            Storage::Listed(whole, _) => whole.stores_single_precision(),
        }
    }

    /// How many values are stored.
    pub fn entries(&self) -> usize {
        match &self.storage {
            Storage::Dense(_) => self.rows * self.columns,
            Storage::Sparse(csr) => csr.entries(),
            Storage::Coded(coded) => self.rows * coded.entries_per_row(),
            Storage::Selected(whole, _) => whole.entries().min(self.rows * self.columns),
            Storage::Listed(whole, _) => whole.entries().div_ceil(whole.rows) * self.rows,
        }
    }

    /// What one pass costs, in the unit of all cost estimates: the time to read one dense value.
    pub fn work(&self) -> f64 {
        let per_entry = if self.is_sparse() { 6.0 } else { 1.0 };
        per_entry * self.entries() as f64 + 4.0 * self.rows as f64
    }

    /// How many rows hold about `values` values once they are in a tile: a multiple of eight.
    pub fn rows_holding(&self, values: usize) -> usize {
        let per_row = simd::padded(self.entries() / self.rows.max(1) + 1);
        simd::padded((values / per_row).max(1))
    }

    /// The fewest consecutive rows that are worth a trip to memory.
    pub fn shortest_run(&self) -> usize {
        match self.storage {
            Storage::Dense(Dense::Columns(_)) | Storage::Coded(_) => 128,
            Storage::Listed(whole, _) => whole.shortest_run().max(32),
            _ => 1,
        }
    }

    /// The same memory, as a matrix of only some rows.
    fn slice(&self, rows: Range<usize>) -> Self {
        let storage = match self.storage {
            Storage::Dense(Dense::Rows { values, stride }) => {
                Storage::Dense(Dense::Rows { values: values.slice(rows.start * stride..values.count()), stride })
            }
            Storage::Dense(Dense::Columns(ref list)) => {
                Storage::Dense(Dense::Columns(list.iter().map(|column| column.slice(rows.clone())).collect()))
            }
            Storage::Sparse(ref csr) => Storage::Sparse(csr.slice(rows.clone())),
            Storage::Coded(ref coded) => Storage::Coded(coded.slice(rows.clone())),
            Storage::Selected(ref whole, selection) => {
                Storage::Selected(Box::new(whole.slice(rows.clone())), selection)
            }
            Storage::Listed(whole, listed) => Storage::Listed(whole, &listed[rows.clone()]),
        };
        Self { rows: rows.len(), columns: self.columns, storage }
    }

    /// The columns, if each lies in one stretch of memory.
    pub fn by_column(&self) -> Option<&[Values<'a>]> {
        if let Storage::Dense(Dense::Columns(columns)) = &self.storage { Some(columns) } else { None }
    }

    pub fn tile<'t>(&'t self, pick: Pick, reading: Reading<'t>, scratch: &'t mut Scratch) -> Result<Tile<'t>> {
        Ok(match &self.storage {
            Storage::Dense(dense) => Tile::Dense(dense.tile(pick, self.columns, reading, scratch)),
            Storage::Sparse(csr) => Tile::Sparse(csr.tile(pick, self.columns, None, reading, &mut scratch.sparse)?),
            Storage::Coded(coded) => coded.tile(pick, self.columns, reading, scratch),
            Storage::Selected(whole, selection) => whole.selected_tile(selection, pick, reading, scratch)?,
            Storage::Listed(whole, listed) => {
                let rows = Vec::from_iter((0..pick.count()).map(|place| listed[pick.row(place)]));
                whole.tile(Pick::Listed(&rows), reading, scratch)?
            }
        })
    }

    /// Reports the first value among `rows` that is not finite. Passes only call it once a sum has turned out so.
    pub fn check_finite(&self, rows: Range<usize>) -> Result<()> {
        let (centre, mut scratch) = (Centre::origin(), Scratch::default());
        for run in runs(rows, self.rows_holding(1 << 14)) {
            let tile = self.tile(Pick::Run(run.clone()), Reading::linear(&centre), &mut scratch)?;
            for (i, row) in run.enumerate() {
                let mut bad = None;
                tile.for_each_entry(i, |j, value| {
                    if !value.is_finite() && bad.is_none() {
                        bad = Some(Error::BadCell { array: "X", row, column: Some(j), value });
                    }
                });
                bad.map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }
}

/// Cuts `rows` into runs of `length`, the last one shorter.
pub fn runs(rows: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(length).map(move |start| start..rows.end.min(start.saturating_add(length)))
}
