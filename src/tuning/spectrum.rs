//! Ridge regression at any strength, from one eigendecomposition of the Gram matrix on the penalty's scale.

use faer::Side;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd;
use crate::linalg::{self, Mat};
use crate::problem::penalty::Penalty;

pub struct Spectrum {
    /// One over each column's scale, or zero if the column is constant.
    per_scale: Vec<f64>,
    /// The scaled Gram matrix, in full, and the scaled `X' y`.
    gram: Mat<f64>,
    xy: Vec<f64>,
    vectors: Mat<f64>,
    values: Vec<f64>,
    /// `xy` in the eigenvectors.
    loadings: Vec<f64>,
}

impl Spectrum {
    /// Every column that varies has a scale above zero.
    pub fn new(lower: &Mat<f64>, xy: &[f64], scales: &[f64], team: &Team) -> Result<Self> {
        let size = scales.len();
        let per_scale = Vec::from_iter((0..size).map(|j| if lower[(j, j)] > 0.0 { scales[j].recip() } else { 0.0 }));
        let mut gram = Mat::from_fn(size, size, |i, j| lower[(i, j)] * per_scale[i] * per_scale[j]);
        linalg::mirror(&mut gram);
        let (values, vectors) = eigen(gram.clone(), team)?;
        let xy = Vec::from_iter(xy.iter().zip(&per_scale).map(|(xy, per_scale)| xy * per_scale));
        let loadings = linalg::times(vectors.transpose(), &xy);
        Ok(Self { per_scale, gram, xy, vectors, values, loadings })
    }

    /// The coefficients and their gap. `gap_of` takes how far they lower the objective from zero's, and a Newton step's gain.
    pub fn solve(&self, penalty: &Penalty, gap_of: impl Fn(f64, f64) -> f64, tol: f64) -> (Vec<f64>, f64) {
        /// The eigenvectors are exact only beside the largest eigenvalue, so a weak ridge may need further steps.
        const MOST_STEPS: usize = 4;
        let strength = ridge_strength(penalty, &self.per_scale);
        let divided = |slopes: &[f64]| Vec::from_iter(slopes.iter().zip(&self.values).map(|(g, e)| g / (e + strength)));
        let (mut scaled, mut step, mut gap) = (vec![0.0; self.xy.len()], divided(&self.loadings), f64::INFINITY);
        for _ in 0..MOST_STEPS {
            simd::add_scaled(&mut scaled, 1.0, &linalg::times(self.vectors.as_ref(), &step));
            let mut downhill = self.xy.clone();
            simd::add_scaled(&mut downhill, -1.0, &linalg::times(self.gram.as_ref(), &scaled));
            simd::add_scaled(&mut downhill, -strength, &scaled);
            let lowered = 0.5 * (simd::dot(&scaled, &self.xy) + simd::dot(&scaled, &downhill));
            // The ridge alone bounds the gain, and mostly well enough.
            gap = gap_of(lowered, 0.5 * simd::dot(&downhill, &downhill) / strength);
            if gap > tol {
                let slopes = linalg::times(self.vectors.transpose(), &downhill);
                step = divided(&slopes);
                gap = gap_of(lowered, 0.5 * simd::dot(&slopes, &step));
            }
            if gap <= tol {
                break;
            }
        }
        (scaled.iter().zip(&self.per_scale).map(|(value, per_scale)| value * per_scale).collect(), gap)
    }
}

/// The rising eigenvalues and the eigenvectors of a Gram matrix, from its `lower` triangle.
pub fn eigen(lower: Mat<f64>, team: &Team) -> Result<(Vec<f64>, Mat<f64>)> {
    let found = team.uninterruptible((lower.nrows() as f64).powi(3), move || lower.self_adjoint_eigen(Side::Lower))?;
    let found =
        found.map_err(|_| Error::Invalid("the columns differ too much in size for \"cv\": rescale X".into()))?;
    Ok((found.S().column_vector().iter().map(|value| value.max(0.0)).collect(), found.U().to_owned()))
}

/// The ridge that all the columns have once they are multiplied by `per_scale`.
pub fn ridge_strength(penalty: &Penalty, per_scale: &[f64]) -> f64 {
    per_scale.iter().position(|&factor| factor > 0.0).map_or(1.0, |j| penalty.l2(j) * per_scale[j] * per_scale[j])
}
