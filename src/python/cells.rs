//! A Python object as a cell. The common types are read here, and `gdrs._cells` turns the others into those.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};

use super::calls;
use crate::table::{Cell, Kind};

/// `None` for what no column can hold, such as a list. While `as_level` is not known, that includes what would be
/// spelled wrongly by way of its number.
#[inline]
pub fn cell<'a>(value: &'a Bound<PyAny>, as_level: Option<bool>) -> PyResult<Option<Cell<'a>>> {
    common(value)?.map_or_else(|| converted(value, as_level), |cell| Ok(Some(cell)))
}

#[inline]
fn common<'a>(value: &'a Bound<PyAny>) -> PyResult<Option<Cell<'a>>> {
    Ok(if let Ok(number) = value.cast_exact::<PyFloat>() {
        Some(number_cell(number.value()))
    } else if let Ok(text) = value.cast::<PyString>() {
        Some(Cell::Text(text.to_str()?.into()))
    } else if value.is_exact_instance_of::<PyInt>() {
        value.extract().ok().map(Cell::Whole)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Some(Cell::Flag(flag.is_true()))
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Some(number_cell(number.value()))
    } else {
        value.is_none().then_some(Cell::Gap)
    })
}

fn number_cell(value: f64) -> Cell<'static> {
    if value.is_nan() { Cell::Gap } else { Cell::Quantity(Kind::Number, value) }
}

fn converted(value: &Bound<PyAny>, as_level: Option<bool>) -> PyResult<Option<Cell<'static>>> {
    static PLAIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let arguments = (value, as_level).into_pyobject(value.py())?;
    let plain = calls::call(PLAIN.import(value.py(), "gdrs._cells", "plain")?, &arguments)?;
    Ok(match common(&plain)? {
        Some(cell) => Some(cell.into_owned()),
        None if plain.is(value.py().NotImplemented()) => None,
        None => {
            let (kind, value): (Bound<PyString>, f64) = plain.extract()?;
            Kind::named(kind.to_str()?).map(|kind| Cell::Quantity(kind, value))
        }
    })
}
