//! An approximation `P` of the Hessian that is cheap to invert.
//!
//! Stepping along `P^-1 g` in place of the gradient `g` makes units, offsets and correlations irrelevant, and
//! `g' P^-1 g / 2` says how far the optimum still is.

mod basis;
mod by_columns;
mod by_rows;
mod linear_map;
mod plan;
mod survey;
mod whiten;

pub use basis::{Basis, NEGLIGIBLE};
pub use by_columns::centred_gram;
pub use by_rows::KeptRows;
pub use plan::{LARGE_BATCH, MOST_VALUES_FOR_CLASSES, NARROW, Plan, builds, is_narrow};
pub use survey::{Survey, means_and_variances};

use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::linalg::Mat;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail, Moments, Trial};
use basis::Span;
use whiten::Whitening;

/// For one output. The intercept is eliminated first, which is what centring the columns does.
pub struct Preconditioner {
    /// The mean curvature of the loss, which is the intercept's entry in the Hessian.
    pub mass: f64,
    /// Column means weighted by curvature, as offsets from the objective's centre.
    pub mean: Vec<f64>,
    /// The diagonal of the data's part of the Hessian, and one over the root of the whole diagonal. Both are zero for a
    /// constant column.
    pub diagonal: Vec<f64>,
    pub scale: Vec<f64>,
    /// `None` if only the diagonal is known.
    pub basis: Option<Basis>,
    /// The lower triangle of the data's part of the Hessian, where L1 or a later `partial_fit` will need it.
    pub gram: Option<Mat<f64>>,
    /// What `partial_fit` gets in its place, if the rows are fewer than the columns.
    pub rows: Option<KeptRows>,
}

impl Preconditioner {
    /// From the moments of `output`, or of all outputs pooled, at `trial`. `None` if `request` was too rough.
    pub fn new(
        objective: &Objective,
        survey: &Survey,
        request: &Curvature,
        trial: &dyn Fn() -> Trial,
        output: Option<usize>,
        moments: &Moments,
    ) -> Result<Option<Self>> {
        let (columns, weight) = (objective.shape.columns, objective.shape.weight);
        let mass = (moments.mass / weight).max(f64::MIN_POSITIVE);
        let (mean, mut diagonal) = means_and_variances(moments, columns, objective.fit_intercept);
        let mut scale = vec![0.0; columns];
        for j in 0..columns {
            // The subtraction in a variance leaves it unknown below this.
            diagonal[j] =
                if survey.variance[j] > 0.0 { mass * diagonal[j].max(1e-14 * mean[j] * mean[j]) } else { 0.0 };
            let whole = diagonal[j] + objective.penalty.l2(j);
            scale[j] = if survey.variance[j] > 0.0 && whole > 1e-300 { whole.sqrt().recip() } else { 0.0 };
        }
        let (mut basis, mut gram, mut rows) = (None, None, None);
        if request.detail != Detail::Diagonal {
            // The least-norm solution must not depend on where the curvature was measured.
            let variance: Vec<f64> = survey.variance.iter().map(|variance| mass * variance).collect();
            let measured = Measured { objective, request, trial, output, moments, mean: &mean, variance: &variance };
            if request.detail == Detail::RowSpace {
                (basis, rows) = measured.basis_of_rows().map(|(basis, rows)| (Some(basis), rows))?;
            } else {
                basis = measured.basis_of_columns()?;
                if basis.is_none() {
                    return Ok(None);
                }
                gram = (columns <= NARROW || objective.penalty.l1 > 0.0).then(|| centred_gram(moments, &mean, weight));
            }
        }
        Ok(Some(Self { mass, mean, diagonal, scale, basis, gram, rows }))
    }

    /// The coefficients' part of `gradient`, once the intercept is free to follow them.
    pub fn centred(&self, gradient: &Theta, output: usize) -> Vec<f64> {
        let mut centred = gradient.coef(output).to_vec();
        simd::add_scaled(&mut centred, -gradient.intercept(output), &self.mean);
        centred
    }

    /// Writes `P^-1 gradient` to one output of `out`.
    pub fn solve(&self, gradient: &Theta, output: usize, out: &mut Theta) {
        let mut coef = self.centred(gradient, output);
        match &self.basis {
            Some(basis) => {
                let outside = basis.outside_rows(&coef);
                coef = basis.step(basis.whiten(&coef));
                if let Some((step, _)) = outside {
                    simd::add_scaled(&mut coef, 1.0, &step);
                }
            }
            None => coef.iter_mut().zip(&self.scale).for_each(|(value, scale)| *value = *value * scale * scale),
        }
        self.complete(&coef, gradient, output, out);
    }

    /// Writes `coef` to `out`, with the intercept that goes with it in a solve for `gradient`.
    pub fn complete(&self, coef: &[f64], gradient: &Theta, output: usize, out: &mut Theta) {
        out.coef_mut(output).copy_from_slice(coef);
        *out.intercept_mut(output) = gradient.intercept(output) / self.mass - simd::dot(&self.mean, coef);
    }
}

/// One output's curvature at `theta`, as a pass measured it.
struct Measured<'a> {
    objective: &'a Objective<'a>,
    request: &'a Curvature,
    trial: &'a dyn Fn() -> Trial,
    output: Option<usize>,
    moments: &'a Moments,
    mean: &'a [f64],
    /// The diagonal to standardise by. Zero for a constant column.
    variance: &'a [f64],
}

impl Measured<'_> {
    fn basis(&self, scale: Vec<f64>, span: Span, whitening: Whitening) -> Basis {
        Basis::new(scale, span, whitening, self.objective.penalty.largest_l2() > 0.0)
    }

    fn scale(&self, ridge_factor: f64) -> Vec<f64> {
        let scale_of = |(j, &variance): (usize, &f64)| {
            if variance > 0.0 { (variance + ridge_factor * self.objective.penalty.l2(j)).sqrt().recip() } else { 0.0 }
        };
        self.variance.iter().enumerate().map(scale_of).collect()
    }
}
