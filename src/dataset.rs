//! The rows of a fit, and what is true of them whatever the loss and the penalty.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::data::{Centre, Selection};
use crate::pass::{
    Curvature, Evaluate, Layout, MeasureShape, Origin, Pass, Quadratic, Shape, Sizes, Source, Sums, Trial, Trimmed,
    WithDrift, WithMoments,
};
use crate::problem::loss::{Link, Loss};
use crate::problem::scale::{Nonzeros, Trim};

/// Squares of numbers outside this range leave too little of `f64` to work in.
pub const WORKABLE: std::ops::Range<f64> = 1e-280..1e280;
/// With a total weight outside this range, weighted sums of those squares would leave `f64`.
const WORKABLE_WEIGHT: std::ops::Range<f64> = 1e-100..1e100;
/// Under a log link a row's curvature can be its mean, which multiplies such squares.
const WORKABLE_MEAN: std::ops::Range<f64> = 1e-140..1e140;
/// Under a log link even equal targets are met only to rounding, so the baseline takes them to vary by this share.
const LEAST_VARIATION: f64 = 1e-3;
/// A spread this small beside the mean is rounding, and the column is constant.
const ROUNDING: f64 = 1e-15;
/// A column this many deviations from zero loses four digits of its variance, unless it is centred as it is read.
const FAR_FROM_ZERO: f64 = 100.0;
/// An origin this many deviations from the mean has cost six digits, and is moved.
const FAR_FROM_ORIGIN: f64 = 1e3;
/// A level that lacks less than this share of the weight has it all.
const WHOLE_WEIGHT: f64 = 1e-12;

pub struct Dataset<'a> {
    whole: Source<'a>,
    /// The columns in use, if the others are left out. Everything else counts only those.
    pub selection: Option<Selection>,
    pub team: &'a Team<'a>,
    pub shape: Shape,
    pub origin: Arc<Origin>,
    /// Each column's weighted variance (without an intercept, its mean square). Exactly zero if it is constant. Empty
    /// until the rows are [surveyed](Self::surveyed).
    pub variance: Vec<f64>,
    /// Empty unless the survey was asked for them.
    pub nonzeros: Vec<Nonzeros>,
    pub sizes: Sizes,
    /// The squared loss of the best constant prediction, about the same in deviance under a log link, or a classifier's
    /// loss for an even guess.
    pub baseline_loss: f64,
}

/// A function at `theta`, which is relative to the origin.
#[derive(Clone)]
pub struct Point {
    pub theta: Theta,
    pub value: f64,
    /// Of everything but an L1 penalty.
    pub gradient: Theta,
    /// One for each output, or one for all, or none if no curvature was asked for.
    pub quadratics: Vec<Quadratic>,
}

/// What the first pass is to measure.
pub struct Survey<'a> {
    /// Its [stand-in](Loss::for_survey) is evaluated at zero.
    pub loss: Loss,
    pub curvature: &'a Curvature,
    pub fit_intercept: bool,
    pub count_nonzeros: bool,
}

impl<'a> Dataset<'a> {
    /// Measures the shape alone. The origin is zero.
    pub fn new(source: Source<'a>, team: &'a Team<'a>, request: &MeasureShape) -> Result<Self> {
        let mut shape = source.run(request, team)?;
        if shape.counted_rows == 0 {
            return Err(Error::Invalid("every sample_weight is zero, so there are no rows to fit".into()));
        }
        if !WORKABLE_WEIGHT.contains(&shape.weight) {
            let weight = shape.weight;
            return Err(Error::Invalid(format!(
                "sample_weight adds up to {weight:e}: rescale it to between 1e-100 and 1e100"
            )));
        }
        if let Some(loss) = request.loss.filter(|loss| loss.link() != Link::Identity) {
            check_mean_target(loss, shape.mean_target())?;
        }
        let origin = Arc::new(Origin::zero());
        Ok(Self {
            whole: source,
            selection: shape.select_used_columns(),
            team,
            shape,
            origin,
            variance: vec![],
            nonzeros: vec![],
            sizes: Sizes::default(),
            baseline_loss: 0.0,
        })
    }

