//! A table as a matrix over the table's own memory.

use std::ops::Range;

use super::column::{find, for_each_run};
use super::{Cells, Column, Feature, Gaps, Kind, Schema, Table, quoted};
use crate::base::error::{Error, Result};
use crate::base::theta::Theta;
use crate::data::{Categorical, Coded, Codes, Csr, Dense, Indices, Matrix, Numeric, Pick, Storage, Values};

/// Where a cell's coefficient comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Column(u32),
    /// The average level of this feature.
    Average(usize),
}

/// The coefficients that some rows need, in the order in which the rows use them. To predict with only these costs
/// nothing for the rest of a wide model, and gives an unseen level a column.
#[derive(Default)]
pub struct Gathered(Vec<Slot>);

impl Gathered {
    fn number(&mut self, slot: Slot) -> u32 {
        self.0.push(slot);
        self.0.len() as u32 - 1
    }

    pub fn slots(&self) -> &[Slot] {
        &self.0
    }

    /// A matrix cannot have no columns.
    fn columns(&self) -> usize {
        self.0.len().max(1)
    }

    pub fn theta(&self, schema: &Schema, whole: &Theta) -> Theta {
        let mut theta = Theta::zeros(whole.outputs(), self.columns());
        for k in 0..whole.outputs() {
            let (coef, mut last) = (whole.coef(k), None);
            for (out, &slot) in theta.coef_mut(k).iter_mut().zip(&self.0) {
                *out = match slot {
                    Slot::Column(column) => coef[column as usize],
                    Slot::Average(place) => {
                        last.take_if(|(known, _)| *known != place);
                        last.get_or_insert_with(|| (place, schema.features[place].average(coef))).1
                    }
                };
            }
            *theta.intercept_mut(k) = whole.intercept(k);
        }
        theta
    }
}

/// Each number and category comes with its position among the table's columns.
#[derive(Default)]
pub struct Encoded<'a> {
    pub rows: usize,
    pub columns: usize,
    pub numbers: Vec<(usize, Numeric<'a>)>,
    /// With no codes, every row has the first column of the map.
    pub categories: Vec<(usize, Option<Codes<'a>>, Vec<u32>)>,
    pub ranges: Vec<Range<usize>>,
    /// If some columns have cells in only some rows: the values, indices and row starts that replace all the above.
    pub sparse: Option<(Vec<f64>, Vec<i32>, Vec<i64>)>,
    zeros: Vec<u8>,
}

impl Schema {
    /// For rows by which the schema has grown, in the model's columns.
    pub fn encode<'a>(&self, table: &Table<'a>, gaps: Gaps) -> Result<Encoded<'a>> {
        let number = |slot| match slot {
            Slot::Column(column) => column,
            // A level that is unused, or only in weightless rows.
            Slot::Average(place) => self.features[place].level_columns().next().unwrap_or(0),
        };
        Ok(Encoded { columns: self.width(), ..self.encode_with(table, gaps, number)? })
    }

    /// The same for a fit, whose solver is told which columns are a category's.
    pub fn encode_arranged<'a>(&self, table: &Table<'a>, gaps: Gaps) -> Result<Encoded<'a>> {
        let encoded = self.encode(table, gaps)?;
        let feature = |position: usize| self.find(table.columns[position].name, position).map(|at| &self.features[at]);
        let ranges = encoded.categories.iter().filter_map(|each| feature(each.0)).map(|feature| self.range(feature));
        Ok(Encoded { ranges: ranges.collect(), ..encoded })
    }

    /// For rows to predict, in columns of their own.
    pub fn gather<'a>(&self, table: &Table<'a>, gaps: Gaps) -> Result<(Encoded<'a>, Gathered)> {
        let mut gathered = Gathered::default();
        let encoded = self.encode_with(table, gaps, |slot| gathered.number(slot))?;
        Ok((Encoded { columns: gathered.columns(), ..encoded }, gathered))
    }

    fn encode_with<'a>(
        &self,
        table: &Table<'a>,
        gaps: Gaps,
        mut number: impl FnMut(Slot) -> u32,
    ) -> Result<Encoded<'a>> {
        let mut encoded = Encoded { rows: table.rows, ..Encoded::default() };
        for (position, column) in table.columns.iter().enumerate() {
            let Some(place) = self.find(column.name, position) else { continue };
            let feature = &self.features[place];
            let or_average = |column: Option<u32>| column.map_or(Slot::Average(place), Slot::Column);
            match (column.cells, feature.kind, feature.column) {
                (_, None, _) => {
                    self.check_column(column, feature, gaps).map_or(Ok(()), |(_, error)| Err(error))?;
                    if let Some(gap) = feature.gap_column() {
                        encoded.categories.push((position, None, vec![number(Slot::Column(gap))]));
                        encoded.zeros.resize(table.rows, 0);
                    }
                }
                (Cells::Numbers(values, kind), Some(own), Some(column)) if kind == own => {
                    let (column, fill) =
                        (number(Slot::Column(column)), self.fill(feature).filter(|_| gaps == Gaps::Learn));
                    let gap = feature.gap_column().map(|gap| number(Slot::Column(gap)));
                    encoded.numbers.push((position, Numeric { values, column, fill, gap }));
                }
                (Cells::Codes(codes, dictionary), Some(Kind::Category), _) => {
                    let column_of =
                        |level: Option<&str>| level.map_or(feature.gap_column(), |level| feature.column_of(level));
                    let levels = dictionary.0.iter().map(Option::as_deref).chain([None]);
                    let map = levels.map(|level| number(or_average(column_of(level)))).collect();
                    encoded.categories.push((position, Some(codes), map));
                }
                (Cells::Numbers(_, kind), ..) => return Err(feature.mismatch(kind)),
                (Cells::Codes(..), ..) => return Err(feature.mismatch(Kind::Category)),
            }
        }
        if table.columns.iter().any(|column| column.rows.is_some())
            || encoded.numbers.len() + encoded.categories.len() == 0
        {
            encoded.sparse = Some(encoded.sparse_rows(table));
        }
        Ok(encoded)
    }

    /// Names the first number that cannot be used. Passes find out that there is one, but know no names.
    pub fn check(&self, table: &Table, gaps: Gaps) -> Result<()> {
        let faults = table.columns.iter().enumerate().filter_map(|(position, column)| {
            self.check_column(column, &self.features[self.find(column.name, position)?], gaps)
        });
        faults.min_by_key(|(row, _)| *row).map_or(Ok(()), |(_, error)| Err(error))
    }

    fn check_column(&self, column: &Column, feature: &Feature, gaps: Gaps) -> Option<(usize, Error)> {
        let Cells::Numbers(values, _) = column.cells else { return None };
        let infinite = find(values, |_, value| value.is_infinite());
        let takes_gaps = gaps == Gaps::Learn && (self.fill(feature).is_some() || infinite.is_some());
        let (cell, value) = if takes_gaps { infinite } else { find(values, |_, value| !value.is_finite()) }?;
        let (row, name) = (column.row(cell), quoted(column.name));
        let advice = match gaps {
            Gaps::Refuse => "Give missing=\"learn\" to learn from gaps",
            Gaps::Learn if feature.mean.is_infinite() => "The column's numbers are too large to have a mean in float64",
            Gaps::Learn => "The model does not know the column's mean: fit it with missing=\"learn\"",
        };
        let message = if value.is_nan() {
            format!("X contains NaN or a missing value at row {row}, column {name}. {advice}")
        } else {
            format!("X contains an infinite value ({value}) at row {row}, column {name}")
        };
        Some((row, Error::Invalid(message)))
    }
}

