//! A table's storage: numbers by column, beside categories as codes. A level's column of ones is never built.

use std::ops::Range;

use super::sparse::{self, CopiedRows};
use super::{DenseTile, Pick, Reading, Scratch, Tile, Values};
use crate::base::error::{Error, Result};
use crate::base::simd::{self, dispatch};

/// Each row's place in a list of levels. Signed codes are read as unsigned, so -1 lies past any list.
#[derive(Clone, Copy)]
pub enum Codes<'a> {
    U8(&'a [u8]),
    U16(&'a [u16]),
    U32(&'a [u32]),
}

/// Evaluates `$body` with `$slice` bound to the typed slice.
macro_rules! typed {
    ($codes:expr, $slice:ident => $body:expr) => {
        match $codes {
            Codes::U8($slice) => $body,
            Codes::U16($slice) => $body,
            Codes::U32($slice) => $body,
        }
    };
}

impl Codes<'_> {
    pub fn count(self) -> usize {
        typed!(self, codes => codes.len())
    }

    fn slice(self, rows: Range<usize>) -> Self {
        match self {
            Self::U8(codes) => Self::U8(&codes[rows]),
            Self::U16(codes) => Self::U16(&codes[rows]),
            Self::U32(codes) => Self::U32(&codes[rows]),
        }
    }

    /// Calls `visit` with each picked row's position and code. Any code past `null` counts as that.
    #[inline(always)]
    pub fn for_each(self, pick: &Pick, null: usize, mut visit: impl FnMut(usize, usize)) {
        typed!(self, codes => match pick {
            Pick::Run(run) => {
                simd::prefetch_run(codes.as_ptr().wrapping_add(run.end), run.len().min(256));
                codes[run.clone()].iter().enumerate().for_each(|(i, &code)| visit(i, null.min(code as usize)))
            }
            Pick::Listed(rows) => rows.iter().enumerate().for_each(|(i, &row)| visit(i, null.min(codes[row] as usize))),
        })
    }
}

#[derive(Clone, Copy)]
pub struct Numeric<'a> {
    pub values: Values<'a>,
    pub column: u32,
    /// What a NaN is read as. With none, it stays for the pass to refuse.
    pub fill: Option<f64>,
    /// The column that is 1 where the value is NaN.
    pub gap: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Categorical<'a> {
    pub codes: Codes<'a>,
    /// The column of each code, and last that of a null. So blocks of one table may each have their own codes.
    pub map: &'a [u32],
}

pub struct Coded<'a> {
    pub numbers: Vec<Numeric<'a>>,
    pub categories: Vec<Categorical<'a>>,
    /// Each category's columns, in a fit. Empty in a stream, where new levels come after all other columns.
    pub ranges: Vec<Range<usize>>,
}

impl Coded<'_> {
    pub(super) fn check_shape(&self, rows: usize, columns: usize) -> Result<()> {
        let maps_into = |category: &Categorical, range: &Range<usize>| {
            !category.map.is_empty() && category.map.iter().all(|&j| range.contains(&(j as usize)))
        };
        let fits = self.numbers.iter().all(|number| number.values.count() == rows)
            && self.numeric_columns().all(|j| j < columns)
            && self.categories.iter().all(|each| each.codes.count() == rows && maps_into(each, &(0..columns)))
            && [0, self.categories.len()].contains(&self.ranges.len())
            && self
                .categories
                .iter()
                .zip(&self.ranges)
                .all(|(each, range)| range.end <= columns && maps_into(each, range));
        fits.then_some(())
            .ok_or_else(|| Error::Invalid(format!("X is not a table of {rows} rows and {columns} columns")))
    }

    /// The numbers' columns, and then those of their gaps.
    pub(super) fn numeric_columns(&self) -> impl Iterator<Item = usize> {
        let gaps = self.numbers.iter().filter_map(|number| number.gap);
        self.numbers.iter().map(|number| number.column).chain(gaps).map(|j| j as usize)
    }

    pub(super) fn entries_per_row(&self) -> usize {
        self.numeric_columns().count() + self.categories.len()
    }

    /// Whether every row stores every column.
    pub(super) fn is_dense(&self, columns: usize) -> bool {
        self.categories.is_empty() && self.entries_per_row() == columns
    }

    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        let numbers = self.numbers.iter().map(|each| Numeric { values: each.values.slice(rows.clone()), ..*each });
        let categories =
            self.categories.iter().map(|each| Categorical { codes: each.codes.slice(rows.clone()), ..*each });
        Self { numbers: numbers.collect(), categories: categories.collect(), ranges: self.ranges.clone() }
    }

    pub(super) fn tile<'t>(
        &self,
        pick: Pick,
        columns: usize,
        reading: Reading<'t>,
        scratch: &'t mut Scratch,
    ) -> Tile<'t> {
        let (rows, centre) = (pick.count(), reading.centre);
        if self.is_dense(columns) {
            let width = simd::padded(columns);
            scratch.dense(rows * width).fill(0.0);
            let out = &mut scratch.values[..rows * width];
            self.write_numbers(&pick, |_| 0.0, |_, column| column, width, &mut scratch.strip, out);
            return Tile::Dense(DenseTile::packed(out, rows, columns, centre.values()));
        }
        let Scratch { strip, sparse, .. } = scratch;
        if self.numeric_columns().filter(|&j| centre.at(j) != 0.0).count() == centre.nonzero.len() {
            self.write_rows(&pick, |j| centre.at(j), strip, &mut sparse.rows);
        } else {
            // A level that is centred has an entry in every row.
            self.write_rows(&pick, |_| 0.0, strip, &mut sparse.untidy);
            sparse.places.resize(columns, 0);
            sparse::tidy(sparse.untidy.tile(columns), reading, &mut sparse.places, &mut sparse.rows);
        }
        Tile::Sparse(sparse.rows.tile(columns))
    }

    /// Every row has the same entries: the numbers, a level of each category, and the gaps.
    fn write_rows(&self, pick: &Pick, centre: impl Fn(usize) -> f64, strip: &mut Vec<f64>, out: &mut CopiedRows) {
        let (rows, stride, numbers) = (pick.count(), self.entries_per_row(), self.numbers.len());
        out.clear();
        out.starts.extend((1..=rows).map(|i| i * stride));
        out.values.resize(rows * stride, 1.0);
        out.indices.extend(self.numbers.iter().map(|number| number.column));
        out.indices.resize(numbers + self.categories.len(), 0);
        out.indices.extend(self.numbers.iter().filter_map(|number| number.gap));
        while out.indices.len() < rows * stride {
            out.indices.extend_from_within(..);
        }
        out.indices.truncate(rows * stride);
        let place = |entry: usize, _| if entry < numbers { entry } else { entry + self.categories.len() };
        self.write_numbers(pick, centre, place, stride, strip, &mut out.values);
        for (entry, &Categorical { codes, map }) in (numbers..).zip(&self.categories) {
            let indices = &mut out.indices[..];
            codes.for_each(pick, map.len() - 1, |i, code| indices[i * stride + entry] = map[code]);
        }
    }

    /// `place` says where in a row a column goes, from its position in [`Self::numeric_columns`] and its number.
    fn write_numbers(
        &self,
        pick: &Pick,
        centre: impl Fn(usize) -> f64,
        place: impl Fn(usize, usize) -> usize,
        stride: usize,
        strip: &mut Vec<f64>,
        out: &mut [f64],
    ) {
        strip.resize(pick.count(), 0.0);
        let mut gap_entry = self.numbers.len();
        dispatch!(_ => for (entry, number) in self.numbers.iter().enumerate() {
            if let Pick::Run(run) = pick {
                number.values.prefetch(run.end, run.len());
            }
            number.values.read(pick, strip);
            if let Some(gap) = number.gap {
                let (at, centre) = (place(gap_entry, gap as usize), centre(gap as usize));
                scatter(strip, at, stride, out, |value| f64::from(value.is_nan()) - centre);
                gap_entry += 1;
            }
            if let Some(fill) = number.fill {
                strip.iter_mut().for_each(|value| *value = if value.is_nan() { fill } else { *value });
            }
            let (at, centre) = (place(entry, number.column as usize), centre(number.column as usize));
            scatter(strip, at, stride, out, |value| value - centre);
        });
    }
}

