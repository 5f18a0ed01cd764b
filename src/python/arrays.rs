//! Borrows NumPy's memory. Whatever cannot be read in place gives `None`, and the Python layer converts it.

use std::borrow::Cow;
use std::ffi::c_char;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::coded::CodedParts;
use crate::base::error::Result;
use crate::data::{Block, Codes, Csr, Dense, Indices, Matrix, Storage, Values};

/// An array in this machine's byte order. Subclasses such as masked arrays mean more than their memory says.
#[derive(Clone, Copy)]
struct Array<'a> {
    data: *const c_char,
    is_aligned: bool,
    kind: u8,
    item_size: usize,
    shape: &'a [usize],
    strides: &'a [isize],
}

impl<'a> Array<'a> {
    fn of(object: &'a Bound<PyAny>) -> Option<Self> {
        let array = object.cast::<PyUntypedArray>().ok()?;
        let dtype = array.dtype();
        let is_plain = object.get_type().is(object.py().get_type::<PyUntypedArray>());
        if !(is_plain && dtype.is_native_byteorder() != Some(false)) {
            return None;
        }
        // SAFETY: `array` is a live NumPy array, so its header can be read.
        let data = unsafe { (*array.as_array_ptr()).fields.data };
        Some(Self {
            data,
            is_aligned: array.is_aligned(),
            kind: dtype.kind(),
            item_size: dtype.itemsize(),
            shape: array.shape(),
            strides: array.strides(),
        })
    }

    /// The step along `axis` in items, if it is a forward one. An axis of one item can have any step: `usual`.
    fn step(self, axis: usize, usual: usize) -> Option<usize> {
        let bytes =
            usize::try_from(self.strides[axis]).ok().filter(|bytes| self.item_size > 0 && bytes % self.item_size == 0);
        if self.shape[axis] <= 1 || self.shape.contains(&0) { Some(usual) } else { Some(bytes? / self.item_size) }
    }

    /// `len` items from `start`, which must lie between the array's first item and its last.
    fn values(self, start: usize, len: usize) -> Option<Values<'a>> {
        fn slice<'a, T>(data: *const c_char, start: usize, len: usize) -> &'a [T] {
            // SAFETY: `T` has the items' size, and the array is aligned for it. The callers take `start` and `len` from
            // its shape and forward strides, so the items lie in one allocation, which lives as long as the array is
            // borrowed. Another Python thread could write to it meanwhile, as with any NumPy routine that releases the
            // GIL; that changes values, and no value is used as an index without a check.
            if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data.cast::<T>().add(start), len) } }
        }
        Some(match (self.kind, self.item_size) {
            (b'f', 8) if !self.is_aligned => Values::Unaligned(slice(self.data, start, len)),
            _ if !self.is_aligned => return None,
            (b'f', 8) => Values::F64(slice(self.data, start, len)),
            (b'f', 4) => Values::F32(slice(self.data, start, len)),
            (b'i', 8) => Values::I64(slice(self.data, start, len)),
            (b'i', 4) => Values::I32(slice(self.data, start, len)),
            (b'u', 1) => Values::U8(slice(self.data, start, len)),
            (b'b', 1) => Values::Flags(slice(self.data, start, len)),
            _ => return None,
        })
    }

    fn vector(self) -> Option<Values<'a>> {
        (self.shape.len() == 1 && self.step(0, 1)? == 1).then(|| self.values(0, self.shape[0]))?
    }

    fn indices(self) -> Option<Indices<'a>> {
        match self.vector()? {
            Values::I32(indices) => Some(Indices::I32(indices)),
            Values::I64(indices) => Some(Indices::I64(indices)),
            _ => None,
        }
    }

    fn codes(self) -> Option<Codes<'a>> {
        let is_integers = matches!(self.kind, b'i' | b'u') && self.shape.len() == 1 && self.step(0, 1)? == 1;
        let as_bytes = || Self { kind: b'u', item_size: 1, ..self }.values(0, self.shape[0] * self.item_size);
        match (is_integers.then(as_bytes)??, self.item_size) {
            (Values::U8([]), _) => Some(Codes::U32(&[])),
            (Values::U8(bytes), 1) => Some(Codes::U8(bytes)),
            (Values::U8(bytes), 2) => bytemuck::try_cast_slice(bytes).ok().map(Codes::U16),
            (Values::U8(bytes), 4) => bytemuck::try_cast_slice(bytes).ok().map(Codes::U32),
            _ => None,
        }
    }

    fn dense(self) -> Option<(usize, usize, Storage<'a>)> {
        let &[rows, columns] = self.shape else { return None };
        let (down, across) = (self.step(0, columns)?, self.step(1, 1)?);
        let dense = if across == 1 && down >= columns {
            Dense::Rows {
                values: self.values(0, rows.checked_sub(1).map_or(0, |last| last * down + columns))?,
                stride: down,
            }
        } else if down == 1 && across >= rows {
            Dense::Columns((0..columns).map(|j| self.values(j * across, rows)).collect::<Option<_>>()?)
        } else {
            return None;
        };
        Some((rows, columns, Storage::Dense(dense)))
    }
}

