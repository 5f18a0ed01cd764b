//! The parameters of a linear model, and any vector of their shape: a gradient, a step.

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result, has_room};
use crate::base::simd::{self, Buffer};

/// For each output, its coefficients, then its intercept, then zeros up to a whole number of SIMD vectors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Theta {
    outputs: usize,
    columns: usize,
    stride: usize,
    values: Buffer,
}

impl Theta {
    pub fn zeros(outputs: usize, columns: usize) -> Self {
        let stride = simd::padded(columns + 1);
        Self { outputs, columns, stride, values: simd::zeros(outputs * stride) }
    }

    /// `coef` holds one row of coefficients for each intercept.
    pub fn new(coef: &[f64], intercepts: &[f64]) -> Self {
        let columns = coef.len() / intercepts.len();
        let mut theta = Self::zeros(intercepts.len(), columns);
        for (k, &intercept) in intercepts.iter().enumerate() {
            theta.coef_mut(k).copy_from_slice(&coef[k * columns..][..columns]);
            *theta.intercept_mut(k) = intercept;
        }
        theta
    }

    /// One output's parameters alone.
    pub fn output(&self, output: usize) -> Self {
        Self::new(self.coef(output), &[self.intercept(output)])
    }

    pub fn zeros_like(&self) -> Self {
        Self::zeros(self.outputs(), self.columns)
    }

    /// Drops columns or appends zero ones, in amortised constant time for each. That leaves room after each output, so
    /// arithmetic with another `Theta` needs [`Self::without_room`].
    pub fn resize(&mut self, columns: usize) {
        if columns >= self.stride {
            let mut roomier = Self { columns: self.columns, ..Self::zeros(self.outputs, columns + columns / 2) };
            (0..self.outputs).for_each(|k| roomier.padded_mut(k)[..self.stride].copy_from_slice(self.padded(k)));
            *self = roomier;
        }
        for k in 0..self.outputs {
            let (intercept, changed) = (self.intercept(k), self.columns.min(columns)..=self.columns.max(columns));
            self.padded_mut(k)[changed].fill(0.0);
            self.padded_mut(k)[columns] = intercept;
        }
        self.columns = columns;
    }

    pub fn without_room(&self) -> Self {
        let mut copy = self.zeros_like();
        let stride = copy.stride;
        (0..self.outputs).for_each(|k| copy.padded_mut(k).copy_from_slice(&self.padded(k)[..stride]));
        copy
    }

    /// One output's margin for a row of `(column, value)` pairs.
    #[inline(always)]
    pub fn margin_of(&self, row: &[(u32, f64)], output: usize) -> f64 {
        let coef = self.coef(output);
        row.iter().map(|&(column, value)| coef[column as usize] * value).sum::<f64>() + self.intercept(output)
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// One output's coefficients with what follows them, for kernels that read whole vectors.
    #[inline(always)]
    pub fn padded(&self, output: usize) -> &[f64] {
        &self.values[output * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn padded_mut(&mut self, output: usize) -> &mut [f64] {
        &mut self.values[output * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn coef(&self, output: usize) -> &[f64] {
        &self.padded(output)[..self.columns]
    }

    #[inline(always)]
    pub fn coef_mut(&mut self, output: usize) -> &mut [f64] {
        let columns = self.columns;
        &mut self.padded_mut(output)[..columns]
    }

    #[inline(always)]
    pub fn intercept(&self, output: usize) -> f64 {
        self.values[output * self.stride + self.columns]
    }

    #[inline(always)]
    pub fn intercept_mut(&mut self, output: usize) -> &mut f64 {
        &mut self.values[output * self.stride + self.columns]
    }

    /// Every output's coefficients, one output after another.
    pub fn all_coef(&self) -> Vec<f64> {
        (0..self.outputs()).map(|k| self.coef(k)).collect::<Vec<_>>().concat()
    }

    pub fn intercepts(&self) -> Vec<f64> {
        (0..self.outputs()).map(|k| self.intercept(k)).collect()
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }

    pub fn is_finite(&self) -> bool {
        self.values.iter().fold(true, |finite, value| finite & value.is_finite())
    }

    pub fn dot(&self, other: &Self) -> f64 {
        simd::dot(&self.values, &other.values)
    }

    pub fn add_scaled(&mut self, factor: f64, other: &Self) {
        simd::add_scaled(&mut self.values, factor, &other.values);
    }

    /// `self + factor * other`.
    pub fn plus(&self, factor: f64, other: &Self) -> Self {
        let mut sum = self.clone();
        sum.add_scaled(factor, other);
        sum
    }

    pub fn scale(&mut self, factor: f64) {
        self.values.iter_mut().for_each(|value| *value *= factor);
    }
}

/// Refuses a model whose vectors cannot fit. `vectors` is how many of its size the caller will hold.
pub fn check_model_size(outputs: usize, columns: usize, vectors: f64) -> Result<()> {
    const MOST_COEFFICIENTS: f64 = (1 << 28) as f64;
    let coefficients = outputs as f64 * columns as f64;
    let size = format!("a model of {outputs} x {columns} coefficients");
    if coefficients > MOST_COEFFICIENTS {
        return Err(Error::TooLarge(format!("{size} is past the limit of {MOST_COEFFICIENTS}")));
    }
    if !has_room(vectors * coefficients) {
        let gigabytes = vectors * coefficients * 8e-9;
        return Err(Error::TooLarge(format!("{size} needs about {gigabytes:.1} GB of memory, which is not available")));
    }
    Ok(())
}
