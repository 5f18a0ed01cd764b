//! Builds a [`Basis`] from the Gram matrix of the columns.

use super::basis::{Basis, Span};
use super::cutoff::Resolution;
use super::linear_map::LinearMap;
use super::preconditioner::Measured;
use super::whiten::{Measurements, whiten, whiten_at_once};
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Dataset;
use crate::linalg::gram::Precision;
use crate::linalg::{self, Mat, MatRef};
use crate::pass::{Detail, Probe, Spreads};

/// Each entry of a matrix in single precision is off by this share of the squares in it, in no common direction.
const SINGLE_ROUNDING: f64 = 6e-7;
/// How many times that rounding its weakest direction must be, to be believed.
const CLEAR_OF_ROUNDING: f64 = 4.0;

impl Measured<'_> {
    /// `None` if the matrix was measured too roughly for this data.
    pub fn basis_of_columns(&self) -> Result<Option<Basis>> {
        let Self { objective, request, quadratic, mean, diagonal, .. } = *self;
        let (scale, weight) = (self.scale(1.0), objective.data.shape.weight);
        let active = (0..scale.len()).filter(|&j| scale[j] > 0.0).collect::<Vec<_>>();
        let span = Span { maps: vec![LinearMap::Spread { places: active.clone(), size: mean.len() }], of_rows: false };
        let ridge: Vec<f64> = active.iter().map(|&j| objective.problem.penalty.l2(j) * scale[j] * scale[j]).collect();
        let matrix = || {
            let mut matrix = quadratic.scaled_gram(mean, weight, &scale);
            ridge.iter().enumerate().for_each(|(a, ridge)| matrix[(a, a)] += ridge);
            matrix
        };
        let (mass, rounding) = (quadratic.mass / weight, objective.data.shape.sample.rounding(mean.len()));
        // A penalised column's rounding is harmless, since the penalty keeps its coefficient down.
        let size_and_rounding = |&j: &usize| {
            let mean_square = mass * (objective.data.origin.centre.at(j) + mean[j]).powi(2) + diagonal[j];
            (if objective.problem.penalty.l2(j) > 0.0 { 0.0 } else { mean_square.sqrt() * scale[j] }, rounding[j])
        };
        let has_ridge = ridge.iter().any(|ridge| ridge.sqrt() > Resolution::Finest.least_spread());
        let unscaled = |directions: MatRef<f64>| {
            let mut unscaled = span.times_matrix(directions.to_owned());
            linalg::scale_rows(&mut unscaled, &scale);
            unscaled
        };
        let probe = |directions: MatRef<f64>| {
            let (curved, mut energy) = self.probe(unscaled(directions).as_ref())?;
            let penalised = Mat::from_fn(active.len(), directions.ncols(), |a, l| ridge[a] * directions[(a, l)]);
            if objective.problem.penalty.has_l2() {
                energy += linalg::product(directions.transpose(), penalised.as_ref(), objective.data.team)?;
            }
            let standardised = |a: usize, l| curved[(active[a], l)] * scale[active[a]] + penalised[(a, l)];
            Ok((Mat::from_fn(active.len(), directions.ncols(), standardised), energy))
        };
        let measurements = Measurements {
            matrix: &matrix,
            sketched: request.detail != Detail::Exact,
            cutoff: self.resolution.cutoff(active.iter().map(size_and_rounding)),
            finest: Resolution::Finest.cutoff(active.iter().map(size_and_rounding)),
            glance: &|directions| if has_ridge { Ok(None) } else { self.glance(unscaled(directions).as_ref()) },
            probe: &probe,
        };
        let whitening = match request.precision {
            Precision::Double => whiten(measurements, objective.data.team)?,
            Precision::Single => {
                let squares = active.iter().map(|&j| (quadratic.second[j] / weight * scale[j] * scale[j]).powi(2));
                let rounding = SINGLE_ROUNDING * squares.sum::<f64>().sqrt();
                whiten_at_once(
                    matrix(),
                    (CLEAR_OF_ROUNDING * rounding).max(measurements.least_curvature(1.0)),
                    objective.data.team,
                )?
            }
        };
        Ok(whitening.map(|whitening| self.basis(scale.clone(), span.clone(), whitening)))
    }

    /// The intercepts that centre the margins under each direction.
    fn centring_intercepts(&self, directions: MatRef<f64>) -> Vec<f64> {
        (0..directions.ncols()).map(|k| -simd::dot(linalg::column(directions, k), self.mean)).collect()
    }

    /// The curvature along each of a few directions, if every row had the mean curvature.
    fn glance(&self, directions: MatRef<f64>) -> Result<Option<Vec<f64>>> {
        if directions.ncols() > cost::FEW_DIRECTIONS {
            return Ok(None);
        }
        let Dataset { source, team, origin, shape, .. } = self.objective.data;
        let coef: Vec<&[f64]> = (0..directions.ncols()).map(|k| linalg::column(directions, k)).collect();
        let pass = Spreads {
            origin: origin.clone(),
            directions: Theta::new(&coef.concat(), &self.centring_intercepts(directions)),
        };
        let mean_curvature = self.quadratic.mass / shape.weight;
        Ok(Some(source.run(&pass, team)?.0.iter().map(|squares| mean_curvature * squares / shape.weight).collect()))
    }

    /// `G N` and `N' G N` for the centred Gram matrix `G`, from a pass over the rows.
    fn probe(&self, directions: MatRef<f64>) -> Result<(Mat<f64>, Mat<f64>)> {
        let (columns, count, weight) = (directions.nrows(), directions.ncols(), self.objective.data.shape.weight);
        let pass = Probe::new(
            self.trial.clone(),
            self.output,
            self.request.mostly_zeros,
            directions,
            &self.centring_intercepts(directions),
        );
        let sums = self.objective.data.source.run(&pass, self.objective.data.team)?;
        let curved = pass.by_column(&sums.curved);
        Ok((
            Mat::from_fn(columns, count, |j, k| (curved[(k, j)] - self.mean[j] * curved[(k, columns)]) / weight),
            Mat::from_fn(count, count, |a, b| sums.energy.column(a.min(b))[a.abs_diff(b)] / weight),
        ))
    }
}
