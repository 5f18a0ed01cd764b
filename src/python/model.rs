//! A model that Python threads can share. Readers see it before or after an update, and updates take turns.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use numpy::{IntoPyArray, PyArray1, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use super::arrays::{Parts, floats, matrix, unconverted, with_block};
use super::schema::Schema;
use super::settings::Settings;
use super::{attached, detached};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::cost::BRIEF;
use crate::data::{Block, Centre, Matrix, Pick, Reading, Scratch, Tile};
use crate::model::{self, Effort, Output, Saved, predict};
use crate::problem::loss::Link;
use crate::table::{self, SavedSchema};

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// As Python numbers them.
pub const OUTPUTS: [Output; 4] = [Output::Margins, Output::Class, Output::Probabilities, Output::LogProbabilities];

#[pyclass(frozen, module = "gdrs._core")]
pub struct Model {
    /// Held only for moments, and never while Python code runs.
    current: Mutex<Current>,
}

struct Current {
    model: Arc<model::Model>,
    /// The arrays behind `coef_` and `intercept_`, if they were asked for since the last update. The user may edit them.
    lent: Option<[Py<PyArray1<f64>>; 2]>,
    turns: Turns,
}

/// The lock that is held for the whole of a long update.
#[derive(Default)]
struct Turns {
    lock: Arc<Mutex<()>>,
    /// The process whose threads use it. A forked child inherits it held by a thread that the child does not have.
    process: u32,
}

impl Turns {
    fn are_idle(&self) -> bool {
        Arc::strong_count(&self.lock) == 1
    }

    fn join(&mut self) -> Arc<Mutex<()>> {
        if self.process != std::process::id() {
            *self = Self { lock: Arc::default(), process: std::process::id() };
        }
        self.lock.clone()
    }
}

impl From<model::Model> for Model {
    fn from(model: model::Model) -> Self {
        Self { current: Mutex::new(Current { model: Arc::new(model), lent: None, turns: Turns::default() }) }
    }
}

impl Current {
    fn update<T>(&mut self, work: impl FnOnce(&mut model::Model, &Team) -> Result<T>) -> PyResult<T> {
        attached(|team| work(Arc::make_mut(&mut self.model), team)).inspect(|_| self.lent = None)
    }

    /// Takes in any edits to the lent arrays. If only some `columns` will be read, edits elsewhere may wait.
    fn take_edits(&mut self, py: Python, columns: Option<&[u32]>) -> PyResult<()> {
        let Self { model, lent: Some([coef, intercepts]), .. } = self else { return Ok(()) };
        let (coef, intercepts) = (coef.bind(py).as_any(), intercepts.bind(py).as_any());
        let (coef, intercepts, theta) =
            (floats(coef).ok_or_else(unconverted)?, floats(intercepts).ok_or_else(unconverted)?, model.theta());
        let is_same = |(k, coef): (usize, &[f64])| {
            let (lent, own) = (bytemuck::cast_slice::<_, u64>(coef), bytemuck::cast_slice::<_, u64>(theta.coef(k)));
            theta.intercept(k) == intercepts[k]
                && match (model.order(), columns) {
                    (Some(order), _) => lent.iter().zip(order).all(|(&lent, &j)| lent == own[j as usize]),
                    (None, Some(columns)) => columns.iter().all(|&j| lent[j as usize] == own[j as usize]),
                    (None, None) => lent == own,
                }
        };
        if !coef.chunks_exact(theta.columns().max(1)).enumerate().all(is_same) {
            let edited = model.theta_showing(coef, intercepts);
            if !edited.is_finite() {
                return Err(PyValueError::new_err("coef_ or intercept_ contains NaN or an infinite value"));
            }
            Arc::make_mut(model).assign(edited);
        }
        Ok(())
    }
}

