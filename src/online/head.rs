//! One output's coefficients for the columns in the matrix: the exact minimum of the remembered rows' parabolas, the
//! prior and the penalty, within the bounds. A row is a step of recursive least squares,
//!
//! ```text
//! w := w + (sum over past rows of h x x' + ridge)^-1 * h * (y - margin) * x
//! ```
//!
//! which is the SGD rule with a matrix in place of the rate.

use super::factor::{Factor, Fit};
use super::restrictions::Restrictions;
use super::sums::Sums;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, Cpu};
use crate::problem::penalty::{Kinks, soft_threshold};

/// Coefficients whose squared errors are this many times the targets' own squares have met a wild cell. A step from them
/// would be the difference of two huge numbers, so the minimum is sought from zero.
const FAR_OFF: f64 = 1e6;

/// Vectors are as wide as the sums, with zeros from the target's place on.
#[derive(Clone)]
pub struct Head {
    pub sums: Sums,
    pub factor: Factor,
    pub coef: Buffer,
    /// What the prior holds the coefficients to.
    pub anchor: Buffer,
    /// The prior's, on the unit-free scale.
    pub strength: f64,
    /// Whether the coefficients are the minimum under the factor's own ridge, so that a plain step keeps them there.
    pub is_settled: bool,
}

/// All that holds the coefficients back.
#[derive(Clone, Copy)]
pub struct Restraint<'a> {
    /// The matrix's columns, and their squared scales.
    pub columns: &'a [u32],
    pub units: &'a [f64],
    /// What forgetting has left of the prior since it was last renewed.
    pub prior_share: f64,
    pub restrictions: &'a Restrictions,
    /// Of the remembered rows, whose mean loss the penalty is added to.
    pub weight: f64,
}

/// One head's working space, as wide as its sums.
#[derive(Clone)]
pub struct Scratch {
    /// The current row less the mean.
    pub deviation: Buffer,
    ridge: Buffer,
    row: Buffer,
    step: Buffer,
}

impl Scratch {
    pub fn new(width: usize) -> Self {
        let zeros = || simd::zeros(width);
        Self { deviation: zeros(), ridge: zeros(), row: zeros(), step: zeros() }
    }
}

impl Restraint<'_> {
    #[inline(always)]
    fn has_kinks(&self) -> bool {
        self.restrictions.has_kinks
    }

    fn kinks(&self, j: usize) -> Kinks {
        self.restrictions.kinks(self.columns[j], self.units[j])
    }

    fn l1(&self, j: usize) -> f64 {
        self.weight * self.kinks(j).l1
    }

    fn confined(&self, j: usize, coef: f64) -> f64 {
        self.kinks(j).clamp(coef)
    }

    /// The first kink that `coef` meets on its way along `step`, and the share of the step that takes it there.
    fn next_kink(&self, j: usize, coef: f64, step: f64) -> (f64, f64) {
        let bound = if step > 0.0 { self.kinks(j).upper } else { self.kinks(j).lower };
        let kink = if coef * step < 0.0 && self.l1(j) > 0.0 && bound * step > 0.0 { 0.0 } else { bound };
        (kink, if step == 0.0 { f64::INFINITY } else { (kink - coef) / step })
    }
}

impl Head {
    pub fn new(sums: Sums) -> Self {
        let (factor, zeros) = (Factor::zeros(sums.columns()), simd::zeros(sums.width()));
        Self { sums, factor, coef: zeros.clone(), anchor: zeros, strength: 0.0, is_settled: false }
    }

    /// To be called after any change to the sums but a row's.
    pub fn unsettle(&mut self) {
        self.factor.discard();
        self.is_settled = false;
    }

    /// Writes the prior plus the `l2` penalty. It is zero for a column that has not moved.
    #[inline(always)]
    fn write_ridge(&self, restraint: &Restraint, ridge: &mut [f64]) {
        /// A smaller ridge would be subnormal.
        const SMALLEST: f64 = 1e-300;
        let strength = self.strength * restraint.prior_share;
        for (ridge, &unit) in ridge.iter_mut().zip(restraint.units) {
            *ridge = if unit > 0.0 { (strength * unit).max(SMALLEST) } else { 0.0 };
        }
        if restraint.restrictions.has_l2 {
            for ((ridge, &column), &unit) in ridge.iter_mut().zip(restraint.columns).zip(restraint.units) {
                *ridge += if *ridge > 0.0 { restraint.weight * restraint.restrictions.l2(column, unit) } else { 0.0 };
            }
        }
    }

