//! A matrix seen without its empty columns. Hashed features declare millions, and a fit should pay only for those in use.

use super::{Centre, Dense, DenseTile, Matrix, Pick, Reading, Scratch, Storage, Tile, runs};
use crate::base::error::{Error, Result};
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;

/// The columns in use, in rising order, among so many `declared`.
pub struct Selection {
    pub columns: Vec<usize>,
    pub declared: usize,
    /// Each declared column's place among them. The pages of the others are never touched.
    pub(super) places: Vec<u32>,
}

impl Selection {
    pub fn new(columns: Vec<usize>, declared: usize) -> Self {
        let mut places = vec![0; declared];
        columns.iter().enumerate().for_each(|(place, &j)| places[j] = place as u32);
        Self { columns, declared, places }
    }

    /// Parameters of the selected columns from those of all.
    pub fn narrow(&self, theta: &Theta) -> Theta {
        let of_output = |k| self.columns.iter().map(move |&j| theta.coef(k)[j]);
        Theta::new(&Vec::from_iter((0..theta.outputs()).flat_map(of_output)), &theta.intercepts())
    }

    /// And back, with zeros for the others.
    pub fn widen(&self, theta: &Theta) -> Theta {
        let mut wide = Theta::zeros(theta.outputs(), self.declared);
        for k in 0..theta.outputs() {
            self.columns.iter().zip(theta.coef(k)).for_each(|(&j, &value)| wide.coef_mut(k)[j] = value);
            *wide.intercept_mut(k) = theta.intercept(k);
        }
        wide
    }

    /// Makes an error count its column among all.
    pub fn locate(&self, mut error: Error) -> Error {
        if let Error::BadCell { column: Some(j), .. } = &mut error {
            *j = self.columns[*j];
        }
        error
    }
}

impl<'a> Matrix<'a> {
    /// The columns that store a value, or in dense rows one that is not zero, in rising order. `None` past `most`.
    pub fn used_columns(&self, most: usize) -> Result<Option<Vec<usize>>> {
        let (mut is_used, mut used) = (vec![false; self.columns], vec![]);
        let (origin, mut scratch) = (Centre::origin(), Scratch::default());
        for rows in runs(0..self.rows, self.rows_holding(1 << 14).max(self.shortest_run())) {
            let mut note = |j: usize| used.extend((!std::mem::replace(&mut is_used[j], true)).then_some(j));
            match self.tile(Pick::Run(rows), Reading::linear(&origin), &mut scratch)? {
                Tile::Sparse(tile) => tile.indices().iter().for_each(|&j| note(j as usize)),
                tile => dispatch!(cpu => for i in 0..tile.rows() {
                    tile.for_each_nonzero(cpu, i, |j, _| note(j));
                }),
            }
            if used.len() > most {
                return Ok(None);
            }
        }
        used.sort_unstable();
        Ok(Some(used))
    }

    /// The same memory, as a matrix of only the selected columns. The others must be empty.
    pub fn select(&self, selection: &'a Selection) -> Self {
        let storage = match self.by_column() {
            Some(all) => Storage::Dense(Dense::Columns(selection.columns.iter().map(|&j| all[j]).collect())),
            None => Storage::Selected(Box::new(self.slice(0..self.rows)), selection),
        };
        Self { rows: self.rows, columns: selection.columns.len(), storage }
    }

    pub(super) fn selected_tile<'t>(
        &'t self,
        selection: &Selection,
        pick: Pick,
        reading: Reading<'t>,
        scratch: &'t mut Scratch,
    ) -> Result<Tile<'t>> {
        let (rows, columns) = (pick.count(), selection.columns.len());
        match &self.storage {
            Storage::Sparse(csr) => {
                csr.tile(pick, self.columns, Some(selection), reading, &mut scratch.sparse).map(Tile::Sparse)
            }
            Storage::Dense(Dense::Rows { values, stride }) => {
                let out = scratch.dense(rows * simd::padded(columns));
                for (i, out) in out.chunks_exact_mut(simd::padded(columns)).enumerate() {
                    values.slice(pick.row(i) * stride..values.count()).read(&Pick::Listed(&selection.columns), out);
                    out[columns..].fill(0.0);
                }
                Ok(Tile::Dense(DenseTile::packed(out, rows, columns, reading.centre.values())))
            }
            _ => unreachable!("a table has no empty columns, and those of a frame are selected at once"),
        }
    }
}
