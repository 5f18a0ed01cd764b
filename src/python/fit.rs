//! `fit`, from rows in memory, from a Python source of blocks, or from remote workers.

use std::sync::Mutex;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::arrays::{Rows, floats, unconverted, with_block};
use super::inference::{Groups, with_groups};
use super::model::Model;
use super::settings::Settings;
use super::{attached, calls, detached};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::data::{Block, check_weights};
use crate::pass::{self, Blocks, Checksums, Folds, Source, Workers};
use crate::solve::{self, Ending, Epoch, Fitted};
use crate::tuning::{self, Chosen, Tuned};
use crate::{inference, model, online};

/// The model, why its fit ended, and for each further column of a 2-D `y` its model, if it could share in the fit.
type Outcome = (Model, &'static str, Vec<Option<Model>>);

/// The flat coefficients and the intercepts.
type Start<'py> = Option<(Bound<'py, PyAny>, Vec<f64>)>;

/// Which penalties a fit is to choose, and on which splits.
#[pyclass(frozen, from_py_object, module = "gdrs._core")]
#[derive(Clone)]
pub struct Choice(Chosen, Folds);

#[pymethods]
impl Choice {
    #[staticmethod]
    fn drawn(l1: bool, l2: bool, folds: usize, seed: u64) -> PyResult<Self> {
        Ok(Self(Chosen { l1, l2 }, Folds::drawn(folds, seed)?))
    }

    /// Each split has the positions of its training rows and its held-out rows.
    #[staticmethod]
    fn listed(l1: bool, l2: bool, rows: usize, splits: Vec<[PyReadonlyArray1<usize>; 2]>) -> PyResult<Self> {
        let splits = splits.iter().map(|[training, held_out]| Ok([training.as_slice()?, held_out.as_slice()?]));
        let splits = splits.collect::<PyResult<Vec<_>>>()?;
        Ok(Self(Chosen { l1, l2 }, attached(|_| Folds::listed(rows, &splits))?))
    }
}

/// What a fit is given beside its rows.
struct Job<'a> {
    settings: &'a Settings,
    start: Option<Theta>,
    observer: Option<Py<PyAny>>,
}

#[pyfunction]
pub fn fit_rows(rows: Rows, settings: &Settings, start: Start, observer: Option<Py<PyAny>>) -> PyResult<Outcome> {
    let job = Job::new(settings, start, observer)?;
    with_block(&rows, |block| detached(rows.0.py(), settings.threads, |team| job.run(Source::Memory(&block?), team)))
        .ok_or_else(unconverted)?
}

#[pyfunction]
pub fn fit_blocks(
    py: Python,
    open: Py<PyAny>,
    settings: &Settings,
    start: Start,
    observer: Option<Py<PyAny>>,
) -> PyResult<Outcome> {
    let job = Job::new(settings, start, observer)?;
    let checksums = Mutex::new(Checksums::new(settings.choice.is_some()));
    detached(py, settings.threads, |team| job.run(Source::Blocks(&PythonBlocks { open, team, checksums }), team))
}

#[pyfunction]
pub fn fit_on_workers(
    py: Python,
    ask: Py<PyAny>,
    settings: &Settings,
    start: Start,
    observer: Option<Py<PyAny>>,
) -> PyResult<Outcome> {
    let job = Job::new(settings, start, observer)?;
    detached(py, settings.threads, |team| job.run(Source::Workers(&PythonWorkers(ask)), team))
}

impl<'a> Job<'a> {
    fn new(settings: &'a Settings, start: Start, observer: Option<Py<PyAny>>) -> PyResult<Self> {
        let theta = |(coef, intercepts): (Bound<PyAny>, Vec<f64>)| Some(Theta::new(floats(&coef)?, &intercepts));
        Ok(Self { settings, start: start.map(|start| theta(start).ok_or_else(unconverted)).transpose()?, observer })
    }