impl Model {
    /// The current state, with any edits to the lent arrays taken in.
    fn current(&self, py: Python) -> PyResult<MutexGuard<'_, Current>> {
        let mut current = self.lock(py);
        current.take_edits(py, None).map(|()| current)
    }

    pub fn snapshot(&self, py: Python) -> PyResult<Arc<model::Model>> {
        Ok(self.current(py)?.model.clone())
    }

    /// The model with what `read` makes of its schema. Only the `columns` of that need be up to date.
    pub fn snapshot_for<T>(
        &self,
        py: Python,
        read: impl FnOnce(&model::Model) -> Option<T>,
        columns: impl FnOnce(&model::Model, &T) -> Option<Vec<u32>>,
    ) -> PyResult<Option<(Arc<model::Model>, T)>> {
        let mut current = self.lock(py);
        let Some(found) = read(&current.model) else { return Ok(None) };
        if current.lent.is_some() {
            let columns = columns(&current.model, &found);
            current.take_edits(py, columns.as_deref())?;
        }
        Ok(Some((current.model.clone(), found)))
    }

    /// The model to predict `x` by, if it has the columns of `x`. A few sparse rows do not pay for a look at all of them.
    fn model_for(&self, py: Python, x: &Matrix) -> PyResult<Option<Arc<model::Model>>> {
        let mut current = self.lock(py);
        if x.columns() != current.model.theta().columns() {
            return Ok(None);
        }
        if current.lent.is_some() && x.is_sparse() && x.work() < x.columns() as f64 {
            let (origin, mut scratch) = (Centre::origin(), Scratch::default());
            let tile = x.tile(Pick::Run(0..x.rows()), Reading::linear(&origin), &mut scratch)?;
            current.take_edits(py, if let Tile::Sparse(rows) = tile { Some(rows.indices()) } else { None })?;
        } else {
            current.take_edits(py, None)?;
        }
        Ok(Some(current.model.clone()))
    }

    fn lock(&self, py: Python) -> MutexGuard<'_, Current> {
        self.current.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `update` once those that came before it are done. It may let go of the state while it works.
    fn in_turn<T>(&self, py: Python, update: impl FnOnce() -> T) -> T {
        let turns = self.lock(py).turns.join();
        let _turn = turns.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        update()
    }

    /// Runs `work` as an update: all of it, or after an error none.
    pub fn update<T: Send>(
        &self,
        py: Python,
        threads: Option<usize>,
        effort: impl FnOnce(&model::Model) -> Effort,
        work: impl FnOnce(&mut model::Model, &Team) -> Result<T> + Send,
    ) -> PyResult<T> {
        let mut current = self.current(py)?;
        let effort = effort(&current.model);
        if effort == Effort::InPlace && current.turns.are_idle() {
            return current.update(work);
        }
        drop(current);
        self.in_turn(py, || {
            if effort == Effort::InPlace {
                return self.current(py)?.update(work);
            }
            let before = self.snapshot(py)?;
            let on_copy = |team: &Team| {
                let mut copy = model::Model::clone(&before);
                work(&mut copy, team).map(|result| (Arc::new(copy), result))
            };
            let (after, result) = detached(py, threads, on_copy)?;
            // A Ctrl-C that came since the last checkpoint must find the model as it was.
            py.check_signals()?;
            let mut current = self.lock(py);
            (current.model, current.lent) = (after, None);
            Ok(result)
        })
    }

    fn learn_block(&self, py: Python, block: &Block, settings: &Settings) -> PyResult<()> {
        let effort = |model: &model::Model| model.effort(block, &settings.core);
        self.update(py, settings.threads, effort, |model, team| model.learn(block, &settings.core, team))
    }
}

/// The flat output for `x`.
pub fn predicted<'py>(
    py: Python<'py>,
    x: &Matrix,
    (theta, link): (&Theta, Link),
    output: u8,
    threads: Option<usize>,
) -> PyResult<Vector<'py>> {
    let output = OUTPUTS[usize::from(output & 3)].through(link);
    let len = x.rows().saturating_mul(output.width(theta.outputs()));
    if x.work() * (theta.outputs() as f64) < BRIEF {
        let mut out = vec![0.0; len];
        attached(|team| predict(x, theta, output, &mut out, team))?;
        return Ok(PyArray1::from_slice(py, &out));
    }
    // NumPy's own allocation gets huge pages, and fails with a `MemoryError`.
    let out: Vector = py.import("numpy")?.call_method1("empty", (len,))?.cast_into()?;
    let mut writable = out.readwrite();
    let values = writable.as_slice_mut()?;
    detached(py, threads, |team| predict(x, theta, output, values, team))?;
    Ok(out)
}

#[pymethods]
impl Model {
    #[new]
    fn new(columns: usize, settings: &Settings) -> PyResult<Self> {
        attached(|_| model::Model::new(columns, &settings.core)).map(Self::from)
    }

    #[staticmethod]
    fn of_targets(py: Python, targets: Vec<PyRef<Self>>) -> PyResult<Self> {
        let copy = |target: &PyRef<Self>| target.snapshot(py).map(Arc::unwrap_or_clone);
        let targets = targets.iter().map(copy).collect::<PyResult<_>>()?;
        attached(|_| model::Model::of_targets(targets)).map(Self::from)
    }

