//! Builds a [`Basis`] from the Gram matrix of the columns.

use super::basis::{Basis, Span};
use super::cutoff::{Cutoff, Resolution};
use super::linear_map::LinearMap;
use super::preconditioner::Measured;
use super::whiten::{Measurements, Whitening, whiten, whiten_at_once};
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

fn active(scale: &[f64]) -> impl Iterator<Item = usize> {
    (0..scale.len()).filter(|&j| scale[j] > 0.0)
}

impl Measured<'_> {
    /// `None` if the matrix was measured too roughly for this data.
    pub fn basis_of_columns(&self) -> Result<Option<Basis>> {
        let Self { objective, request, quadratic, mean, .. } = *self;
        let (scale, weight) = (self.scale(1.0), objective.data.shape.weight);
        let matrix = || {
            let mut matrix = quadratic.scaled_gram(mean, weight, &scale);
            for (a, j) in active(&scale).enumerate() {
                matrix[(a, a)] += objective.problem.penalty.l2(j) * scale[j] * scale[j];
            }
            matrix
        };
        let whitening = match request.precision {
            Precision::Double => self.whiten(&scale, &matrix, None)?,
            Precision::Single => {
                let squares = active(&scale).map(|j| (quadratic.second[j] / weight * scale[j] * scale[j]).powi(2));
                let least = CLEAR_OF_ROUNDING * SINGLE_ROUNDING * squares.sum::<f64>().sqrt();
                whiten_at_once(matrix(), least.max(self.least_curvature(&scale)), objective.data.team)?
            }
        };
        Ok(whitening.map(|whitening| self.basis_of_active(scale.clone(), whitening)))
    }

    /// From the `whitening` of the columns whose `scale` is not zero.
    pub fn basis_of_active(&self, scale: Vec<f64>, whitening: Whitening) -> Basis {
        let maps = vec![LinearMap::Spread { places: active(&scale).collect(), size: scale.len() }];
        self.basis(scale, Span { maps, of_rows: false }, whitening)
    }

    fn cutoff(&self, resolution: Resolution, scale: &[f64]) -> Cutoff {
        let (data, penalty) = (self.objective.data, &self.objective.problem.penalty);
        let (mass, rounding) = (self.quadratic.mass / data.shape.weight, data.shape.sample.rounding(scale.len()));
        resolution.cutoff(active(scale).map(|j| {
            let mean = data.origin.centre.at(j) + self.mean[j];
            let size = (mass * mean * mean + self.diagonal[j]).sqrt().copysign(mean) * scale[j];
            // A penalised column's rounding is harmless, since the penalty keeps its coefficient down.
            (if penalty.l2(j) > 0.0 { 0.0 } else { size }, rounding[j])
        }))
    }

    /// The least that plain Cholesky can tell from rounding.
    pub fn least_curvature(&self, scale: &[f64]) -> f64 {
        self.cutoff(self.resolution, scale).least_curvature()
    }

    /// Whitens the `matrix` of the columns whose `scale` is not zero. Each may be less what the other columns have
    /// `explained` of it. `None` if a sketch has lost a direction.
    pub fn whiten(
        &self,
        scale: &[f64],
        matrix: &dyn Fn() -> Mat<f64>,
        explained: Option<MatRef<f64>>,
    ) -> Result<Option<Whitening>> {
        let (team, penalty) = (self.objective.data.team, &self.objective.problem.penalty);
        let active: Vec<usize> = active(scale).collect();
        let unscaled = |directions: MatRef<f64>| {
            let own = Mat::from_fn(active.len(), directions.ncols(), |a, l| directions[(a, l)] * scale[active[a]]);
            let mut all = Mat::zeros(scale.len(), directions.ncols());
            explained.inspect(|explained| linalg::add_product(all.as_mut(), -1.0, *explained, own.as_ref()));
            active.iter().enumerate().for_each(|(a, &j)| all.row_mut(j).copy_from(own.row(a)));
            all
        };
        let probe = |directions: MatRef<f64>| {
            let directions = unscaled(directions);
            let (mut curved, mut energy) = self.probe(directions.as_ref())?;
            if penalty.has_l2() {
                let penalised =
                    Mat::from_fn(scale.len(), directions.ncols(), |j, l| penalty.l2(j) * directions[(j, l)]);
                energy += linalg::product(directions.transpose(), penalised.as_ref(), team)?;
                curved += penalised;
            }
            let mut own = Mat::from_fn(active.len(), curved.ncols(), |a, l| curved[(active[a], l)]);
            explained
                .inspect(|explained| linalg::add_product(own.as_mut(), -1.0, explained.transpose(), curved.as_ref()));
            linalg::scale_rows(&mut own, &active.iter().map(|&j| scale[j]).collect::<Vec<_>>());
            Ok((own, energy))
        };
        let has_ridge = active.iter().any(|&j| penalty.l2(j).sqrt() * scale[j] > Resolution::Finest.least_spread());
        let glance = |directions: MatRef<f64>| match directions.ncols() {
            _ if has_ridge => Ok(None),
            count if explained.is_none() && count == self.known_collinearities() => Ok(Some(vec![0.0; count])),
            count if count <= cost::FEW_DIRECTIONS => self.glance(unscaled(directions).as_ref()).map(Some),
            _ => Ok(None),
        };
        let measurements = Measurements {
            matrix,
            least_size: if explained.is_some() { 1.0 } else { 0.0 },
            sketched: matches!(self.request.detail, Detail::Sketch { .. }),
            cutoff: self.cutoff(self.resolution, scale),
            finest: self.cutoff(Resolution::Finest, scale),
            glance: &glance,
            probe: &probe,
        };
        whiten(measurements, team)
    }

    /// How many directions are sure to have no curvature: each category of a table adds up to the intercept.
    fn known_collinearities(&self) -> usize {
        let categories = self.objective.data.shape.layout.iter().flat_map(|layout| &layout.categories);
        let varying = categories.filter(|&levels| self.variance[levels.clone()].iter().any(|&variance| variance > 0.0));
        let penalty = &self.objective.problem.penalty;
        let varying = varying.filter(|&levels| levels.clone().all(|j| penalty.held(j).is_none()));
        varying.count().saturating_sub(usize::from(!self.objective.problem.fit_intercept))
    }

    /// The intercepts that centre the margins under each direction.
    fn centring_intercepts(&self, directions: MatRef<f64>) -> Vec<f64> {
        (0..directions.ncols()).map(|k| -simd::dot(linalg::column(directions, k), self.mean)).collect()
    }

    /// The curvature along each of a few directions, if every row had the mean curvature.
    fn glance(&self, directions: MatRef<f64>) -> Result<Vec<f64>> {
        let data @ Dataset { origin, shape, .. } = self.objective.data;
        let coef: Vec<&[f64]> = (0..directions.ncols()).map(|k| linalg::column(directions, k)).collect();
        let pass = Spreads {
            origin: origin.clone(),
            directions: Theta::new(&coef.concat(), &self.centring_intercepts(directions)),
        };
        let mean_curvature = self.quadratic.mass / shape.weight;
        Ok(data.run(&pass)?.0.iter().map(|squares| mean_curvature * squares / shape.weight).collect())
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
        let sums = self.objective.data.run(&pass)?;
        let curved = pass.by_column(&sums.curved);
        Ok((
            Mat::from_fn(columns, count, |j, k| (curved[(k, j)] - self.mean[j] * curved[(k, columns)]) / weight),
            Mat::from_fn(count, count, |a, b| sums.energy.column(a.min(b))[a.abs_diff(b)] / weight),
        ))
    }
}
