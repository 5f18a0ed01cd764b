//! `l1="cv"` and `l2="cv"`: fits a path of falling strengths on each training set, and then all rows at the strength whose
//! held-out loss is lowest.
//!
//! | Fitter | For | Passes |
//! |---|---|---|
//! | [`by_sums`] | Least squares | None but the survey, which keeps the folds' sums apart |
//! | [`in_step`] | A smooth loss of one margin | Two or three for a strength, for all folds together |
//! | [`by_refits`] | The rest, and whatever those two cannot bring within `tol` | A few for each fold and strength |

mod by_refits;
mod by_sums;
mod family;
mod in_step;
mod moments;
mod path;
mod spectrum;
mod study;
mod training;
mod walk;

pub use path::Path;
pub use training::answer;

use crate::base::error::{Result, has_room};
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::dataset::{Dataset, Point, Survey};
use crate::hessian::Strategy;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail, Evaluate, Folds, Source};
use crate::problem::Problem;
use crate::problem::loss::CurvatureKind;
use crate::problem::penalty::Strength;
use crate::settings::{Method, Settings};
use crate::solve::{self, Fitted, Observer, Start, open, problem_on, solve, survey_for};
use by_refits::with_refits;
use by_sums::BySums;
use family::{Family, Scales};
use in_step::InStep;
use moments::Grouped;
use study::{Fitter, Study};
use walk::Walk;

/// Up to this many columns, a matrix for each training set is cheap beside the passes that it saves.
const MATRIX_FOR_EACH_SET: usize = 1024;
/// For least squares it pays up to this many, if the rows are more.
const WIDEST_SUMS: usize = 4096;
/// The most values in the matrices of all sets together.
const MOST_VALUES: f64 = (1 << 27) as f64;

/// Which penalties are `"cv"`.
#[derive(Clone, Copy)]
pub struct Chosen {
    pub l1: bool,
    pub l2: bool,
}

pub struct Tuned<'a> {
    pub fitted: Fitted<'a>,
    /// With the chosen strengths.
    pub settings: Settings,
    pub path: Path,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    BySums,
    InStep,
    ByRefits,
}

/// The rows after their first pass.
struct Surveyed<'a> {
    data: Dataset<'a>,
    survey: (Strategy, Point),
    way: Way,
    /// For least squares, unless the parts are too many.
    by_part: Option<Grouped>,
}

/// `theta` and `observer` are for the last fit alone.
pub fn fit<'a>(
    (source, team): (Source<'a>, &'a Team<'a>),
    settings: &Settings,
    (chosen, folds): (Chosen, Folds),
    theta: Option<Theta>,
    observer: Option<Observer>,
) -> Result<Tuned<'a>> {
    let on_path = &settings_on_path(settings, chosen);
    let Surveyed { data, survey, way, by_part } = Surveyed::new(open(source, team, on_path)?, on_path, chosen, &folds)?;
    let may_share = folds.has_few_parts();
    let study = Study::new(&data, on_path, folds, by_part.as_ref().map(|sums| sums.masses(data.shape.columns)))?;

    let (scales, exact) = (Scales::new(&study), exact_curvature(&data, &survey.0));
    let search = |fitter: &mut dyn Fitter, gives_up| search(&study, &scales, chosen, fitter, gives_up);
    let found = match way {
        Way::BySums => search(&mut BySums::new(&study, by_part, &exact, &scales.by_column)?, true)?,
        Way::InStep => search(&mut InStep::new(&study, exact, may_share)?, true)?,
        Way::ByRefits => None,
    };
    let (family, walk) = match found {
        Some(found) => found,
        None => with_refits(&study, source, &survey, |fitter| search(fitter, false))?.expect("it does not give up"),
    };

    let (best, path) = (&walk.stops[walk.best], Path::new(&walk.stops, &data));
    let [l1, l2] = family.strengths(best.strength, &scales.declared(&data));
    let settings = Settings {
        l1: l1.unwrap_or_else(|| settings.l1.clone()),
        l2: l2.or_else(|| settings.l2.clone()),
        ..settings.clone()
    };
    if settings.method != Method::Batch || settings.fixed_rate.is_some() || theta.is_some() {
        return Ok(Tuned { fitted: solve::fit(source, team, &settings, theta, observer)?, settings, path });
    }
    // From the survey's sums, least squares needs no start.
    let start = Start { theta: (way != Way::BySums).then(|| best.theta(data.shape.columns)), survey: Some(survey) };
    let problem = problem_on(&data, &settings);
    let solution = solve(Objective::new(&data, problem.clone()), &settings, start, observer)?;
    let problem = Problem { loss: solution.carryover.loss, ..problem };
    Ok(Tuned { fitted: Fitted { data, problem, solution }, settings, path })
}

