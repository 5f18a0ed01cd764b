//! Rows that own their memory, so that they can be prepared on one side of a pipeline and used on the other.

use super::{DenseTile, Matrix, Pick, Reading, Scratch, Tile};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};

/// Rows that were copied out of a matrix, dense ones into whole, zero-padded vectors.
#[derive(Default)]
pub struct Packed {
    scratch: Scratch,
    rows: usize,
    columns: usize,
    sparse: bool,
}

impl Packed {
    pub fn fill(&mut self, x: &Matrix, pick: Pick, reading: Reading) -> Result<()> {
        (self.rows, self.columns, self.sparse) = (pick.count(), x.columns, x.is_sparse());
        x.tile(pick, reading.packed(), &mut self.scratch)?;
        if !self.sparse && !reading.centre.nonzero.is_empty() {
            let rows = self.scratch.values.chunks_exact_mut(simd::padded(self.columns)).take(self.rows);
            dispatch!(cpu => for row in rows {
                simd::add_scaled_on(cpu, row, -1.0, reading.centre.values());
            });
        }
        Ok(())
    }

    /// Becomes dense rows, for the caller to fill in and pad with zeros.
    pub fn dense_mut(&mut self, rows: usize, columns: usize) -> &mut [f64] {
        (self.rows, self.columns, self.sparse) = (rows, columns, false);
        self.scratch.dense(rows * simd::padded(columns))
    }

    /// Replaces each stored value with a function of its column and itself.
    pub fn map_cells(&mut self, map: impl Fn(usize, f64) -> f64) {
        if self.sparse {
            let rows = &mut self.scratch.sparse.rows;
            rows.values.iter_mut().zip(&rows.indices).for_each(|(value, &j)| *value = map(j as usize, *value));
        } else {
            for row in self.scratch.values.chunks_exact_mut(simd::padded(self.columns)).take(self.rows) {
                row[..self.columns].iter_mut().enumerate().for_each(|(j, value)| *value = map(j, *value));
            }
        }
    }

    /// Becomes some columns of `tile`. `places` gives each column's place among them, or `u32::MAX`.
    pub fn fill_selected(&mut self, tile: Tile, selected: &[u32], places: &[u32]) {
        match tile {
            Tile::Dense(tile) => {
                let width = simd::padded(selected.len());
                for (i, row) in self.dense_mut(tile.rows(), selected.len()).chunks_exact_mut(width).enumerate() {
                    row[selected.len()..].fill(0.0);
                    row.iter_mut().zip(selected).for_each(|(out, &j)| *out = tile.at(i, j as usize));
                }
            }
            Tile::Sparse(tile) => {
                (self.rows, self.columns, self.sparse) = (tile.rows(), selected.len(), true);
                let out = &mut self.scratch.sparse.rows;
                out.clear();
                for i in 0..tile.rows() {
                    for (j, value) in tile.row(i).entries().filter(|&(j, _)| places[j] != u32::MAX) {
                        out.indices.push(places[j]);
                        out.values.push(value);
                    }
                    out.starts.push(out.indices.len());
                }
            }
        }
    }

    /// `tile` as sparse rows, which dense ones become here.
    pub fn as_sparse<'t>(&'t mut self, tile: Tile<'t>) -> Tile<'t> {
        let Tile::Dense(tile) = tile else { return tile };
        (self.rows, self.columns, self.sparse) = (tile.rows(), tile.columns(), true);
        let out = &mut self.scratch.sparse.rows;
        out.clear();
        dispatch!(cpu => for i in 0..tile.rows() {
            tile.for_each_nonzero(cpu, i, #[inline(always)] |j, value| {
                out.indices.push(j as u32);
                out.values.push(value);
            });
            out.starts.push(out.indices.len());
        });
        self.tile()
    }

    pub fn tile(&self) -> Tile<'_> {
        if self.sparse {
            Tile::Sparse(self.scratch.sparse.rows.tile(self.columns))
        } else {
            Tile::Dense(DenseTile::packed(&self.scratch.values, self.rows, self.columns, &[]))
        }
    }
}
