//! A model's summary and its prediction intervals.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::arrays::{Parts, Rows, codes, matrix, unconverted, with_block};
use super::columns::TableParts;
use super::detached;
use super::fit::PythonWorkers;
use super::model::Model;
use super::schema::gaps;
use super::settings::Settings;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::data::{Block, Codes, Matrix};
use crate::inference::Estimates;
use crate::model::{self, Output, predict};
use crate::pass::Source;
use crate::pass::reading::Scores;

/// Each row's group, as `uint32`.
pub type Groups<'py> = Option<Bound<'py, PyAny>>;

#[derive(FromPyObject)]
pub enum Training<'py> {
    InMemory(Rows<'py>, Groups<'py>),
    /// A function that has every part of the rows answer a request.
    Elsewhere(Py<PyAny>),
}

/// As `_summary.py` reads it. Columns are numbered as in the core.
#[derive(IntoPyObject)]
pub struct Stated {
    loss: &'static str,
    offset: Option<usize>,
    listed: Vec<usize>,
    references: Vec<usize>,
    /// Each one's feature and number of levels.
    absorbed: Vec<(usize, usize)>,
    rows: Vec<[f64; 6]>,
    weight: f64,
    freedom: f64,
    is_student: bool,
    dispersion: f64,
    groups: usize,
    runaways: usize,
    shrinkage: Option<f64>,
    doubtful: Vec<usize>,
}

impl Stated {
    fn new(model: &model::Model, estimates: Estimates) -> Self {
        let Estimates { terms, rows, weight, freedom, is_student, dispersion, groups, runaways, shrinkage, doubtful } =
            estimates;
        let listed = terms.listed.iter().map(|&(column, _)| column).collect();
        let absorbed = terms.absorbed.iter().map(|category| (category.feature, category.levels.len())).collect();
        let (loss, offset, references) = (model.loss.name(), model.offset(), terms.references);
        Self {
            loss,
            offset,
            listed,
            references,
            absorbed,
            rows,
            weight,
            freedom,
            is_student,
            dispersion,
            groups,
            runaways,
            shrinkage,
            doubtful,
        }
    }
}

/// Calls `visit` with the rows in their groups, and with the GIL released.
pub fn with_groups<T: Send>(
    rows: &Rows,
    groups: &Groups,
    threads: Option<usize>,
    visit: impl FnOnce(Result<Block>, &Team) -> Result<T> + Send,
) -> PyResult<T> {
    let groups = match groups.as_ref().map(codes) {
        None => None,
        Some(Some(Codes::U32(groups))) => Some(groups),
        Some(_) => return Err(unconverted()),
    };
    with_block(rows, |block| {
        detached(rows.0.py(), threads, |team| visit(block.map(|block| Block { groups, ..block }), team))
    })
    .ok_or_else(unconverted)?
}

/// `groups` is how many there are, or zero for none.
#[pyfunction]
pub fn summarise(
    py: Python,
    model: &Model,
    training: Training,
    settings: &Settings,
    is_robust: bool,
    groups: usize,
    level: f64,
) -> PyResult<Stated> {
    let scores = match groups {
        0 if is_robust => Scores::ByRow,
        0 => Scores::None,
        count => Scores::ByGroup(count),
    };
    let model = model.snapshot(py)?;
    let run = |source: Source, team: &Team| {
        Ok(Stated::new(&model, model.summary(source, &settings.core, scores, level, team)?))
    };
    match training {
        Training::InMemory(rows, groups) => {
            with_groups(&rows, &groups, settings.threads, |block, team| run(Source::Memory(&block?), team))
        }
        Training::Elsewhere(ask) => {
            detached(py, settings.threads, |team| run(Source::Workers(&PythonWorkers(ask)), team))
        }
    }
}

/// Refuses a model that has no summary, before any rows are read.
#[pyfunction]
pub fn check_summary(py: Python, model: &Model, settings: &Settings) -> PyResult<()> {
    Ok(model.snapshot(py)?.unbiased_problem(&settings.core).map(drop)?)
}

/// Each row's lower and upper limit.
fn limits(x: &Matrix, theta: &Theta, team: &Team, half_widths: impl FnOnce() -> Result<Vec<f64>>) -> Result<Vec<f64>> {
    let mut predicted = vec![0.0; x.rows()];
    predict(x, theta, Output::Margins, &mut predicted, team)?;
    Ok(predicted.iter().zip(half_widths()?).flat_map(|(middle, half)| [middle - half, middle + half]).collect())
}

/// The flat limits, or `None` if `x` has other columns than the model.
#[pyfunction]
pub fn intervals<'py>(
    model: &Model,
    x: &Bound<'py, PyAny>,
    fit_intercept: bool,
    level: f64,
    threads: Option<usize>,
) -> PyResult<Option<Bound<'py, PyArray1<f64>>>> {
    let (py, parts) = (x.py(), Parts::of(x));
    let (x, model) = (matrix(x, &parts).ok_or_else(unconverted)??, model.snapshot(py)?);
    if x.columns() != model.theta().columns() {
        return Ok(None);
    }
    let limits = detached(py, threads, |team| {
        let uncertainty = model.uncertainty(fit_intercept, level, team)?;
        limits(&x, model.theta(), team, || uncertainty.of_matrix(&x, team))
    })?;
    Ok(Some(limits.into_pyarray(py)))
}

#[pyfunction]
pub fn table_intervals<'py>(
    model: &Model,
    table: &Bound<'py, PyAny>,
    learns_gaps: bool,
    fit_intercept: bool,
    level: f64,
    threads: Option<usize>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (py, parts, gaps) = (table.py(), TableParts::of(table)?, gaps(learns_gaps));
    let (table, model) = (parts.borrow()?, model.snapshot(py)?);
    let limits = detached(py, threads, |team| {
        let (uncertainty, schema) = (model.uncertainty(fit_intercept, level, team)?, model.schema()?);
        schema.check(&table, gaps)?;
        let (encoded, gathered) = schema.gather(&table, gaps)?;
        let (x, theta) = (encoded.matrix()?, gathered.theta(schema, model.theta()));
        limits(&x, &theta, team, || uncertainty.of_table(&x, gathered.slots(), schema, model.theta().coef(0), team))
    })?;
    Ok(limits.into_pyarray(py))
}
