//! The lower triangle of a symmetric matrix, column after column.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::simd;

#[derive(Clone, Serialize, Deserialize)]
pub struct Triangle {
    size: usize,
    values: Vec<f64>,
}

impl Triangle {
    pub fn zeros(size: usize) -> Self {
        Self { size, values: vec![0.0; size * (size + 1) / 2] }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn span(&self, j: usize) -> Range<usize> {
        let start = j * (2 * self.size + 1 - j) / 2;
        start..start + self.size - j
    }

    /// Column `j`, from the diagonal down.
    #[inline(always)]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.values[self.span(j)]
    }

    #[inline(always)]
    pub fn column_mut(&mut self, j: usize) -> &mut [f64] {
        let span = self.span(j);
        &mut self.values[span]
    }

    pub fn columns_mut(&mut self) -> Vec<&mut [f64]> {
        let mut rest = &mut self.values[..];
        (0..self.size).map(|j| rest.split_off_mut(..self.size - j).expect("the columns fill the values")).collect()
    }

    pub fn add(&mut self, other: &Self) {
        simd::add_scaled(&mut self.values, 1.0, &other.values);
    }
}
