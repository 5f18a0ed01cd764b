//! Builds a [`Basis`] from the rows themselves, where they are fewer than the columns.

use std::sync::Arc;

use super::Measured;
use super::basis::{Basis, NEGLIGIBLE, Span};
use super::linear_map::LinearMap;
use super::plan::NARROW;
use super::whiten::{Problem, Whitening, largest_diagonal, whiten, whiten_at_once};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::linalg::gram::{Gram, Precision};
use crate::linalg::{self, Mat, MatRef, product};

/// The lower triangle of `rows' rows`.
fn gram_of(rows: MatRef<f64>, team: &Team) -> Result<Mat<f64>> {
    let mut gram = Mat::zeros(rows.ncols(), rows.ncols());
    Gram::new(Precision::Double).add(linalg::lower_columns(gram.as_mut()), 1.0, rows, team)?;
    Ok(gram)
}

/// Rows that stand in for the data's part of the Hessian, which is larger than they are, until a stream needs it.
#[derive(Clone)]
pub struct KeptRows {
    rows: Arc<Mat<f64>>,
    scale: Vec<f64>,
}

impl KeptRows {
    /// The lower triangle.
    pub fn gram(&self) -> Mat<f64> {
        let (mut rows, undo) = (Mat::clone(&self.rows), |&scale: &f64| if scale > 0.0 { scale.recip() } else { 0.0 });
        linalg::scale_rows(&mut rows, &self.scale.iter().map(undo).collect::<Vec<_>>());
        gram_of(rows.transpose(), &Team::alone()).expect("nothing interrupts this team")
    }
}

impl Measured<'_> {
    /// The optimum is a combination of the rows, once the columns are scaled so that the penalty (or without one, the
    /// spread) is the same for all. The rows of narrow data are also returned.
    pub fn basis_of_rows(&self) -> Result<(Basis, Option<KeptRows>)> {
        let (objective, columns, scale) = (self.objective, self.mean.len(), self.scale(NEGLIGIBLE));
        let ridge: Vec<f64> = (0..columns).map(|j| objective.penalty.l2(j) * scale[j] * scale[j]).collect();
        let roots: Vec<f64> = self.weighted_rows().map(|row| row[columns]).collect();
        let rows = Arc::new(self.centred_rows(&scale)?);
        let kept = (columns <= NARROW).then(|| KeptRows { rows: rows.clone(), scale: scale.clone() });
        let (maps, whitening) = match self.of_independent_rows(&rows, &roots, &ridge)? {
            Some(found) => found,
            None => self.of_any_rows(rows, &ridge)?,
        };
        Ok((self.basis(scale, Span { maps, of_rows: true }, whitening), kept))
    }

    fn weighted_rows(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.moments.rows.chunks_exact(simd::padded(self.mean.len() + 1))
    }

    /// One in each column of the result, and times `scale`.
    fn centred_rows(&self, scale: &[f64]) -> Result<Mat<f64>> {
        let (mean, per_root_weight) = (self.mean, self.objective.shape.weight.sqrt().recip());
        let mut rows = Mat::zeros(mean.len(), self.weighted_rows().len());
        let pieces = rows.col_iter_mut().zip(self.weighted_rows());
        self.objective.team.each(pieces, self.moments.rows.len() as f64, |(out, row)| {
            let (entries, root) = (linalg::column_mut(out.as_mat_mut(), 0).iter_mut().zip(row), row[mean.len()]);
            dispatch!(_ => for (((out, value), mean), scale) in entries.zip(mean).zip(scale) {
                *out = (value - root * mean) * per_root_weight * scale;
            });
        })?;
        Ok(rows)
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
        let (team, count) = (self.objective.team, roots.len());
        let common_ridge = ridge.iter().copied().fold(0.0, f64::max);
        if ridge.iter().zip(self.variance).any(|(&ridge, &variance)| variance > 0.0 && ridge < 0.999 * common_ridge) {
            return Ok(None);
        }
        let mut products = gram_of(Mat::as_ref(rows), team)?;
        let top = largest_diagonal(&products);
        if self.objective.fit_intercept {
            // Centred rows add up to zero. Giving that combination a length changes nothing in their span.
            let factor = top / simd::dot(roots, roots);
            (0..count)
                .for_each(|i| simd::add_scaled(&mut products.col_as_slice_mut(i)[i..], factor * roots[i], &roots[i..]));
        }
        let Some(Whitening { basis: LinearMap::Backward(lower), null, weakest }) =
            whiten_at_once(products, INDEPENDENT * top, team)?
        else {
            return Ok(None);
        };
        let whitening = if common_ridge > 0.0 {
            let mut hessian = gram_of(Mat::as_ref(&lower), team)?;
            (0..count).for_each(|i| hessian[(i, i)] += common_ridge);
            whiten_at_once(hessian, 0.0, team)?
        } else {
            Some(Whitening { basis: LinearMap::Forward(lower.clone()), null, weakest })
        };
        Ok(whitening.map(|whitening| (vec![LinearMap::Matrix(rows.clone()), LinearMap::Backward(lower)], whitening)))
    }

    /// By QR, which takes several times as long and keeps all the digits of nearly dependent rows.
    fn of_any_rows(&self, rows: Arc<Mat<f64>>, ridge: &[f64]) -> Result<(Vec<LinearMap>, Whitening)> {
        let (team, count) = (self.objective.team, rows.ncols());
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
        let problem = Problem {
            matrix: &|| hessian.clone(),
            sketched: false,
            noise: vec![],
            are_null: &|_| Ok(false),
            probe: &probe,
        };
        let whitening = whiten(problem, team)?.expect("only a sketch can lose a direction");
        Ok((vec![LinearMap::Matrix(Arc::new(span))], whitening))
    }
}
