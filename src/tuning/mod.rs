//! `l1="cv"` and `l2="cv"`: fits a path of falling strengths on each training set, and then all rows at the strength whose
//! held-out loss is lowest.
//!
//! | Fitter | For | Passes |
//! |---|---|---|
//! | [`by_sums`] | Least squares | None but the survey, which keeps the folds' sums apart |
//! | [`in_step`] | A smooth loss of one margin | Two or three for a strength, for all folds together |
//! | [`rotated`] | A ridge on more columns than rows | One, after which another fitter has as many columns as rows |
//! | [`by_refits`] | The rest, and whatever the others cannot bring within `tol` | A few for each fold and strength |

mod by_refits;
mod by_sums;
mod family;
mod in_step;
mod moments;
mod path;
mod rotated;
mod spectrum;
mod study;
mod training;
mod walk;
mod way;

use std::sync::Mutex;

pub use path::Path;
pub use training::answer;

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::objective::Objective;
use crate::pass::{Folds, Source};
use crate::problem::Problem;
use crate::problem::penalty::Strength;
use crate::settings::{Method, Settings};
use crate::solve::{self, Fitted, Observer, Start, open, problem_on, solve};
use family::{Family, Scales};
use study::{Fitter, Study};
use walk::Walk;
use way::Way;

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

/// `theta` and `observer` are for the last fit alone.
pub fn fit<'a>(
    (source, team): (Source<'a>, &'a Team<'a>),
    settings: &Settings,
    (chosen, folds): (Chosen, Folds),
    theta: Option<Theta>,
    observer: Option<Observer>,
) -> Result<Tuned<'a>> {
    let on_path = &settings_on_path(settings, chosen);
    let (way, data) = Way::new(source, open(source, team, on_path)?, on_path, &folds)?;
    let (untamed, data) = (data.nonzeros.clone(), data.tamed()?);
    let study = Study::new(&data, on_path, folds, way.part_weights(&data))?;
    let search_on = |scales| {
        let search = |fitter: &mut dyn Fitter, gives_up| search(&study, scales, chosen, fitter, gives_up);
        way.run(source, &study, &scales.by_column, &search).map(|(family, walk)| (scales, family, walk))
    };
    let (usual, whole) = (Scales::new(&study, &data.nonzeros), Scales::new(&study, &untamed));
    let (mut scales, mut family, mut walk) = search_on(&usual)?;
    // A held-out wild cell can cost more than all columns gain, at every strength that frees its column. On a scale that
    // counts the cell, that column is held back and the others are not.
    if whole.far_exceeds(&usual) {
        let other = search_on(&whole)?;
        if other.2.clearly_beats(&walk) {
            (scales, family, walk) = other;
        }
    }

    let (best, path) = (walk.lowest(), Path::new(&walk.stops, &data));
    let [l1, l2] = family.strengths(best.strength, &scales.declared(&data));
    let settings = Settings {
        l1: l1.unwrap_or_else(|| settings.l1.clone()),
        l2: l2.or_else(|| settings.l2.clone()),
        ..settings.clone()
    };
    if settings.method != Method::Batch || settings.fixed_rate.is_some() || theta.is_some() {
        return Ok(Tuned { fitted: solve::fit(source, team, &settings, theta, observer)?, settings, path });
    }
    let start =
        Start { theta: (!way.has_all_sums()).then(|| best.theta(data.shape.columns)), survey: Some(way.survey) };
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
        if found.as_ref().is_none_or(|(_, best)| walk.lowest().cv_loss < best.lowest().cv_loss) {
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
    let (slots, mut results) = (Vec::from_iter(sets.iter_mut().map(Mutex::new)), vec![]);
    let checkpoint = || team.checkpoint();
    let task = |place: usize| {
        team.checkpoint()?;
        run(&mut slots[place].lock().expect("each has one user"), &Team::new(Some(1), &checkpoint))
    };
    match team.claim_threads(work) {
        0 | 1 => (0..slots.len()).map(task).collect(),
        threads => team.fold(slots.len(), threads, task, |result| results.push(result)).map(|()| results),
    }
}
