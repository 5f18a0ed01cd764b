//! Lowers the strength until the held-out loss has passed its lowest.

use super::family::Family;
use super::study::{Fits, Fitter, Study};
use crate::base::error::Result;
use crate::base::theta::Theta;

/// A lasso path on sums costs next to nothing, and is at least this long.
const LEAST_ON_SUMS: usize = 100;
/// The lowest loss is passed only this many decades later.
const PATIENCE: f64 = 0.5;
/// The strongest fits are all alike, and a loss may rise before it falls, as on spectra. So until some fit has beaten the first,
/// a rise counts only if it is this share of the loss.
const CLEAR_RISE: f64 = 0.2;
/// A training loss under this share of the held-out loss has no more to learn from the rows.
const INTERPOLATING: f64 = 0.01;
/// A training loss that falls by less than this share in a decade, and ever more slowly, has all but arrived.
const SETTLED: f64 = 1e-3;
/// A held-out loss that moves by less is level.
const LEVEL: f64 = 1e-4;
/// A path that has settled goes on if no penalty at all would lower the training loss by this share.
const UNTAPPED: f64 = 0.01;

/// One strength's results.
pub struct Stop {
    pub strength: f64,
    pub cv_loss: f64,
    pub cv_error: f64,
    pub gap: f64,
    training_loss: f64,
    /// Of the fit of all rows: the coefficients that are not zero, as output, column and value.
    pub coef: Vec<(u32, u32, f64)>,
    pub intercepts: Vec<f64>,
}

impl Stop {
    pub fn theta(&self, columns: usize) -> Theta {
        let mut theta = Theta::new(&vec![0.0; self.intercepts.len() * columns], &self.intercepts);
        self.coef.iter().for_each(|&(k, j, value)| theta.coef_mut(k as usize)[j as usize] = value);
        theta
    }
}

pub struct Walk {
    pub stops: Vec<Stop>,
    /// The first of the lowest held-out loss.
    best: usize,
    per_decade: usize,
    /// It ends at no fewer stops, short of the faintest strength or a ridge that interpolates.
    least_len: usize,
    least_loss: Option<f64>,
}

impl Walk {
    /// With `gives_up`, it ends at the first fit that is not within `tol`.
    pub fn along(family: &Family, study: &Study, fitter: &mut dyn Fitter, gives_up: bool) -> Result<Self> {
        let (per_decade, least_len) = spacing(family, study);
        let mut walk = Self { stops: vec![], best: 0, per_decade, least_len, least_loss: None };
        let first = walk.begin(family, study, fitter)?;
        let grid = (1..).map(|place| first * 0.1f64.powf(place as f64 / per_decade as f64));
        let strengths = Vec::from_iter(grid.take_while(|&strength| strength >= family.faintest));
        let mut batches = strengths.chunks(fitter.batch());
        while let Some(batch) =
            batches.next().filter(|_| !gives_up || walk.stops.iter().all(|stop| stop.gap <= study.tol()))
        {
            study.data.team.checkpoint()?;
            let penalties = Vec::from_iter(batch.iter().map(|&strength| family.at(strength)));
            for (&strength, fits) in batch.iter().zip(fitter.fit(&penalties)?) {
                // Past the lowest loss, a fit that falls short tells nothing.
                if fits.gap > study.tol() && walk.decades_since_best() >= PATIENCE {
                    return Ok(walk);
                }
                walk.push(strength, fits, study);
                if walk.is_over(family, study, fitter)? {
                    return Ok(walk);
                }
            }
        }
        Ok(walk)
    }

    pub fn lowest(&self) -> &Stop {
        &self.stops[self.best]
    }

    /// Whether its lowest loss is under the other's by more than a tie.
    pub fn clearly_beats(&self, other: &Self) -> bool {
        /// A share of the loss, or where the signal is weak, of all that the path gains.
        const TIE: f64 = 0.02;
        let lowest = self.lowest().cv_loss;
        lowest + TIE * lowest.min(self.stops[0].cv_loss - lowest) < other.lowest().cv_loss
    }

    /// Makes the first stop, and returns its strength.
    fn begin(&mut self, family: &Family, study: &Study, fitter: &mut dyn Fitter) -> Result<f64> {
        /// Where the loss has a kink, the null fit's slopes are only one choice of many.
        const MOST_DOUBLINGS: usize = 20;
        let mut strength = family.strongest;
        for doublings in 0.. {
            let fits = fitter.fit(&[family.at(strength)])?.remove(0);
            let is_null = (0..fits.theta.outputs()).all(|k| family.is_null(fits.theta.coef(k)));
            if is_null || !family.has_l1() || doublings == MOST_DOUBLINGS {
                self.push(strength, fits, study);
                break;
            }
            strength *= 2.0;
        }
        Ok(strength)
    }

