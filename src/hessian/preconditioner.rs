//! One output's part of the preconditioner: its [`Quadratic`] plus the penalty, factorised.

use std::sync::Arc;

use super::basis::{Basis, Span};
use super::by_levels::ByLevels;
use super::cutoff::Resolution;
use super::whiten::Whitening;
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::cost::NARROW;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail, Quadratic, Trial};

/// The subtraction in a variance leaves it unknown below this share of the squared mean.
const CANCELLATION: f64 = 1e-14;
/// A column is standardised by its variance over all rows, unless that is this many times its present curvature. Then it came
/// from a few rows that no longer count, and the column would pass for collinear.
const FADED: f64 = 1e6;
/// A smaller curvature cannot be inverted in `f64`.
const LEAST_CURVATURE: f64 = 1e-300;

/// For one output. The intercept is eliminated first, which is what centring the columns does.
pub struct Preconditioner {
    /// The mean curvature of the loss, which is the intercept's entry in the Hessian.
    pub mass: f64,
    /// Column means weighted by curvature, as offsets from the objective's centre.
    pub mean: Vec<f64>,
    /// The diagonal of the data's part of the Hessian, and one over the root of the whole diagonal. Both are zero for a
    /// constant column, and the latter for one whose coefficient is held.
    pub diagonal: Vec<f64>,
    pub scale: Vec<f64>,
    /// At most one of these. With neither, only the diagonal is known.
    pub basis: Option<Basis>,
    pub by_levels: Option<ByLevels>,
    /// What it was built from, where proximal steps or a later `partial_fit` will need its matrix.
    pub quadratic: Option<Arc<Quadratic>>,
}

impl Preconditioner {
    /// From the curvature of `output`, or of all outputs pooled, at `trial`. `None` if `request` was too rough.
    pub fn new(
        objective: &Objective,
        (request, resolution): (&Curvature, Resolution),
        trial: &Trial,
        output: Option<usize>,
        quadratic: Quadratic,
    ) -> Result<Option<Self>> {
        let (data, problem, columns) = (objective.data, &objective.problem, objective.data.shape.columns);
        let mass = (quadratic.mass / data.shape.weight).max(f64::MIN_POSITIVE);
        let (mean, mut diagonal) = quadratic.means_and_variances(problem.fit_intercept);
        let mut scale = vec![0.0; columns];
        for j in 0..columns {
            let varies = data.variance[j] > 0.0;
            diagonal[j] = if varies { mass * diagonal[j].max(CANCELLATION * mean[j] * mean[j]) } else { 0.0 };
            let whole = diagonal[j] + problem.penalty.l2(j);
            scale[j] = if varies && whole > LEAST_CURVATURE && problem.penalty.held(j).is_none() {
                whole.sqrt().recip()
            } else {
                0.0
            };
        }
        if request.detail == Detail::Diagonal {
            return Ok(Some(Self { mass, mean, diagonal, scale, basis: None, by_levels: None, quadratic: None }));
        }
        // The least-norm solution must not depend on where the curvature was measured.
        let standard = |j: usize| {
            if scale[j] > 0.0 { (mass * data.variance[j]).min(FADED * diagonal[j]).max(LEAST_CURVATURE) } else { 0.0 }
        };
        let variance: Vec<f64> = (0..columns).map(standard).collect();
        let measured = Measured {
            objective,
            request,
            resolution,
            trial,
            output,
            quadratic: &quadratic,
            mean: &mean,
            diagonal: &diagonal,
            variance: &variance,
        };
        if let Some(sums) = &quadratic.crosstabs {
            let by_levels = Some(measured.by_levels(sums)?);
            return Ok(Some(Self { mass, mean, diagonal, scale, basis: None, by_levels, quadratic: None }));
        }
        let (has_kinks, rank) =
            (problem.penalty.has_kinks(), data.shape.counted_rows - usize::from(problem.fit_intercept));
        if has_kinks && rank < columns && request.is_exact() {
            // Kinks act in the directions that the rows lack, so a basis would neither steer nor bound the gap.
            let quadratic = Some(Arc::new(quadratic));
            return Ok(Some(Self { mass, mean, diagonal, scale, basis: None, by_levels: None, quadratic }));
        }
        let basis = match request.detail {
            Detail::RowSpace => Some(measured.basis_of_rows()?),
            _ => measured.basis_of_columns()?,
        };
        let quadratic = (columns <= NARROW || has_kinks).then(|| Arc::new(quadratic));
        Ok(basis.is_some().then_some(Self { mass, mean, diagonal, scale, basis, by_levels: None, quadratic }))
    }