impl Encoded<'_> {
    pub fn matrix(&self) -> Result<Matrix<'_>> {
        let storage = if let Some((values, indices, starts)) = &self.sparse {
            Storage::Sparse(Csr {
                values: Values::F64(values),
                indices: Indices::I32(indices),
                indptr: Indices::I64(starts),
            })
        } else if self.is_plain() {
            Storage::Dense(Dense::Columns(self.numbers.iter().map(|(_, number)| number.values).collect()))
        } else {
            let categories = self
                .categories
                .iter()
                .map(|(_, codes, map)| Categorical { codes: codes.unwrap_or(Codes::U8(&self.zeros)), map });
            let numbers = self.numbers.iter().map(|&(_, number)| number).collect();
            Storage::Coded(Coded { numbers, categories: categories.collect(), ranges: self.ranges.clone() })
        };
        Matrix::new(self.rows, self.columns, storage)
    }

    /// Whether the numbers are the matrix as they stand.
    pub fn is_plain(&self) -> bool {
        let stands = |(j, (_, number)): (u32, &(usize, Numeric))| number.column == j && number.fill.is_none();
        self.numbers.len() == self.columns && (0..).zip(&self.numbers).all(stands)
    }

    fn sparse_rows(&self, table: &Table) -> (Vec<f64>, Vec<i32>, Vec<i64>) {
        let mut starts = vec![0; table.rows + 1];
        self.for_each_nonzero(table, |row, _, _| starts[row + 1] += 1);
        (0..table.rows).for_each(|row| starts[row + 1] += starts[row]);
        let (entries, mut next) = (starts[table.rows] as usize, starts.clone());
        let (mut values, mut indices) = (vec![0.0; entries], vec![0; entries]);
        self.for_each_nonzero(table, |row, column, value| {
            (values[next[row] as usize], indices[next[row] as usize]) = (value, column as i32);
            next[row] += 1;
        });
        (values, indices, starts)
    }

    fn for_each_nonzero(&self, table: &Table, mut visit: impl FnMut(usize, u32, f64)) {
        for &(position, Numeric { values, column, fill, gap }) in &self.numbers {
            for_each_run(values, |run, values| {
                for (cell, &value) in run.zip(values).filter(|(_, value)| **value != 0.0) {
                    let row = table.columns[position].row(cell);
                    visit(row, column, fill.filter(|_| value.is_nan()).unwrap_or(value));
                    gap.filter(|_| value.is_nan()).inspect(|&gap| visit(row, gap, 1.0));
                }
            });
        }
        for (position, codes, map) in &self.categories {
            let column = &table.columns[*position];
            let (codes, cells) = (codes.unwrap_or(Codes::U8(&self.zeros)), Pick::Run(0..column.cells.count()));
            codes.for_each(&cells, map.len() - 1, |cell, code| visit(column.row(cell), map[code], 1.0));
        }
    }
}
