//! The `gdrs._core` module. It converts, releases the GIL, calls the core and maps errors; `_core.pyi` describes it.

#[cfg(target_os = "linux")]
mod allocator;
mod arrays;
mod arrow;
mod calls;
mod cells;
mod coded;
mod columns;
mod fit;
mod inference;
mod model;
mod read;
mod records;
mod schema;
mod settings;
mod tables;

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;

pyo3::import_exception!(gdrs._errors, DivergenceError);
pyo3::import_exception!(gdrs._errors, TooLargeError);

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::arrays::{is_block, is_floats, reads_in_place};
    #[pymodule_export]
    use super::arrow::{ArrowArray, read_arrow};
    #[pymodule_export]
    use super::columns::{Dictionary, code_numbers, code_text, read_objects, spell};
    #[pymodule_export]
    use super::fit::{Choice, add_answers, aged_weights, answer, fit_blocks, fit_on_workers, fit_rows};
    #[pymodule_export]
    use super::inference::{check_summary, intervals, summarise, table_intervals};
    #[pymodule_export]
    use super::read::read;
    #[pymodule_export]
    use super::records::{learn_record, predict_record};
    #[pymodule_export]
    use super::schema::{Schema, Survey};
    #[pymodule_export]
    use super::tables::{learn_table, predict_table};
    #[pymodule_export]
    use super::{model::Model, settings::Settings, settings::cores};

    #[pymodule_export]
    const MOST_LEVELS: usize = crate::table::MOST_LEVELS;
    #[pymodule_export]
    const LONGEST_LEVEL: usize = crate::table::LONGEST_LEVEL;
    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::BadCell { .. } | Error::BadTarget { .. } | Error::Invalid(_) => PyValueError::new_err(message),
            Error::TooLarge(_) => TooLargeError::new_err(message),
            Error::Diverged { safe_rate, loss_curve, .. } => DivergenceError::new_err((message, loss_curve, safe_rate)),
            Error::Caller(error) => error.downcast().map_or_else(|_| PyRuntimeError::new_err(message), |error| *error),
            Error::Abandoned => PyRuntimeError::new_err(message),
        }
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Caller(Box::new(error))
    }
}

/// Runs `work` with the GIL released, on a team that answers Ctrl-C.
fn detached<T: Send>(py: Python, threads: Option<usize>, work: impl FnOnce(&Team) -> Result<T> + Send) -> PyResult<T> {
    // An interpreter that is exiting cannot be asked.
    let check_signals = || Ok(Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))?);
    py.detach(|| without_panics(|| work(&Team::new(threads, &check_signals))))
}

/// Runs `work` that is over sooner than the GIL could be released and taken back.
fn attached<T>(work: impl FnOnce(&Team) -> Result<T>) -> PyResult<T> {
    without_panics(|| work(&Team::alone()))
}

/// PyO3 would raise a panic as a `BaseException`, which `except Exception` does not catch.
fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => Ok(outcome?),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(PyRuntimeError::new_err(format!("a bug in gdrs, please report it: {}", cause.unwrap_or("no message"))))
        }
    }
}