    fn push(&mut self, strength: f64, Fits { theta, training_loss, held_out, gap }: Fits, study: &Study) {
        let total: f64 = study.splits().iter().map(|set| set.held_out_weight).sum();
        let mean_of = |term: &dyn Fn(f64) -> f64| -> f64 {
            study.splits().iter().zip(&held_out).map(|(set, &loss)| set.held_out_weight / total * term(loss)).sum()
        };
        // A wild held-out row may overflow, and `min` takes NaN to the limit too.
        let cv_loss = mean_of(&|loss| loss).min(f64::MAX);
        let spread = cv_loss * mean_of(&|loss| if cv_loss > 0.0 { (loss / cv_loss - 1.0).powi(2) } else { 0.0 }).sqrt();
        let cv_error = (spread / ((held_out.len() - 1).max(1) as f64).sqrt()).min(f64::MAX);
        let of_output = |k: usize| theta.coef(k).iter().enumerate().map(move |(j, &value)| (k as u32, j as u32, value));
        let coef = (0..theta.outputs()).flat_map(of_output).filter(|entry| entry.2 != 0.0).collect();
        if self.stops.get(self.best).is_some_and(|best| cv_loss < best.cv_loss) {
            self.best = self.stops.len();
        }
        self.stops.push(Stop { strength, cv_loss, cv_error, gap, training_loss, coef, intercepts: theta.intercepts() });
    }

    fn decades_since_best(&self) -> f64 {
        (self.stops.len() - 1 - self.best) as f64 / self.per_decade as f64
    }

    fn is_over(&mut self, family: &Family, study: &Study, fitter: &mut dyn Fitter) -> Result<bool> {
        let decades_ago = |decades: usize| self.stops.iter().rev().nth(decades * self.per_decade);
        let (first, best, last) = (&self.stops[0], self.lowest(), &self.stops[self.stops.len() - 1]);
        let is_behind = self.decades_since_best() >= PATIENCE;
        let has_found_signal = best.cv_loss + best.cv_error < first.cv_loss;
        let least_rise = if has_found_signal { best.cv_error } else { best.cv_error.max(CLEAR_RISE * best.cv_loss) };
        let is_level = decades_ago(1).is_some_and(|then| (then.cv_loss - last.cv_loss).abs() <= LEVEL * last.cv_loss);
        let is_interpolating = last.training_loss <= INTERPOLATING * last.cv_loss;
        if self.stops.len() < self.least_len {
            // Past here a ridge changes only by rounding over its strength, in directions that no training row spans.
            return Ok(!family.has_l1() && is_interpolating && is_level);
        }
        if (is_behind && last.cv_loss > best.cv_loss + least_rise) || (is_interpolating && (is_behind || is_level)) {
            return Ok(true);
        }
        let (Some(then), Some(before)) = (decades_ago(1), decades_ago(2)) else { return Ok(false) };
        let (fall, earlier_fall) = (then.training_loss - last.training_loss, before.training_loss - then.training_loss);
        // Outliers can make the loss far larger than all that a fit can gain.
        let size = last.training_loss.min(first.training_loss - last.training_loss);
        let limit = (study.tol() * last.training_loss).max(f64::from(is_behind) * SETTLED * size);
        if fall > earlier_fall.max(0.0) || fall > limit {
            return Ok(false);
        }
        // A direction of little spread, such as the difference of two timestamps, enters only after a long level stretch.
        if self.least_loss.is_none() {
            self.least_loss = Some(fitter.least_loss(&family.at(family.faintest))?);
        }
        Ok(self.least_loss.is_some_and(|least| least >= (1.0 - UNTAPPED) * last.training_loss))
    }
}

/// The strengths in a decade, and the least length of the path. They follow from the size of the problem alone, so that every
/// source and storage has the same strengths.
fn spacing(family: &Family, study: &Study) -> (usize, usize) {
    /// From so many values on, a pass takes milliseconds.
    const LARGE: usize = 1 << 21;
    let (shape, is_parabola) = (&study.data.shape, study.problem.loss.has_constant_curvature());
    let (is_cheap, is_dear) = (
        is_parabola && shape.columns <= super::way::MATRIX_FOR_EACH_SET,
        shape.rows * shape.columns.min(shape.rows) >= LARGE,
    );
    // A quantile gains little from a warm start.
    let is_dear = is_dear || study.problem.loss.describe().quantile.is_some();
    match (family.has_l1(), is_cheap) {
        (true, true) => (25, LEAST_ON_SUMS),
        (false, true) => (7, usize::MAX),
        (true, false) => (
            if is_parabola {
                16
            } else if is_dear {
                6
            } else {
                10
            },
            0,
        ),
        (false, false) => (if is_dear { 2 } else { 4 }, 0),
    }
}
