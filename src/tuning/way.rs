//! Chooses the fitter for the rows, and takes the first pass that it needs.

use super::by_refits::with_refits;
use super::by_sums::BySums;
use super::in_step::InStep;
use super::moments::Grouped;
use super::rotated::Rotation;
use super::study::{Fitter, Study};
use crate::base::error::{Result, has_room};
use crate::cost::NARROW;
use crate::dataset::{Dataset, Point, Survey};
use crate::hessian::Strategy;
use crate::pass::{Curvature, Detail, Evaluate, Folds, Source};
use crate::problem::loss::CurvatureKind;
use crate::settings::Settings;
use crate::solve::survey_for;

/// Up to this many columns, a matrix for each training set is cheap beside the passes that it saves.
pub const MATRIX_FOR_EACH_SET: usize = 1024;
/// For least squares it pays up to this many, if the rows are more.
const WIDEST_SUMS: usize = 4096;
/// The most values in the matrices of all sets together, or in a copy of the rows.
const MOST_VALUES: f64 = (1 << 27) as f64;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    BySums,
    InStep,
    Rotated,
    ByRefits,
}

pub struct Way {
    kind: Kind,
    pub survey: (Strategy, Point),
    has_few_parts: bool,
    /// For least squares, unless the parts are too many.
    by_part: Option<Grouped>,
}

/// Takes a fitter, and whether to give up on it at a fit that is not within `tol`. Returns `None` if it does.
pub type Search<'s, T> = &'s dyn Fn(&mut dyn Fitter, bool) -> Result<Option<T>>;

impl Kind {
    fn choose(source: Source, data: &Dataset, settings: &Settings, folds: &Folds) -> Self {
        let (shape, loss, has_l1) = (&data.shape, settings.loss.describe(), !settings.l1.is_zero());
        let fits = |values: f64| values <= MOST_VALUES && has_room(6.0 * values);
        let is_plain_ridge = !has_l1 && settings.bounds.is_none() && settings.offset.is_none();
        let is_worth_rotating =
            !shape.sparse && shape.columns > (2 * shape.rows).max(NARROW / 4) && shape.rows <= WIDEST_SUMS;
        if is_plain_ridge && is_worth_rotating && fits(shape.entries as f64) && !matches!(source, Source::Workers(_)) {
            return Self::Rotated;
        }
        if loss.outputs > 1 || !fits((folds.splits.len() + 1) as f64 * (shape.columns as f64).powi(2)) {
            return Self::ByRefits;
        }
        let (is_narrow, is_tall) = (shape.columns <= MATRIX_FOR_EACH_SET, shape.columns <= shape.counted_rows);
        // A ridge on many sparse columns or levels is quick without a matrix.
        let is_worth_sums = is_narrow || (is_tall && shape.columns <= WIDEST_SUMS && (has_l1 || !shape.sparse));
        match loss.curvature {
            CurvatureKind::Constant if is_worth_sums => Self::BySums,
            CurvatureKind::Exact if is_narrow && !loss.is_of_residual && (is_tall || has_l1) => Self::InStep,
            _ => Self::ByRefits,
        }
    }
}

impl Way {
    /// Also returns the rows after their survey, with the sizes that the unit-free scale needs.
    pub fn new<'a>(
        source: Source,
        data: Dataset<'a>,
        settings: &Settings,
        folds: &Folds,
    ) -> Result<(Self, Dataset<'a>)> {
        let (kind, mut strategy) = (Kind::choose(source, &data, settings, folds), Strategy::new(&data, settings)?);
        if kind == Kind::BySums {
            (strategy.first.curvature, strategy.later) = (exact_curvature(&data, &strategy), None);
        }
        let request = Survey { count_nonzeros: true, ..survey_for(&data, settings, &strategy.first) };
        let (has_few_parts, mut by_part) = (folds.has_few_parts(), None);
        let (data, point) = data.surveyed_by(&request, |data, pass| {
            if kind != Kind::BySums || !has_few_parts {
                return data.run(pass);
            }
            let pass = Evaluate { trial: pass.trial.clone(), curvature: pass.curvature.clone(), ..*pass };
            let (apart, total) = Grouped::measure(data, pass, &folds.parts, Grouped::singly(&folds.parts))?;
            by_part = Some(apart);
            Ok(total)
        })?;
        Ok((Self { kind, survey: (strategy, point), has_few_parts, by_part }, data))
    }

    /// Each part's weight, if the survey has found it.
    pub fn part_weights(&self, data: &Dataset) -> Option<Vec<f64>> {
        self.by_part.as_ref().map(|sums| sums.masses(data.shape.columns))
    }

    /// Whether the survey's sums lead to the optimum of any penalty, with no start.
    pub fn has_all_sums(&self) -> bool {
        self.kind == Kind::BySums
    }

    /// Searches by its own fitter, and if that is given up, by refits. The columns have these `scales`.
    pub fn run<T>(&self, source: Source, study: &Study, scales: &[f64], search: Search<T>) -> Result<T> {
        let (exact, penalty) = (exact_curvature(study.data, &self.survey.0), &study.problem.penalty);
        let is_covered = |(&scale, &variance): (&f64, &f64)| scale > 0.0 || variance == 0.0;
        let is_plain_ridge =
            !(penalty.has_l1() || penalty.has_bounds()) && scales.iter().zip(&study.data.variance).all(is_covered);
        let found = match self.kind {
            Kind::BySums => {
                search(&mut BySums::new(study, self.by_part.as_ref(), &exact, is_plain_ridge.then_some(scales))?, true)?
            }
            Kind::InStep => search(&mut InStep::new(study, exact, self.has_few_parts)?, true)?,
            Kind::Rotated if Rotation::suits(study, scales) => Some(Rotation::new(study, scales)?.run(study, search)?),
            Kind::Rotated | Kind::ByRefits => None,
        };
        match found {
            Some(found) => Ok(found),
            None => with_refits(study, source, &self.survey, |fitter| {
                Ok(search(fitter, false)?.expect("it does not give up"))
            }),
        }
    }
}

/// The whole matrix in double precision, summed in the way that suits the rows.
fn exact_curvature(data: &Dataset, strategy: &Strategy) -> Curvature {
    let (tabulates, mostly_zeros) = (data.shape.layout.is_some(), strategy.first.curvature.mostly_zeros);
    Curvature { tabulates, mostly_zeros, ..Curvature::new(Detail::Exact) }
}
