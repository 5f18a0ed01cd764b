//! Starts a tall fit at the optimum of a sample of its rows, which starts at that of a smaller sample, and so on.
//!
//! Far from the optimum a few rows point the way as well as all of them do. A sample only gives a start: the steps and the
//! verdict that follow see every row, so a sample that misleads costs passes, and never the answer.

use super::auto::Auto;
use super::fit::{open, prepare};
use crate::base::error::{Error, Result};
use crate::base::theta::Theta;
use crate::cost;
use crate::data::Block;
use crate::dataset::Dataset;
use crate::objective::Objective;
use crate::pass::{Draw, Source};
use crate::problem::loss::Loss;
use crate::problem::penalty::Strength;
use crate::settings::{Method, Settings};

/// Chance leaves a sample's optimum above the true one by about `parameters / rows` of its value. A sample is solved to
/// this share of that.
const WITHIN_CHANCE: f64 = 0.05;
/// All the rows may do this many times worse than the sample did, or as badly as with no model.
const DISAPPOINTING: f64 = 3.0;
/// A target with less than this share of a sample's weight has less than half of the whole's.
const COMMON: f64 = 0.3;

pub struct Estimate {
    /// In the user's units.
    pub theta: Theta,
    /// With the sample's scale, unless that depends on whether half of all the targets are equal.
    pub loss: Loss,
    /// The sample's [`Dataset::baseline_loss`].
    pub baseline_loss: f64,
    /// If all the rows have a higher loss at `theta`, the sample has missed some that matter.
    pub most_loss: f64,
}

/// `None` if the rows are too few for a sample to pay, or the sample has no answer.
pub fn estimate(data: &Dataset, settings: &Settings) -> Result<Option<Estimate>> {
    let (shape, loss) = (&data.shape, settings.loss);
    let parameters = loss.outputs() * (shape.columns + 1);
    let size = cost::sample_size(shape.counted_rows, shape.entries, shape.work, parameters);
    // A parabola takes one step from anywhere, and a loss with no curvature to trust has a solver of its own.
    let takes_steps = !loss.has_constant_curvature() && loss.describe().slack.is_finite();
    let Some(size) = size.filter(|_| settings.fixed_rate.is_none() && takes_steps) else {
        return Ok(None);
    };
    let (layout, sparse) = (shape.layout.clone(), shape.sparse);
    let draw = Draw { size, rows: shape.rows, weight: shape.weight, loss, layout, sparse };
    let solved = draw.with_block(&data.run(&draw)?, shape.columns, |block| {
        let settings = settings_for_sample(data, settings);
        let (sample, problem, start) = prepare(open(Source::Memory(block), data.team, &settings)?, &settings, None)?;
        let descent = Auto::new(Objective::new(&sample, problem), &settings, start)?;
        let (theta, value, scaled) = descent.approach(WITHIN_CHANCE * parameters as f64 / size as f64)?;
        Ok(Estimate {
            theta: sample.declared_theta(&theta),
            loss: if loss.lacks_scale() && has_common_target(block) { loss } else { scaled },
            baseline_loss: sample.baseline_loss,
            most_loss: sample.baseline_loss.max(DISAPPOINTING * value),
        })
    });
    match solved {
        Err(error @ (Error::Caller(_) | Error::Abandoned)) => Err(error),
        // Any fault in the rows is for the whole fit to name.
        solved => Ok(solved.ok().filter(|estimate| estimate.theta.is_finite())),
    }
}

fn has_common_target(block: &Block) -> bool {
    let mut rows: Vec<(f64, f64)> = block.y.iter().enumerate().map(|(row, &y)| (y, block.weight(row))).collect();
    rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    rows.chunk_by(|a, b| a.0 == b.0).any(|tied| tied.iter().map(|row| row.1).sum::<f64>() > COMMON * block.total_weight)
}

/// A sample may separate what all the rows do not, so it always has a ridge.
fn settings_for_sample(data: &Dataset, settings: &Settings) -> Settings {
    let kept = data.selection.as_ref().map(|selection| &selection.columns[..]);
    let select = |strength: &Strength| kept.map_or_else(|| strength.clone(), |kept| strength.select(kept));
    Settings {
        method: Method::Batch,
        l1: select(&settings.l1),
        l2: settings.l2.as_ref().filter(|l2| !l2.is_zero()).map(select),
        bounds: settings.bounds.as_ref().map(|all| kept.map_or_else(|| all.clone(), |kept| all.select(kept))),
        preconditioner: None,
        ..settings.clone()
    }
}
