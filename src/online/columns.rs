//! Which columns are in use, and which of them are in the matrix. A column is in use once it has been non-zero.

use std::collections::BTreeSet;

use super::cells::{Cells, Line};
use super::factor::Factor;
use super::head::Head;
use super::tail::{Belief, Tail};
use super::{Scratch, Stream, Update, for_each_tile};
use crate::base::error::Result;
use crate::base::simd::{self, Buffer, LANES, dispatch};
use crate::base::theta::Theta;
use crate::cost::{MOST_VALUES_FOR_CLASSES, NARROW};
use crate::data::{Block, Pick, Tile};

/// Past [`widest_matrix`], the matrix holds the busiest columns. On one-hot tables, so many come within a few percent of 512,
/// and with the target they fill four vectors.
const NARROWEST_MATRIX: usize = 31;
/// A column that is non-zero in this share of the rows is busy. Such columns are the ones that correlate, so the matrix
/// takes them all if it can.
const BUSY: f64 = 0.25;

/// Up to this many columns in use, all are in the matrix.
pub fn widest_matrix(outputs: usize) -> usize {
    NARROW.min((MOST_VALUES_FOR_CLASSES / outputs).isqrt())
}

#[derive(Clone, Copy)]
pub enum Place {
    Matrix(u16),
    Tail(u32),
}

#[derive(Clone, Default)]
pub struct Layout {
    /// The matrix's columns, in rising order.
    pub matrix: Vec<u32>,
    /// For each column up to the last in use: 0 if it is not, or else its place, with the matrix's first. One read is
    /// much quicker than a hash table's two, and it takes half of what `coef_` does.
    places: Vec<u32>,
    in_use: usize,
}

impl Layout {
    pub fn new(matrix: Vec<u32>, tail: &[u32]) -> Self {
        let mut layout = Self::default();
        (0..).zip(tail).for_each(|(slot, &column)| layout.put(column, Place::Tail(slot)));
        layout.set_matrix(matrix);
        layout
    }

    pub fn len(&self) -> usize {
        self.in_use
    }

    fn set_matrix(&mut self, matrix: Vec<u32>) {
        (0..).zip(&matrix).for_each(|(slot, &column)| self.put(column, Place::Matrix(slot)));
        self.matrix = matrix;
    }

    fn put(&mut self, column: u32, place: Place) {
        let column = column as usize;
        if column >= self.places.len() {
            self.places.resize(column + 1, 0);
        }
        self.in_use += usize::from(self.places[column] == 0);
        self.places[column] = match place {
            Place::Matrix(slot) => 1 + u32::from(slot),
            Place::Tail(slot) => 1 + NARROW as u32 + slot,
        };
    }

    #[inline(always)]
    pub fn prefetch(&self, column: u32) {
        simd::prefetch(self.places.as_ptr().wrapping_add(column as usize));
    }

    #[inline(always)]
    pub fn find(&self, column: u32) -> Option<Place> {
        let place = self.places.get(column as usize)?.checked_sub(1)?;
        Some(place.checked_sub(NARROW as u32).map_or(Place::Matrix(place as u16), Place::Tail))
    }

    #[inline(always)]
    pub fn gather_dense(&self, row: &[f64], out: &mut [f64]) {
        if self.matrix.len() == row.len() {
            out[..row.len()].copy_from_slice(row);
        } else {
            out.iter_mut().zip(&self.matrix).for_each(|(out, &column)| *out = row[column as usize]);
        }
    }

    /// Writes a tile's values in the matrix's columns, as rows that are padded with zeros to the next whole vector.
    #[inline(never)]
    pub fn gather(&self, tile: Tile, panel: &mut [f64], width: usize) {
        let (rows, columns) = (panel.chunks_exact_mut(width).enumerate(), self.matrix.len());
        match tile {
            _ if columns == tile.columns() => dispatch!(cpu => for (i, out) in rows {
                tile.write_row(cpu, i, out);
            }),
            Tile::Dense(tile) => rows.for_each(|(i, out)| {
                self.gather_dense(tile.stored_row(i), out);
                out[columns..].fill(0.0);
            }),
            Tile::Sparse(tile) => rows.for_each(|(i, out)| {
                out.fill(0.0);
                for (column, value) in tile.row(i).entries() {
                    if let Some(Place::Matrix(slot)) = self.find(column as u32) {
                        out[usize::from(slot)] = value;
                    }
                }
            }),
        }
    }

