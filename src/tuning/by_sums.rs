//! Least squares. Every fit on every path, and its held-out loss, follows from the parts' sums with no further pass.

use super::moments::{Grouped, Moments, half_square};
use super::spectrum::Spectrum;
use super::study::{Fits, Fitter, Null, Study, TrainingSet};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::linalg::gram::Triangle;
use crate::linalg::{self, Mat};
use crate::pass::{Curvature, Evaluate, Trial};
use crate::problem::penalty::Penalty;
use crate::solve::GramPath;

pub struct BySums<'a> {
    study: &'a Study<'a>,
    sets: Vec<LeastSquares>,
    /// The columns' scales, if the penalty is nothing but a multiple of their squares.
    ridge_scales: Option<&'a [f64]>,
}

struct LeastSquares {
    moments: Moments,
    mean_target: f64,
    /// The centred means of `x y` and `y^2`.
    xy: Vec<f64>,
    yy: f64,
    /// The sums of the rows that it is scored on, and their weight.
    scored: (Triangle, f64),
    /// Each is made on first need.
    spectrum: Option<Spectrum>,
    path: Option<GramPath>,
}

struct Fit {
    theta: Theta,
    loss: f64,
    gap: f64,
}

impl<'a> BySums<'a> {
    /// `by_part` is `None` where the parts are too many, and each split then takes a pass for its `curvature`.
    pub fn new(
        study: &'a Study<'a>,
        by_part: Option<&Grouped>,
        curvature: &Curvature,
        ridge_scales: Option<&'a [f64]>,
    ) -> Result<Self> {
        let of_set = |set: &TrainingSet| {
            if let Some(by_part) = by_part {
                return Ok(LeastSquares::new(study, set, by_part));
            }
            let trial =
                Trial::new(study.problem.loss, study.data.origin.clone(), Theta::zeros(1, study.data.shape.columns));
            let pass = Evaluate { trial, curvature: Some(curvature.clone()), count_nonzeros: false };
            let (own, _) = Grouped::measure(study.data, pass, &study.parts, Grouped::for_split(&set.split, true))?;
            Ok(LeastSquares::new(study, set, &own))
        };
        Ok(Self { study, sets: study.sets.iter().map(of_set).collect::<Result<_>>()?, ridge_scales })
    }

    fn whole(&self) -> &LeastSquares {
        self.sets.last().expect("the whole comes last")
    }
}

impl Fitter for BySums<'_> {
    fn null(&mut self, overwhelming: &Penalty) -> Result<Null> {
        let whole = self.whole();
        let theta = whole.fit_by(&mut whole.new_path(), overwhelming, self.study, self.study.data.team)?.theta;
        let mut gram: Mat<f64> = whole.moments.gram.clone();
        linalg::mirror(&mut gram);
        let mut slopes = linalg::times(gram.as_ref(), theta.coef(0));
        simd::add_scaled(&mut slopes, -1.0, &whole.xy);
        Ok(Null { theta, gradient: Theta::new(&slopes, &[0.0]), curvature: 1.0 })
    }

    fn fit(&mut self, penalties: &[Penalty]) -> Result<Vec<Fits>> {
        let (study, ridge_scales) = (self.study, self.ridge_scales);
        let work = (self.sets.len() * penalties.len() * study.data.shape.columns.pow(2)) as f64;
        let mut by_set = super::each_on_a_thread(&mut self.sets, work, study.data.team, |set, team| {
            penalties.iter().map(|penalty| set.fit(penalty, ridge_scales, study, team)).collect::<Result<Vec<_>>>()
        })?;
        let whole = by_set.pop().expect("the whole comes last");
        let gathered = |(place, own): (usize, Fit)| Fits {
            theta: study.data.origin.to_user_units(&own.theta),
            training_loss: own.loss,
            held_out: by_set.iter().map(|fits| fits[place].loss).collect(),
            gap: by_set.iter().map(|fits| fits[place].gap).fold(own.gap, f64::max),
        };
        Ok(whole.into_iter().enumerate().map(gathered).collect())
    }

    /// A set's matrices stay in one core's cache for so many.
    fn batch(&self) -> usize {
        if self.study.data.shape.columns <= crate::cost::NARROW { 25 } else { 5 }
    }

    fn least_loss(&mut self, faint: &Penalty) -> Result<f64> {
        let whole = self.whole();
        Ok(whole.fit_by(&mut whole.new_path(), faint, self.study, self.study.data.team)?.loss)
    }
}

impl LeastSquares {
    fn new(study: &Study, set: &TrainingSet, grouped: &Grouped) -> Self {
        let (sums, columns, fit_intercept) =
            (grouped.total(&set.split.training), study.data.shape.columns, study.problem.fit_intercept);
        let moments = Moments::new(&sums, set.weight, study.data, fit_intercept);
        let with_target = |j: usize| sums.column(j)[columns + 1 - j] / set.weight;
        let mean_target = if fit_intercept { with_target(columns) } else { 0.0 };
        let centred =
            |j: usize| f64::from(moments.gram[(j, j)] > 0.0) * (with_target(j) - moments.mean[j] * mean_target);
        let (xy, yy) =
            ((0..columns).map(centred).collect(), (with_target(columns + 1) - mean_target * mean_target).max(0.0));
        let scored = if set.held_out_weight > 0.0 {
            (grouped.total(&set.split.held_out), set.held_out_weight)
        } else {
            (sums, set.weight)
        };
        Self { moments, mean_target, xy, yy, scored, spectrum: None, path: None }
    }

    fn new_path(&self) -> GramPath {
        GramPath::new(self.moments.gram.clone(), &self.xy, self.yy)
    }

    fn fit(&mut self, penalty: &Penalty, ridge_scales: Option<&[f64]>, study: &Study, team: &Team) -> Result<Fit> {
        if let Some(scales) = ridge_scales {
            if self.spectrum.is_none() {
                self.spectrum = Some(Spectrum::new(&self.moments.gram, &self.xy, scales, team)?);
            }
            // The sums have lost what lies below the last digit of `yy`.
            let gap_of =
                |lowered: f64, gain| study.gap((0.5 * self.yy - lowered).max(0.0), gain, 1.0, f64::EPSILON * self.yy);
            let solved = self.spectrum.as_ref().map(|spectrum| spectrum.solve(penalty, gap_of, study.tol()));
            if let Some((coef, gap)) = solved.filter(|solved| solved.1 <= study.tol()) {
                return Ok(self.scored(&coef, gap));
            }
        }
        let mut path = self.path.take().unwrap_or_else(|| self.new_path());
        let fit = self.fit_by(&mut path, penalty, study, team);
        self.path = Some(path);
        fit
    }

    fn fit_by(&self, path: &mut GramPath, penalty: &Penalty, study: &Study, team: &Team) -> Result<Fit> {
        let gap = path.solve(penalty, study.tol(), team)?;
        Ok(self.scored(&path.coef(), gap))
    }

    fn scored(&self, coef: &[f64], gap: f64) -> Fit {
        let (intercept, (sums, weight)) = (self.mean_target - simd::dot(&self.moments.mean, coef), &self.scored);
        let squares = half_square(|j| sums.column(j), &[coef, &[intercept, -1.0]].concat());
        Fit { theta: Theta::new(coef, &[intercept]), loss: squares.max(0.0) / weight, gap }
    }
}
