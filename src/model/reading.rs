//! What a model gives to [`inference`](crate::inference), and the models that it would mislead about.

use std::borrow::Cow;

use super::{Learner, Model};
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::inference::{Estimates, Request, Uncertainty, summarise};
use crate::online::{Summary, widest_matrix};
use crate::pass::Source;
use crate::pass::reading::{Family, Scores};
use crate::problem::Problem;
use crate::problem::penalty::{Penalty, Strength};
use crate::settings::Settings;
use crate::table::quoted;

impl Model {
    pub fn summary(
        &self,
        source: Source,
        settings: &Settings,
        scores: Scores,
        level: f64,
        team: &Team,
    ) -> Result<Estimates> {
        let (problem, family) = self.unbiased_problem(settings)?;
        let (theta, schema, weight) = (&self.theta, self.schema.as_deref(), self.tally.weight);
        summarise(source, &Request { problem, family, theta, schema, weight, scores, level }, team)
    }

    /// What the model has minimised, if that has standard errors. It knows all but the bounds and `fit_intercept`.
    pub fn unbiased_problem(&self, settings: &Settings) -> Result<(Problem, Family)> {
        let family = Family::of(self.loss).ok_or_else(|| {
            Error::Invalid(format!(
                "summary has no standard errors for the {} loss. It has them for the squared, Poisson, Gamma and Tweedie \
                 losses, and for two classes",
                self.loss.name()
            ))
        })?;
        let ridge = if self.strengths.l2.is_none() { Strength::PerColumn(self.l2().into()) } else { Strength::ZERO };
        let mut penalty = Penalty::new(Strength::ZERO, ridge).within(settings.bounds.clone());
        self.check_unbiased(&penalty)?;
        if let Some(offset) = self.offset() {
            penalty = penalty.with_offset(offset, self.theta.columns());
        }
        Ok((Problem { loss: self.loss, penalty, fit_intercept: settings.fit_intercept }, family))
    }

    fn check_unbiased(&self, bounded: &Penalty) -> Result<()> {
        let is_at_bound = |&j: &usize| self.offset() != Some(j) && bounded.bounds(j).contains(&self.theta.coef(0)[j]);
        let reason = if !self.strengths.l1.is_zero() {
            "l1 chooses the columns and shrinks their coefficients. Fit with l1=0, on other rows than chose the columns"
                .into()
        } else if self.strengths.l2.as_ref().is_some_and(|l2| !l2.is_zero()) {
            "l2 shrinks the coefficients, and limits around them would miss the true ones. Fit with l2=0".into()
        } else if let Some(column) = (0..self.theta.columns()).find(is_at_bound) {
            let place =
                self.order().and_then(|order| order.iter().position(|&j| j as usize == column)).unwrap_or(column);
            let name = self.schema.as_ref().map_or(format!("column {column}"), |schema| quoted(&schema.names()[place]));
            format!(
                "the coefficient of {name} is at one of its bounds, where it cannot err both ways. Fit without bounds"
            )
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("standard errors would mislead: {reason}")))
    }

    pub fn uncertainty(&self, fit_intercept: bool, level: f64, team: &Team) -> Result<Uncertainty> {
        let refuse = |reason: &str| Error::Invalid(format!("predict_interval {reason}"));
        if Family::of(self.loss) != Some(Family::Normal) {
            return Err(refuse(&format!(
                "needs loss=\"squared_error\", and this model has the {} loss",
                self.loss.name()
            )));
        }
        let has_products = |sums: &Cow<Summary>| sums.columns.len() < 2 || !sums.outputs[0].products.is_empty();
        let sums = match &self.learner {
            Learner::Targets(_) => return Err(refuse("is for one target: fit a model to each")),
            Learner::Textbook { .. } => {
                return Err(refuse("needs sums that a numeric learning_rate has not kept: use learning_rate=\"auto\""));
            }
            Learner::Fitted(sums) if self.lacks_residuals(sums) => {
                return Err(refuse(
                    "needs the size of the residuals, which this version 1 file has not kept: fit again",
                ));
            }
            Learner::Fitted(sums) => Some(Cow::Borrowed(&***sums)),
            Learner::Stream(stream) => stream.residual_sums(&self.theta).map(Cow::Owned),
        };
        let sums = sums.filter(has_products).ok_or_else(|| {
            refuse(&format!(
                "needs the products of every two columns, which this model has not kept. A model keeps them for up to {} \
                 columns in use, counting each level of a category",
                widest_matrix(1)
            ))
        })?;
        Uncertainty::new(&sums, fit_intercept, self.offset(), level, team)
    }

    /// Version 1 kept only the loss before each epoch. After a single one, that is the loss with no coefficients.
    fn lacks_residuals(&self, sums: &Summary) -> bool {
        let (own, has_coef) = (&sums.outputs[0], self.theta.coef(0).iter().any(|&coef| coef != 0.0));
        has_coef && matches!(*self.report.loss_curve, [loss] if own.squares.last() == Some(&(2.0 * loss * own.mass)))
    }
}
