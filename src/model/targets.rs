//! A model of several targets: one that predicts them all at once, over a model for each that does its learning.

use super::{Learner, Model, Report};
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::theta::{Theta, check_model_size};
use crate::data::Block;
use crate::online::Tally;
use crate::settings::Settings;

impl Model {
    /// Its objective is the sum of theirs, and its gap the worst.
    pub fn of_targets(mut targets: Vec<Model>) -> Result<Self> {
        let kind = |model: &Model| (model.loss.name(), model.theta.columns(), model.theta.outputs());
        let [first, _, ..] = &targets[..] else {
            return Err(Error::Invalid("there must be two targets or more".into()));
        };
        if first.theta.outputs() > 1 || first.loss.is_of_classes() || targets.iter().any(|own| kind(own) != kind(first))
        {
            return Err(Error::Invalid("the targets' models do not belong together".into()));
        }
        check_model_size(targets.len(), first.theta.columns(), 2.0)?;
        let mut theta = Theta::zeros(targets.len(), first.theta.columns());
        for (k, target) in targets.iter().enumerate() {
            theta.coef_mut(k).copy_from_slice(target.theta.coef(0));
            *theta.intercept_mut(k) = target.theta.intercept(0);
        }
        let curves = || targets.iter().map(|target| &target.report.loss_curve);
        let at_epoch = |epoch| curves().filter_map(|curve| curve.get(epoch).or(curve.last())).sum();
        let worse = |(gap, converged): (f64, bool), other: &Model| {
            other.report.verdict.map(|other| (gap.max(other.0), converged && other.1))
        };
        let report = Report {
            loss_curve: (0..curves().map(|curve| curve.len()).max().unwrap_or(0)).map(at_epoch).collect(),
            verdict: targets.iter().try_fold((0.0, true), worse),
            ..first.report.clone()
        };
        let tally = Tally { streamed_loss: targets.iter().map(|own| own.tally.streamed_loss).sum(), ..first.tally };
        let (loss, strengths) = (first.loss, first.strengths.clone());
        targets.iter_mut().for_each(|target| target.schema = None);
        Ok(Self { tally, report, ..Self::of(loss, theta, strengths, Learner::Targets(targets)) })
    }

    /// Each target's own model, which has no schema. Empty if there is only one.
    pub fn targets(&self) -> &[Model] {
        if let Learner::Targets(targets) = &self.learner { targets } else { &[] }
    }

    pub(super) fn check_target_count(&self, given: usize) -> Result<()> {
        match self.targets().len().max(1) {
            own if own == given => Ok(()),
            own => Err(Error::Invalid(format!(
                "y must have {own} value{} for each row, not {given}",
                if own > 1 { "s" } else { "" }
            ))),
        }
    }

    /// Changes nothing unless all of them succeed.
    pub(super) fn learn_each_target(&mut self, block: &Block, settings: &Settings, team: &Team) -> Result<()> {
        let mut targets = self.targets().to_vec();
        for (k, target) in targets.iter_mut().enumerate() {
            let (y, starts) = (block.target(k)?, &self.theta.coef(k)[target.theta.columns()..]);
            let own = Block::new(block.x, &y, block.weights)?;
            target.learn_wider(&own, starts, settings.of_target(k), team).map_err(|error| error.in_target(k))?;
            team.checkpoint()?;
        }
        *self = Self { schema: self.schema.clone(), ..Self::of_targets(targets)? };
        Ok(())
    }
}
