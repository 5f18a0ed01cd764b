//! Builds a whitening basis from a pass's sums: over the columns, or over the rows where those are fewer.

use super::plan::NARROW;
use super::whiten::{Problem, Whitening, whiten};
use crate::error::Result;
use crate::linalg::{self, Mat, MatRef};
use crate::objective::Objective;
use crate::pass::{Moments, Probe, Trial};
use crate::simd;
use crate::theta::Theta;

/// A penalty this many times smaller than a column's variance is rounding.
const NEGLIGIBLE: f64 = 1e20;

/// `P^-1 = basis basis'`, in the user's units, plus [`Basis::outside_rows`].
pub struct Basis {
    pub basis: Mat<f64>,
    /// Whether `basis` is a square that is zero below its diagonal.
    pub is_triangular: bool,
    /// What each column was multiplied by. Zero for a constant one.
    scale: Vec<f64>,
    reach: Reach,
    has_ridge: bool,
}

/// The scaled directions that steps can take, by orthonormal vectors.
enum Reach {
    AllBut(Mat<f64>),
    Only(Mat<f64>),
}

/// One output's curvature at `theta`, as a pass measured it.
pub struct Measured<'a> {
    pub objective: &'a Objective<'a>,
    pub trial: &'a dyn Fn() -> Trial,
    pub output: Option<usize>,
    pub moments: &'a Moments,
    pub mean: &'a [f64],
    /// The diagonal to standardise by. Zero for a constant column.
    pub variance: &'a [f64],
}

/// The data's part of the Hessian, with the intercept eliminated. A sketch is centred as its rows would have been.
pub fn centred_gram(moments: &Moments, mean: &[f64], weight: f64) -> Mat<f64> {
    let columns = mean.len();
    let sums = MatRef::from_column_major_slice(&moments.matrix, columns + 1, columns + 1);
    let ones = sums[(columns, columns)];
    let shifted: Vec<f64> = (0..columns).map(|j| sums[(columns, j)] - 0.5 * ones * mean[j]).collect();
    let mut gram = Mat::zeros(columns, columns);
    for j in 0..columns {
        let (sums, out) = (linalg::column(sums, j), gram.col_as_slice_mut(j));
        (j..columns).for_each(|i| out[i] = (sums[i] - mean[i] * shifted[j] - mean[j] * shifted[i]) / weight);
    }
    linalg::mirror(&mut gram);
    gram
}

impl Basis {
    /// `None` if `gram` is a sketch that lost a direction.
    pub fn of_columns(measured: &Measured, gram: &Mat<f64>, sketched: bool) -> Result<Option<Self>> {
        let Measured { objective, mean, variance, .. } = *measured;
        let scale = measured.scale(1.0);
        let active: Vec<usize> = (0..mean.len()).filter(|&j| scale[j] > 0.0).collect();
        let ridge: Vec<f64> = active.iter().map(|&j| objective.penalty.l2(j) * scale[j] * scale[j]).collect();
        let mut matrix = Mat::zeros(active.len(), active.len());
        for (b, &l) in active.iter().enumerate() {
            let (gram, out) = (gram.col_as_slice(l), matrix.col_as_slice_mut(b));
            out.iter_mut().zip(&active).for_each(|(out, &j)| *out = gram[j] * scale[j] * scale[l]);
            out[b] += ridge[b];
        }
        let root_mass = (measured.moments.mass / objective.census.weight).sqrt();
        let noise_of = |&j: &usize| {
            let size = (objective.origin.centre.at(j) + mean[j]).abs() * root_mass;
            if objective.penalty.l2(j) > 0.0 { 0.0 } else { 0.5 * f64::EPSILON * size / variance[j].sqrt() }
        };
        let unscaled = |standardised: MatRef<f64>, factors: &[f64]| {
            let mut full = Mat::zeros(mean.len(), standardised.ncols());
            for l in 0..standardised.ncols() {
                let (column, out) = (linalg::column(standardised, l), full.col_as_slice_mut(l));
                active.iter().zip(column).for_each(|(&j, value)| out[j] = value * factors[j]);
            }
            full
        };
        let probe = |directions: MatRef<f64>| {
            let (curved, mut energy) = measured.probe(unscaled(directions, &scale).as_ref())?;
            let penalised = Mat::from_fn(active.len(), directions.ncols(), |a, l| ridge[a] * directions[(a, l)]);
            linalg::add_product(energy.as_mut(), 1.0, directions.transpose(), penalised.as_ref());
            let standardised = |a: usize, l| curved[(active[a], l)] * scale[active[a]] + penalised[(a, l)];
            Ok((Mat::from_fn(active.len(), directions.ncols(), standardised), energy))
        };
        let problem = Problem { matrix, sketched, noise: active.iter().map(noise_of).collect(), probe: &probe };
        Ok(whiten(problem, objective.team)?.map(|Whitening { basis, null, is_triangular }| Self {
            is_triangular: is_triangular && active.len() == mean.len(),
            basis: unscaled(basis.as_ref(), &scale),
            reach: Reach::AllBut(unscaled(null.as_ref(), &vec![1.0; mean.len()])),
            scale: scale.clone(),
            has_ridge: objective.penalty.largest_l2() > 0.0,
        }))
    }

