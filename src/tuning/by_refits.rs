//! Any loss and any shape: the ordinary solver on each training set, from its last answer.

use super::each_on_a_thread;
use super::study::{Fits, Fitter, Null, Study};
use super::training::with_training_sets;
use crate::base::error::{Error, Result, has_room};
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::cost::NARROW;
use crate::dataset::{Dataset, Point};
use crate::hessian::{Plan, Strategy};
use crate::objective::Objective;
use crate::pass::{Candidate, Source};
use crate::problem::Problem;
use crate::problem::loss::Loss;
use crate::problem::penalty::Penalty;
use crate::settings::Settings;
use crate::solve::{RowPath, Solution, Start, open, solve, survey_for};

/// Up to this much work in a pass, a thread for each set beats sharing each pass among the threads.
const THREAD_FOR_EACH_SET: f64 = 5e7;

struct ByRefits<'a> {
    study: &'a Study<'a>,
    /// Of the study's own rows.
    survey: &'a (Strategy, Point),
    sets: Vec<Refit<'a>>,
    /// Zero if the sets take turns.
    shared_work: f64,
    /// The loss with one scale for all held-out rows, where each fit estimates its own.
    scoring: Loss,
    /// The last fit of all rows, in the user's units.
    latest: Option<Theta>,
}

struct Refit<'a> {
    data: &'a Dataset<'a>,
    /// The path takes this over at the first fit. Quantiles have no such path, and keep it.
    start: Option<Start>,
    path: Option<RowPath<'a>>,
}

/// Shows `visit` a fitter for the study's rows, which come from `source` and have had this `survey`.
pub fn with_refits<T>(
    study: &Study,
    source: Source,
    survey: &(Strategy, Point),
    visit: impl FnOnce(&mut dyn Fitter) -> Result<T>,
) -> Result<T> {
    let (team, settings, shape, sets) = (study.data.team, study.settings, &study.data.shape, study.sets.len());
    let of_set =
        shape.rows + shape.columns * (40 * settings.loss.outputs() + shape.columns.min(shape.rows).min(NARROW));
    if !has_room(sets as f64 * of_set as f64) {
        return Err(Error::TooLarge(format!("there is not enough memory for {} splits of cv", sets - 1)));
    }
    let is_small = shape.work <= THREAD_FOR_EACH_SET && matches!(source, Source::Memory(_));
    let (shared_work, checkpoint) =
        (if is_small { 10.0 * sets as f64 * shape.work } else { 0.0 }, || team.checkpoint());
    let alone = Vec::from_iter((0..sets).map(|_| Team::new(Some(1), &checkpoint)));
    with_training_sets(source, &study.parts, &study.sets, |sources| {
        let mut pending = Vec::from_iter(sources.iter().zip(&alone));
        let surveyed = each_on_a_thread(&mut pending, shared_work, team, |&mut (source, alone), _| {
            let data = open(*source, if is_small { alone } else { team }, settings)?;
            let strategy = Strategy::new(&data, settings)?;
            let request = survey_for(&data, settings, &strategy.first);
            let (data, point) = data.surveyed(&request)?;
            Ok((data, Start { theta: None, survey: Some((strategy, point)) }))
        })?;
        let (datasets, starts): (Vec<_>, Vec<_>) = surveyed.into_iter().unzip();
        let sets = datasets.iter().zip(starts).map(|(data, start)| Refit { data, start: Some(start), path: None });
        visit(&mut ByRefits { study, survey, sets: sets.collect(), shared_work, scoring: settings.loss, latest: None })
    })
}

impl Refit<'_> {
    /// The coefficients in the user's units, and their gap.
    fn advance(&mut self, penalty: &Penalty, study: &Study) -> Result<(Theta, f64)> {
        if let Some(start) = self.start.as_mut().filter(|_| study.problem.loss.describe().quantile.is_some()) {
            let own = Start { theta: start.theta.take(), survey: start.survey.clone() };
            let solution = solve(Objective::new(self.data, study.under(penalty)), study.settings, own, None)?;
            return Ok((start.theta.insert(solution.theta).clone(), solution.gap.unwrap_or(f64::INFINITY)));
        }
        if let Some(start) = self.start.take() {
            self.path = Some(RowPath::new(Objective::new(self.data, study.under(penalty)), study.settings, start)?);
        }
        let fit = self.path.as_mut().expect("it has been started").solve(penalty.clone())?;
        Ok((fit.theta, fit.gap))
    }
}