    /// Zeroes the ridge of the columns whose coefficients lie on a kink.
    fn keep_to_support(&self, restraint: &Restraint, ridge: &mut [f64]) {
        for j in (0..self.sums.columns()).filter(|&j| restraint.kinks(j).is_at(self.coef[j])) {
            ridge[j] = 0.0;
        }
    }

    /// Ages the factor by a row and brings its ridge up to date. Returns the margin of `row`.
    #[inline(always)]
    pub fn meet<C: Cpu>(
        &mut self,
        cpu: C,
        row: &[f64],
        retention: f64,
        restraint: &Restraint,
        scratch: &mut Scratch,
        team: &Team,
    ) -> Result<f64> {
        self.factor.fade(retention);
        self.write_ridge(restraint, &mut scratch.ridge);
        if restraint.has_kinks() {
            self.keep_to_support(restraint, &mut scratch.ridge);
        }
        let fit = self.factor.compare(&scratch.ridge);
        self.is_settled &= fit == Fit::Same && !restraint.has_kinks();
        if fit == Fit::Far {
            self.factor.follow(&self.sums, retention, &scratch.ridge, team)?;
        }
        Ok(self.sums.margin(cpu, row, &self.coef, &mut scratch.deviation))
    }

    /// How unsure the margin of the row just met is, as a variance in units of the noise.
    #[inline(always)]
    pub fn variance(&self, is_centred: bool, scratch: &mut Scratch) -> f64 {
        if self.sums.mass == 0.0 {
            return f64::INFINITY;
        }
        self.factor.free_part(&scratch.deviation, &mut scratch.row);
        self.factor.inverse_form(&mut scratch.row) + if is_centred { self.sums.mass.recip() } else { 0.0 }
    }

    /// Learns the row just met, whose target lies `residual` above its margin.
    #[inline(always)]
    pub fn step<C: Cpu>(&mut self, cpu: C, row: Step, scratch: &mut Scratch) {
        let Scratch { deviation, row: free_part, step, .. } = scratch;
        self.factor.free_part(deviation, free_part);
        let target = self.sums.columns();
        deviation[target] = match row.target {
            Some(value) => (value - self.sums.mean[target]) - self.sums.mean_rest[target],
            None => row.residual + simd::dot_on(cpu, deviation, &self.coef),
        };
        self.factor.add_row(cpu, self.sums.coupling(row.mass, row.retention, row.is_centred), free_part, step);
        if row.mass * row.residual * row.residual > FAR_OFF * self.sums.column(target)[0] {
            // Only a new factor allows for the rounding that such a row leaves in the sums.
            self.unsettle();
        }
        if self.is_settled {
            self.factor.finish_step(step);
            step[target..].fill(0.0);
            simd::add_scaled_on(cpu, &mut self.coef, row.residual, step);
        }
        // Last, since the sums push the factor out of the nearest cache.
        self.sums.add_row(cpu, deviation, row.mass, row.retention, row.is_centred);
    }

    /// Moves the coefficients to the minimum, from the sums alone.
    #[inline(never)]
    pub fn solve(&mut self, restraint: &Restraint, scratch: &mut Scratch, team: &Team) -> Result<()> {
        if restraint.has_kinks() {
            return self.solve_with_kinks(restraint, scratch, team);
        }
        let Scratch { ridge, row: downhill, .. } = scratch;
        self.write_ridge(restraint, ridge);
        if self.factor.compare(ridge) == Fit::Far {
            self.factor.follow(&self.sums, 1.0, ridge, team)?;
        }
        (0..self.sums.columns()).filter(|&j| ridge[j] == 0.0).for_each(|j| self.coef[j] = self.anchor[j]);
        self.choose_start(restraint, ridge, downhill);
        self.factor.solve(ridge, downhill, &mut self.coef);
        self.is_settled = self.factor.compare(ridge) == Fit::Same;
        Ok(())
    }

    /// Zeroes the coefficients if they are [`FAR_OFF`], and writes the way downhill from where they then are.
    fn choose_start(&mut self, restraint: &Restraint, ridge: &[f64], downhill: &mut [f64]) {
        self.write_downhill(restraint, ridge, downhill);
        let (columns, sums) = (self.sums.columns(), &self.sums);
        let limit = FAR_OFF * sums.column(columns)[0];
        let gain = |j: usize| downhill[j] / (sums.column(j)[0] + ridge[j]) * downhill[j];
        if (0..columns).any(|j| gain(j) > limit) {
            (0..columns).filter(|&j| ridge[j] > 0.0).for_each(|j| self.coef[j] = restraint.confined(j, 0.0));
            self.write_downhill(restraint, ridge, downhill);
        }
    }