    /// The same rows about a typical one, for a model with an intercept to absorb the shift.
    pub fn centred(self, with_targets: bool) -> Self {
        let (sample, mut centre) = (&self.shape.sample, vec![0.0; self.shape.columns]);
        let is_cheap = |j: usize| match &self.shape.layout {
            Some(layout) => layout.numbers.contains(&j),
            None => !self.shape.sparse,
        };
        for typical in &sample.columns {
            // Centring sparse rows means copying them, so it is kept for columns that would lose digits without it.
            let is_far_out = typical.deviation > 0.0 && typical.median.abs() > FAR_FROM_ZERO * typical.deviation;
            if is_cheap(typical.column) || is_far_out {
                centre[typical.column] = typical.median;
            }
        }
        let target = if with_targets { sample.median_target } else { 0.0 };
        Self { origin: Arc::new(Origin { centre: Centre::new(&centre), target }), ..self }
    }

    pub fn source(&self) -> Source<'_> {
        self.selection.as_ref().map_or(self.whole, |selection| Source::Selected(&self.whole, selection))
    }

    /// A column's number in the user's `X`.
    pub fn declared_column(&self, column: usize) -> usize {
        self.selection.as_ref().map_or(column, |selection| selection.columns[column])
    }

    /// Parameters for all the columns of the user's `X`.
    pub fn declared_theta(&self, theta: &Theta) -> Theta {
        self.selection.as_ref().map_or_else(|| theta.clone(), |selection| selection.widen(theta))
    }

    pub fn run<P: Pass>(&self, pass: &P) -> Result<P::Sums> {
        self.source().run(pass, self.team)
    }

    /// The mean loss, and the sizes of the non-zeros if the pass counts them.
    pub fn evaluate(&self, pass: Evaluate, fit_intercept: bool) -> Result<(Point, Sizes)> {
        let sums = self.run(&pass)?;
        Ok(self.averaged(pass.trial.theta, sums, fit_intercept))
    }

    /// The mean loss, and the furthest that any margin lies from its value at `anchor`.
    pub fn evaluate_since(&self, pass: Evaluate, anchor: &Theta, fit_intercept: bool) -> Result<(Point, f64)> {
        let step = pass.trial.theta.plus(-1.0, anchor);
        let pass = WithDrift(pass, step);
        let (sums, drift) = self.run(&pass)?;
        Ok((self.averaged(pass.0.trial.theta, sums, fit_intercept).0, drift.0))
    }

    fn averaged(&self, theta: Theta, sums: Sums, fit_intercept: bool) -> (Point, Sizes) {
        let mut gradient = sums.gradient;
        gradient.scale(1.0 / self.shape.weight);
        if !fit_intercept {
            (0..theta.outputs()).for_each(|k| *gradient.intercept_mut(k) = 0.0);
        }
        let value = sums.loss / self.shape.weight;
        (Point { theta, value, gradient, quadratics: sums.quadratics }, sums.sizes)
    }

    /// The first pass of a fit. It finds the columns' statistics, and on the way the first gradient and curvature, at
    /// zero or for least squares at the mean target. It is repeated if the sample misled about the origin.
    pub fn surveyed(self, survey: &Survey) -> Result<(Self, Point)> {
        self.surveyed_by(survey, |data, pass| data.run(pass))
    }

    /// The same, for a caller that `run`s the pass in its own way.
    pub fn surveyed_by(
        mut self,
        survey: &Survey,
        mut run: impl FnMut(&Self, &Evaluate) -> Result<Sums>,
    ) -> Result<(Self, Point)> {
        const MOST_ATTEMPTS: usize = 3;
        let (&Survey { fit_intercept, count_nonzeros, .. }, columns) = (survey, self.shape.columns);
        let (loss, mut attempt) = (survey.loss.for_survey(), 0);
        let (mut point, mean) = loop {
            attempt += 1;
            let trial = Trial::new(loss, self.origin.clone(), Theta::zeros(loss.outputs(), columns));
            let curvature = Some(Curvature { pooled: true, ..survey.curvature.clone() });
            let pass = Evaluate { trial, curvature, count_nonzeros };
            let sums = run(&self, &pass)?;
            let (point, sizes) = self.averaged(pass.trial.theta, sums, fit_intercept);
            check_columns(&self, &point.quadratics[0], point.gradient.coef(0))?;
            check_magnitude(&|| "y".into(), point.value, point.gradient.values().iter().all(|&slope| slope == 0.0))?;
            let mean = self.take_statistics(&point.quadratics[0], sizes, fit_intercept);
            match self.better_origin(
                survey.loss.is_of_residual().then_some(&point),
                &point.quadratics[0],
                fit_intercept,
            ) {
                Some(origin) if attempt < MOST_ATTEMPTS => self.origin = Arc::new(origin),
                _ => break (point, mean),
            }
        };
        if loss.has_constant_curvature() {
            move_to_mean_target(&mut point, &mean);
        }
        self.baseline_loss = match (survey.loss.link(), self.shape.mean_target()) {
            (Link::Identity, _) => point.value,
            (link, mean) => link.expected_curvature(mean) * (point.value / mean / mean).max(LEAST_VARIATION.powi(2)),
        };
        Ok((self, point))
    }

    /// The first pass at a `theta` in the user's units, with the loss's own curvature there. `None` if the columns need
    /// the usual survey's remedies, or the loss is not under `most_loss`.
    pub fn survey_at(&mut self, survey: &Survey, theta: &Theta, most_loss: f64) -> Result<Option<Point>> {
        let &Survey { loss, curvature, fit_intercept, count_nonzeros } = survey;
        let trial = Trial::new(loss, self.origin.clone(), self.origin.to_centred(theta));
        let pass = WithMoments(Evaluate { trial, curvature: Some(curvature.clone()), count_nonzeros });
        let (sums, moments) = self.run(&pass)?;
        let (point, sizes) = self.averaged(pass.0.trial.theta, sums, fit_intercept);
        let is_usable = point.value <= most_loss
            && point.quadratics.iter().all(|quadratic| simd::sum(&quadratic.second).is_finite())
            && check_columns(self, &moments, point.gradient.coef(0)).is_ok()
            && self.better_origin(None, &moments, fit_intercept).is_none();
        self.take_statistics(&moments, sizes, fit_intercept);
        Ok(is_usable.then_some(point))
    }

    /// Notes what the columns' `moments` and `sizes` say of them, and returns their means.
    fn take_statistics(&mut self, moments: &Quadratic, sizes: Sizes, fit_intercept: bool) -> Vec<f64> {
        let ((mean, mut variance), centre) = (moments.means_and_variances(fit_intercept), &self.origin.centre);
        for j in self.shape.layout.iter().flat_map(Layout::levels).filter(|_| fit_intercept) {
            variance[j] *= f64::from(mean[j] < 1.0 - WHOLE_WEIGHT);
        }
        for j in (0..mean.len()).filter(|&j| fit_intercept && mean[j] + centre.at(j) != 0.0) {
            if variance[j].sqrt() <= ROUNDING * (centre.at(j) + mean[j]).abs() {
                variance[j] = 0.0;
            }
        }
        if !sizes.weight.is_empty() {
            let ((mean, spread), weight) = (moments.means_and_variances(true), self.shape.weight);
            let of_column = |j| {
                Nonzeros::from_totals(weight, sizes.weight[j], centre.at(j) + mean[j], spread[j])
                    .within(sizes.least[j], sizes.greatest[j])
            };
            self.nonzeros = (0..mean.len()).map(of_column).collect();
        }
        (self.variance, self.sizes) = (variance, sizes);
        mean
    }

    /// The same, with wild cells and codes left out of the columns' `nonzeros`. That takes a pass if any column may have some,
    /// and another to look beneath those that were found.
    pub fn tamed(mut self) -> Result<Self> {
        const MOST_ROUNDS: usize = 3;
        let (Sizes { weight, logarithms, least, greatest }, total) = (&self.sizes, self.shape.weight);
        let mut ranges: Vec<(usize, [f64; 2])> =
            (0..self.shape.columns).filter(|&j| least[j] < greatest[j]).map(|j| (j, [least[j], greatest[j]])).collect();
        for _ in 0..MOST_ROUNDS {
            let of_column = |(j, range): (usize, [f64; 2])| {
                let trims = Trim::candidates(self.nonzeros[j], range, logarithms[j] / weight[j], total);
                trims.into_iter().flatten().map(move |trim| (j, trim))
            };
            let trims: Vec<(usize, Trim)> = std::mem::take(&mut ranges).into_iter().flat_map(of_column).collect();
            if trims.is_empty() {
                break;
            }
            let pass = Trimmed {
                origin: self.origin.clone(),
                windows: trims.iter().map(|(j, trim)| (*j, trim.window)).collect(),
            };
            for (window, ((j, trim), kept)) in trims.into_iter().zip(self.run(&pass)?).enumerate() {
                if let Some(tamed) =
                    trim.apply(self.nonzeros[j], Nonzeros::from_sums(kept.sums, pass.centre(window)), total)
                {
                    self.nonzeros[j] = tamed;
                    ranges.pop_if(|last| last.0 == j);
                    ranges.push((j, kept.range));
                }
            }
        }
        self.nonzeros.iter_mut().for_each(|column| *column = column.without_zero_code(total));
        Ok(self)
    }

    /// An origin at the means, for whatever lies so far from the present one that its variance has lost digits. The
    /// targets take part if their squared loss at zero is given.
    fn better_origin(&self, squared_loss: Option<&Point>, moments: &Quadratic, fit_intercept: bool) -> Option<Origin> {
        let (mean, variance) = moments.means_and_variances(fit_intercept);
        let is_far = |from: f64, shift: f64, variance: f64| {
            shift * shift > FAR_FROM_ORIGIN * FAR_FROM_ORIGIN * variance && from + shift != from
        };
        let Origin { centre, target } = &*self.origin;
        // A table's levels are never centred, since its sums rely on their being 0 or 1.
        let columns =
            self.shape.layout.as_ref().map_or_else(|| (0..mean.len()).collect(), |layout| layout.numbers.clone());
        let far_columns: Vec<usize> =
            columns.into_iter().filter(|&j| is_far(centre.at(j), mean[j], variance[j])).collect();
        let (target_shift, value) =
            squared_loss.map_or((0.0, 0.0), |point| (-point.gradient.intercept(0), point.value));
        let target_is_far = is_far(*target, target_shift, 2.0 * value - target_shift * target_shift);
        (target_is_far || !far_columns.is_empty()).then(|| {
            let mut moved: Vec<f64> = (0..mean.len()).map(|j| centre.at(j)).collect();
            far_columns.iter().for_each(|&j| moved[j] += mean[j]);
            Origin { centre: Centre::new(&moved), target: target + if target_is_far { target_shift } else { 0.0 } }
        })
    }

    /// The most that `step` can move any row's margin. Infinite unless the survey found the columns' sizes.
    pub fn reach(&self, step: &Theta) -> f64 {
        let Sizes { weight, least, greatest, .. } = &self.sizes;
        if least.is_empty() {
            return f64::INFINITY;
        }
        let furthest = |j: usize| {
            let centre = self.origin.centre.at(j);
            let of_zeros =
                if Nonzeros::share_of_zeros(weight[j], self.shape.weight) > 0.0 { centre.abs() } else { 0.0 };
            of_zeros.max(greatest[j] - centre).max(centre - least[j])
        };
        let furthest: Vec<f64> = (0..step.columns()).map(furthest).collect();
        let of_output =
            |k| step.intercept(k).abs() + step.coef(k).iter().zip(&furthest).map(|(w, x)| w.abs() * x).sum::<f64>();
        (0..step.outputs()).map(of_output).fold(0.0, f64::max)
    }
}