impl ByRefits<'_> {
    /// A fit of all rows that is no part of the path.
    fn solve_aside(&self, penalty: &Penalty, settings: &Settings) -> Result<Solution> {
        let start = Start { theta: self.latest.clone(), survey: Some(self.survey.clone()) };
        solve(Objective::new(self.study.data, self.study.under(penalty)), settings, start, None)
    }

    /// The loss alone on all rows, at a `theta` in the user's units.
    fn evaluate(&self, theta: &Theta) -> Result<Point> {
        let (data, problem) = (self.study.data, Problem { loss: self.scoring, ..self.study.under(&Penalty::NONE) });
        Objective::new(data, problem).evaluate(data.origin.to_centred(theta), Some(Plan::diagonal().curvature))
    }
}

impl Fitter for ByRefits<'_> {
    fn null(&mut self, overwhelming: &Penalty) -> Result<Null> {
        let solution = self.solve_aside(overwhelming, self.study.settings)?;
        self.scoring = solution.carryover.loss;
        let Point { theta, value, gradient, quadratics } = self.evaluate(&solution.theta)?;
        let mass = quadratics.iter().map(|quadratic| quadratic.mass).fold(0.0, f64::max);
        // The pinball loss curves on average by the density of the errors at its kink, which is about this.
        let of_kink =
            self.scoring.describe().quantile.map(|q| q * (1.0 - q) / value).filter(|density| density.is_finite());
        let curvature = of_kink.unwrap_or(mass / self.study.data.shape.weight);
        Ok(Null { theta, gradient, curvature: if curvature > 0.0 { curvature } else { 1.0 } })
    }

    fn fit(&mut self, penalties: &[Penalty]) -> Result<Vec<Fits>> {
        let (study, whole) = (self.study, self.sets.len() - 1);
        let by_set = each_on_a_thread(&mut self.sets, self.shared_work, study.data.team, |set, _| {
            penalties.iter().map(|penalty| set.advance(penalty, study)).collect::<Result<Vec<_>>>()
        })?;
        let centred = Vec::from_iter(by_set.iter().flatten().map(|(theta, _)| study.data.origin.to_centred(theta)));
        let candidate = |(lane, theta): (usize, _)| Candidate {
            theta,
            split: &study.sets[lane / penalties.len()].split,
            reference: None,
        };
        let scores = study.try_models(self.scoring, &Vec::from_iter(centred.iter().enumerate().map(candidate)))?;
        self.latest = by_set[whole].last().map(|(theta, _)| theta.clone());
        let gathered = |place: usize| {
            let lane = |set: usize| set * penalties.len() + place;
            Fits {
                theta: by_set[whole][place].0.clone(),
                training_loss: scores.training[lane(whole)] / study.data.shape.weight,
                held_out: (0..whole).map(|set| scores.held_out[lane(set)] / study.sets[set].held_out_weight).collect(),
                gap: by_set.iter().map(|fits| fits[place].1).fold(0.0, f64::max),
            }
        };
        Ok((0..penalties.len()).map(gathered).collect())
    }

    /// A lasso on wide, dense rows takes no pass but the one that scores it, so it scores several at once.
    fn batch(&self) -> usize {
        let Study { data, problem, .. } = self.study;
        if problem.loss.has_constant_curvature() && problem.penalty.has_l1() && !data.shape.sparse { 4 } else { 1 }
    }

    fn least_loss(&mut self, faint: &Penalty) -> Result<f64> {
        /// Enough to find a direction that the path has not, and too few to chase a separable class for long.
        const EPOCHS: usize = 4;
        let settings = Settings { max_iter: EPOCHS, ..self.study.settings.clone() };
        Ok(self.evaluate(&self.solve_aside(faint, &settings)?.theta)?.value)
    }
}
