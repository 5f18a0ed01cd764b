//! Columns into codes, and the tuple `gdrs._table.Table` into a borrowed [`Table`].
//!
//! An error here starts with a verb: Python puts the column's name before it.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;

use super::arrays::{codes, unconverted, vector};
use super::arrow::ArrowArray;
use super::cells::cell;
use super::detached;
use crate::base::error::{Error, Result};
use crate::data::{Codes, Pick, Values};
use crate::table::{self, Cell, Cells, Coder, Column, Kind, NULL, Table};

type Object<'py> = Bound<'py, PyAny>;
/// The codes, in which -1 is a null, and their levels.
type Coding<'py> = (Bound<'py, PyArray1<i32>>, Dictionary);

/// The spelled level of each code.
#[pyclass(frozen, module = "gdrs._core")]
pub struct Dictionary {
    pub spelled: table::Dictionary,
    /// Whether no level was text.
    pub are_numbers: bool,
}

#[pymethods]
impl Dictionary {
    #[new]
    fn new(levels: Vec<Option<PyBackedStr>>) -> Self {
        levels.iter().map(|level| level.as_deref().map(|level| table::spell(level).into())).collect()
    }

    fn __len__(&self) -> usize {
        self.spelled.0.len()
    }

    fn levels(&self) -> Vec<Option<&str>> {
        self.spelled.0.iter().map(Option::as_deref).collect()
    }

    /// The dictionary of a column whose codes are positions in `codes`.
    fn take(&self, codes: &Object) -> PyResult<Self> {
        let (codes, levels, mut taken) = (self::codes(codes).ok_or_else(unconverted)?, &self.spelled.0, vec![]);
        codes.for_each(&Pick::Run(0..codes.count()), levels.len(), |_, code| {
            taken.push(levels.get(code).cloned().flatten())
        });
        Ok(Self { spelled: table::Dictionary(taken), ..*self })
    }

    /// Each level as a date or a time: NaN for a null, and infinity if it is not one.
    fn seconds<'py>(&self, py: Python<'py>, kind: &str) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let kind = kind_named(kind)?;
        let read = |level: Option<&str>| {
            level.map_or(f64::NAN, |text| table::iso_seconds(kind, text).unwrap_or(f64::INFINITY))
        };
        Ok(self.levels().into_iter().map(read).collect::<Vec<_>>().into_pyarray(py))
    }
}

impl FromIterator<Option<Arc<str>>> for Dictionary {
    fn from_iter<I: IntoIterator<Item = Option<Arc<str>>>>(levels: I) -> Self {
        Self { spelled: table::Dictionary(levels.into_iter().collect()), are_numbers: false }
    }
}

#[pyfunction]
pub fn spell(text: &str) -> String {
    table::spell(text).into()
}

pub fn kind_named(name: &str) -> PyResult<Kind> {
    Kind::named(name).ok_or_else(|| PyValueError::new_err(format!("{} is no kind of column", table::quoted(name))))
}

/// Lets `write` fill a new array of codes. NumPy's own allocation fails with a `MemoryError`.
fn coding<'py>(
    py: Python<'py>,
    rows: usize,
    write: impl FnOnce(&mut [u32]) -> PyResult<Dictionary>,
) -> PyResult<Coding<'py>> {
    let codes: Bound<PyArray1<i32>> = py.import("numpy")?.call_method1("empty", (rows, "int32"))?.cast_into()?;
    let dictionary = write(bytemuck::cast_slice_mut(codes.readwrite().as_slice_mut()?))?;
    Ok((codes, dictionary))
}

fn spelled(coder: &Coder) -> Result<Dictionary> {
    let level = |bytes| str::from_utf8(bytes).map(|text| Some(table::spell(text).into()));
    let levels: std::result::Result<_, _> = coder.texts().map(level).collect();
    levels.map_err(|_| Error::Invalid("holds text that is not UTF-8".into()))
}

