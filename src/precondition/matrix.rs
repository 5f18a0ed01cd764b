//! Builds a [`Basis`] from a pass's sums: over the columns, or over the rows where those are fewer.

use std::sync::Arc;

use super::basis::{Basis, NEGLIGIBLE, Span};
use super::link::Link;
use super::plan::NARROW;
use super::whiten::{NULL_ENERGY, Problem, Whitening, largest_diagonal, whiten, whiten_at_once};
use crate::error::Result;
use crate::gram::{Gram, Precision};
use crate::linalg::{self, Mat, MatRef};
use crate::objective::Objective;
use crate::parallel::Team;
use crate::pass::{Curvature, Detail, Moments, Probe, Spreads, Trial};
use crate::simd;
use crate::theta::Theta;

/// One output's curvature at `theta`, as a pass measured it.
pub struct Measured<'a> {
    pub objective: &'a Objective<'a>,
    pub request: &'a Curvature,
    pub trial: &'a dyn Fn() -> Trial,
    pub output: Option<usize>,
    pub moments: &'a Moments,
    pub mean: &'a [f64],
    /// The diagonal to standardise by. Zero for a constant column.
    pub variance: &'a [f64],
}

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
        let (out, own) = (&mut gram.col_as_slice_mut(b)[b..], (mean[j], shifted[j], scale[j] / weight));
        let is_whole = out.len() == columns - j;
        let entries = sums.column(j).iter().zip(&mean[j..]).zip(&shifted[j..]).zip(&scale[j..]);
        for (out, (((sum, mean), shifted), scale)) in
            if is_whole { &mut *out } else { &mut whole[j..] }.iter_mut().zip(entries)
        {
            *out = (sum - mean * own.1 - own.0 * shifted) * scale * own.2;
        }
        if !is_whole {
            out.iter_mut().zip(&active[b..]).for_each(|(out, &i)| *out = whole[i]);
        }
    }
    gram
}

fn active(scale: &[f64]) -> Vec<usize> {
    (0..scale.len()).filter(|&j| scale[j] > 0.0).collect()
}

/// The lower triangle of `rows' rows`.
fn gram_of(rows: MatRef<f64>, team: &Team) -> Result<Mat<f64>> {
    let mut gram = Mat::zeros(rows.ncols(), rows.ncols());
    Gram::new(Precision::Double).add(linalg::lower_columns(gram.as_mut()), 1.0, rows, team)?;
    Ok(gram)
}

