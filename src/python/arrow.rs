//! Borrows the memory of an Arrow stream, as the C data interface lays it out:
//! <https://arrow.apache.org/docs/format/CDataInterface.html>. The producer is trusted to keep that contract.
//!
//! This only finds the buffers. `gdrs._arrow` knows what the formats mean.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;

use numpy::PyArray1;
use numpy::ndarray::ArrayView1;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::table::{Coder, NULL};

#[repr(C)]
struct RawSchema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const c_char,
    flags: i64,
    n_children: i64,
    children: *const *const RawSchema,
    dictionary: *const RawSchema,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

#[repr(C)]
struct RawArray {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const u8,
    children: *const *const RawArray,
    dictionary: *const RawArray,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

#[repr(C)]
struct RawStream {
    get_schema: unsafe extern "C" fn(*mut Self, *mut RawSchema) -> c_int,
    get_next: unsafe extern "C" fn(*mut Self, *mut RawArray) -> c_int,
    get_last_error: unsafe extern "C" fn(*mut Self) -> *const c_char,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

macro_rules! released_on_drop {
    ($($raw:ty),*) => {$(
        impl Drop for $raw {
            fn drop(&mut self) {
                if let Some(release) = self.release {
                    // SAFETY: the consumer of a live structure calls its `release` once. Children are never owned.
                    unsafe { release(self) }
                }
            }
        }
        // SAFETY: the interface ties no structure to a thread.
        unsafe impl Send for $raw {}
    )*};
}
released_on_drop!(RawSchema, RawArray, RawStream);
// SAFETY: an exported array is immutable.
unsafe impl Sync for RawArray {}

/// # Safety
/// `start` points at `len` items that outlive `'a`, unless it is null or there are none.
unsafe fn items<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if start.is_null() || len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// The bits of each item of a format's second buffer, for the formats that gdrs reads.
fn item_bits(format: &str) -> Option<usize> {
    Some(match format {
        "b" => 1,
        "c" | "C" => 8,
        "s" | "S" | "e" => 16,
        "i" | "I" | "f" | "u" | "tdD" | "tts" | "ttm" => 32,
        "l" | "L" | "g" | "U" | "tdm" | "ttu" | "ttn" => 64,
        "vu" | "tin" => 128,
        _ if format.starts_with("ts") || format.starts_with("tD") => 64,
        _ => format.strip_prefix("d:")?.split(',').nth(2).map_or(Some(128), |bits| bits.parse().ok())?,
    })
}

/// One chunk of one column.
#[pyclass(frozen, module = "gdrs._core")]
pub struct ArrowArray {
    #[pyo3(get)]
    format: String,
    #[pyo3(get)]
    pub length: usize,
    /// The items to skip in the first two buffers.
    #[pyo3(get)]
    offset: usize,
    #[pyo3(get)]
    dictionary: Option<Py<ArrowArray>>,
    /// The validity, which is empty if nothing is null, the items, and any text. They live as long as `_owner`.
    buffers: Vec<&'static [u8]>,
    _owner: Arc<RawArray>,
}

impl ArrowArray {
    /// # Safety
    /// `array` has the type `schema`, and is a live part of `owner`, of which `rows` are wanted; or it is zeroed.
    unsafe fn new(
        py: Python,
        schema: &RawSchema,
        array: &RawArray,
        rows: (i64, i64),
        owner: &Arc<RawArray>,
    ) -> PyResult<Self> {
        let (offset, length) = ((array.offset + rows.0) as usize, rows.1 as usize);
        // SAFETY: the interface gives each buffer's size, from the format and from the buffers before it.
        unsafe {
            let (format, mut buffers) = (string(schema.format), vec![&[][..]; 2]);
            let starts = items(array.buffers, array.n_buffers as usize);
            if let (Some(bits), [validity, values, text @ ..], 1..) = (item_bits(&format), starts, length) {
                let (end, has_offsets) = (offset + length, matches!(format.as_str(), "u" | "U"));
                buffers[0] = items(*validity, if array.null_count == 0 { 0 } else { end.div_ceil(8) });
                buffers[1] = items(*values, ((end + usize::from(has_offsets)) * bits).div_ceil(8));
                if has_offsets {
                    buffers.push(items(text[0], integer(buffers[1], bits / 8, end)));
                } else if let [text @ .., sizes] = text {
                    let sizes = items(*sizes, 8 * text.len());
                    buffers.extend(text.iter().enumerate().map(|(i, &text)| items(text, integer(sizes, 8, i))));
                }
            }
            let dictionary = schema.dictionary.as_ref().map(|schema| {
                let values = array.dictionary.as_ref().unwrap_or(array);
                Py::new(py, Self::new(py, schema, values, (0, values.length), owner)?)
            });
            Ok(Self { format, length, offset, dictionary: dictionary.transpose()?, buffers, _owner: owner.clone() })
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.format.as_str(), "u" | "U" | "vu")
    }

