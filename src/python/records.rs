//! A model's calls on one dict. Each declines what is wrong or unusual, which Python then passes as a table.

use std::collections::HashSet;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyFloat, PyFrozenSet, PyMapping, PyString};
use pyo3::{IntoPyObjectExt, intern};

use super::attached;
use super::cells::cell;
use super::model::{Model, OUTPUTS};
use super::schema::gaps;
use super::settings::Settings;
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::data::Matrix;
use crate::model::{self, Effort, Output, predict};
use crate::table::{Cell, Kind, Record, spell};

type Items<'py> = Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>;
type Pairs<'a> = Vec<(&'a str, Option<Cell<'a>>)>;

/// The keys as text, with their values. Reading a value can run Python code, which must not find the dict in use.
fn items<'py>(record: &Bound<'py, PyAny>) -> PyResult<Option<Items<'py>>> {
    let items: Items = if let Ok(record) = record.cast_exact::<PyDict>() {
        record.iter().collect()
    } else if let Ok(record) = record.cast::<PyMapping>()
        // One of SciPy's sparse formats is a mapping too.
        && !record.hasattr(intern!(record.py(), "tocsr"))?
    {
        record.items()?.extract()?
    } else {
        return Ok(None);
    };
    if items.iter().all(|(key, _)| key.is_exact_instance_of::<PyString>()) {
        return Ok(Some(items));
    }
    let items: Items =
        items.into_iter().map(|(key, value)| Ok((key.str()?.into_any(), value))).collect::<PyResult<_>>()?;
    let names: HashSet<Option<&str>> = items.iter().map(|(key, _)| key.extract().ok()).collect();
    Ok((names.len() == items.len()).then_some(items))
}

/// A value is left out, as unusable, if it is among the `markers` of a gap.
fn pairs<'a>(items: &'a Items, markers: &Bound<PyFrozenSet>) -> PyResult<Option<Pairs<'a>>> {
    let (mut pairs, has_markers) = (Vec::with_capacity(items.len()), !markers.is_empty());
    for (key, value) in items {
        let (Ok(name), Ok(cell)) = (key.cast_exact::<PyString>()?.to_str(), cell(value, None)) else {
            return Ok(None);
        };
        let is_marker = match &cell {
            Some(Cell::Text(text)) if has_markers => markers.contains(spell(text))?,
            // A float32 is compared with the markers in its own precision.
            Some(Cell::Quantity(Kind::Number, _)) if has_markers && !value.is_instance_of::<PyFloat>() => true,
            Some(cell) if has_markers => markers.contains(cell.quantity().map(|(_, value)| value))?,
            _ => false,
        };
        pairs.push((name, cell.filter(|_| !is_marker)));
    }
    Ok(Some(pairs))
}

/// The model's output for the record: a float, or a list if it has several values.
#[pyfunction]
pub fn predict_record<'py>(
    model: &Model,
    record: &Bound<'py, PyAny>,
    learns_gaps: bool,
    markers: &Bound<PyFrozenSet>,
    output: u8,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(items) = items(record)? else { return Ok(None) };
    let Some(pairs) = pairs(&items, markers)? else { return Ok(None) };
    let read = |model: &model::Model| model.schema.as_ref()?.read(&pairs, gaps(learns_gaps), false);
    let columns = |model: &model::Model, record: &Record| {
        Some(model.schema.as_ref()?.row(record)?.into_iter().map(|(column, _)| column).collect())
    };
    let (py, output) = (record.py(), OUTPUTS[usize::from(output & 3)]);
    let Some((model, record)) = model.snapshot_for(py, read, columns)? else { return Ok(None) };
    let (schema, theta) = (model.schema()?, model.theta());
    let margin = |k| Some(schema.margin(&record, theta, k)).filter(|margin| margin.is_finite());
    if output == Output::Margins && theta.outputs() == 1 {
        let mean = margin(0).map(|margin| model.loss.link().mean(margin)).filter(|mean| mean.is_finite());
        return Ok(mean.map(|mean| PyFloat::new(py, mean).into_any()));
    }
    let Some(margins) = (0..theta.outputs()).map(margin).collect::<Option<Vec<_>>>() else { return Ok(None) };
    // A row of zeros has its intercepts for margins.
    let (theta, mut out) = (Theta::new(&vec![0.0; margins.len()], &margins), vec![0.0; output.width(margins.len())]);
    attached(|team| {
        predict(&Matrix::row_major(&[0.0], 1)?, &theta, output.through(model.loss.link()), &mut out, team)
    })?;
    if let [only] = out[..] { only.into_bound_py_any(py) } else { out.into_bound_py_any(py) }.map(Some)
}

/// Whether it was learned. `label` is the target and the weight, and `reading` is `learns_gaps`, the markers and the
/// keys in `categorical`.
#[pyfunction]
pub fn learn_record(
    model: &Model,
    record: &Bound<PyAny>,
    label: (Bound<PyAny>, Bound<PyAny>),
    reading: (bool, Bound<PyFrozenSet>, Bound<PyFrozenSet>),
    settings: &Settings,
) -> PyResult<bool> {
    let number = |value| match cell(value, Some(false)).ok()??.quantity()? {
        (Kind::Number, number) if number.is_finite() => Some(number),
        _ => None,
    };
    let (learns_gaps, markers, categorical) = reading;
    let (Some(target), Some(weight), Some(items)) = (number(&label.0), number(&label.1), items(record)?) else {
        return Ok(false);
    };
    let Some(pairs) = pairs(&items, &markers)?.filter(|_| weight > 0.0) else { return Ok(false) };
    let categorical: Vec<PyBackedStr> = categorical.iter().map(|key| key.extract()).collect::<PyResult<_>>()?;
    let learn = |model: &mut model::Model, _: &Team| {
        // Under a new key a number would begin a column of numbers.
        let is_new = |key: &str| model.schema.as_ref().is_some_and(|schema| schema.find(key, 0).is_none());
        if categorical.iter().any(|key| is_new(key) && pairs.iter().any(|(name, _)| *name == &**key)) {
            return Ok(false);
        }
        model.learn_record(&pairs, gaps(learns_gaps), (target, weight), &settings.core)
    };
    model.update(record.py(), None, |_| Effort::InPlace, learn)
}
