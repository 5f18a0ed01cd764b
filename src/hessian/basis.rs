//! Coordinates in which the Hessian is about the identity.

use std::sync::OnceLock;

use super::linear_map::LinearMap;
use super::whiten::Whitening;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::linalg::{self, Mat};

/// A penalty this many times smaller than a column's variance is rounding.
pub const NEGLIGIBLE: f64 = 1e20;
/// A part of a vector with less than this share of its squared length is left over from rounding.
const TRACE: f64 = 1e-6;

/// `P^-1 = B B'` plus [`Basis::outside_rows`], in the user's units, for `B = diag(scale) * span * whitening`.
pub struct Basis {
    /// What each column was multiplied by. Zero for a constant one.
    scale: Vec<f64>,
    span: Span,
    whitening: Whitening,
    has_ridge: bool,
    multiplied_out: OnceLock<Mat<f64>>,
}

/// The scaled directions that steps can take, as a product of maps whose columns are orthonormal.
#[derive(Clone)]
pub struct Span {
    pub maps: Vec<LinearMap>,
    /// Whether these are only the directions that the rows have, and not all columns that vary.
    pub of_rows: bool,
}

impl Span {
    fn times(&self, vector: Vec<f64>) -> Vec<f64> {
        self.maps.iter().rfold(vector, |vector, map| map.times(vector))
    }

    fn transposed_times(&self, vector: Vec<f64>) -> Vec<f64> {
        self.maps.iter().fold(vector, |vector, map| map.transposed_times(vector))
    }

    pub fn times_matrix(&self, matrix: Mat<f64>) -> Mat<f64> {
        self.maps.iter().rfold(matrix, |matrix, map| map.times_matrix(matrix))
    }
}

impl Basis {
    pub(super) fn new(scale: Vec<f64>, span: Span, whitening: Whitening, has_ridge: bool) -> Self {
        Self { scale, span, whitening, has_ridge, multiplied_out: OnceLock::new() }
    }

    fn scaled(&self, vector: &[f64]) -> Vec<f64> {
        vector.iter().zip(&self.scale).map(|(value, scale)| value * scale).collect()
    }

    /// `B' gradient`.
    pub fn whiten(&self, gradient: &[f64]) -> Vec<f64> {
        self.whitening.basis.transposed_times(self.span.transposed_times(self.scaled(gradient)))
    }

    /// `B whitened`.
    pub fn step(&self, whitened: Vec<f64>) -> Vec<f64> {
        self.scaled(&self.span.times(self.whitening.basis.times(whitened)))
    }

    /// How many columns `B` has.
    pub fn rank(&self) -> usize {
        self.whitening.basis.inputs()
    }

    /// `B` itself, for whitening many rows.
    pub fn matrix(&self, team: &Team) -> Result<&Mat<f64>> {
        if let Some(matrix) = self.multiplied_out.get() {
            return Ok(matrix);
        }
        let (span, basis) = (self.span.clone(), self.whitening.basis.clone());
        let work = self.scale.len() as f64 * (self.rank() as f64).powi(2) / 8.0;
        let mut matrix = team.uninterruptible(work, move || span.times_matrix(basis.to_matrix()))?;
        linalg::scale_rows(&mut matrix, &self.scale);
        Ok(self.multiplied_out.get_or_init(|| matrix))
    }

    /// Whether `B` is a square that is zero below its diagonal.
    pub fn is_triangular(&self) -> bool {
        !self.span.of_rows && matches!(self.whitening.basis, LinearMap::Backward(_)) && self.rank() == self.scale.len()
    }

    pub fn is_full_rank(&self) -> bool {
        !self.span.of_rows && self.whitening.null.ncols() == 0
    }

    /// About the least curvature of the scaled columns in any direction that steps take.
    pub fn weakest_curvature(&self) -> f64 {
        self.whitening.weakest
    }

    /// Whether each column has a part in a direction that steps leave out, though the rows span it. Empty if there is none.
    pub fn left_out(&self) -> Vec<bool> {
        if self.whitening.null.ncols() == 0 {
            return vec![];
        }
        let null = self.span.times_matrix(self.whitening.null.clone());
        null.row_iter().map(|parts| parts.squared_norm_l2() > TRACE).collect()
    }

    /// What a step would gain along the best of the directions that were left out as too faint.
    pub fn faint_gain(&self, gradient: &[f64]) -> f64 {
        let slopes =
            linalg::times(self.whitening.faint.transpose(), &self.span.transposed_times(self.scaled(gradient)));
        slopes.iter().fold(0.0, |most, slope| (0.5 * slope * slope).max(most))
    }

    pub fn has_faint(&self) -> bool {
        self.whitening.faint.ncols() > 0
    }

    pub fn is_of_rows(&self) -> bool {
        self.span.of_rows
    }

    /// Newton's step in the directions that no row has, where only the ridge penalty curves, and what it would gain.
    pub fn outside_rows(&self, gradient: &[f64]) -> Option<(Vec<f64>, f64)> {
        const MOST_ROUNDS: usize = 6;
        let mut rest = (self.span.of_rows && self.has_ridge).then(|| self.scaled(gradient))?;
        // Each subtraction leaves rounding along the rows, where a step this long would be wild.
        for _ in 0..MOST_ROUNDS {
            let along = self.span.times(self.span.transposed_times(rest.clone()));
            simd::add_scaled(&mut rest, -1.0, &along);
            if simd::dot(&along, &along) <= TRACE * simd::dot(&rest, &rest) {
                break;
            }
        }
        let step = rest.iter().zip(&self.scale).map(|(value, scale)| NEGLIGIBLE * value * scale).collect();
        Some((step, 0.5 * NEGLIGIBLE * simd::dot(&rest, &rest)))
    }

    /// Removes the part of a starting point that no step could change later.
    pub fn confine(&self, theta: &mut Theta, output: usize) {
        let (coef, null) = (theta.coef_mut(output), self.whitening.null.as_ref());
        let unscaled = coef.iter().zip(&self.scale).map(|(w, &scale)| if scale > 0.0 { w / scale } else { 0.0 });
        let mut within = self.span.transposed_times(unscaled.collect());
        let along_null = linalg::times(null, &linalg::times(null.transpose(), &within));
        simd::add_scaled(&mut within, -1.0, &along_null);
        coef.copy_from_slice(&self.scaled(&self.span.times(within)));
    }
}