#[pyfunction]
pub fn code_text<'py>(py: Python<'py>, chunks: Vec<Py<ArrowArray>>, threads: Option<usize>) -> PyResult<Coding<'py>> {
    let chunks: Vec<&ArrowArray> = chunks.iter().map(Py::get).collect();
    let mut ends = vec![];
    for chunk in &chunks {
        chunk.is_text().then(|| ends.push(ends.last().unwrap_or(&0) + chunk.length)).ok_or_else(unconverted)?;
    }
    let code_rows = |coder: &mut Coder, mut row: usize, mut codes: &mut [u32]| {
        while !codes.is_empty() {
            let number = ends.partition_point(|&end| end <= row);
            let (chunk, left) = (chunks[number], ends[number] - row);
            let (own, later) = codes.split_at_mut(left.min(codes.len()));
            chunk.code_rows(coder, chunk.length - left, own);
            (row, codes) = (ends[number], later);
        }
    };
    coding(py, ends.last().copied().unwrap_or(0), |codes| {
        detached(py, threads, |team| spelled(&Coder::of_column(codes, team, code_rows)?))
    })
}

/// Numbers as levels. A NaN is null, and so is a row that `is_null`.
#[pyfunction]
pub fn code_numbers<'py>(
    values: &Object<'py>,
    kind: &str,
    is_null: Option<PyReadonlyArray1<bool>>,
    threads: Option<usize>,
) -> PyResult<Coding<'py>> {
    let (py, values, kind) = (values.py(), vector(values).ok_or_else(unconverted)?, kind_named(kind)?);
    let is_null = is_null.as_ref().map_or(Ok(&[][..]), |is_null| is_null.as_slice())?;
    let code_rows = |coder: &mut Coder, first: usize, codes: &mut [u32]| {
        let rows = first..first + codes.len();
        let mut code = |row: usize, bits: u64, is_nan: bool| {
            let is_gap = is_nan || is_null.get(row) == Some(&true);
            codes[row - first] = if is_gap { NULL } else { coder.code_short(bits.into(), size_of::<u64>()) };
        };
        // An id may have more digits than a float.
        if let Values::I64(values) = values {
            return rows.for_each(|row| code(row, values[row] as u64, false));
        }
        let mut widened = vec![0.0; rows.len()];
        values.read(&Pick::Run(rows.clone()), &mut widened);
        rows.zip(widened).for_each(|(row, value)| code(row, value.to_bits(), value.is_nan()));
    };
    let level = |bytes: &[u8]| {
        let bits = u64::from_le_bytes(*bytes.first_chunk()?);
        let cell = match values {
            Values::I64(_) if kind == Kind::Number => Cell::Whole(bits as i64),
            Values::I64(_) => Cell::Quantity(kind, bits as i64 as f64),
            _ => Cell::Quantity(kind, f64::from_bits(bits)),
        };
        cell.level().map(Arc::from)
    };
    coding(py, values.count(), |codes| {
        detached(py, threads, |team| {
            let levels = Coder::of_column(codes, team, code_rows)?.texts().map(level).collect();
            Ok(Dictionary { are_numbers: true, ..levels })
        })
    })
}

/// Python objects as `(numbers, kind)` or, if there is text among them or `as_levels`, as `(codes, dictionary)`.
/// `rows` is what to call each in an error.
#[pyfunction]
pub fn read_objects<'py>(
    values: PyReadonlyArray1<'py, Py<PyAny>>,
    as_levels: bool,
    rows: Option<Object>,
) -> PyResult<Bound<'py, PyTuple>> {
    let (py, values) = (values.py(), values.as_array());
    let refusal = |at: usize, cause: &str| -> PyResult<_> {
        let row = rows.as_ref().map_or(Ok(at), |rows| rows.get_item(at)?.extract())?;
        let what = table::quoted(&values[at].bind(py).get_type().name()?.to_cow()?);
        Err(PyTypeError::new_err(format!("holds a value of type {what} at row {row}, {cause}")))
    };
    const UNUSABLE: &str = "which is neither a number, a date nor text";
    const BETWEEN_SIGNALS: usize = 1 << 16;
    let (mut numbers, mut kind) = (vec![], None);
    for (at, value) in values.iter().enumerate().take_while(|_| !as_levels) {
        let value = value.bind(py).clone();
        let Some(cell) = cell(&value, Some(false))? else { return refusal(at, UNUSABLE) };
        match cell.quantity() {
            Some((own, number)) if *kind.get_or_insert(own) == own => numbers.push(number),
            Some(_) => return refusal(at, "but earlier rows hold another kind"),
            None if matches!(cell, Cell::Gap) => numbers.push(f64::NAN),
            None => break,
        }
    }
    if numbers.len() == values.len() && !as_levels {
        return (numbers.into_pyarray(py), kind.unwrap_or(Kind::Number).name()).into_pyobject(py);
    }
    drop(numbers);
    let (mut coder, mut recent, mut unusable) = (Coder::default(), RecentObjects::new(values.len()), None);
    let coding = coding(py, values.len(), |codes| {
        let mut are_numbers = true;
        for (at, (value, code)) in values.iter().zip(codes).enumerate() {
            let (address, known) = recent.entry(value);
            if *address != value.as_ptr() as usize {
                *address = value.as_ptr() as usize;
                *known = match cell(&value.bind(py).clone(), Some(as_levels))? {
                    Some(Cell::Text(text)) => {
                        are_numbers = false;
                        coder.code(text.as_bytes())
                    }
                    Some(other) => other.level().map_or(NULL, |level| coder.code(level.as_bytes())),
                    None => {
                        unusable = Some(at);
                        break;
                    }
                };
            }
            *code = *known;
            if at % BETWEEN_SIGNALS == 0 {
                coder.check_size()?;
                py.check_signals()?;
            }
        }
        Ok(Dictionary { are_numbers, ..coder.check_size().and_then(|()| spelled(&coder))? })
    })?;
    unusable.map_or_else(|| coding.into_pyobject(py), |at| refusal(at, UNUSABLE))
}

