//! Linear maps, each kept in the form in which it was found. Multiplying them out would cost more than all their uses.

use std::sync::Arc;

use crate::linalg::cholesky::{self, Diagonal, solve_backward, solve_forward};
use crate::linalg::{self, Mat};

#[derive(Clone)]
pub enum LinearMap {
    /// Puts a vector's values at `places` among `size` zeros.
    Spread {
        places: Vec<usize>,
        size: usize,
    },
    Matrix(Arc<Mat<f64>>),
    /// `L^-T` and `L^-1`, of a lower triangle.
    Backward(Arc<Mat<f64>>),
    Forward(Arc<Mat<f64>>),
}

impl LinearMap {
    pub fn times(&self, mut vector: Vec<f64>) -> Vec<f64> {
        match self {
            Self::Spread { places, size } => {
                let mut spread = vec![0.0; *size];
                places.iter().zip(vector).for_each(|(&j, value)| spread[j] = value);
                return spread;
            }
            Self::Matrix(matrix) => return linalg::times(Mat::as_ref(matrix), &vector),
            Self::Backward(lower) => solve_backward(Mat::as_ref(lower), Diagonal::Stored, &mut vector),
            Self::Forward(lower) => solve_forward(Mat::as_ref(lower), Diagonal::Stored, &mut vector),
        }
        vector
    }

    pub fn transposed_times(&self, mut vector: Vec<f64>) -> Vec<f64> {
        match self {
            Self::Spread { places, .. } => return places.iter().map(|&j| vector[j]).collect(),
            Self::Matrix(matrix) => return linalg::times(matrix.transpose(), &vector),
            Self::Backward(lower) => solve_forward(Mat::as_ref(lower), Diagonal::Stored, &mut vector),
            Self::Forward(lower) => solve_backward(Mat::as_ref(lower), Diagonal::Stored, &mut vector),
        }
        vector
    }

    pub fn times_matrix(&self, mut right: Mat<f64>) -> Mat<f64> {
        match self {
            Self::Spread { places, size } => {
                let mut spread = Mat::zeros(*size, right.ncols());
                for l in 0..right.ncols() {
                    let out = spread.col_as_slice_mut(l);
                    places.iter().zip(right.col_as_slice(l)).for_each(|(&j, &value)| out[j] = value);
                }
                return spread;
            }
            Self::Matrix(matrix) => return &**matrix * right,
            Self::Backward(lower) => lower.transpose().solve_upper_triangular_in_place(right.as_mut()),
            Self::Forward(lower) => lower.solve_lower_triangular_in_place(right.as_mut()),
        }
        right
    }

    pub fn to_matrix(&self) -> Mat<f64> {
        match self {
            Self::Spread { places, .. } => self.times_matrix(Mat::identity(places.len(), places.len())),
            Self::Matrix(matrix) => Mat::clone(matrix),
            Self::Backward(lower) => cholesky::inverse_transposed(Mat::as_ref(lower)),
            Self::Forward(lower) => cholesky::inverse_transposed(Mat::as_ref(lower)).transpose().to_owned(),
        }
    }

    /// The length of the vectors that it takes.
    pub fn inputs(&self) -> usize {
        match self {
            Self::Spread { places, .. } => places.len(),
            Self::Matrix(matrix) | Self::Backward(matrix) | Self::Forward(matrix) => matrix.ncols(),
        }
    }
}