/// Whether a 1-D or 2-D array can be read as it is.
#[pyfunction]
pub fn reads_in_place(array: &Bound<PyAny>) -> bool {
    Array::of(array).is_some_and(|array| array.vector().is_some() || array.dense().is_some())
}

#[pyfunction]
pub fn is_floats(array: &Bound<PyAny>) -> bool {
    floats(array).is_some()
}

/// Whether `x` and `y` need neither converting nor an error message.
#[pyfunction]
pub fn is_block<'py>(x: Bound<'py, PyAny>, y: Bound<'py, PyAny>) -> bool {
    is_floats(&y) && with_block(&(x, y, None), |block| block.is_ok()) == Some(true)
}

/// `x` is a 2-D array, or one of the tuples `Columns(arrays, shape)`, `Csr(data, indices, indptr, shape)` and `Coded`.
pub fn matrix<'a>(x: &'a Bound<PyAny>, parts: &'a Parts) -> Option<Result<Matrix<'a>>> {
    let (rows, columns, storage) = match parts {
        Parts::Whole => Array::of(x)?.dense()?,
        Parts::Coded(coded) => coded.borrow()?,
        Parts::Columns(arrays, (rows, columns)) => (
            *rows,
            *columns,
            Storage::Dense(Dense::Columns(
                arrays.iter().map(|array| Array::of(array)?.vector()).collect::<Option<_>>()?,
            )),
        ),
        Parts::Csr(data, indices, indptr, (rows, columns)) => {
            let (values, indices, indptr) =
                (Array::of(data)?.vector()?, Array::of(indices)?.indices()?, Array::of(indptr)?.indices()?);
            (*rows, *columns, Storage::Sparse(Csr { values, indices, indptr }))
        }
    };
    Some(Matrix::new(rows, columns, storage))
}

/// Keeps the arrays inside a tuple alive while they are borrowed.
pub enum Parts<'py> {
    Whole,
    Coded(CodedParts<'py>),
    Columns(Vec<Bound<'py, PyAny>>, (usize, usize)),
    Csr(Bound<'py, PyAny>, Bound<'py, PyAny>, Bound<'py, PyAny>, (usize, usize)),
}

impl<'py> Parts<'py> {
    pub fn of(x: &Bound<'py, PyAny>) -> Self {
        if !x.is_instance_of::<PyTuple>() {
            return Self::Whole;
        }
        if x.get_item(0).is_ok_and(|first| first.is_instance_of::<PyList>()) {
            let columns = x.extract().map(|(arrays, shape)| Self::Columns(arrays, shape));
            return columns.or_else(|_: PyErr| x.extract().map(Self::Coded)).unwrap_or(Self::Whole);
        }
        x.extract().map_or(Self::Whole, |(data, indices, indptr, shape)| Self::Csr(data, indices, indptr, shape))
    }
}

pub fn vector<'a>(object: &'a Bound<PyAny>) -> Option<Values<'a>> {
    Array::of(object)?.vector()
}

pub fn codes<'a>(object: &'a Bound<PyAny>) -> Option<Codes<'a>> {
    Array::of(object)?.codes()
}

pub fn floats<'a>(object: &'a Bound<PyAny>) -> Option<&'a [f64]> {
    if let Values::F64(values) = Array::of(object)?.vector()? { Some(values) } else { None }
}

/// `(X, y, weights)`.
pub type Rows<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>);

/// Calls `visit` with the rows, unless they cannot be read in place.
pub fn with_block<T>((x, y, weights): &Rows, visit: impl FnOnce(Result<Block>) -> T) -> Option<T> {
    let weights = weights.as_ref().map_or(Some(None), |weights| floats(weights).map(Some))?;
    let (y, parts) = (Targets::of(y)?, Parts::of(x));
    Some(match matrix(x, &parts)? {
        Ok(x) => visit(Block::new(&x, &y.first, weights).map(|block| block.with_targets(y.all.as_ref()))),
        Err(error) => visit(Err(error)),
    })
}

/// `y`: a vector, or an array of two columns or more.
pub struct Targets<'a> {
    pub first: Cow<'a, [f64]>,
    pub all: Option<Matrix<'a>>,
}

impl<'a> Targets<'a> {
    pub fn of(y: &'a Bound<PyAny>) -> Option<Self> {
        if let Some(only) = floats(y) {
            return Some(Self { first: only.into(), all: None });
        }
        let all = matrix(y, &Parts::Whole)?.ok().filter(|all| all.columns() > 1)?;
        Some(Self { first: all.copy_column(0).ok()?.into(), all: Some(all) })
    }
}

pub fn unconverted() -> PyErr {
    PyTypeError::new_err("the arrays were not converted to a form that can be read in place")
}
