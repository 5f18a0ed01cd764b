//! Builds a [`Basis`] from the Gram matrix of the columns.

use super::Measured;
use super::basis::{Basis, Span};
use super::linear_map::LinearMap;
use super::whiten::{NULL_ENERGY, Problem, whiten, whiten_at_once};
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::linalg::gram::Precision;
use crate::linalg::{self, Mat, MatRef};
use crate::objective::Objective;
use crate::pass::{Detail, Moments, Probe, Spreads};

/// The lower triangle of the data's part of the Hessian, with the intercept eliminated. A sketch is centred as its rows
/// would have been.
pub fn centred_gram(moments: &Moments, mean: &[f64], weight: f64) -> Mat<f64> {
    scaled_gram(moments, mean, weight, &vec![1.0; mean.len()])
}

/// The same, of the columns times `scale`, leaving out those where it is zero.
fn scaled_gram(moments: &Moments, mean: &[f64], weight: f64, scale: &[f64]) -> Mat<f64> {
    let (columns, sums) = (mean.len(), &moments.matrix);
    let ones = sums.column(columns)[0];
    let shifted: Vec<f64> = (0..columns).map(|j| sums.column(j)[columns - j] - 0.5 * ones * mean[j]).collect();
    let active = active(scale);
    let (mut gram, mut whole) = (Mat::zeros(active.len(), active.len()), vec![0.0; columns]);
    for (b, &j) in active.iter().enumerate() {
        let (own_mean, own_shifted, own_scale) = (mean[j], shifted[j], scale[j] / weight);
        let entries = whole[j..].iter_mut().zip(sums.column(j)).zip(&mean[j..]).zip(&shifted[j..]).zip(&scale[j..]);
        for ((((out, sum), mean), shifted), scale) in entries {
            *out = (sum - mean * own_shifted - own_mean * shifted) * scale * own_scale;
        }
        gram.col_as_slice_mut(b)[b..].iter_mut().zip(&active[b..]).for_each(|(out, &i)| *out = whole[i]);
    }
    gram
}

fn active(scale: &[f64]) -> Vec<usize> {
    (0..scale.len()).filter(|&j| scale[j] > 0.0).collect()
}

impl Measured<'_> {
    /// `None` if the matrix was measured too roughly for this data.
    pub fn basis_of_columns(&self) -> Result<Option<Basis>> {
        let Self { objective, request, moments, mean, variance, .. } = *self;
        let (scale, weight) = (self.scale(1.0), objective.shape.weight);
        let active = active(&scale);
        let span = Span { maps: vec![LinearMap::Spread { places: active.clone(), size: mean.len() }], of_rows: false };
        let ridge: Vec<f64> = active.iter().map(|&j| objective.penalty.l2(j) * scale[j] * scale[j]).collect();
        let matrix = || {
            let mut matrix = scaled_gram(moments, mean, weight, &scale);
            ridge.iter().enumerate().for_each(|(a, ridge)| matrix[(a, a)] += ridge);
            matrix
        };
        let root_mass = (moments.mass / weight).sqrt();
        let noise_of = |&j: &usize| {
            let size = (objective.origin.centre.at(j) + mean[j]).abs() * root_mass;
            if objective.penalty.l2(j) > 0.0 { 0.0 } else { 0.5 * f64::EPSILON * size / variance[j].sqrt() }
        };
        let has_ridge = ridge.iter().any(|&ridge| ridge > NULL_ENERGY);
        let unscaled = |directions: MatRef<f64>| {
            let mut unscaled = span.times_matrix(directions.to_owned());
            linalg::scale_rows(&mut unscaled, &scale);
            unscaled
        };
        let probe = |directions: MatRef<f64>| {
            let (curved, mut energy) = self.probe(unscaled(directions).as_ref())?;
            let penalised = Mat::from_fn(active.len(), directions.ncols(), |a, l| ridge[a] * directions[(a, l)]);
            if objective.penalty.largest_l2() > 0.0 {
                energy += linalg::product(directions.transpose(), penalised.as_ref(), objective.team)?;
            }
            let standardised = |a: usize, l| curved[(active[a], l)] * scale[active[a]] + penalised[(a, l)];
            Ok((Mat::from_fn(active.len(), directions.ncols(), standardised), energy))
        };
        let problem = Problem {
            matrix: &matrix,
            sketched: request.detail != Detail::Exact,
            noise: active.iter().map(noise_of).collect(),
            are_null: &|directions| Ok(!has_ridge && self.are_null(unscaled(directions).as_ref())?),
            probe: &probe,
        };
        let whitening = match request.precision {
            Precision::Double => whiten(problem, objective.team)?,
            Precision::Single => {
                // Each entry is off by a few parts in ten million of the squares in it, in no common direction.
                let squares = active.iter().map(|&j| (moments.second[j] / weight * scale[j] * scale[j]).powi(2));
                let rounding = 6e-7 * squares.sum::<f64>().sqrt();
                whiten_at_once(matrix(), (4.0 * rounding).max(problem.least_curvature(1.0)), objective.team)?
            }
        };
        Ok(whitening.map(|whitening| self.basis(scale.clone(), span.clone(), whitening)))
    }

    /// The intercepts that centre the margins under each direction.
    fn offsets(&self, directions: MatRef<f64>) -> Vec<f64> {
        (0..directions.ncols()).map(|k| -simd::dot(linalg::column(directions, k), self.mean)).collect()
    }

    fn are_null(&self, directions: MatRef<f64>) -> Result<bool> {
        /// Of more directions, a whole probe costs no more.
        const FEW: usize = 8;
        if directions.ncols() > FEW {
            return Ok(false);
        }
        let Objective { source, team, origin, shape, .. } = self.objective;
        let coef: Vec<&[f64]> = (0..directions.ncols()).map(|k| linalg::column(directions, k)).collect();
        let pass =
            Spreads { origin: origin.clone(), directions: Theta::new(&coef.concat(), &self.offsets(directions)) };
        let mean_curvature = self.moments.mass / shape.weight;
        Ok(source.run(&pass, team)?.0.iter().all(|squares| mean_curvature * squares / shape.weight <= NULL_ENERGY))
    }

    /// `G N` and `N' G N` for the centred Gram matrix `G`, from a pass over the rows.
    fn probe(&self, directions: MatRef<f64>) -> Result<(Mat<f64>, Mat<f64>)> {
        let (columns, count, weight) = (directions.nrows(), directions.ncols(), self.objective.shape.weight);
        let pass =
            Probe::new((self.trial)(), self.output, self.request.mostly_zeros, directions, &self.offsets(directions));
        let sums = self.objective.source.run(&pass, self.objective.team)?;
        let curved = pass.by_column(&sums.curved);
        Ok((
            Mat::from_fn(columns, count, |j, k| (curved[(k, j)] - self.mean[j] * curved[(k, columns)]) / weight),
            Mat::from_fn(count, count, |a, b| sums.energy.column(a.min(b))[a.abs_diff(b)] / weight),
        ))
    }
}
