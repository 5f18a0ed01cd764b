//! Shows a rule of small steps each row of an epoch in turn.

use super::Schedule;
use super::minibatch::{Batch, Parameters};
use super::pipeline::{Examples, Pipeline};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Packed, Pick, Reading, Scratch, Tile, Values};
use crate::objective::Objective;
use crate::pass::{TILE_VALUES, for_each_tile};
use crate::problem::loss::{Link, Loss, Terms};

#[derive(Clone, Copy)]
pub struct Epoch<'a> {
    pub objective: &'a Objective<'a>,
    /// The seed of its order, or `None` for the order given.
    pub shuffle: Option<u64>,
    /// The weight of a row that counts once.
    pub unit_weight: f64,
}

/// What an epoch saw, as weighted means over its rows.
pub struct Seen {
    pub loss: f64,
    /// At least the loss of predicting zero.
    pub idle_loss: f64,
}

#[derive(Default)]
struct Labels {
    targets: Vec<f64>,
    weights: Vec<f64>,
    scratch: Vec<f64>,
    terms: Terms,
    /// At least the weighted sum of their losses at a margin of zero.
    idle_loss: f64,
}

impl Labels {
    fn read(&mut self, block: &Block, pick: &Pick, unit_weight: f64, loss: Loss) {
        dispatch!(cpu => {
            self.targets.resize(pick.count(), 0.0);
            Values::F64(block.y).read(pick, &mut self.targets);
            block.read_weights(pick, 1.0 / unit_weight, &mut self.weights);
            self.scratch.clone_from(&self.targets);
            self.idle_loss = if loss.link() == Link::Identity {
                self.scratch.iter_mut().zip(&self.weights).for_each(|(target, weight)| *target *= weight);
                0.5 * simd::dot_on(cpu, &self.scratch, &self.targets)
            } else {
                self.scratch.fill(0.0);
                loss.at_rows(&self.targets, &self.scratch, &mut self.terms);
                simd::dot_on(cpu, &self.terms.values, &self.weights)
            };
        });
    }
}

impl Epoch<'_> {
    /// If there is a `path`, the parameters after each step are added to it.
    pub fn in_batches(
        self,
        mut batch: Batch,
        parameters: &mut (impl Parameters + Send),
        schedule: &mut Schedule,
        path: &mut Option<Vec<Theta>>,
    ) -> Result<Seen> {
        let loss = self.objective.problem.loss;
        let seen = self.run(&mut |rows| {
            let Some(path) = path else { return batch.descend(parameters, rows, loss, schedule) };
            let trace = |row: usize| {
                let earlier = schedule.updates;
                let seen = batch.descend(parameters, rows.slice(row..row + 1), loss, schedule);
                path.extend((schedule.updates > earlier).then(|| parameters.theta().clone()));
                seen
            };
            (0..rows.count()).map(trace).sum()
        })?;
        let earlier = schedule.updates;
        batch.finish(parameters, schedule);
        path.iter_mut().filter(|_| schedule.updates > earlier).for_each(|path| path.push(parameters.theta().clone()));
        Ok(seen)
    }

    /// `descend` takes some rows, and returns the weighted sum of their losses.
    pub fn run(self, descend: &mut (dyn FnMut(Examples) -> f64 + Send)) -> Result<Seen> {
        let Self { objective: Objective { data, problem, .. }, shuffle, unit_weight } = self;
        let (source, team, origin) = (data.source(), data.team, Centre::origin());
        let (mut seen, mut idle_loss) = (0.0, 0.0);
        // Without these penalties a step is linear in the row, and duplicate entries need no adding up.
        let reading =
            if problem.penalty.plain_l2().is_some() { Reading::linear(&origin) } else { Reading::distinct(&origin) };
        let mut take = |x: Tile, labels: &Labels| {
            idle_loss += labels.idle_loss;
            seen += descend(Examples { x, targets: &labels.targets, weights: &labels.weights });
        };
        if data.shape.sparse && shuffle.is_none() && data.shape.counted_rows == data.shape.rows {
            // Sparse rows in order are used where they lie, and their many coefficients stay in one core's cache.
            let (mut labels, mut scratch) = (Labels::default(), Scratch::default());
            source.for_each_block(&mut |block| {
                let (x, tile_rows) = (block.x, block.x.rows_holding(TILE_VALUES));
                let reading = if x.is_sparse() { reading } else { reading.packed() };
                for_each_tile(x, 0..x.rows(), reading, tile_rows, &mut scratch, team, |rows, tile| {
                    labels.read(block, &Pick::Run(rows), unit_weight, problem.loss);
                    take(tile, &labels);
                    Ok(())
                })
            })?;
        } else {
            let fetch = |(x, labels): &mut (Packed, Labels), block: &Block, pick: Pick| {
                labels.read(block, &pick, unit_weight, problem.loss);
                x.fill(block.x, pick, reading)
            };
            Pipeline { source, team, shuffle, prepared_width: 0 }.run(fetch, |(x, labels)| take(x.tile(), labels))?;
        }
        let to_mean = unit_weight / data.shape.weight;
        let idle_loss = if problem.loss.is_of_classes() { 1.0 } else { idle_loss * to_mean };
        Ok(Seen { loss: seen * to_mean, idle_loss })
    }
}