/// The path is always fitted by the default method. A strength of 1 stands for each that is chosen.
fn settings_on_path(settings: &Settings, chosen: Chosen) -> Settings {
    let usual = Settings::default();
    let is_usual = settings.method == Method::Batch && settings.fixed_rate.is_none() && settings.tol.is_some();
    Settings {
        method: Method::Batch,
        fixed_rate: None,
        max_iter: if is_usual { settings.max_iter } else { usual.max_iter },
        tol: settings.tol.or(usual.tol),
        l1: if chosen.l1 { Strength::Uniform(1.0) } else { settings.l1.clone() },
        l2: if chosen.l2 { Some(Strength::Uniform(1.0)) } else { settings.l2.clone() },
        ..settings.clone()
    }
}

impl Way {
    fn choose(data: &Dataset, settings: &Settings, chosen: Chosen, folds: &Folds) -> Self {
        let (shape, loss) = (&data.shape, settings.loss.describe());
        let (is_narrow, is_tall) = (shape.columns <= MATRIX_FOR_EACH_SET, shape.columns <= shape.counted_rows);
        // A ridge on many sparse columns or levels is quick without a matrix.
        let is_worth_sums = is_narrow || (is_tall && shape.columns <= WIDEST_SUMS && (chosen.l1 || !shape.sparse));
        let values = (folds.splits.len() + 1) as f64 * (shape.columns as f64).powi(2);
        match loss.curvature {
            _ if settings.preconditioner.is_some()
                || loss.outputs > 1
                || values > MOST_VALUES
                || !has_room(6.0 * values) =>
            {
                Self::ByRefits
            }
            CurvatureKind::Constant if is_worth_sums => Self::BySums,
            CurvatureKind::Exact if is_narrow && !loss.is_of_residual && (is_tall || chosen.l1) => Self::InStep,
            _ => Self::ByRefits,
        }
    }
}

/// The whole matrix in double precision, summed in the way that suits the rows.
fn exact_curvature(data: &Dataset, strategy: &Strategy) -> Curvature {
    let (tabulates, mostly_zeros) = (data.shape.layout.is_some(), strategy.first.curvature.mostly_zeros);
    Curvature { tabulates, mostly_zeros, ..Curvature::new(Detail::Exact) }
}

impl<'a> Surveyed<'a> {
    fn new(data: Dataset<'a>, settings: &Settings, chosen: Chosen, folds: &Folds) -> Result<Self> {
        let (way, mut strategy) = (Way::choose(&data, settings, chosen, folds), Strategy::new(&data, settings)?);
        if way == Way::BySums {
            (strategy.first.curvature, strategy.later) = (exact_curvature(&data, &strategy), None);
        }
        let (request, mut by_part) =
            (Survey { count_nonzeros: true, ..survey_for(&data, settings, &strategy.first) }, None);
        let (data, point) = data.surveyed_by(&request, |data, pass| {
            if way != Way::BySums || !folds.has_few_parts() {
                return data.run(pass);
            }
            let (pass, groups) = (
                Evaluate { trial: pass.trial.clone(), curvature: pass.curvature.clone(), ..*pass },
                Grouped::singly(&folds.parts),
            );
            let (apart, total) = Grouped::measure(data, pass, &folds.parts, groups)?;
            by_part = Some(apart);
            Ok(total)
        })?;
        Ok(Self { data: data.tamed()?, survey: (strategy, point), way, by_part })
    }
}

/// The path with the lowest held-out loss. With `gives_up`, `None` if a fit on the way was not within `tol`.
fn search<'a>(
    study: &'a Study,
    scales: &'a Scales,
    chosen: Chosen,
    fitter: &mut dyn Fitter,
    gives_up: bool,
) -> Result<Option<(Family<'a>, Walk)>> {
    let overwhelming = Family::overwhelming(study, &scales.by_column, chosen);
    let (null, mut found) = (fitter.null(&overwhelming.at(overwhelming.strongest))?, None::<(Family, Walk)>);
    for family in overwhelming.to_try(study, &null) {
        let walk = Walk::along(&family, study, fitter, gives_up)?;
        if gives_up && walk.stops.iter().any(|stop| stop.gap > study.tol()) {
            return Ok(None);
        }
        if found.as_ref().is_none_or(|(_, best)| walk.stops[walk.best].cv_loss < best.stops[best.best].cv_loss) {
            found = Some((family, walk));
        }
    }
    Ok(found)
}

/// Runs `run` on each of the `sets`, which together cost `work`, with a team of one that hears Ctrl-C.
fn each_on_a_thread<S: Send, T: Send>(
    sets: &mut [S],
    work: f64,
    team: &Team,
    run: impl Fn(&mut S, &Team) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (slots, mut results) = (Vec::from_iter(sets.iter_mut().map(std::sync::Mutex::new)), vec![]);
    let task = |place: usize| {
        run(&mut slots[place].lock().expect("each has one user"), &Team::new(Some(1), &|| team.checkpoint()))
    };
    match team.claim_threads(work) {
        0 | 1 => (0..slots.len()).map(task).collect(),
        threads => team.fold(slots.len(), threads, task, |result| results.push(result)).map(|()| results),
    }
}
