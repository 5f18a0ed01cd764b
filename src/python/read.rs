//! The text reader, for the command. `gdrs.cli` is its one caller.

use pyo3::prelude::*;

pyo3::create_exception!(gdrs, LineError, pyo3::exceptions::PyValueError, "A cause, and its line in the chunk.");

#[pymodule]
pub mod read {
    use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::LineError;
    use crate::python::without_panics;
    use crate::read::batch::{self, Plan, Taken, Use};
    use crate::read::delimited::{self, Cursor, Separator};
    use crate::read::format::{Format, Markers, Reading};
    use crate::read::number::Notation;
    use crate::read::{Fault, json_lines, libsvm, utf8, write};

    #[pymodule_export]
    const MOST_SPELLINGS: usize = batch::MOST_SPELLINGS;

    type Array<T> = Py<PyArray1<T>>;

    impl From<Fault> for PyErr {
        fn from(fault: Fault) -> Self {
            LineError::new_err((fault.cause.to_string(), fault.line))
        }
    }

    /// `gdrs.cli.cells.Format`.
    #[derive(FromPyObject)]
    struct GivenFormat {
        form: String,
        pattern: String,
        decimal: char,
        grouped: bool,
        unit: String,
    }

    impl TryFrom<GivenFormat> for Format {
        type Error = PyErr;

        fn try_from(GivenFormat { form, pattern, decimal, grouped, unit }: GivenFormat) -> PyResult<Self> {
            Ok(match &*form {
                "number" => Self::Number(Notation { decimal: decimal as u8, grouped, unit }),
                "boolean" => Self::Boolean,
                "date" => Self::Date(pattern),
                "time" => Self::Time,
                "duration" => Self::Duration,
                _ => return Err(PyValueError::new_err(format!("no format is called {form:?}"))),
            })
        }
    }

    fn separator(text: String) -> Separator {
        if text.is_empty() { Separator::Spaces } else { Separator::Exactly(text) }
    }

    enum Syntax {
        Delimited(Separator),
        JsonLines(Vec<String>),
        Libsvm,
    }

    #[pyclass(frozen)]
    struct Parser {
        syntax: Syntax,
        plan: Plan,
    }

    #[pyclass(frozen, get_all)]
    struct Parsed {
        bytes: usize,
        line_count: usize,
        lines: Array<u32>,
        empty_rows: Array<u32>,
        numbers: Array<f64>,
        oddities: Vec<Vec<(bool, String, usize, usize)>>,
        codes: Array<i32>,
        spellings: Py<PyAny>,
        last_label: String,
        other_keys: Vec<String>,
        sparse: Option<Py<PyAny>>,
    }

    #[pymethods]
    impl Parser {
        /// `layout` is a separator, the keys of JSON Lines, or `None` for LIBSVM.
        #[new]
        fn new(layout: &Bound<PyAny>, uses: Vec<Bound<PyAny>>, markers: Vec<String>) -> PyResult<Self> {
            let syntax = match layout.extract::<Option<String>>() {
                Ok(text) => text.map_or(Syntax::Libsvm, |text| Syntax::Delimited(separator(text))),
                Err(_) => Syntax::JsonLines(layout.extract()?),
            };
            let mut plan = Plan::new(Markers::new(markers));
            for usage in uses {
                match usage.extract::<&str>() {
                    Ok("skip") => plan.uses.push(Use::Skip),
                    Ok("spare") => plan.uses.push(Use::Spare),
                    Ok("text") => plan.push_text(),
                    _ => plan.push_quantity(usage.extract::<GivenFormat>()?.try_into()?),
                }
            }
            Ok(Self { syntax, plan })
        }