    /// With fewer rows than columns, the optimum is a combination of the rows, once the columns are scaled so that the
    /// penalty (or without one, the spread) is the same for all. Also returns the Gram matrix of narrow data.
    pub fn of_rows(measured: &Measured) -> Result<(Self, Option<Mat<f64>>)> {
        let Measured { objective, mean, moments, .. } = *measured;
        let (columns, scale) = (mean.len(), measured.scale(NEGLIGIBLE));
        let kept: Vec<&[f64]> = moments.rows.chunks_exact(simd::padded(columns + 1)).collect();
        let root_weight = objective.census.weight.sqrt();
        let mut rows =
            Mat::from_fn(columns, kept.len(), |j, i| (kept[i][j] - kept[i][columns] * mean[j]) / root_weight);
        let gram = (columns <= NARROW).then(|| &rows * rows.transpose());
        scale_rows(&mut rows, &scale);

        let work = (columns * kept.len()) as f64 * kept.len() as f64;
        let (span, reduced) = objective.team.uninterruptible(work, move || {
            let factors = rows.qr();
            (factors.compute_thin_Q(), factors.thin_R().to_owned())
        })?;
        let mut ridge = Mat::zeros(kept.len(), kept.len());
        let has_ridge = objective.penalty.largest_l2() > 0.0;
        if has_ridge {
            let mut roots = span.clone();
            scale_rows(
                &mut roots,
                &(0..columns).map(|j| objective.penalty.l2(j).sqrt() * scale[j]).collect::<Vec<_>>(),
            );
            ridge = roots.transpose() * &roots;
        }
        let probe = |directions: MatRef<f64>| {
            let (projected, penalised) = (reduced.transpose() * directions, &ridge * directions);
            Ok((
                &reduced * &projected + &penalised,
                projected.transpose() * &projected + directions.transpose() * &penalised,
            ))
        };
        let problem =
            Problem { matrix: &reduced * reduced.transpose() + &ridge, sketched: false, noise: vec![], probe: &probe };
        let whitening = whiten(problem, objective.team)?.expect("only a sketch can lose a direction");
        let (mut basis, span) = objective.team.uninterruptible(work, move || (&span * whitening.basis, span))?;
        scale_rows(&mut basis, &scale);
        Ok((Self { basis, is_triangular: false, scale, reach: Reach::Only(span), has_ridge }, gram))
    }

    pub fn is_full_rank(&self) -> bool {
        matches!(&self.reach, Reach::AllBut(null) if null.ncols() == 0)
    }

    /// Whether steps leave out a direction that involves `column`.
    pub fn leaves_out(&self, column: usize) -> bool {
        match &self.reach {
            Reach::AllBut(null) => null.row(column).norm_l2() > 1e-3,
            Reach::Only(_) => true,
        }
    }

    /// Newton's step in the directions that no row has, where only the ridge penalty curves, and what it would gain.
    pub fn outside_rows(&self, gradient: &[f64]) -> Option<(Vec<f64>, f64)> {
        let (Reach::Only(span), true) = (&self.reach, self.has_ridge) else { return None };
        let mut rest: Vec<f64> = gradient.iter().zip(&self.scale).map(|(slope, scale)| slope * scale).collect();
        // Twice, because the first subtraction leaves rounding along the rows, where a step this long would be wild.
        for _ in 0..2 {
            let along = linalg::times(span.as_ref(), &linalg::times(span.transpose(), &rest));
            simd::add_scaled(&mut rest, -1.0, &along);
        }
        let step = rest.iter().zip(&self.scale).map(|(value, scale)| NEGLIGIBLE * value * scale).collect();
        Some((step, 0.5 * NEGLIGIBLE * simd::dot(&rest, &rest)))
    }

    /// Removes the part of a starting point that no step could change later.
    pub fn confine(&self, theta: &mut Theta, output: usize) {
        let coef = theta.coef_mut(output);
        let scaled: Vec<f64> =
            coef.iter().zip(&self.scale).map(|(w, &scale)| if scale > 0.0 { w / scale } else { 0.0 }).collect();
        let (Reach::AllBut(vectors) | Reach::Only(vectors)) = &self.reach;
        let along = linalg::times(vectors.as_ref(), &linalg::times(vectors.transpose(), &scaled));
        for j in 0..coef.len() {
            coef[j] = self.scale[j] * if let Reach::Only(_) = self.reach { along[j] } else { scaled[j] - along[j] };
        }
    }
}

fn scale_rows(matrix: &mut Mat<f64>, factors: &[f64]) {
    for l in 0..matrix.ncols() {
        matrix.col_as_slice_mut(l).iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}

impl Measured<'_> {
    fn scale(&self, ridge_factor: f64) -> Vec<f64> {
        let scale_of = |(j, &variance): (usize, &f64)| {
            if variance > 0.0 { (variance + ridge_factor * self.objective.penalty.l2(j)).sqrt().recip() } else { 0.0 }
        };
        self.variance.iter().enumerate().map(scale_of).collect()
    }

    /// `G N` and `N' G N` for the centred Gram matrix `G`, from a pass over the rows.
    fn probe(&self, directions: MatRef<f64>) -> Result<(Mat<f64>, Mat<f64>)> {
        let (columns, count, weight) = (directions.nrows(), directions.ncols(), self.objective.census.weight);
        let mut pass = Probe { trial: (self.trial)(), output: self.output, directions: Theta::zeros(count, columns) };
        for k in 0..count {
            pass.directions.coef_mut(k).copy_from_slice(linalg::column(directions, k));
            *pass.directions.intercept_mut(k) = -simd::dot(linalg::column(directions, k), self.mean);
        }
        let sums = self.objective.source.run(&pass, self.objective.team)?;
        Ok((
            Mat::from_fn(columns, count, |j, k| {
                (sums.curved.coef(k)[j] - self.mean[j] * sums.curved.intercept(k)) / weight
            }),
            Mat::from_fn(count, count, |a, b| sums.energy[a.min(b) * count + a.max(b)] / weight),
        ))
    }
}