    fn run(self, source: Source, team: &Team) -> Result<Outcome> {
        let mut observe = self.observer.as_ref().map(|observer| {
            |epoch: &Epoch, theta: &Theta| {
                calls::attach(|py| {
                    let (coef, intercepts) = (theta.all_coef().into_pyarray(py), theta.intercepts().into_pyarray(py));
                    let arguments = (epoch.objective, epoch.gap, coef, intercepts).into_pyobject(py)?;
                    Ok(calls::call(observer.bind(py), &arguments)?.extract::<bool>()?)
                })
            }
        });
        let (settings, observer) = (&self.settings.core, observe.as_mut().map(|observe| observe as _));
        if let Some(Choice(chosen, folds)) = self.settings.choice.clone() {
            let Tuned { fitted, settings, path } =
                tuning::fit((source, team), settings, (chosen, folds), self.start, observer)?;
            let mut model = model::Model::after(&fitted, &settings);
            model.report.path = Some(path.into());
            return Ok((model.into(), name_of(fitted.solution.ending), vec![]));
        }
        let fitted = solve::fit(source, team, settings, self.start, observer)?;
        let ending = name_of(fitted.solution.ending);
        let mut first = model::Model::after(&fitted, settings);
        first.report.separating_columns = inference::separating_columns(&fitted)?;
        let mut others: Vec<Option<Model>> = (1..fitted.data.shape.targets).map(|_| None).collect();
        if !others.is_empty() {
            let keep =
                |target: usize, own: &Fitted| others[target - 1] = Some(model::Model::after(own, settings).into());
            solve::share_fit(fitted, settings, keep)?;
        }
        Ok((first.into(), ending, others))
    }
}

fn name_of(ending: Ending) -> &'static str {
    match ending {
        Ending::Converged => "converged",
        Ending::OutOfEpochs => "out of epochs",
        Ending::Stalled => "stalled",
        Ending::Requested => "requested",
    }
}

struct PythonBlocks<'a> {
    open: Py<PyAny>,
    team: &'a Team<'a>,
    checksums: Mutex<Checksums>,
}

impl Blocks for PythonBlocks<'_> {
    fn for_each(&self, visit: &mut (dyn FnMut(&Block) -> Result<()> + Send)) -> Result<()> {
        let checksums = &mut *self.checksums.lock().expect("passes do not overlap");
        calls::attach(|py| {
            let blocks = calls::call(self.open.bind(py), &PyTuple::empty(py))?;
            while let Some(item) = calls::next(&blocks)? {
                let visited = with_block(&item.extract()?, |block| {
                    py.detach(|| {
                        let block = block.map_err(|error| error.after_rows(checksums.rows()))?.at_row(checksums.rows());
                        visit(&block)?;
                        checksums.see(&block, self.team)
                    })
                });
                visited.ok_or_else(unconverted)??;
                py.check_signals()?;
            }
            Ok(())
        })?;
        checksums.end_pass()
    }
}

pub struct PythonWorkers(pub Py<PyAny>);

impl Workers for PythonWorkers {
    fn ask(&self, request: Vec<u8>) -> Result<Vec<u8>> {
        calls::attach(|py| {
            let answer = calls::call(self.0.bind(py), &(PyBytes::new(py, &request),).into_pyobject(py)?)?;
            Ok(answer.extract::<&[u8]>().map_err(PyErr::from)?.to_vec())
        })
    }
}

/// One partition's sums for a pass. Its rows are numbered from `first_row`.
#[pyfunction]
#[pyo3(signature = (request, rows, first_row, threads, groups=None))]
pub fn answer(
    request: &[u8],
    rows: Rows,
    first_row: usize,
    threads: Option<usize>,
    groups: Groups,
) -> PyResult<Vec<u8>> {
    let answer = |block: Result<Block>, team: &Team| tuning::answer(request, &block?.at_row(first_row), team);
    with_groups(&rows, &groups, threads, |block, team| answer(block, team).map_err(|error| error.after_rows(first_row)))
}

#[pyfunction]
pub fn add_answers(tag: u8, answers: Vec<Bound<PyBytes>>) -> PyResult<Vec<u8>> {
    attached(|_| pass::add_answers(tag, &answers.iter().map(|answer| answer.as_bytes()).collect::<Vec<_>>()))
}

#[pyfunction]
pub fn aged_weights<'py>(
    weights: Bound<'py, PyAny>,
    half_life: f64,
    later_rows: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let mut aged = floats(&weights).ok_or_else(unconverted)?.to_vec();
    check_weights(&aged)?;
    online::age(&mut aged, half_life, later_rows);
    Ok(aged.into_pyarray(weights.py()))
}