        fn parse(&self, py: Python, chunk: PyReadonlyArray1<u8>, most_rows: usize) -> PyResult<Parsed> {
            let chunk = chunk.as_slice()?;
            let (mut last_label, mut other_keys, mut sparse) = (String::new(), vec![], None);
            let mut parse = || -> Result<(batch::Batch, Taken), Fault> {
                let text = utf8(chunk)?;
                let mut batch = batch::Batch::new(&self.plan, text, most_rows);
                let taken;
                match &self.syntax {
                    Syntax::Delimited(separator) => {
                        let mut cursor = Cursor::new(text, separator);
                        last_label = cursor.fill(&mut batch)?.into();
                        taken = cursor.taken();
                    }
                    Syntax::JsonLines(names) => (taken, other_keys) = json_lines::fill(text, names, &mut batch)?,
                    Syntax::Libsvm => taken = libsvm::fill(text, &mut batch, sparse.insert(Default::default()))?,
                }
                batch.pack();
                Ok((batch, taken))
            };
            let (batch, taken) = py.detach(|| without_panics(|| Ok(parse())))??;
            let spellings = batch.coders.iter().map(|coder| coder.texts().map(String::from_utf8_lossy).collect());
            let oddities = batch.oddities.into_iter().map(|column| {
                column.into_iter().map(|oddity| (oddity.is_gap, oddity.cell, oddity.count, oddity.first_row)).collect()
            });
            let sparse = sparse.map(|rows: libsvm::Sparse| {
                let arrays =
                    (rows.values.into_pyarray(py), rows.indices.into_pyarray(py), rows.starts.into_pyarray(py));
                arrays.into_pyobject(py).map(|arrays| arrays.into_any().unbind())
            });
            Ok(Parsed {
                bytes: taken.bytes,
                line_count: taken.lines,
                lines: batch.lines.into_pyarray(py).unbind(),
                empty_rows: batch.empty_rows.into_pyarray(py).unbind(),
                numbers: batch.numbers.into_pyarray(py).unbind(),
                oddities: oddities.collect(),
                codes: batch.codes.into_pyarray(py).unbind(),
                spellings: spellings.collect::<Vec<Vec<_>>>().into_pyobject(py)?.unbind(),
                last_label,
                other_keys,
                sparse: sparse.transpose()?,
            })
        }
    }

    #[pyfunction]
    fn default_threads() -> usize {
        crate::base::parallel::default_threads()
    }

    #[pyfunction]
    fn whole_rows(py: Python, chunk: PyReadonlyArray1<u8>, between_cells: Option<String>) -> PyResult<usize> {
        let (chunk, separator) = (chunk.as_slice()?, between_cells.map(separator));
        Ok(py.detach(|| delimited::whole_rows(chunk, separator.as_ref())))
    }

    /// The first rows as text, each with the bytes and the lines up to its end. A row wider than `most_cells` is cut
    /// short, and is the last.
    #[pyfunction]
    fn first_rows(
        chunk: PyReadonlyArray1<u8>,
        between_cells: String,
        most_rows: usize,
        most_cells: usize,
    ) -> PyResult<Vec<(Vec<String>, usize, usize)>> {
        let (text, separator) = (utf8(chunk.as_slice()?)?, separator(between_cells));
        let (mut cursor, mut rows, mut cells) = (Cursor::new(text, &separator), vec![], 0);
        while rows.len() < most_rows
            && cells < most_cells
            && let Some(row) = cursor.row(most_cells)?
        {
            cells += row.len();
            let Taken { bytes, lines } = cursor.taken();
            rows.push((row.iter().map(|cell| cell.trim().into()).collect(), bytes, lines));
        }
        Ok(rows)
    }

    #[pyfunction]
    fn json_keys(chunk: PyReadonlyArray1<u8>, most_keys: usize) -> PyResult<Vec<String>> {
        Ok(json_lines::keys(utf8(chunk.as_slice()?)?, most_keys)?)
    }

    /// Each cell's value: NaN for a gap, and infinity if it cannot be read.
    #[pyfunction]
    fn values(py: Python, cells: Vec<String>, format: GivenFormat, markers: Vec<String>) -> PyResult<Array<f64>> {
        let (format, markers) = (Format::try_from(format)?, Markers::new(markers));
        let value = |cell: &String| match format.read(cell, &markers) {
            Reading::Value(value) => value,
            Reading::Gap => f64::NAN,
            Reading::Unreadable => f64::INFINITY,
        };
        Ok(PyArray1::from_iter(py, cells.iter().map(value)).unbind())
    }

    #[pyfunction]
    fn lines(
        rows: usize,
        labels: Option<(Vec<String>, PyReadonlyArray1<i32>)>,
        numbers: PyReadonlyArray1<f64>,
        between_cells: char,
    ) -> PyResult<Vec<u8>> {
        let labels: Option<Vec<&str>> = labels.as_ref().map(|(names, codes)| {
            codes.as_array().iter().map(|&code| names.get(code as usize).map_or("", String::as_str)).collect()
        });
        let numbers = numbers.as_slice()?;
        without_panics(|| Ok(write::lines(rows, labels.as_deref(), numbers, between_cells as u8)))
    }
}