    /// The coefficients' part of `gradient`, once the intercept is free to follow them.
    pub fn centred(&self, gradient: &Theta, output: usize) -> Vec<f64> {
        let mut centred = gradient.coef(output).to_vec();
        simd::add_scaled(&mut centred, -gradient.intercept(output), &self.mean);
        centred
    }

    /// `g' P^-1 g / 2` for centred `slopes`, given what the diagonal alone makes of them.
    pub fn gain(&self, slopes: &[f64], by_diagonal: f64) -> f64 {
        // No direction curves more than all columns together, whatever was left out. Faint ones are judged apart.
        let least = || if self.faint_gain(slopes).is_some() { 0.0 } else { by_diagonal / slopes.len() as f64 };
        match (&self.basis, &self.by_levels) {
            (_, Some(by_levels)) => (0.5 * simd::dot(&by_levels.solve(slopes), slopes)).max(least()),
            (Some(basis), _) => {
                let whitened = basis.whiten(slopes);
                (0.5 * simd::dot(&whitened, &whitened)).max(least())
                    + basis.outside_rows(slopes).map_or(0.0, |(_, gain)| gain)
            }
            (None, None) => by_diagonal,
        }
    }

    /// The same along the best direction that is left out as too faint, if there is any.
    pub fn faint_gain(&self, slopes: &[f64]) -> Option<f64> {
        let of_basis = self.basis.as_ref().filter(|basis| basis.has_faint()).map(|basis| basis.faint_gain(slopes));
        of_basis.or_else(|| self.by_levels.as_ref()?.faint_gain(slopes))
    }

    /// Writes `P^-1 gradient` to one output of `out`.
    pub fn solve(&self, gradient: &Theta, output: usize, out: &mut Theta) {
        let mut coef = self.centred(gradient, output);
        match (&self.basis, &self.by_levels) {
            (_, Some(by_levels)) => coef = by_levels.solve(&coef),
            (Some(basis), _) => {
                let outside = basis.outside_rows(&coef);
                coef = basis.step(basis.whiten(&coef));
                if let Some((step, _)) = outside {
                    simd::add_scaled(&mut coef, 1.0, &step);
                }
            }
            (None, None) => coef.iter_mut().zip(&self.scale).for_each(|(value, scale)| *value = *value * scale * scale),
        }
        self.complete(&coef, gradient, output, out);
    }

    /// Writes `coef` to `out`, with the intercept that goes with it in a solve for `gradient`.
    pub fn complete(&self, coef: &[f64], gradient: &Theta, output: usize, out: &mut Theta) {
        out.coef_mut(output).copy_from_slice(coef);
        *out.intercept_mut(output) = gradient.intercept(output) / self.mass - simd::dot(&self.mean, coef);
    }
}

/// One output's curvature at `trial`, as a pass measured it.
pub(super) struct Measured<'a> {
    pub objective: &'a Objective<'a>,
    pub request: &'a Curvature,
    pub resolution: Resolution,
    pub trial: &'a Trial,
    pub output: Option<usize>,
    pub quadratic: &'a Quadratic,
    pub mean: &'a [f64],
    pub diagonal: &'a [f64],
    /// The diagonal to standardise by. Zero for a constant column.
    pub variance: &'a [f64],
}

impl Measured<'_> {
    pub fn basis(&self, scale: Vec<f64>, span: Span, whitening: Whitening) -> Basis {
        Basis::new(scale, span, whitening, self.objective.problem.penalty.has_l2())
    }

    pub fn scale(&self, ridge_factor: f64) -> Vec<f64> {
        let scale_of = |(j, &variance): (usize, &f64)| {
            if variance > 0.0 {
                (variance + ridge_factor * self.objective.problem.penalty.l2(j)).sqrt().recip()
            } else {
                0.0
            }
        };
        self.variance.iter().enumerate().map(scale_of).collect()
    }
}
