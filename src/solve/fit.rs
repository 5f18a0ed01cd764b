//! A fit from its settings: measures the data, states the problem and solves it.

use super::samples::{self, Estimate};
use super::{Observer, Solution, Start, solve};
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::theta::{Theta, check_model_size};
use crate::cost;
use crate::dataset::{Dataset, Survey};
use crate::hessian::{Plan, Strategy};
use crate::objective::Objective;
use crate::pass::{MeasureShape, Source};
use crate::problem::Problem;
use crate::settings::Settings;

pub struct Fitted<'a> {
    pub data: Dataset<'a>,
    pub problem: Problem,
    pub solution: Solution,
}

pub fn fit<'a>(
    source: Source<'a>,
    team: &'a Team<'a>,
    settings: &Settings,
    theta: Option<Theta>,
    observer: Option<Observer>,
) -> Result<Fitted<'a>> {
    let data = open(source, team, settings)?;
    let declared = data.selection.as_ref().map_or(data.shape.columns, |selection| selection.declared);
    if theta.as_ref().is_some_and(|theta| (theta.outputs(), theta.columns()) != (settings.loss.outputs(), declared)) {
        return Err(Error::Invalid("coef_init does not have one value for each coefficient".into()));
    }
    let theta = theta.map(|theta| data.selection.as_ref().map(|selection| selection.narrow(&theta)).unwrap_or(theta));

    let (data, problem, start) = prepare(data, settings, theta)?;
    let solution = solve(Objective::new(&data, problem.clone()), settings, start, observer)?;
    Ok(Fitted { data, problem: Problem { loss: solution.carryover.loss, ..problem }, solution })
}

/// Surveys the rows if the settings need that, and states the problem and its start.
pub(super) fn prepare<'a>(
    mut data: Dataset<'a>,
    settings: &Settings,
    mut theta: Option<Theta>,
) -> Result<(Dataset<'a>, Problem, Start)> {
    if !needs_survey(settings) {
        let problem = problem_on(&data, settings);
        return Ok((data, problem, Start { theta, survey: None }));
    }
    let mut strategy = needs_curvature(settings).then(|| Strategy::new(&data, settings)).transpose()?;
    let plan = strategy.as_ref().map_or_else(Plan::diagonal, |strategy| strategy.first.clone());
    let (survey, mut warm) = (survey_for(&data, settings, &plan), None);
    match if theta.is_none() { samples::estimate(&data, settings)? } else { None } {
        Some(estimate) if estimate.loss.lacks_scale() => theta = Some(estimate.theta),
        Some(Estimate { theta, loss, baseline_loss, most_loss }) => {
            data.baseline_loss = baseline_loss;
            warm = data.survey_at(&Survey { loss, ..survey }, &theta, most_loss)?;
            strategy.iter_mut().for_each(|strategy| strategy.warm = warm.is_some().then_some(loss));
        }
        None => {}
    }
    let (data, point) = match warm {
        Some(point) => (data, point),
        None => data.surveyed(&survey)?,
    };
    let data = if settings.l2.is_none() { data.tamed()? } else { data };
    let problem = problem_on(&data, settings);
    Ok((data, problem, Start { theta, survey: strategy.map(|strategy| (strategy, point)) }))
}

fn needs_curvature(settings: &Settings) -> bool {
    settings.fixed_rate.is_none() || settings.tol.is_some()
}

fn needs_survey(settings: &Settings) -> bool {
    needs_curvature(settings) || settings.l2.is_none()
}

/// The rows with their shape measured, their targets checked and their origin chosen.
pub fn open<'a>(source: Source<'a>, team: &'a Team<'a>, settings: &Settings) -> Result<Dataset<'a>> {
    let (loss, is_surveyed) = (settings.loss, needs_survey(settings));
    // A fixed rate runs the rule on every column, and keeps a start that the rows say nothing of.
    let with_used_columns = settings.fixed_rate.is_none() && settings.allows_zeros();
    let request = MeasureShape { with_sample: is_surveyed, with_used_columns, loss: Some(loss) };
    let data = Dataset::new(source, team, &request)?;
    let declared = data.selection.as_ref().map_or(data.shape.columns, |selection| selection.declared);
    check_model_size(loss.outputs(), declared, 2.0)?;
    check_model_size(loss.outputs(), data.shape.columns, if is_surveyed { 40.0 } else { 8.0 })?;
    Ok(if is_surveyed && settings.fit_intercept { data.centred(loss.is_of_residual()) } else { data })
}

/// What the first pass is to measure.
pub fn survey_for<'p>(data: &Dataset, settings: &Settings, plan: &'p Plan) -> Survey<'p> {
    let &Settings { loss, fit_intercept, .. } = settings;
    // The sizes of the cells can spare a loss with an exponential the pass that confirms its verdict.
    let count_nonzeros = settings.l2.is_none()
        || stream_needs_counts(data)
        || !loss.is_of_residual()
        || !cost::is_narrow(loss.outputs(), data.shape.columns);
    Survey { loss, curvature: &plan.curvature, fit_intercept, count_nonzeros }
}

/// What to minimise, once the rows are surveyed.
pub fn problem_on(data: &Dataset, settings: &Settings) -> Problem {
    let Dataset { shape, selection, nonzeros, .. } = data;
    settings.problem(shape.columns, selection.as_ref(), nonzeros, [shape.weight, shape.squared_weight])
}

/// A stream's prior is scaled by each column's non-zeros. Without zeros the variance tells the same, and with many rows
/// for each column the prior hardly matters.
fn stream_needs_counts(data: &Dataset) -> bool {
    const MANY: usize = 64;
    let has_zeros = data.shape.sparse || data.shape.sample.columns.iter().any(|column| column.median == 0.0);
    has_zeros && data.shape.counted_rows < MANY * data.shape.columns
}