/// The codes of objects met lately, by address. Readers share one object among the rows that have its text.
struct RecentObjects(Vec<(usize, u32)>);

impl RecentObjects {
    fn new(rows: usize) -> Self {
        const FITS_IN_CACHE: usize = 1 << 13;
        Self(vec![(0, NULL); rows.next_power_of_two().min(FITS_IN_CACHE)])
    }

    fn entry(&mut self, value: &Py<PyAny>) -> &mut (usize, u32) {
        // Objects lie at multiples of 16 bytes.
        let place = (value.as_ptr() as usize >> 4) & (self.0.len() - 1);
        &mut self.0[place]
    }
}

/// `Table(names, columns, rows, ...)`. A column is `Numbers(values, kind, rows)` or `Codes(codes, levels, _, rows)`.
pub struct TableParts<'py> {
    names: Vec<PyBackedStr>,
    columns: Vec<(Object<'py>, Meaning<'py>, Option<Object<'py>>)>,
    rows: usize,
}

enum Meaning<'py> {
    Numbers(Kind),
    Codes(Bound<'py, Dictionary>),
}

impl<'py> TableParts<'py> {
    pub fn of(table: &Object<'py>) -> PyResult<Self> {
        let column = |column: PyResult<Object<'py>>| {
            let column = column?;
            let second = column.get_item(1)?;
            let meaning = match second.cast::<Dictionary>() {
                Ok(dictionary) => Meaning::Codes(dictionary.clone()),
                Err(_) => Meaning::Numbers(kind_named(second.extract()?)?),
            };
            Ok((column.get_item(0)?, meaning, column.get_item(-1)?.extract()?))
        };
        let columns = table.get_item(1)?.try_iter()?.map(column).collect::<PyResult<_>>()?;
        Ok(Self { names: table.get_item(0)?.extract()?, columns, rows: table.get_item(2)?.extract()? })
    }

    pub fn borrow(&self) -> PyResult<Table<'_>> {
        let columns = self.names.iter().zip(&self.columns).map(|(name, (values, meaning, rows))| {
            let cells = match meaning {
                Meaning::Numbers(kind) => Cells::Numbers(vector(values)?, *kind),
                Meaning::Codes(dictionary) => Cells::Codes(codes(values)?, &dictionary.get().spelled),
            };
            let rows = match rows.as_ref().map(codes) {
                Some(Some(Codes::U32(rows))) => Some(rows),
                Some(_) => return None,
                None => None,
            };
            Some(Column { name, cells, rows })
        });
        let table = Table { rows: self.rows, columns: columns.collect::<Option<_>>().ok_or_else(unconverted)? };
        let ragged = || PyValueError::new_err("X's columns do not all have one value for each row");
        (table.is_consistent() && self.names.len() == self.columns.len()).then_some(table).ok_or_else(ragged)
    }
}
