//! The tuple `Coded(numbers, categories, ranges, shape)`: a table whose columns a schema has numbered.

use pyo3::prelude::*;

use super::arrays::{codes, vector};
use crate::data::{Categorical, Coded, Codes, Numeric, Storage};

type Object<'py> = Bound<'py, PyAny>;

#[derive(FromPyObject)]
pub struct CodedParts<'py>(
    Vec<(Object<'py>, u32, Option<f64>, Option<u32>)>,
    Vec<(Object<'py>, Object<'py>)>,
    Vec<(usize, usize)>,
    (usize, usize),
);

impl CodedParts<'_> {
    /// The rows, the columns and the storage.
    pub fn borrow(&self) -> Option<(usize, usize, Storage<'_>)> {
        let Self(numbers, categories, ranges, (rows, columns)) = self;
        let numbers = numbers
            .iter()
            .map(|&(ref values, column, fill, gap)| Some(Numeric { values: vector(values)?, column, fill, gap }));
        let categories = categories.iter().map(|(own, map)| match codes(map)? {
            Codes::U32(map) => Some(Categorical { codes: codes(own)?, map }),
            _ => None,
        });
        let coded = Coded {
            numbers: numbers.collect::<Option<_>>()?,
            categories: categories.collect::<Option<_>>()?,
            ranges: ranges.iter().map(|&(start, end)| start..end).collect(),
        };
        Some((*rows, *columns, Storage::Coded(coded)))
    }
}
