//! A part of a model's state under the name that the model file gives it.

use crate::base::theta::Theta;

/// Rows of `width` values that lie `stride` apart. Fields with one name are joined in order.
pub struct Field<'a> {
    pub name: &'static str,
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

    pub fn scalar(name: &'static str, value: &'a mut f64) -> Self {
        Self::new(name, std::slice::from_mut(value))
    }

    pub fn records<T: bytemuck::Pod>(name: &'static str, records: &'a mut [T]) -> Self {
        Self::new(name, bytemuck::cast_slice_mut(records))
    }

    pub fn theta(name: &'static str, theta: &'a mut Theta) -> Self {
        let (width, stride) = (theta.columns() + 1, theta.padded(0).len());
        Self::padded(name, theta.values_mut(), width, stride)
    }

    pub fn rows(self) -> impl Iterator<Item = &'a mut [f64]> {
        self.values.chunks_exact_mut(self.stride).map(move |row| &mut row[..self.width])
    }
}