    /// The block's columns that are not yet in use. `None` if there are more than `room`.
    pub fn new_columns(&self, block: &Block, room: usize) -> Result<Option<Vec<u32>>> {
        let (mut new, mut start) = (BTreeSet::new(), 0);
        // Most tables show all their columns in the first few rows, so the search narrows as it goes.
        while start < block.x.rows() && self.len() + new.len() < block.x.columns() && new.len() <= room {
            let rows = start..block.x.rows().min(2 * start + 1);
            let is_unused = |column: &u32| self.find(*column).is_none();
            let dense_columns = if block.x.is_sparse() { 0 } else { block.x.columns() as u32 };
            let unseen: Vec<u32> =
                (0..dense_columns).filter(is_unused).filter(|column| !new.contains(column)).collect();
            for_each_tile(block.x, &Pick::Run(rows.clone()), |places, tile| {
                for (i, _) in places.enumerate().filter(|&(_, place)| block.weight(start + place) > 0.0) {
                    match tile {
                        _ if new.len() > room => break,
                        Tile::Dense(tile) => {
                            new.extend(unseen.iter().filter(|&&j| tile.stored_row(i)[j as usize] != 0.0))
                        }
                        Tile::Sparse(tile) => {
                            let nonzeros = tile.row(i).entries().filter(|entry| entry.1 != 0.0);
                            new.extend(nonzeros.map(|entry| entry.0 as u32).filter(is_unused));
                        }
                    }
                }
                Ok(())
            })?;
            start = rows.end;
        }
        Ok((new.len() <= room).then(|| new.into_iter().collect()))
    }
}

impl Stream {
    /// How many beliefs a column of the tail has.
    pub(super) fn parts(&self) -> usize {
        self.memories.len() * self.memories[0].outputs.len()
    }

    pub(super) fn cells_at(&self, slot: usize) -> Cells {
        self.cells[slot / LANES].lane(slot % LANES)
    }

    /// Its coefficient starts as it stands in `theta`, and its prior is centred there.
    pub(super) fn admit_to_tail(&mut self, column: u32, theta: &Theta) -> Place {
        let starts = (0..self.parts()).map(|part| theta.coef(part % theta.outputs())[column as usize]);
        let place = Place::Tail(self.tail.len() as u32);
        self.tail.push(column, Cells::default(), starts.map(|coef| Belief { coef, anchor: coef, ..Belief::default() }));
        self.layout.put(column, place);
        place
    }

    /// Gives the matrix these columns, in rising order. Those that it did not have are zero in all its sums.
    fn set_matrix(&mut self, columns: Vec<u32>) {
        let sources: Vec<_> = columns.iter().map(|column| self.layout.matrix.binary_search(column).ok()).collect();
        let keeps_all = sources.iter().flatten().count() == self.layout.matrix.len();
        let select = |values: &[f64]| {
            let mut selected: Buffer = simd::zeros(simd::padded(sources.len() + 1));
            selected.iter_mut().zip(&sources).for_each(|(out, old)| *out = old.map_or(0.0, |old| values[old]));
            selected
        };
        for memory in &mut self.memories {
            memory.units = select(&memory.units);
            for Head { sums, factor, coef, anchor, is_settled, .. } in
                memory.outputs.iter_mut().map(|output| &mut output.head)
            {
                *factor = if keeps_all { factor.with_new_columns(&sources) } else { Factor::zeros(sources.len()) };
                (*sums, *coef, *anchor, *is_settled) = (sums.select(&sources), select(coef), select(anchor), false);
            }
        }
        self.cells =
            pack(sources.iter().map(|old| old.map_or_else(Cells::default, |old| self.cells_at(old))).collect());
        self.layout.set_matrix(columns);
    }
}

