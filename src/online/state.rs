//! A model as named arrays of `f64`, for the model file and for pickle. `docs/model-file.md` describes each, and a
//! change here is a change of that format.

use super::{Learner, Model};
use crate::base::error::{Error, Result};
use crate::base::theta::Theta;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Textbook,
    Newton,
    Adaptive,
}

/// Rows of `width` values that lie `stride` apart. Fields with one name are joined in order.
pub struct Field<'a> {
    name: &'static str,
    values: &'a mut [f64],
    width: usize,
    stride: usize,
}

impl<'a> Field<'a> {
    pub fn new(name: &'static str, values: &'a mut [f64]) -> Self {
        let width = values.len().max(1);
        Self::padded(name, values, width, width)
    }

    pub fn padded(name: &'static str, values: &'a mut [f64], width: usize, stride: usize) -> Self {
        Self { name, values, width, stride }
    }

    pub fn records<T: bytemuck::Pod>(name: &'static str, records: &'a mut [T]) -> Self {
        Self::new(name, bytemuck::cast_slice_mut(records))
    }

    pub fn theta(name: &'static str, theta: &'a mut Theta) -> Self {
        let (width, stride) = (theta.columns() + 1, theta.padded(0).len());
        Self::padded(name, theta.values_mut(), width, stride)
    }

    fn rows(self) -> impl Iterator<Item = &'a mut [f64]> {
        self.values.chunks_exact_mut(self.stride).map(move |row| &mut row[..self.width])
    }
}

impl Model {
    pub fn kind(&self) -> Kind {
        match self.learner {
            Learner::Textbook(_) => Kind::Textbook,
            Learner::Newton(_) => Kind::Newton,
            Learner::Adaptive(_) => Kind::Adaptive,
        }
    }

    fn fields(&mut self) -> Vec<Field<'_>> {
        let mut fields = match &mut self.learner {
            Learner::Textbook(theta) => vec![Field::theta("theta", theta)],
            Learner::Newton(newton) => newton.fields(),
            Learner::Adaptive(adaptive) => adaptive.fields(),
        };
        fields.push(Field::records("tally", std::slice::from_mut(&mut self.tally)));
        fields.push(Field::records("nonzeros", &mut self.nonzeros));
        fields
    }

    pub fn into_arrays(mut self) -> Vec<(&'static str, Vec<f64>)> {
        let mut arrays: Vec<(&str, Vec<f64>)> = vec![];
        for field in self.fields() {
            let place = arrays.iter().position(|(name, _)| *name == field.name).unwrap_or_else(|| {
                arrays.push((field.name, vec![]));
                arrays.len() - 1
            });
            field.rows().for_each(|row| arrays[place].1.extend_from_slice(row));
        }
        arrays
    }

    /// Fills a blank model of the right kind and shape.
    pub fn restore(&mut self, mut arrays: Vec<(&str, &[f64])>) -> Result<()> {
        let misfit = |name: &str| Error::Invalid(format!("the array {name:?} does not fit the model"));
        for field in self.fields() {
            let name = field.name;
            let (_, values) = arrays.iter_mut().find(|(own, _)| *own == name).ok_or_else(|| misfit(name))?;
            for row in field.rows() {
                let next = values.split_off(..row.len()).filter(|next| next.iter().all(|value| value.is_finite()));
                row.copy_from_slice(next.ok_or_else(|| misfit(name))?);
            }
        }
        arrays.iter().find(|(_, left)| !left.is_empty()).map_or(Ok(()), |(name, _)| Err(misfit(name)))
    }
}