    /// Writes the codes of the texts from row `first` on.
    pub fn code_rows(&self, coder: &mut Coder, first: usize, codes: &mut [u32]) {
        let (validity, items, text) = (self.buffers[0], self.buffers[1], &self.buffers[2..]);
        let rows = (self.offset + first..).zip(codes);
        // A null's other bytes may be anything.
        let is_null = |row: usize| validity.get(row / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 0);
        macro_rules! code_each {
            ($row:ident => $code:expr) => {
                rows.for_each(|($row, out)| *out = if is_null($row) { NULL } else { $code })
            };
        }
        match self.format.as_str() {
            "u" => code_each!(row => coder.code_within(text[0], integer(items, 4, row)..integer(items, 4, row + 1))),
            "U" => code_each!(row => coder.code_within(text[0], integer(items, 8, row)..integer(items, 8, row + 1))),
            _ => code_each!(row => code_view(coder, &items.as_chunks().0[row], text)),
        }
    }
}

/// A view is a length, and then either the text itself or its first bytes, its buffer and its start.
#[inline(always)]
fn code_view(coder: &mut Coder, view: &[u8; 16], buffers: &[&[u8]]) -> u32 {
    const LONGEST_INLINE: usize = 12;
    match integer(view, 4, 0) {
        len @ ..=LONGEST_INLINE => coder.code_short(u128::from_le_bytes(*view) >> 32, len),
        len => coder.code(&buffers[integer(view, 4, 2)][integer(view, 4, 3)..][..len]),
    }
}

/// The integer at `position` among those of `size` bytes. Buffers need not be aligned.
#[inline(always)]
fn integer(buffer: &[u8], size: usize, position: usize) -> usize {
    if size == 4 {
        u32::from_ne_bytes(buffer.as_chunks().0[position]) as usize
    } else {
        u64::from_ne_bytes(buffer.as_chunks().0[position]) as usize
    }
}

#[pymethods]
impl ArrowArray {
    /// The bytes of the validity (0) or of the items (1), in place.
    fn buffer<'py>(this: &Bound<'py, Self>, number: bool) -> Bound<'py, PyArray1<u8>> {
        let view = ArrayView1::from(this.get().buffers[usize::from(number)]);
        // SAFETY: the array keeps `this` alive, and so the memory, which never moves. gdrs does not write to it.
        unsafe { PyArray1::borrow_from_array(&view, this.clone().into_any()) }
    }
}

impl RawStream {
    /// Calls one of its functions without the GIL, which the producer's own threads may need.
    fn fetch<T: Send>(&mut self, py: Python, get: unsafe extern "C" fn(*mut Self, *mut T) -> c_int) -> PyResult<T> {
        // SAFETY: the stream is live. `T` is one of the raw structures, for which all zeros means released.
        py.detach(|| unsafe {
            let mut out: T = std::mem::zeroed();
            match get(self, &mut out) {
                0 => Ok(out),
                _ => {
                    Err(PyValueError::new_err(format!("X could not be read: {}", string((self.get_last_error)(self)))))
                }
            }
        })
    }
}

/// Each column's name and chunks, of which there is at least one. Unless `is_table`, the stream is one column.
#[pyfunction]
pub fn read_arrow(capsule: &Bound<PyCapsule>, is_table: bool) -> PyResult<Vec<(String, Vec<ArrowArray>)>> {
    let (py, mut stream) = (capsule.py(), capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast::<RawStream>());
    // SAFETY: a capsule of this name holds a stream, which it releases itself. Nothing else has the capsule.
    let stream = unsafe { stream.as_mut() };
    if stream.release.is_none() {
        return Err(PyValueError::new_err("X is an Arrow stream that has been read already"));
    }
    let (schema, mut batches) = (stream.fetch(py, stream.get_schema)?, vec![]);
    loop {
        let batch = stream.fetch(py, stream.get_next)?;
        py.check_signals()?;
        if batch.release.is_none() {
            break;
        }
        batches.extend((batch.length > 0).then(|| Arc::new(batch)));
    }
    // SAFETY: the schema and the batches are live and of one type, and a table's have a child for each column.
    unsafe {
        if is_table && (string(schema.format) != "+s" || batches.iter().any(|batch| batch.null_count > 0)) {
            return Err(PyTypeError::new_err("X is an Arrow stream, but not of a table's rows"));
        }
        let whole = [&raw const schema];
        let fields = if is_table { items(schema.children, schema.n_children as usize) } else { &whole };
        let empty = Arc::new(std::mem::zeroed::<RawArray>());
        let column = |(j, &field): (usize, &*const RawSchema)| {
            let chunk = |batch: &Arc<RawArray>| match is_table {
                true => ArrowArray::new(py, &*field, &**batch.children.add(j), (batch.offset, batch.length), batch),
                false => ArrowArray::new(py, &*field, batch, (0, batch.length), batch),
            };
            let mut chunks: Vec<ArrowArray> = batches.iter().map(chunk).collect::<PyResult<_>>()?;
            if chunks.is_empty() {
                chunks.push(ArrowArray::new(py, &*field, &empty, (0, 0), &empty)?);
            }
            Ok((string((*field).name), chunks))
        };
        fields.iter().enumerate().map(column).collect()
    }
}
