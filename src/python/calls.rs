//! Runs the user's Python code from inside a call to the core.
//!
//! Before Python 3.14, a daemon thread that wants the GIL once the interpreter is exiting is ended by `pthread_exit`.
//! That unwinds its stack, and aborts the process when it meets a Rust frame. PyO3 parks the thread instead where it
//! takes the GIL itself, but Python code takes it back after any sleep, read or switch of threads. So whatever can run
//! such code, which includes dropping an object, goes through here.

use std::hint::black_box;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::thread;

use pyo3::exceptions::{PyRuntimeError, PyStopIteration};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::base::error::Result;

/// Like `Python::attach`, but leaves an exiting interpreter alone: its state may have been freed.
pub fn attach<T>(work: impl FnOnce(Python) -> Result<T>) -> Result<T> {
    Python::try_attach(work).unwrap_or_else(|| Err(PyRuntimeError::new_err("the interpreter is exiting").into()))
}

pub fn call<'py>(function: &Bound<'py, PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Held<'py>> {
    type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    type Unwinding = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    // SAFETY: the two ABIs differ only in allowing an unwind. The thread is attached, both objects are alive, and the
    // result is a new reference, or null with an exception set.
    unsafe {
        let call = mem::transmute::<Call, Unwinding>(ffi::PyObject_CallObject);
        let result = parking_on_exit(call, |call| call(function.as_ptr(), arguments.as_ptr()));
        Bound::from_owned_ptr_or_err(function.py(), result).map(|result| Held(ManuallyDrop::new(result)))
    }
}

/// The next item of a generator, or `None` at its end.
pub fn next<'py>(generator: &Bound<'py, PyAny>) -> PyResult<Option<Held<'py>>> {
    let py = generator.py();
    match call(&generator.getattr(pyo3::intern!(py, "__next__"))?, &PyTuple::empty(py)) {
        Err(error) if error.is_instance_of::<PyStopIteration>(py) => Ok(None),
        item => item.map(Some),
    }
}

/// A result of Python code. Dropping it may run more: a generator's `finally`, or the closing of a mapped file.
pub struct Held<'py>(ManuallyDrop<Bound<'py, PyAny>>);

impl<'py> Deref for Held<'py> {
    type Target = Bound<'py, PyAny>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        type Release = unsafe extern "C" fn(*mut PyObject);
        type Unwinding = unsafe extern "C-unwind" fn(*mut PyObject);
        // SAFETY: the ABIs are as in `call`. A `Bound` proves that the thread is attached, and owns this reference,
        // which `ManuallyDrop` keeps it from releasing again.
        unsafe {
            parking_on_exit(mem::transmute::<Release, Unwinding>(ffi::Py_DecRef), |release| release(self.as_ptr()));
        }
    }
}

/// Gives `function` to `run`. If that unwinds, the thread stops for good, as it does from Python 3.14 on.
#[inline(never)]
fn parking_on_exit<F, R>(function: F, run: impl FnOnce(F) -> R) -> R {
    struct Park;
    impl Drop for Park {
        fn drop(&mut self) {
            loop {
                thread::park();
            }
        }
    }
    let park = Park;
    // Hidden from the compiler, which has been told that the function never unwinds, and would leave out `park`.
    let result = run(black_box(function));
    mem::forget(park);
    result
}
