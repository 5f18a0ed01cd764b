//! A model with a schema: its columns grow with the rows that it learns, and `coef_` shows them in the schema's order.

use std::sync::Arc;

use super::Model;
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::data::{Block, Matrix};
use crate::settings::Settings;
use crate::table::{Cell, Gaps, Origin, Schema, Survey, Table};

impl Model {
    pub fn schema(&self) -> Result<&Schema> {
        self.schema.as_deref().ok_or_else(no_schema)
    }

    pub fn set_schema(&mut self, schema: Arc<Schema>) -> Result<()> {
        let fits = schema.width() == self.theta().columns();
        fits.then(|| self.schema = Some(schema))
            .ok_or_else(|| Error::Invalid("the schema does not fit the model".into()))
    }

    /// The column at each place of `coef_`, unless that is its own.
    pub fn order(&self) -> Option<&[u32]> {
        self.schema.as_ref()?.order().map(|order| &**order)
    }

    /// `coef_`, flat.
    pub fn shown_coef(&self) -> Vec<f64> {
        let theta = self.theta();
        let Some(order) = self.order() else { return theta.all_coef() };
        (0..theta.outputs()).flat_map(|k| order.iter().map(move |&j| theta.coef(k)[j as usize])).collect()
    }

    /// The parameters for which [`Self::shown_coef`] would be `coef`.
    pub fn theta_showing(&self, coef: &[f64], intercepts: &[f64]) -> Theta {
        let mut theta = Theta::new(coef, intercepts);
        if let Some(order) = self.order() {
            for (k, shown) in coef.chunks_exact(order.len()).enumerate() {
                order.iter().zip(shown).for_each(|(&j, &value)| theta.coef_mut(k)[j as usize] = value);
            }
        }
        theta
    }

    pub fn learn_table(&mut self, rows: &Rows, survey: &Survey, settings: &Settings, team: &Team) -> Result<()> {
        let &Rows { table, y, targets, weights, gaps } = rows;
        self.check_target_count(targets.map_or(1, Matrix::columns))?;
        self.growing_by(survey, |model, schema, starts| {
            if survey.has_bad_number() {
                schema.check(table, gaps)?;
            }
            if schema.width() == 0 {
                return model.learn_intercept(y, weights, settings);
            }
            let encoded = schema.encode(table, if survey.has_bad_number() { gaps } else { Gaps::Refuse })?;
            model.learn_wider(
                &Block::new(&encoded.matrix()?, y, weights)?.with_targets(targets),
                starts,
                settings,
                team,
            )
        })
    }

    /// False, with nothing learned, if the schema declines the record, or it has new columns that `settings` do not cover.
    pub fn learn_record(
        &mut self,
        pairs: &[(&str, Option<Cell>)],
        gaps: Gaps,
        (y, weight): (f64, f64),
        settings: &Settings,
    ) -> Result<bool> {
        let Some(schema) = &self.schema else { return Ok(false) };
        let Some(record) = schema.read(pairs, gaps, schema.origin == Origin::Records) else { return Ok(false) };
        let row = |schema: &Schema| schema.row(&record).expect("each of its levels has a column");
        if let Some(survey) = schema.survey_if_new(&record, weight) {
            if settings.is_by_column() {
                return Ok(false);
            }
            self.growing_by(&survey, |model, schema, starts| {
                model.learn_row(&row(schema), y, weight, starts, settings)
            })?;
        } else {
            self.learn_row(&row(schema), y, weight, &[], settings)?;
            self.schema.iter_mut().for_each(|schema| Arc::make_mut(schema).count(&record, weight));
        }
        Ok(true)
    }

    /// Records with no key yet teach only the intercept. No matrix is that narrow, so they go one by one.
    fn learn_intercept(&mut self, y: &[f64], weights: Option<&[f64]>, settings: &Settings) -> Result<()> {
        settings.loss.check_targets(y, weights)?;
        let mut copy = self.clone();
        for (row, &value) in y.iter().enumerate() {
            let weight = weights.map_or(1.0, |weights| weights[row]);
            if !value.is_finite() {
                return Err(Error::BadCell { array: "y", row, column: None, value });
            } else if weight > 0.0 {
                copy.learn_row(&[], value, weight, &[], settings)?;
            }
        }
        *self = copy;
        Ok(())
    }

    /// `learn` gets the grown schema, and the coefficients at which its new columns start. If it fails, nothing grows.
    fn growing_by(
        &mut self,
        survey: &Survey,
        learn: impl FnOnce(&mut Self, &Schema, &[f64]) -> Result<()>,
    ) -> Result<()> {
        let mut schema = self.schema.take().ok_or_else(no_schema)?;
        let learned = Arc::make_mut(&mut schema).absorb(survey, |schema, growth| {
            let starts = schema.starts(growth, self.theta());
            learn(self, schema, &starts)
        });
        self.schema = Some(schema);
        learned
    }
}

/// A table with its targets and weights.
pub struct Rows<'a> {
    pub table: &'a Table<'a>,
    pub y: &'a [f64],
    pub targets: Option<&'a Matrix<'a>>,
    pub weights: Option<&'a [f64]>,
    pub gaps: Gaps,
}

fn no_schema() -> Error {
    Error::Invalid("the model's columns have no names".into())
}