#[inline(always)]
fn scatter(values: &[f64], at: usize, stride: usize, out: &mut [f64], convert: impl Fn(f64) -> f64) {
    out.chunks_exact_mut(stride).zip(values).for_each(|(row, &value)| row[at] = convert(value));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Centre, Matrix, Storage};

    fn written_out(x: &Matrix, pick: Pick, centre: &[f64]) -> Vec<Vec<f64>> {
        let (centre, mut scratch) = (Centre::new(centre), Scratch::default());
        let tile = x.tile(pick, Reading::distinct(&centre), &mut scratch).unwrap();
        let mut rows = vec![vec![0.0; x.columns()]; tile.rows()];
        rows.iter_mut().enumerate().for_each(|(i, row)| tile.for_each_entry(i, |j, value| row[j] = value));
        rows
    }

    #[test]
    fn tiles_are_the_one_hot_rows_less_any_centre() {
        let numbers =
            vec![Numeric { values: Values::F32(&[1.0, f32::NAN, 5.0]), column: 0, fill: Some(3.0), gap: Some(3) }];
        let categories = vec![Categorical { codes: Codes::U8(&[1, 255, 0]), map: &[2, 1, 2] }];
        let ranges = std::iter::once(1..3).collect();
        let x = Matrix::new(3, 4, Storage::Coded(Coded { numbers, categories, ranges })).unwrap();
        let one_hot = [[1.0, 1.0, 0.0, 0.0], [3.0, 0.0, 1.0, 1.0], [5.0, 0.0, 1.0, 0.0]];
        for centre in [[0.0; 4], [2.0, 0.0, 0.0, 0.5], [2.0, 0.0, 0.5, 0.0]] {
            let expected = |row: usize| one_hot[row].iter().zip(centre).map(|(x, c)| x - c).collect::<Vec<_>>();
            assert_eq!(written_out(&x, Pick::Run(0..3), &centre), [0, 1, 2].map(expected));
            assert_eq!(written_out(&x.slice(1..3), Pick::Listed(&[1, 0]), &centre), [2, 1].map(expected));
        }
        assert_eq!((x.numeric_columns(), x.categories().len()), (vec![0, 3], 1));
    }

    #[test]
    fn numbers_alone_give_dense_tiles() {
        let numbers = vec![Numeric { values: Values::F64(&[f64::NAN, 2.0]), column: 1, fill: Some(7.0), gap: Some(0) }];
        let x = Matrix::new(2, 2, Storage::Coded(Coded { numbers, categories: vec![], ranges: vec![] })).unwrap();
        assert!(!x.is_sparse());
        assert_eq!(written_out(&x, Pick::Run(0..2), &[0.0, 1.0]), [[1.0, 6.0], [0.0, 1.0]]);
    }
}
