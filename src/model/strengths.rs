//! The penalties that a model last learned under, for `l1_` and `l2_`.

use super::{Learner, Model};
use crate::base::error::{Error, Result};
use crate::online::{Archive, Tally};
use crate::problem::penalty::Strength;
use crate::problem::scale::unit_free_l2;
use crate::settings::Settings;

#[derive(Clone)]
pub(super) struct Strengths {
    pub l1: Strength,
    /// `None` is `"auto"`.
    pub l2: Option<Strength>,
    pub offset: Option<usize>,
}

impl Strengths {
    pub fn of(settings: &Settings) -> Self {
        Self { l1: settings.l1.clone(), l2: settings.l2.clone(), offset: settings.offset }
    }

    /// The header has a uniform `l2`. The rest is in arrays, which are left out if they say nothing.
    pub fn archive(&mut self, archive: &mut Archive, columns: usize) -> Result<()> {
        if !self.l1.is_zero() || archive.len_of("l1") > 0 {
            self.l1 = archived(archive, "l1", &self.l1, columns)?;
        }
        if matches!(self.l2, Some(Strength::PerColumn(_))) || archive.len_of("l2") > 0 {
            self.l2 = Some(archived(archive, "l2", self.l2.as_ref().unwrap_or(&Strength::ZERO), columns)?);
        }
        if self.offset.is_some() || archive.len_of("offset") > 0 {
            self.offset = Some(archive.number("offset", self.offset.unwrap_or(0), columns)?);
        }
        Ok(())
    }
}

/// One value for all columns, or one for each.
fn archived(archive: &mut Archive, name: &str, strength: &Strength, columns: usize) -> Result<Strength> {
    let len = if matches!(strength, Strength::Uniform(_)) { 1 } else { columns };
    let mut values: Vec<f64> = (0..len).map(|j| strength.at(j)).collect();
    archive.list(name, &mut values)?;
    match values[..] {
        [only] if only >= 0.0 => Ok(Strength::Uniform(only)),
        _ if values.len() == columns && values.iter().all(|&value| value >= 0.0) => {
            Ok(Strength::PerColumn(values.into()))
        }
        _ => Err(Error::Invalid(format!("it is damaged: its {name} does not fit the model"))),
    }
}

impl Model {
    /// The lasso penalty in use for each column.
    pub fn l1(&self) -> Vec<f64> {
        self.with_chosen(0, self.each_column(&self.strengths.l1))
    }

    /// The ridge penalty in use for each column.
    pub fn l2(&self) -> Vec<f64> {
        let Tally { weight, squared_weight, .. } = self.tally;
        if self.strengths.l2.is_some() || weight == 0.0 {
            return self.with_chosen(1, self.each_column(self.strengths.l2.as_ref().unwrap_or(&Strength::ZERO)));
        }
        let faded_weight = match &self.learner {
            Learner::Textbook { .. } | Learner::Targets(_) => weight,
            Learner::Fitted(summary) => summary.faded_weight,
            Learner::Stream(stream) => stream.faded_weight(),
        };
        let auto = unit_free_l2(&self.all_nonzeros(true), weight, squared_weight);
        self.each_column(&Strength::PerColumn(auto.iter().map(|l2| l2 * weight / faded_weight).collect()))
    }

    /// The column whose coefficient is held at 1.
    pub fn offset(&self) -> Option<usize> {
        self.strengths.offset
    }

    /// After `"cv"`, a stream's later columns have strengths that follow their scales.
    fn with_chosen(&self, which: usize, mut by_column: Vec<f64>) -> Vec<f64> {
        if let Learner::Stream(stream) = &self.learner {
            stream.write_chosen(which, self.tally.weight, &mut by_column);
        }
        self.offset().into_iter().for_each(|offset| by_column[offset] = 0.0);
        by_column
    }

    fn each_column(&self, strength: &Strength) -> Vec<f64> {
        (0..self.theta.columns()).map(|j| if self.offset() == Some(j) { 0.0 } else { strength.at(j) }).collect()
    }
}