    /// A copy of each target's own model, if there are several, and the schema of that moment.
    fn targets(&self, py: Python) -> PyResult<(Vec<Self>, Option<Schema>)> {
        let model = self.snapshot(py)?;
        Ok((model.targets().iter().cloned().map(Self::from).collect(), model.schema.clone().map(Schema)))
    }

    #[getter]
    fn target_count(&self, py: Python) -> usize {
        self.lock(py).model.targets().len().max(1)
    }

    /// `None` if `x` has to be converted first, or has other columns than the model.
    fn predict<'py>(&self, x: &Bound<'py, PyAny>, output: u8, threads: Option<usize>) -> PyResult<Option<Vector<'py>>> {
        let (py, parts) = (x.py(), Parts::of(x));
        let Some(x) = matrix(x, &parts).transpose()? else { return Ok(None) };
        let Some(model) = self.model_for(py, &x)? else { return Ok(None) };
        predicted(py, &x, (model.theta(), model.loss.link()), output, threads).map(Some)
    }

    /// `False`, with nothing learned, if the rows have to be converted first, or have other columns than the model.
    fn learn<'py>(
        &self,
        x: Bound<'py, PyAny>,
        y: Bound<'py, PyAny>,
        weights: Option<Bound<'py, PyAny>>,
        settings: &Settings,
    ) -> PyResult<bool> {
        let py = x.py();
        let learn = |block: Result<Block>| -> PyResult<bool> {
            let block = block?;
            let fits = block.x.columns() == self.columns(py);
            fits.then(|| self.learn_block(py, &block, settings)).transpose().map(|learned| learned.is_some())
        };
        with_block(&(x, y, weights), learn).unwrap_or(Ok(false))
    }

    /// The flat coefficients and the intercepts. Edits to them count until the next update.
    fn parameters<'py>(&self, py: Python<'py>) -> (Vector<'py>, Vector<'py>) {
        loop {
            let model = match &*self.lock(py) {
                Current { lent: Some([coef, intercepts]), .. } => {
                    return (coef.bind(py).clone(), intercepts.bind(py).clone());
                }
                Current { model, .. } => model.clone(),
            };
            // Allocating Python objects can run any code, so it is not done under the lock.
            let arrays =
                [model.shown_coef(), model.theta().intercepts()].map(|values| values.into_pyarray(py).unbind());
            let mut current = self.lock(py);
            if Arc::ptr_eq(&model, &current.model) {
                current.lent.get_or_insert(arrays);
            }
        }
    }

    /// Replaces the coefficients or the intercepts, as an update.
    fn assign(&self, py: Python, coef: Option<Bound<PyAny>>, intercepts: Option<Vec<f64>>) -> PyResult<()> {
        self.in_turn(py, || {
            // Edits that are not finite are dropped, since this may be the call that mends them.
            let mut current = self.current(py).unwrap_or_else(|_| self.lock(py));
            let theta = current.model.theta();
            let coef = coef
                .as_ref()
                .map_or(Some(current.model.shown_coef()), |coef| floats(coef).map(<[f64]>::to_vec))
                .ok_or_else(unconverted)?;
            let intercepts = intercepts.unwrap_or_else(|| theta.intercepts());
            if (coef.len(), intercepts.len()) != (theta.outputs() * theta.columns(), theta.outputs()) {
                return Err(unconverted());
            }
            let theta = current.model.theta_showing(&coef, &intercepts);
            Arc::make_mut(&mut current.model).assign(theta);
            current.lent = None;
            Ok(())
        })
    }

    #[getter]
    fn columns(&self, py: Python) -> usize {
        self.lock(py).model.theta().columns()
    }

    /// The schema as it is now. While it is held, an update has to copy it.
    #[getter]
    fn schema(&self, py: Python) -> Option<Schema> {
        self.lock(py).model.schema.clone().map(Schema)
    }

    fn set_schema(&self, py: Python, schema: &Schema) -> PyResult<()> {
        self.update(py, None, |_| Effort::InPlace, |model, _| model.set_schema(schema.0.clone()))
    }

    /// Whether an array can go to `predict` and `learn` as it is.
    #[getter]
    fn takes_arrays(&self, py: Python) -> bool {
        self.lock(py).model.schema.as_ref().is_none_or(|schema| schema.takes_arrays())
    }

    #[getter]
    fn rows_seen(&self, py: Python) -> u64 {
        self.lock(py).model.tally.rows as u64
    }

    #[getter]
    fn online_loss(&self, py: Python) -> Option<f64> {
        self.lock(py).model.tally.online_loss()
    }

    #[getter]
    fn variance_power(&self, py: Python) -> f64 {
        if let Link::Log { power } = self.lock(py).model.loss.link() { power } else { 0.0 }
    }

    #[getter]
    fn quantile(&self, py: Python) -> Option<f64> {
        self.lock(py).model.loss.describe().quantile
    }

    #[getter]
    fn scale(&self, py: Python) -> Option<f64> {
        self.lock(py).model.loss.scale().filter(|scale| scale.is_finite())
    }

    #[getter]
    fn has_path(&self, py: Python) -> bool {
        self.lock(py).model.report.path.is_some()
    }

    /// The arrays of the path that "cv" chose on, by name.
    fn path<'py>(&self, py: Python<'py>) -> Option<HashMap<&'static str, Vector<'py>>> {
        let path = self.lock(py).model.report.path.clone()?;
        Some(path.arrays().into_iter().map(|(name, values)| (name, values.into_pyarray(py))).collect())
    }

    #[getter]
    fn l1<'py>(&self, py: Python<'py>) -> Vector<'py> {
        let l1 = self.lock(py).model.l1();
        l1.into_pyarray(py)
    }

    #[getter]
    fn l2<'py>(&self, py: Python<'py>) -> Vector<'py> {
        let l2 = self.lock(py).model.l2();
        l2.into_pyarray(py)
    }

    /// The half-life that is in use, infinite for none. `None` before any row is streamed with `"auto"`.
    #[getter]
    fn half_life(&self, py: Python) -> Option<f64> {
        self.lock(py).model.streamed_half_life()
    }

    /// Tells a model that has just been fitted each class's weight, before `class_weight`.
    fn set_class_totals(&self, py: Python, totals: Vec<f64>) {
        let mut current = self.lock(py);
        Arc::make_mut(&mut current.model).class_totals.iter_mut().zip(totals).for_each(|(own, total)| *own = total);
    }

    #[getter]
    fn loss_curve(&self, py: Python) -> Vec<f64> {
        self.lock(py).model.report.loss_curve.to_vec()
    }

    /// The gap, and whether it is within `tol`.
    #[getter]
    fn verdict(&self, py: Python) -> PyResult<Option<(f64, bool)>> {
        Ok(self.current(py)?.model.report.verdict)
    }

    #[getter]
    fn preconditioner(&self, py: Python) -> Option<&'static str> {
        self.lock(py).model.report.preconditioner
    }

    #[getter]
    fn separating_columns(&self, py: Python) -> Vec<usize> {
        self.lock(py).model.report.separating_columns.clone()
    }

    /// Plain values and arrays, all of one moment.
    fn export<'py>(&self, py: Python<'py>) -> PyResult<(Values, Vec<(String, Vector<'py>)>)> {
        let model = self.current(py)?.model.clone();
        let Saved { learner, columns, loss, loss_parameters, l2, verdict, arrays } =
            model::Model::clone(&model).save()?;
        let (loss_parameters, (gap, converged)) = (loss_parameters.into_iter().collect(), verdict.unzip());
        let arrays = arrays.into_iter().map(|(name, values)| (name, values.into_pyarray(py))).collect();
        let schema = model.schema.as_ref().map(|schema| schema.save());
        Ok((Values { learner, columns, loss, loss_parameters, l2, gap, converged, schema }, arrays))
    }

    #[staticmethod]
    fn restore(values: Values, arrays: Vec<(String, Bound<PyAny>)>) -> PyResult<Self> {
        let Values { learner, columns, loss, loss_parameters, l2, gap, converged, schema } = values;
        let arrays = arrays.iter().map(|(name, array)| Some((name.clone(), floats(array)?)));
        let arrays = arrays.collect::<Option<_>>().ok_or_else(unconverted)?;
        let (loss_parameters, verdict) = (loss_parameters.into_iter().collect(), gap.zip(converged));
        attached(|_| {
            let mut model =
                model::Model::restore(Saved { learner, columns, loss, loss_parameters, l2, verdict, arrays })?;
            schema.map(|schema| model.set_schema(table::Schema::restore(schema)?.into())).transpose()?;
            Ok(model.into())
        })
    }
}

/// The core's keys in the model file's header.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct Values {
    learner: String,
    columns: usize,
    loss: String,
    loss_parameters: BTreeMap<String, f64>,
    l2: Option<f64>,
    gap: Option<f64>,
    converged: Option<bool>,
    schema: Option<SavedSchema>,
}