pub fn pack(columns: Vec<Cells>) -> Vec<Cells<Line>> {
    columns.chunks(LANES).map(|line| dispatch!(cpu => Cells::pack(cpu, line.iter().copied()))).collect()
}

impl Update<'_> {
    /// Takes new columns into use, while there is no tail.
    pub(super) fn admit(&mut self, new: Vec<u32>) {
        if new.is_empty() {
            return;
        }
        if self.stream.columns_in_use() + new.len() > widest_matrix(self.theta.outputs()) {
            new.into_iter().for_each(|column| _ = self.stream.admit_to_tail(column, self.theta));
            self.rebalance();
            return self.stream.memories.iter_mut().for_each(|memory| memory.next_review = self.tally.rows + 1.0);
        }
        let mut columns = [&self.stream.layout.matrix[..], &new].concat();
        columns.sort_unstable();
        self.stream.set_matrix(columns);
        for memory in &mut self.stream.memories {
            for (k, output) in memory.outputs.iter_mut().enumerate() {
                for column in &new {
                    let slot = self.stream.layout.matrix.binary_search(column).expect("it was just added");
                    let start = self.theta.coef(k)[*column as usize];
                    (output.head.coef[slot], output.head.anchor[slot]) = (start, start);
                }
            }
        }
        *self.scratch = Scratch::new(self.stream);
    }

    /// The busiest columns, in rising order. One in the matrix gives way only to one that is twice as busy.
    fn busiest_columns(&self) -> Vec<u32> {
        /// In the first rows every column seems busy.
        const BY_CHANCE: f64 = 8.0;
        let (stream, tally) = (&*self.stream, &*self.tally);
        let in_matrix =
            stream.layout.matrix.iter().enumerate().map(|(slot, &j)| (stream.cells_at(slot).activity(), 2.0, j));
        let in_tail = stream.tail.cells.iter().zip(&stream.tail.columns).map(|(cells, &j)| (cells.activity(), 1.0, j));
        let (least, widest) = (tally.weight * (BUSY + BY_CHANCE / tally.rows), widest_matrix(self.theta.outputs()));
        // Most of a long tail has no chance.
        let weakest = in_matrix.clone().map(|column| column.0).fold(least, f64::min);
        let floor = if stream.layout.matrix.len() >= NARROWEST_MATRIX { weakest } else { 0.0 };
        let mut ranked: Vec<(f64, f64, u32)> = in_matrix.chain(in_tail.filter(|column| column.0 > floor)).collect();
        let busy = ranked.iter().filter(|column| column.0 > least).count();
        let size = if busy > widest { 0 } else { simd::padded(busy + 1) - 1 }.max(NARROWEST_MATRIX).min(widest);
        if ranked.len() > size {
            ranked.select_nth_unstable_by(size, |a, b| (b.0 * b.1).total_cmp(&(a.0 * a.1)).then(a.2.cmp(&b.2)));
        }
        let mut chosen: Vec<u32> = ranked.iter().take(size).map(|column| column.2).collect();
        chosen.sort_unstable();
        chosen
    }

    /// Moves columns between the matrix and the tail. No prediction changes.
    pub(super) fn rebalance(&mut self) {
        let chosen = self.busiest_columns();
        if chosen == self.stream.layout.matrix {
            return;
        }
        self.stream.publish_matrix(self.theta);
        let is_leaving = |slot: &usize| chosen.binary_search(&self.stream.layout.matrix[*slot]).is_err();
        self.demote(&(0..self.stream.layout.matrix.len()).filter(is_leaving).collect::<Vec<_>>());
        let mut entering: Vec<(u32, u32)> = vec![];
        for (slot, &column) in chosen.iter().enumerate() {
            if let Some(Place::Tail(old)) = self.stream.layout.find(column) {
                entering.push((old, slot as u32));
            }
        }
        self.stream.set_matrix(chosen);
        let mut cells: Vec<Cells> =
            (0..self.stream.layout.matrix.len()).map(|slot| self.stream.cells_at(slot)).collect();
        // From the back, so that filling a gap moves none of the others.
        entering.sort_unstable_by(|a, b| b.cmp(a));
        for (old, slot) in entering {
            cells[slot as usize] = self.promote(old as usize, slot as usize);
        }
        self.stream.cells = pack(cells);
        *self.scratch = Scratch::new(self.stream);
    }

    /// Copies the matrix's columns at `slots` to the tail, and takes their share out of the matrix's targets.
    fn demote(&mut self, slots: &[usize]) {
        let stream = &mut *self.stream;
        for &slot in slots {
            let (column, cells) = (stream.layout.matrix[slot], stream.cells_at(slot));
            let unit = stream.memories[0].units[slot];
            let (l1, l2) = (self.restrictions.kinks(column, unit).l1, self.restrictions.l2(column, unit));
            let beliefs = stream.memories.iter().flat_map(|memory| {
                memory.outputs.iter().map(move |output| {
                    let Head { sums, coef, anchor, .. } = &output.head;
                    let (precision, coef, anchor) = (sums.column(slot)[0].max(0.0), coef[slot], anchor[slot]);
                    let penalty = if coef == 0.0 { 0.0 } else { memory.weight * (l1.copysign(coef) + l2 * coef) };
                    Belief {
                        precision,
                        pull: precision * coef + penalty,
                        stamp: memory.clock,
                        coef,
                        anchor,
                        prior: 0.0,
                    }
                })
            });
            stream.layout.put(column, Place::Tail(stream.tail.len() as u32));
            stream.tail.push(column, cells, beliefs);
        }
        for output in stream.memories.iter_mut().flat_map(|memory| &mut memory.outputs) {
            let mut change = simd::zeros(output.head.sums.width());
            slots.iter().for_each(|&slot| change[slot] = -output.head.coef[slot]);
            output.head.sums.shift_targets(&change);
        }
    }

    /// Moves the tail's column at `old` into the matrix's empty `slot`, as if it had been uncorrelated so far.
    ///
    /// It brings its coefficient but only one row's precision, or columns that do correlate could never correct each
    /// other. An indicator keeps it all, and so does a column that must hold its own against a penalty.
    fn promote(&mut self, old: usize, slot: usize) -> Cells {
        let (scaling, parts, stream) = (self.scaling(), self.stream.parts(), &mut *self.stream);
        let cells = stream.tail.cells[old];
        let nonzeros = cells.nonzeros(scaling.total);
        let mean = f64::from(scaling.fit_intercept) * nonzeros.mean * cells.activity() / scaling.total;
        let keeps_precision = cells.is_indicator() || self.restrictions.apply() || stream.prior.is_none();
        let mut beliefs = stream.tail.beliefs[old * parts..].iter();
        for memory in &mut stream.memories {
            memory.units[slot] = scaling.unit(nonzeros);
            for (output, belief) in memory.outputs.iter_mut().zip(&mut beliefs) {
                let (Head { sums, coef, anchor, .. }, left) = (&mut output.head, (memory.clock - belief.stamp).exp());
                let (target, one_row) = (sums.columns(), output.masses * memory.units[slot]);
                let precision = if keeps_precision { left * belief.precision } else { one_row };
                (coef[slot], anchor[slot]) = (belief.coef, belief.coef);
                let estimate = if self.restrictions.apply() && belief.precision > 0.0 {
                    belief.pull / belief.precision
                } else {
                    belief.coef
                };
                (sums.mean[slot], sums.column_mut(slot)[0]) = (mean, precision);
                sums.column_mut(slot)[target - slot] = precision * estimate;
                sums.column_mut(target)[0] += precision * estimate * estimate;
                sums.mean[target] += belief.coef * mean;
                output.head.unsettle();
            }
        }
        let Tail { columns, cells: all_cells, beliefs } = &mut stream.tail;
        columns.swap_remove(old);
        all_cells.swap_remove(old);
        beliefs.copy_within(columns.len() * parts.., old * parts);
        beliefs.truncate(columns.len() * parts);
        if let Some(&moved) = columns.get(old) {
            stream.layout.put(moved, Place::Tail(old as u32));
        }
        cells
    }
}