/// The squared loss is a parabola in the intercept, so its best intercept takes no pass.
pub fn move_to_mean_target(point: &mut Point, mean: &[f64]) {
    let slope = std::mem::take(point.gradient.intercept_mut(0));
    *point.theta.intercept_mut(0) = -slope;
    point.value = (point.value - 0.5 * slope * slope).max(0.0);
    simd::add_scaled(point.gradient.coef_mut(0), -slope, mean);
}

fn check_mean_target(loss: Loss, mean: f64) -> Result<()> {
    let fault = match mean {
        _ if WORKABLE_MEAN.contains(&mean) => return Ok(()),
        0.0 => "every y is 0, and no finite coefficients predict that".into(),
        _ => format!("the mean of y is {mean:e}: rescale it to between 1e-140 and 1e140"),
    };
    Err(Error::Invalid(format!("loss={:?} fits the logarithm of the mean, but {fault}", loss.name())))
}

fn check_magnitude(name: &dyn Fn() -> String, mean_square: f64, is_zero: bool) -> Result<()> {
    if WORKABLE.contains(&mean_square) || (mean_square == 0.0 && is_zero) {
        return Ok(());
    }
    let size = if mean_square < 1.0 { "too little (under 1e-140)" } else { "too much (over 1e140)" };
    Err(Error::Invalid(format!("{} varies {size} to be squared in float64: rescale it", name())))
}

fn check_columns(data: &Dataset, moments: &Quadratic, gradient: &[f64]) -> Result<()> {
    gradient.iter().enumerate().try_for_each(|(j, slope)| {
        let is_zero = moments.first[j] == 0.0 && (*slope == 0.0 || slope.is_nan());
        let name = || format!("column {} of X", data.declared_column(j));
        check_magnitude(&name, moments.second[j] / data.shape.weight, is_zero)
    })
}
