//! A model's calls on a table.

use numpy::PyArray1;
use pyo3::prelude::*;

use super::arrays::{Targets, floats, unconverted};
use super::columns::TableParts;
use super::model::{Model, predicted};
use super::schema::{Survey, gaps};
use super::settings::Settings;
use crate::base::error::Result;
use crate::data::Block;
use crate::model::{self, Effort, Rows};

#[pyfunction]
pub fn predict_table<'py>(
    model: &Model,
    table: &Bound<'py, PyAny>,
    learns_gaps: bool,
    output: u8,
    threads: Option<usize>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (py, parts, gaps) = (table.py(), TableParts::of(table)?, gaps(learns_gaps));
    let (table, model) = (parts.borrow()?, model.snapshot(py)?);
    let schema = model.schema()?;
    let (encoded, gathered) = schema.gather(&table, gaps)?;
    let theta = gathered.theta(schema, model.theta());
    predicted(py, &encoded.matrix()?, (&theta, model.loss.link()), output, threads).map_err(|error| {
        let is_refusal = error.is_instance_of::<pyo3::exceptions::PyValueError>(py);
        is_refusal.then(|| schema.check(&table, gaps).err()).flatten().map_or(error, Into::into)
    })
}

#[pyfunction]
pub fn learn_table(
    model: &Model,
    rows: (Bound<PyAny>, Bound<PyAny>, Option<Bound<PyAny>>),
    survey: &Survey,
    learns_gaps: bool,
    settings: &Settings,
) -> PyResult<()> {
    let (table, y, weights) = &rows;
    let (py, parts, y) = (table.py(), TableParts::of(table)?, Targets::of(y).ok_or_else(unconverted)?);
    let weights = weights.as_ref().map(|weights| floats(weights).ok_or_else(unconverted)).transpose()?;
    let rows = Rows { table: &parts.borrow()?, y: &y.first, targets: y.all.as_ref(), weights, gaps: gaps(learns_gaps) };
    // The rows cost about the same before the schema has grown.
    let effort = |model: &model::Model| -> Result<Effort> {
        let (encoded, _) = model.schema()?.gather(rows.table, rows.gaps)?;
        Ok(model.effort(&Block::new(&encoded.matrix()?, rows.y, weights)?, &settings.core))
    };
    model.update(
        py,
        settings.threads,
        |model| effort(model).unwrap_or(Effort::Long),
        |model, team| model.learn_table(&rows, &survey.0, &settings.core, team),
    )
}
