//! A fit from its settings: measures the data, states the problem and solves it.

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
    let &Settings { loss, fit_intercept, .. } = settings;
    let needs_curvature = settings.fixed_rate.is_none() || settings.tol.is_some();
    let needs_survey = needs_curvature || settings.l2.is_none();
    // A fixed rate runs the rule on every column, and keeps a start that the rows say nothing of.
    let request = MeasureShape {
        with_sample: needs_survey,
        with_used_columns: settings.fixed_rate.is_none() && settings.allows_zeros(),
    };
    let mut data = Dataset::new(source, team, &request)?;
    let (outputs, columns) = (loss.outputs(), data.shape.columns);
    let declared = data.selection.as_ref().map_or(columns, |selection| selection.declared);
    check_model_size(outputs, declared, 2.0)?;
    check_model_size(outputs, columns, if needs_survey { 40.0 } else { 8.0 })?;
    if theta.as_ref().is_some_and(|theta| (theta.outputs(), theta.columns()) != (outputs, declared)) {
        return Err(Error::Invalid("coef_init does not have one value for each coefficient".into()));
    }
    let theta = theta.map(|theta| data.selection.as_ref().map(|selection| selection.narrow(&theta)).unwrap_or(theta));

    let mut start = Start { theta, survey: None };
    if needs_survey {
        data = if fit_intercept { data.centred(loss.is_of_residual()) } else { data };
        let strategy = needs_curvature.then(|| Strategy::new(&data, settings)).transpose()?;
        let curvature = &strategy.as_ref().map_or_else(Plan::diagonal, |strategy| strategy.first.clone()).curvature;
        // The sizes of the cells can spare a classifier the pass that confirms its verdict.
        let count_nonzeros = settings.l2.is_none()
            || stream_needs_counts(&data)
            || loss.is_of_classes()
            || !cost::is_narrow(outputs, columns);
        let point;
        (data, point) = data.surveyed(&Survey { loss: loss.for_survey(), curvature, fit_intercept, count_nonzeros })?;
        data = if settings.l2.is_none() { data.tamed()? } else { data };
        start.survey = strategy.map(|strategy| (strategy, point));
    }
    let problem = settings.problem(
        columns,
        data.selection.as_ref(),
        &data.nonzeros,
        [data.shape.weight, data.shape.squared_weight],
    );
    let solution = solve(Objective::new(&data, problem.clone()), settings, start, observer)?;
    Ok(Fitted { data, problem: Problem { loss: solution.carryover.loss, ..problem }, solution })
}

/// A stream's prior is scaled by each column's non-zeros. Without zeros the variance tells the same, and with many rows
/// for each column the prior hardly matters.
fn stream_needs_counts(data: &Dataset) -> bool {
    const MANY: usize = 64;
    let has_zeros = data.shape.sparse || data.shape.sample.columns.iter().any(|column| column.median == 0.0);
    has_zeros && data.shape.counted_rows < MANY * data.shape.columns
}
