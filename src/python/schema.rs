//! A schema for Python: built from surveys before a fit, and then only read.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;

use super::arrays::{floats, unconverted};
use super::columns::{Dictionary, TableParts, kind_named};
use super::{attached, detached};
use crate::data::check_weights;
use crate::table::{self, Feature, Gaps, Kind, Origin, SavedSchema};

pub fn gaps(learns_gaps: bool) -> Gaps {
    if learns_gaps { Gaps::Learn } else { Gaps::Refuse }
}

#[pyclass(frozen, module = "gdrs._core")]
pub struct Survey(pub table::Survey);

#[pymethods]
impl Survey {
    #[new]
    fn new(table: &Bound<PyAny>, weights: Option<Bound<PyAny>>, threads: Option<usize>) -> PyResult<Self> {
        let (py, parts) = (table.py(), TableParts::of(table)?);
        let table = parts.borrow()?;
        let weights = weights.as_ref().map(|weights| floats(weights).filter(|weights| weights.len() == table.rows));
        let weights = weights.map(|weights| weights.ok_or_else(unconverted)).transpose()?;
        weights.map_or(Ok(()), check_weights)?;
        detached(py, threads, |team| table::Survey::of(&table, weights, team)).map(Self)
    }

    /// For each column, the rows that have a level.
    #[getter]
    fn rows_with_level(&self) -> Vec<usize> {
        self.0.columns.iter().map(|found| found.rows_with_level).collect()
    }

    #[getter]
    fn has_bad_number(&self) -> bool {
        self.0.has_bad_number()
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        let advice = "a worker's message is unreadable: install the same version of gdrs on every machine";
        postcard::from_bytes(bytes).map(Self).map_err(|_| PyValueError::new_err(advice))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        let bytes = postcard::to_stdvec(&this.get().0).expect("plain data always serialises");
        Ok((this.get_type().getattr("from_bytes")?, (bytes,)))
    }
}

#[pyclass(module = "gdrs._core")]
pub struct Schema(pub Arc<table::Schema>);

impl Schema {
    fn feature(&self, name: &str) -> Option<&Feature> {
        self.0.find(name, 0).map(|place| &self.0.features()[place])
    }
}

#[pymethods]
impl Schema {
    #[new]
    fn new(saved: SavedSchema) -> PyResult<Self> {
        attached(|_| table::Schema::restore(saved)).map(|schema| Self(Arc::new(schema)))
    }

    #[staticmethod]
    fn of_numbers(names: Vec<PyBackedStr>, kinds: Option<Vec<PyBackedStr>>, origin: &str) -> PyResult<Self> {
        let kinds: Vec<Kind> = kinds.iter().flatten().map(|kind| kind_named(kind)).collect::<PyResult<_>>()?;
        let origin = Origin::named(origin).ok_or_else(unconverted)?;
        let kinds = kinds.into_iter().chain(std::iter::repeat(Kind::Number));
        Ok(Self(Arc::new(table::Schema::of_numbers(names.iter().map(|name| &**name).zip(kinds), origin))))
    }

    fn save(&self) -> SavedSchema {
        self.0.save()
    }

    fn __getnewargs__(&self) -> (SavedSchema,) {
        (self.save(),)
    }

    fn absorb(&mut self, survey: &Survey) -> PyResult<()> {
        attached(|_| Arc::make_mut(&mut self.0).absorb(&survey.0, |_, _| Ok(())))
    }

    /// As a stream's would be after these rows.
    fn grown(&self, survey: &Survey) -> PyResult<Self> {
        let mut grown = Self(self.0.clone());
        grown.absorb(survey).map(|()| grown)
    }

    fn arrange(&mut self) {
        Arc::make_mut(&mut self.0).arrange();
    }

    fn __len__(&self) -> usize {
        self.0.features().len()
    }

    fn __contains__(&self, name: &str) -> bool {
        self.0.find(name, 0).is_some()
    }

    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }

    #[getter]
    fn origin(&self) -> &'static str {
        self.0.origin.name()
    }

    #[getter]
    fn is_plain(&self) -> bool {
        self.0.is_plain()
    }

    fn names(&self) -> Vec<&str> {
        self.0.features().iter().map(|feature| &*feature.name).collect()
    }

    fn coef_names(&self) -> Vec<String> {
        self.0.names()
    }

    /// The model's column at each place of `coef_`, unless that is its own.
    fn order<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArray1<u32>>> {
        self.0.order().map(|order| PyArray1::from_slice(py, order))
    }

    /// `None` if it is no feature, or has held only gaps.
    fn kind(&self, name: &str) -> Option<&'static str> {
        self.feature(name)?.kind.map(Kind::name)
    }

    fn has_only_markers(&self, name: &str) -> bool {
        self.feature(name).is_some_and(Feature::has_only_markers)
    }

    /// A dictionary of numbers, with the leading zeros that the category's levels have. `None` if there are none.
    fn padded(&self, name: &str, dictionary: &Dictionary) -> Option<Dictionary> {
        let feature = self.feature(name).filter(|feature| dictionary.are_numbers && feature.has_padded_levels())?;
        let pad = |level: &Arc<str>| feature.level_of_number(level).map_or(level, |(_, known)| known).clone();
        Some(dictionary.spelled.0.iter().map(|level| level.as_ref().map(&pad)).collect())
    }

    /// The number of a category's levels, and about `most` of them, evenly spaced, with their weights. Markers of a
    /// gap are left out of those.
    fn sample(&self, name: &str, most: usize) -> (usize, Vec<(&str, f64)>) {
        self.feature(name).map_or((0, vec![]), |feature| {
            let levels = feature.weighted_levels();
            let count = levels.len();
            let levels = levels.filter(|(level, _)| !table::is_marker(level));
            (count, levels.step_by(count.div_ceil(most.max(1)).max(1)).collect())
        })
    }

    /// Raises an error for the first number that cannot be used.
    fn check(&self, table: &Bound<PyAny>, learns_gaps: bool) -> PyResult<()> {
        let parts = TableParts::of(table)?;
        let table = parts.borrow()?;
        attached(|_| self.0.check(&table, gaps(learns_gaps)))
    }

    /// For a fit. Gives the arrays of a CSR matrix, or the parts of a `Coded` with positions in place of its columns.
    fn encode<'py>(&self, table: &Bound<'py, PyAny>, learns_gaps: bool) -> PyResult<Bound<'py, PyTuple>> {
        let (py, parts) = (table.py(), TableParts::of(table)?);
        let table = parts.borrow()?;
        let encoded = attached(|_| self.0.encode_arranged(&table, gaps(learns_gaps)))?;
        if let Some((values, indices, starts)) = encoded.sparse {
            return (values.into_pyarray(py), indices.into_pyarray(py), starts.into_pyarray(py)).into_pyobject(py);
        }
        let is_plain = encoded.is_plain();
        let numbers: Vec<_> =
            encoded.numbers.iter().map(|(at, each)| (*at, each.column, each.fill, each.gap)).collect();
        let categories: Vec<_> =
            encoded.categories.into_iter().map(|(at, codes, map)| (codes.map(|_| at), map.into_pyarray(py))).collect();
        let ranges: Vec<_> = encoded.ranges.iter().map(|range| (range.start, range.end)).collect();
        (numbers, categories, ranges, is_plain).into_pyobject(py)
    }
}
