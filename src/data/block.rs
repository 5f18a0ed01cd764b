//! Rows with their targets and weights.

use std::ops::Range;

use super::{Centre, Matrix, Pick, Reading, Scratch, Selection, Storage, Values, runs};
use crate::base::error::{Error, Result};
use crate::base::simd;

pub struct Block<'a> {
    pub x: &'a Matrix<'a>,
    /// Targets, or class numbers.
    pub y: &'a [f64],
    /// All the columns of a 2-D `y`, of which `y` is the first.
    pub targets: Option<&'a Matrix<'a>>,
    /// The number of each row's group, for clustered errors.
    pub groups: Option<&'a [u32]>,
    /// Finite and not negative. A row of weight zero is treated as absent.
    pub weights: Option<&'a [f64]>,
    /// How many rows have a weight above zero.
    pub counted_rows: usize,
    pub total_weight: f64,
    /// The position of its first row among all the rows of a fit.
    pub first_row: usize,
}

impl<'a> Block<'a> {
    pub fn new(x: &'a Matrix<'a>, y: &'a [f64], weights: Option<&'a [f64]>) -> Result<Self> {
        let rows = x.rows();
        for (name, values) in [("y", Some(y)), ("sample_weight", weights)] {
            if let Some(values) = values.filter(|values| values.len() != rows) {
                return Err(Error::Invalid(format!("X has {rows} rows, but {name} has {}", values.len())));
            }
        }
        let Some(listed) = weights else {
            return Ok(Self {
                x,
                y,
                targets: None,
                groups: None,
                weights,
                counted_rows: rows,
                total_weight: rows as f64,
                first_row: 0,
            });
        };
        check_weights(listed)?;
        let counted_rows = listed.iter().filter(|&&weight| weight > 0.0).count();
        Ok(Self {
            x,
            y,
            targets: None,
            groups: None,
            weights,
            counted_rows,
            total_weight: simd::sum(listed),
            first_row: 0,
        })
    }

    pub fn at_row(self, first_row: usize) -> Self {
        Self { first_row, ..self }
    }

    pub fn with_targets(self, targets: Option<&'a Matrix<'a>>) -> Self {
        Self { targets, ..self }
    }

    /// A copy of one column of `y`.
    pub fn target(&self, column: usize) -> Result<Vec<f64>> {
        self.targets.map_or_else(|| Ok(self.y.to_vec()), |targets| targets.copy_column(column))
    }

    /// The sum of the squared weights.
    pub fn squared_weight(&self) -> f64 {
        self.weights.map_or(self.total_weight, |weights| simd::dot(weights, weights))
    }

    /// The longest run from `start` that has no more than `counted` rows with a weight above zero.
    pub fn run_of(&self, start: usize, counted: usize) -> Range<usize> {
        let (rows, has_weight) = (self.x.rows(), |row: &usize| self.weight(*row) > 0.0);
        let is_plain = self.counted_rows == rows;
        start..if is_plain {
            rows.min(start.saturating_add(counted))
        } else {
            (start..rows).filter(has_weight).nth(counted).unwrap_or(rows)
        }
    }

    /// Shows `visit` a block of only the columns of a `selection`, if there is one.
    pub fn with_columns<T>(&self, selection: Option<&Selection>, visit: impl FnOnce(&Block) -> Result<T>) -> Result<T> {
        let Some(selection) = selection else { return visit(self) };
        visit(&Block { x: &self.x.select(selection), ..*self }).map_err(|error| selection.locate(error))
    }

    /// Shows `visit` a block of only some of the rows.
    pub fn with_rows<T>(&self, rows: Range<usize>, visit: impl FnOnce(&Block) -> Result<T>) -> Result<T> {
        let weights = self.weights.map(|weights| &weights[rows.clone()]);
        visit(&Block::new(&self.x.slice(rows.clone()), &self.y[rows], weights)?)
    }

    /// The same for `rows` that lie apart.
    pub fn with_listed_rows<T>(&self, rows: &[usize], visit: impl FnOnce(&Block) -> Result<T>) -> Result<T> {
        let picked = |all: &[f64]| Vec::from_iter(rows.iter().map(|&row| all[row]));
        let x = Matrix { rows: rows.len(), columns: self.x.columns, storage: Storage::Listed(self.x, rows) };
        visit(&Block::new(&x, &picked(self.y), self.weights.map(picked).as_deref())?).map_err(|error| match error {
            Error::BadCell { array, row, column, value } => Error::BadCell { array, row: rows[row], column, value },
            other => other,
        })
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    #[inline(always)]
    pub fn prefetch_labels(&self, start: usize, len: usize) {
        Values::F64(self.y).prefetch(start, len);
        if let Some(weights) = self.weights {
            Values::F64(weights).prefetch(start, len);
        }
    }

    /// Replaces `out` with the picked rows' weights, times `factor`.
    #[inline(always)]
    pub fn read_weights(&self, pick: &Pick, factor: f64, out: &mut Vec<f64>) {
        out.clear();
        out.resize(pick.count(), factor);
        if let Some(weights) = self.weights {
            Values::F64(weights).read(pick, out);
            out.iter_mut().for_each(|weight| *weight *= factor);
        }
    }

    /// Reports a value among `rows` that is not finite.
    pub fn check_finite(&self, rows: Range<usize>) -> Result<()> {
        self.x.check_finite(rows.clone())?;
        let bad = rows.into_iter().find(|&row| !self.y[row].is_finite());
        bad.map_or(Ok(()), |row| Err(Error::BadCell { array: "y", row, column: None, value: self.y[row] }))
    }

    /// Threads and shuffles meet bad cells in any order. This swaps the one they met for the block's first.
    pub fn first_fault(&self, error: Error) -> Error {
        match error {
            Error::BadCell { row, .. } => self.check_finite(0..row + 1).err().unwrap_or(error),
            other => other,
        }
    }
}

impl Matrix<'_> {
    pub fn copy_column(&self, column: usize) -> Result<Vec<f64>> {
        let (only, origin) = (Selection::new(vec![column], self.columns()), Centre::origin());
        let (selected, mut values, mut scratch) =
            (self.select(&only), Vec::with_capacity(self.rows()), Scratch::default());
        for rows in runs(0..self.rows(), selected.shortest_run().max(256)) {
            let tile = selected.tile(Pick::Run(rows), Reading::linear(&origin), &mut scratch)?;
            (0..tile.rows()).for_each(|i| tile.for_each_entry(i, |_, value| values.push(value)));
        }
        Ok(values)
    }
}

pub fn check_weights(weights: &[f64]) -> Result<()> {
    let is_valid = |weight: &f64| (0.0..f64::INFINITY).contains(weight);
    if weights.iter().fold(true, |valid, weight| valid & is_valid(weight)) {
        return Ok(());
    }
    let row = weights.iter().take_while(|weight| is_valid(weight)).count();
    Err(Error::BadCell {
        array: "sample_weight",
        row,
        column: None,
        value: weights.get(row).copied().unwrap_or(f64::NAN),
    })
}
