//! Builds a [`Basis`] from the rows themselves, where they are fewer than the columns.

use std::sync::Arc;

use super::basis::{Basis, NEGLIGIBLE, Span};
use super::cutoff::Resolution;
use super::linear_map::LinearMap;
use super::preconditioner::Measured;
use super::whiten::{Measurements, Whitening, largest_diagonal, whiten, whiten_at_once};
use crate::base::error::Result;
use crate::base::simd;
use crate::linalg::gram::gram_of;
use crate::linalg::{self, Mat, MatRef, product};

impl Measured<'_> {
    /// The optimum is a combination of the rows, once the columns are scaled so that the penalty (or without one, the
    /// spread) is the same for all.
    pub fn basis_of_rows(&self) -> Result<Basis> {
        let (objective, columns, scale) = (self.objective, self.mean.len(), self.scale(NEGLIGIBLE));
        let ridge: Vec<f64> = (0..columns).map(|j| objective.problem.penalty.l2(j) * scale[j] * scale[j]).collect();
        let rows = Arc::new(self.quadratic.scaled_rows(
            self.mean,
            objective.data.shape.weight,
            &scale,
            objective.data.team,
        )?);
        let (maps, whitening) = match self.of_independent_rows(&rows, &self.quadratic.roots(), &ridge)? {
            Some(found) => found,
            None => self.of_any_rows(rows, &ridge)?,
        };
        Ok(self.basis(scale, Span { maps, of_rows: true }, whitening))
    }

    /// If the rows `A` have `A A' = L L'`, then `A' L^-T` is their orthonormal span, and the Hessian in it is `L' L`.
    fn of_independent_rows(
        &self,
        rows: &Arc<Mat<f64>>,
        roots: &[f64],
        ridge: &[f64],
    ) -> Result<Option<(Vec<LinearMap>, Whitening)>> {
        /// The weakest combination of rows, beside the longest row, that `A A'` gives to four digits.
        const INDEPENDENT: f64 = 1e-11;
        /// Columns whose scaled penalties are this close share one.
        const SAME_RIDGE: f64 = 0.999;
        let (team, count) = (self.objective.data.team, roots.len());
        let common_ridge = ridge.iter().copied().fold(0.0, f64::max);
        if ridge
            .iter()
            .zip(self.variance)
            .any(|(&ridge, &variance)| variance > 0.0 && ridge < SAME_RIDGE * common_ridge)
        {
            return Ok(None);
        }
        let mut products = gram_of(Mat::as_ref(rows), team)?;
        let top = largest_diagonal(&products);
        if self.objective.problem.fit_intercept {
            // Centred rows add up to zero. Giving that combination a length changes nothing in their span.
            let factor = top / simd::dot(roots, roots);
            (0..count)
                .for_each(|i| simd::add_scaled(&mut products.col_as_slice_mut(i)[i..], factor * roots[i], &roots[i..]));
        }
        let Some(Whitening { basis: LinearMap::Backward(lower), null, faint, weakest }) =
            whiten_at_once(products, INDEPENDENT * top, team)?
        else {
            return Ok(None);
        };
        let whitening = if common_ridge > 0.0 {
            let mut hessian = gram_of(Mat::as_ref(&lower), team)?;
            (0..count).for_each(|i| hessian[(i, i)] += common_ridge);
            whiten_at_once(hessian, 0.0, team)?
        } else {
            Some(Whitening { basis: LinearMap::Forward(lower.clone()), null, faint, weakest })
        };
        Ok(whitening.map(|whitening| (vec![LinearMap::Matrix(rows.clone()), LinearMap::Backward(lower)], whitening)))
    }

    /// By QR, which takes several times as long and keeps all the digits of nearly dependent rows.
    fn of_any_rows(&self, rows: Arc<Mat<f64>>, ridge: &[f64]) -> Result<(Vec<LinearMap>, Whitening)> {
        let (team, count) = (self.objective.data.team, rows.ncols());
        let work = (rows.nrows() * count) as f64 * count as f64;
        let (span, reduced) = team.uninterruptible(work, move || {
            let factors = rows.qr();
            (factors.compute_thin_Q(), factors.thin_R().to_owned())
        })?;
        let mut penalty = Mat::zeros(count, count);
        if ridge.iter().any(|&ridge| ridge > 0.0) {
            let mut roots = span.clone();
            linalg::scale_rows(&mut roots, &ridge.iter().map(|ridge| ridge.sqrt()).collect::<Vec<_>>());
            penalty = gram_of(roots.as_ref(), team)?;
            linalg::mirror(&mut penalty);
        }
        let probe = |directions: MatRef<f64>| {
            let (projected, penalised) =
                (product(reduced.transpose(), directions, team)?, product(penalty.as_ref(), directions, team)?);
            Ok((
                product(reduced.as_ref(), projected.as_ref(), team)? + &penalised,
                product(projected.transpose(), projected.as_ref(), team)?
                    + product(directions.transpose(), penalised.as_ref(), team)?,
            ))
        };
        let hessian = gram_of(reduced.transpose(), team)? + &penalty;
        let measurements = Measurements {
            matrix: &|| hessian.clone(),
            least_size: 0.0,
            sketched: false,
            cutoff: self.resolution.cutoff(std::iter::empty()),
            finest: Resolution::Finest.cutoff(std::iter::empty()),
            glance: &|_| Ok(None),
            probe: &probe,
        };
        let whitening = whiten(measurements, team)?.expect("only a sketch can lose a direction");
        Ok((vec![LinearMap::Matrix(Arc::new(span))], whitening))
    }
}