impl Measured<'_> {
    /// `None` if the matrix was measured too roughly for this data.
    pub fn basis_of_columns(&self) -> Result<Option<Basis>> {
        let Self { objective, request, moments, mean, variance, .. } = *self;
        let (scale, weight) = (self.scale(1.0), objective.census.weight);
        let active = active(&scale);
        let span = Span { links: vec![Link::Spread { places: active.clone(), size: mean.len() }], of_rows: false };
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
            linalg::add_product(energy.as_mut(), 1.0, directions.transpose(), penalised.as_ref());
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

    /// With fewer rows than columns, the optimum is a combination of the rows, once the columns are scaled so that the
    /// penalty (or without one, the spread) is the same for all. Also returns the Gram matrix of narrow data.
    pub fn basis_of_rows(&self) -> Result<(Basis, Option<Mat<f64>>)> {
        let Self { objective, mean, moments, .. } = *self;
        let (columns, scale) = (mean.len(), self.scale(NEGLIGIBLE));
        let kept: Vec<&[f64]> = moments.rows.chunks_exact(simd::padded(columns + 1)).collect();
        let (mut rows, per_root_weight) = (Mat::zeros(columns, kept.len()), objective.census.weight.sqrt().recip());
        for (i, kept) in kept.iter().enumerate() {
            let entries = rows.col_as_slice_mut(i).iter_mut().zip(*kept).zip(mean);
            entries.for_each(|((out, value), mean)| *out = (value - kept[columns] * mean) * per_root_weight);
        }
        let gram = (columns <= NARROW).then(|| gram_of(rows.transpose(), objective.team)).transpose()?;
        linalg::scale_rows(&mut rows, &scale);

        let ridge: Vec<f64> = (0..columns).map(|j| objective.penalty.l2(j) * scale[j] * scale[j]).collect();
        let roots: Vec<f64> = kept.iter().map(|kept| kept[columns]).collect();
        let rows = Arc::new(rows);
        let (links, whitening) = match self.of_independent_rows(&rows, &roots, &ridge)? {
            Some(found) => found,
            None => self.of_any_rows(rows, &ridge)?,
        };
        Ok((self.basis(scale, Span { links, of_rows: true }, whitening), gram))
    }

    /// If the rows `A` have `A A' = L L'`, then `A' L^-T` is their orthonormal span, and the Hessian in it is `L' L`.
    fn of_independent_rows(
        &self,
        rows: &Arc<Mat<f64>>,
        roots: &[f64],
        ridge: &[f64],
    ) -> Result<Option<(Vec<Link>, Whitening)>> {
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
        // The steps outside the span are long, and need it to be exact.
        let least = top * if common_ridge > 0.0 { 1e-6 } else { 1e-9 };
        let Some(Whitening { basis: Link::Backward(lower), null, weakest }) = whiten_at_once(products, least, team)?
        else {
            return Ok(None);
        };
        let whitening = if common_ridge > 0.0 {
            let mut hessian = gram_of(Mat::as_ref(&lower), team)?;
            (0..count).for_each(|i| hessian[(i, i)] += common_ridge);
            whiten_at_once(hessian, 0.0, team)?
        } else {
            Some(Whitening { basis: Link::Forward(lower.clone()), null, weakest })
        };
        Ok(whitening.map(|whitening| (vec![Link::Matrix(rows.clone()), Link::Backward(lower)], whitening)))
    }

    /// By QR, which takes several times as long and keeps all the digits of nearly dependent rows.
    fn of_any_rows(&self, rows: Arc<Mat<f64>>, ridge: &[f64]) -> Result<(Vec<Link>, Whitening)> {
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
            let (projected, penalised) = (reduced.transpose() * directions, &penalty * directions);
            Ok((
                &reduced * &projected + &penalised,
                projected.transpose() * &projected + directions.transpose() * &penalised,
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
        Ok((vec![Link::Matrix(Arc::new(span))], whitening))
    }

    fn basis(&self, scale: Vec<f64>, span: Span, whitening: Whitening) -> Basis {
        Basis::new(scale, span, whitening, self.objective.penalty.largest_l2() > 0.0)
    }

    fn scale(&self, ridge_factor: f64) -> Vec<f64> {
        let scale_of = |(j, &variance): (usize, &f64)| {
            if variance > 0.0 { (variance + ridge_factor * self.objective.penalty.l2(j)).sqrt().recip() } else { 0.0 }
        };
        self.variance.iter().enumerate().map(scale_of).collect()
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
        let Objective { source, team, origin, census, .. } = self.objective;
        let coef: Vec<&[f64]> = (0..directions.ncols()).map(|k| linalg::column(directions, k)).collect();
        let pass =
            Spreads { origin: origin.clone(), directions: Theta::new(&coef.concat(), &self.offsets(directions)) };
        let mean_curvature = self.moments.mass / census.weight;
        Ok(source.run(&pass, team)?.0.iter().all(|squares| mean_curvature * squares / census.weight <= NULL_ENERGY))
    }

    /// `G N` and `N' G N` for the centred Gram matrix `G`, from a pass over the rows.
    fn probe(&self, directions: MatRef<f64>) -> Result<(Mat<f64>, Mat<f64>)> {
        let (columns, count, weight) = (directions.nrows(), directions.ncols(), self.objective.census.weight);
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
