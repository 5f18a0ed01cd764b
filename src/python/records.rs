//! A model's calls on one dict. Each declines what is wrong or unusual, which Python then passes as a table.

use std::collections::HashSet;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFrozenSet, PyMapping, PyString};

use super::attached;
use super::cells::cell;
use super::model::{Model, OUTPUTS};
use super::schema::gaps;
use super::settings::Settings;
use crate::base::parallel::Team;
use crate::data::Matrix;

use crate::model::{Effort, predict};
use crate::table::{Cell, Kind, Origin, spell};

type Items<'py> = Vec<(Bound<'py, PyString>, Bound<'py, PyAny>)>;
type Pairs<'a> = Vec<(&'a str, Option<Cell<'a>>)>;

/// The keys as text, with their values. Reading a value can run Python code, which must not find the dict in use.
fn items<'py>(record: &Bound<'py, PyAny>) -> PyResult<Option<Items<'py>>> {
    let items: Vec<(Bound<PyAny>, Bound<PyAny>)> = match (record.cast_exact::<PyDict>(), record.cast::<PyMapping>()) {
        (Ok(record), _) => record.iter().collect(),
        // One of SciPy's sparse formats is a mapping too.
        (_, Ok(record)) if !record.hasattr(intern!(record.py(), "tocsr"))? => record.items()?.extract()?,
        _ => return Ok(None),
    };
    let are_texts = items.iter().all(|(key, _)| key.is_exact_instance_of::<PyString>());
    let items: Items = items.into_iter().map(|(key, value)| Ok((key.str()?, value))).collect::<PyResult<_>>()?;
    let names = || items.iter().map(|(key, _)| key.to_str().ok()).collect::<HashSet<_>>();
    Ok((are_texts || names().len() == items.len()).then_some(items))
}

/// A value is left out, as unusable, if it is among the `markers` of a gap.
fn pairs<'a>(items: &'a Items, markers: &Bound<PyFrozenSet>) -> PyResult<Option<Pairs<'a>>> {
    let (mut pairs, has_markers) = (Vec::with_capacity(items.len()), !markers.is_empty());
    for (key, value) in items {
        let (Ok(name), Ok(cell)) = (key.to_str(), cell(value, false)) else { return Ok(None) };
        let is_marker = match &cell {
            Some(Cell::Text(text)) if has_markers => markers.contains(spell(text))?,
            Some(Cell::Narrow(_)) => has_markers,
            Some(cell) if has_markers => markers.contains(cell.quantity().map(|(_, value)| value))?,
            _ => false,
        };
        pairs.push((name, cell.filter(|_| !is_marker)));
    }
    Ok(Some(pairs))
}

/// The model's output for the record.
#[pyfunction]
pub fn predict_record(
    model: &Model,
    record: &Bound<PyAny>,
    learns_gaps: bool,
    markers: &Bound<PyFrozenSet>,
    output: u8,
) -> PyResult<Option<Vec<f64>>> {
    let Some(items) = items(record)? else { return Ok(None) };
    let Some(pairs) = pairs(&items, markers)? else { return Ok(None) };
    let gather = |model: &crate::model::Model| {
        let schema = model.schema.as_ref()?;
        Some(schema.gather_record(&schema.read(&pairs, gaps(learns_gaps), false)?))
    };
    let Some((model, (values, gathered))) = model.snapshot_for(record.py(), gather, |(_, gathered)| gathered.used())?
    else {
        return Ok(None);
    };
    let (theta, output) = (gathered.theta(model.schema()?, model.theta()), OUTPUTS[usize::from(output & 3)]);
    let mut out = vec![0.0; output.width(theta.outputs())];
    attached(|team| predict(&Matrix::row_major(&values, values.len())?, &theta, output, &mut out, team))?;
    Ok(Some(out))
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
    let number = |value| match cell(value, false).ok()??.quantity()? {
        (Kind::Number, number) if number.is_finite() => Some(number),
        _ => None,
    };
    let (learns_gaps, markers, categorical) = reading;
    let (Some(target), Some(weight), Some(items)) = (number(&label.0), number(&label.1), items(record)?) else {
        return Ok(false);
    };
    let Some(mut pairs) = pairs(&items, &markers)?.filter(|_| weight > 0.0) else { return Ok(false) };
    for ((key, _), (_, cell)) in items.iter().zip(&mut pairs).filter(|_| !categorical.is_empty()) {
        if let (Some(level), true) = (cell.as_ref().and_then(Cell::level), categorical.contains(key)?) {
            *cell = Some(Cell::Text(level.into_owned().into()));
        }
    }
    let learn = |model: &mut crate::model::Model, _: &Team| {
        let Some(schema) = &model.schema else { return Ok(false) };
        let Some(record) = schema.read(&pairs, gaps(learns_gaps), schema.origin == Origin::Records) else {
            return Ok(false);
        };
        let survey = schema.survey_record(&record, weight);
        let learned = model.growing_by(&survey, |model, schema, starts| {
            model.learn_row(&schema.encode_record(&record), target, weight, starts, &settings.core)
        });
        learned.map(|()| true)
    };
    model.update(record.py(), None, |_| Effort::InPlace, learn)
}
