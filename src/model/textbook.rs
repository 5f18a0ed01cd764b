//! `partial_fit` at a numeric rate: one epoch of the textbook rule over a call's rows, in order.

use super::{Learner, Model};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::dispatch;
use crate::base::theta::Theta;
use crate::data::{Block, Pick, Tile};
use crate::dataset::Dataset;
use crate::objective::Objective;
use crate::online::{Archive, check_block, for_each_tile};
use crate::pass::{MeasureShape, Source};
use crate::problem::Problem;
use crate::problem::loss::Loss;
use crate::problem::scale::Nonzeros;
use crate::settings::{FixedRate, Settings};
use crate::solve::textbook::{Moments, Rule};

impl Model {
    /// Changes nothing unless it succeeds.
    pub(super) fn take_textbook_steps(
        &mut self,
        block: &Block,
        (loss, rate): (Loss, FixedRate),
        settings: &Settings,
        team: &Team,
    ) -> Result<()> {
        let (data, mut tally) = (Dataset::new(Source::Memory(block), team, &MeasureShape::default())?, self.tally);
        let mut nonzeros = self.all_nonzeros(settings.l2.is_none());
        if !nonzeros.is_empty() {
            for_each_tile(block.x, &Pick::Run(0..block.x.rows()), |rows, tile| {
                dispatch!(_ => for (i, row) in rows.enumerate() {
                    count_nonzeros(&mut nonzeros, tile, i, block.weight(row));
                });
                Ok(())
            })?;
        }
        tally.count(block.counted_rows, block.total_weight, block.squared_weight());
        let objective = Objective::new(
            &data,
            Problem {
                loss,
                ..settings.problem(block.x.columns(), None, &nonzeros, [tally.weight, tally.squared_weight])
            },
        );
        let (start, unit_weight) = (self.theta.without_room(), tally.weight / tally.rows);
        let mut rule = Rule::new(settings.method, rate, start, &objective.problem.penalty, unit_weight);
        if let Learner::Textbook { moments: Some(moments), .. } = &self.learner {
            rule.resume(moments);
        }
        rule.schedule.updates = tally.updates as u64;
        let seen = rule.small_steps(&objective, None)?;
        if !(seen.idle_loss * block.total_weight).is_finite() {
            // A loss that grows in proportion stays finite on a target whose square does not.
            check_block(block, &self.theta, team)?;
        }
        tally.usual_loss = tally.usual_loss.max(seen.idle_loss);
        rule.check(&objective, seen.loss, tally.usual_loss, || vec![seen.loss])?;
        tally.updates = rule.schedule.updates as f64;
        tally.record_loss(seen.loss * block.total_weight, block.total_weight, 1.0);
        (self.theta, self.tally, self.loss) = (rule.theta, tally, loss);
        self.learner = Learner::Textbook { nonzeros, moments: rule.optimizer.map(|(_, moments)| moments) };
        Ok(())
    }

    /// Every column's statistics, if they are `wanted` or have been kept so far.
    pub(super) fn all_nonzeros(&self, wanted: bool) -> Vec<Nonzeros> {
        let is_kept = matches!(&self.learner, Learner::Textbook { nonzeros, .. } if !nonzeros.is_empty());
        let mut all = vec![Nonzeros::default(); if wanted || is_kept { self.theta.columns() } else { 0 }];
        let mut set = |(column, own): (u32, Nonzeros)| all[column as usize] = own;
        match &self.learner {
            Learner::Textbook { nonzeros, .. } => (0..).zip(nonzeros.iter().copied()).for_each(set),
            _ if !wanted => {}
            Learner::Fitted(summary) => {
                summary.columns.iter().zip(&summary.nonzeros).for_each(|(j, own)| set((*j, *own)))
            }
            Learner::Targets(_) => {}
            Learner::Stream(stream) => stream.nonzeros(self.tally.weight).for_each(set),
        }
        all
    }
}

/// An optimizer's moments for these parameters, if there are any. Only the columns that have some are listed.
pub(super) fn archive_moments(moments: &mut Option<Moments>, theta: &Theta, archive: &mut Archive) -> Result<()> {
    if archive.len_of("optimizer") > 0 {
        *moments = Some(Moments::zeros(0, theta));
    }
    let Some(Moments { code, steps, first, second }) = moments else { return Ok(()) };
    *code = archive.number("optimizer", *code, Moments::CODES)?;
    archive.counts([("optimizer_steps", steps)])?;
    let has_moments =
        |&j: &u32| (0..theta.outputs()).any(|k| [&*first, &*second].map(|own| own.coef(k)[j as usize]) != [0.0; 2]);
    let mut listed: Vec<u32> = (0..first.columns() as u32).filter(has_moments).collect();
    archive.rising_columns("moment_columns", &mut listed, theta.columns())?;
    for k in 0..theta.outputs() {
        for j in listed.iter().map(|&j| j as usize).chain([first.columns()]) {
            archive.values([("first_moment", &mut first.padded_mut(k)[j])])?;
            archive.counts([("second_moment", &mut second.padded_mut(k)[j])])?;
        }
    }
    Ok(())
}

#[inline(always)]
fn count_nonzeros(columns: &mut [Nonzeros], tile: Tile, row: usize, weight: f64) {
    // With no branch, the loop over a dense row becomes vector code.
    let add = |column: &mut Nonzeros, value: f64| {
        let mut added = *column;
        added.add(value, weight);
        *column = if value != 0.0 { added } else { *column };
    };
    match tile {
        _ if weight == 0.0 => {}
        Tile::Dense(tile) => columns.iter_mut().zip(tile.stored_row(row)).for_each(|(column, &x)| add(column, x)),
        Tile::Sparse(tile) => tile.row(row).entries().for_each(|(j, value)| add(&mut columns[j], value)),
    }
}