    /// Minus the gradient of all but the `l1` penalty, in the columns that have a ridge.
    fn write_downhill(&mut self, restraint: &Restraint, ridge: &[f64], out: &mut [f64]) {
        let (target, strength) = (self.sums.columns(), self.strength * restraint.prior_share);
        self.coef[target] = -1.0;
        self.sums.multiply(&self.coef, out);
        (self.coef[target], out[target]) = (0.0, 0.0);
        for j in 0..target {
            let pull = strength * restraint.units[j] * self.anchor[j] - ridge[j] * self.coef[j];
            out[j] = if ridge[j] > 0.0 { pull - out[j] } else { 0.0 };
        }
    }

    /// Coordinate steps find which coefficients are off the kinks, and their signs. A solve finishes on those.
    fn solve_with_kinks(&mut self, restraint: &Restraint, scratch: &mut Scratch, team: &Team) -> Result<()> {
        /// A row seldom needs more than one round. What these leave undone, the next solve takes up.
        const MOST_ROUNDS: usize = 200;
        /// A slope must pass its threshold by more than rounding, or a column could enter and leave for ever.
        const MARGIN: f64 = 1.0 + 1e-9;
        /// A gain below this share of the targets' squares is rounding too.
        const ROUNDING: f64 = 1e-28;
        let (Scratch { ridge, row: downhill, step, .. }, columns) = (scratch, self.sums.columns());
        let (mut is_solved, least_gain) = (false, ROUNDING * self.sums.column(columns)[0]);
        self.is_settled = false;
        for round in 0..MOST_ROUNDS {
            self.write_ridge(restraint, ridge);
            if round == 0 {
                self.choose_start(restraint, ridge, downhill);
            } else {
                self.write_downhill(restraint, ridge, downhill);
            }
            let mut has_entered = false;
            for j in (0..columns).filter(|&j| ridge[j] > 0.0) {
                let (coef, is_pinned) = (self.coef[j], restraint.kinks(j).is_at(self.coef[j]));
                let curvature = self.sums.column(j)[0] + ridge[j];
                let best_under =
                    |l1: f64| restraint.confined(j, soft_threshold(downhill[j] + curvature * coef, l1) / curvature);
                let gain_under = |l1: f64| curvature * (best_under(l1) - coef).powi(2);
                let enters =
                    is_pinned && gain_under(restraint.l1(j) * if coef == 0.0 { MARGIN } else { 1.0 }) > least_gain;
                if enters || (!is_pinned && round > 0 && !is_solved) {
                    let new = best_under(restraint.l1(j));
                    let change = new - std::mem::replace(&mut self.coef[j], new);
                    (0..columns).for_each(|i| downhill[i] -= change * self.sums.at(i, j));
                    downhill[j] -= change * ridge[j];
                    has_entered |= enters;
                }
            }
            if is_solved && !has_entered {
                break;
            }
            self.keep_to_support(restraint, ridge);
            self.factor.follow(&self.sums, 1.0, ridge, team)?;
            for j in 0..columns {
                downhill[j] = if ridge[j] > 0.0 { downhill[j] - restraint.l1(j).copysign(self.coef[j]) } else { 0.0 };
            }
            step.fill(0.0);
            self.factor.solve(ridge, downhill, step);
            // The step holds only as far as the first kink.
            let length = (0..columns).map(|j| restraint.next_kink(j, self.coef[j], step[j]).1).fold(1.0, f64::min);
            for (j, (coef, &step)) in self.coef.iter_mut().zip(&step[..columns]).enumerate() {
                let (kink, share) = restraint.next_kink(j, *coef, step);
                *coef = if share <= length { kink } else { restraint.confined(j, *coef + length * step) };
            }
            is_solved = length == 1.0;
        }
        Ok(())
    }

    /// The curvature of the objective along a change of the coefficients and of the intercept.
    pub fn curvature_along(&self, change: &[f64], intercept: f64, restraint: &Restraint, scratch: &mut Scratch) -> f64 {
        self.write_ridge(restraint, &mut scratch.ridge);
        self.sums.multiply(change, &mut scratch.row);
        let of_ridge: f64 =
            change.iter().zip(scratch.ridge.iter()).map(|(change, ridge)| ridge * change * change).sum();
        let level = intercept + simd::dot(&self.sums.mean, change);
        simd::dot(&scratch.row, change) + of_ridge + self.sums.mass * level * level
    }
}

#[derive(Clone, Copy)]
pub struct Step {
    pub mass: f64,
    pub residual: f64,
    /// The margin plus the residual, if it is known without them: beside a wild cell their sum is all rounding.
    pub target: Option<f64>,
    pub retention: f64,
    pub is_centred: bool,
}
