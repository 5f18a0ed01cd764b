//! The rows so far, as one half-life remembers them, and the counts of rows at which its prior is seen to.
//!
//! Those counts are fixed, so that it does not matter how the stream is cut into calls.

use super::head::{Head, Restraint};
use super::quantile::Errors;
use super::restrictions::Restrictions;
use super::sums::Sums;
use super::tail::{Boldness, Holding};
use super::tally::{remembered_rows, retention};
use crate::base::simd::{self, Buffer};

#[derive(Clone)]
pub struct Memory {
    /// Infinite if nothing is forgotten.
    pub half_life: f64,
    pub retention: f64,
    /// The rows and their weight, after forgetting.
    pub rows: f64,
    pub weight: f64,
    /// The logarithm of what is left of the very first row.
    pub clock: f64,
    /// The prior fades with the sums, which keeps a row's step exact, and is renewed before much of it is gone.
    pub prior_share: f64,
    pub next_review: f64,
    pub recent_loss: f64,
    /// Under a log link: the logarithm of how far the curvature of the rows has outgrown their sums.
    pub level_drift: f64,
    /// The squared scales of the matrix's columns at the last review.
    pub units: Buffer,
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub struct Output {
    pub head: Head,
    /// The part of the intercept that the matrix's targets leave out: the tail's, a fit's, or one that was assigned.
    pub own_intercept: f64,
    pub boldness: Boldness,
    /// Only a quantile's stream keeps these.
    pub errors: Errors,
    /// Recent sums whose quotient is the variance of a target about its margin.
    pub squared_slopes: f64,
    pub masses: f64,
}

/// The least count of rows from which a wide matrix is reviewed more seldom.
pub const ALWAYS_REVIEWED: f64 = 1024.0;

/// The rows between the last count of the form `(4..8) * 2^n` and the next: they grow by at most a quarter.
pub fn quarter(rows: f64) -> f64 {
    (power_of_two_below(rows) / 4.0).max(1.0)
}

fn power_of_two_below(value: f64) -> f64 {
    (1u64 << (value as u64).max(1).ilog2()) as f64
}

impl Memory {
    pub fn new(outputs: usize, columns: usize) -> Self {
        let head = Head::new(Sums::zeros(columns));
        let units = simd::zeros(head.sums.width());
        let output = Output {
            head,
            own_intercept: 0.0,
            boldness: Boldness::default(),
            errors: Errors::default(),
            squared_slopes: 0.0,
            masses: 0.0,
        };
        Self {
            half_life: f64::INFINITY,
            retention: 1.0,
            rows: 0.0,
            weight: 0.0,
            clock: 0.0,
            prior_share: 1.0,
            next_review: 1.0,
            recent_loss: 0.0,
            level_drift: 0.0,
            units,
            outputs: vec![output; outputs],
        }
    }

    pub fn with_half_life(&self, half_life: f64) -> Self {
        Self { half_life, retention: retention(half_life), recent_loss: 0.0, ..self.clone() }
    }

    pub fn forgets(&self) -> bool {
        self.retention < 1.0
    }

    /// Ages the counts by `rows` new rows, which weigh `weight` at their end. Returns what is left of the earlier ones.
    #[inline(always)]
    pub fn count(&mut self, rows: f64, weight: f64) -> f64 {
        let left = if rows == 1.0 { self.retention } else { self.retention.powf(rows) };
        let added = if rows == 1.0 { rows } else { remembered_rows(rows, self.retention) };
        (self.rows, self.weight) = (left * self.rows + added, left * self.weight + weight);
        self.clock -= rows * std::f64::consts::LN_2 / self.half_life;
        self.prior_share *= left;
        left
    }

    /// How many rows ago the prior was due to be renewed, in a stream of `rows`.
    #[inline(always)]
    pub fn since_renewal(&self, rows: f64) -> u64 {
        rows as u64 & (power_of_two_below(0.5 * self.half_life) as u64 - 1)
    }

    pub fn renew_prior(&mut self, rows: f64) {
        self.prior_share = self.retention.powf(self.since_renewal(rows) as f64);
        for output in &mut self.outputs {
            if self.retention < 1.0 {
                output.head.sums.fade(1.0);
            }
            output.head.unsettle();
        }
    }

    /// Fades all that the rows have taught, at a stroke.
    pub fn forget(&mut self, kept: f64) {
        self.clock += kept.ln();
        for output in &mut self.outputs {
            output.head.sums.fade(kept);
            output.head.unsettle();
            (output.squared_slopes, output.boldness) = (kept * kept * output.squared_slopes, Boldness::default());
            // After a wild start these two are huge and opposite, and would leave no digits for what follows.
            let target = output.head.sums.columns();
            if output.head.sums.mean[target] != 0.0 {
                output.head.sums.mean[target] += std::mem::take(&mut output.own_intercept);
            }
        }
    }

    /// Makes every remembered parabola, and the prior with them, `factor` times as steep.
    pub fn rescale(&mut self, factor: f64) {
        self.clock += factor.ln();
        for output in &mut self.outputs {
            output.head.sums.fade(factor);
            output.head.unsettle();
            output.head.strength *= factor;
            (output.masses, output.squared_slopes) =
                (factor * output.masses, factor * (factor * output.squared_slopes));
        }
    }

    /// Remembers the rows only as targets within about `spread` of `level`, each of this `curvature`. A review is then due.
    pub fn restart_at(&mut self, level: f64, spread: f64, curvature: f64) {
        (self.next_review, self.recent_loss) = (0.0, 0.0);
        for output in &mut self.outputs {
            let Head { sums, coef, anchor, .. } = &mut output.head;
            let target = sums.columns();
            sums.fade(0.0);
            (sums.mass, sums.mean[target], sums.mean_rest[target]) = (curvature * self.weight, level, 0.0);
            coef.copy_from_slice(anchor);
            output.masses = sums.mass / self.rows;
            output.squared_slopes = (output.masses * spread).powi(2);
            (output.own_intercept, output.boldness, output.errors) = (0.0, Boldness::default(), Errors::default());
            output.head.unsettle();
        }
    }

    /// Sets the count of rows at which the prior is next chosen, given how many columns the matrix and the tail hold,
    /// and the share of the rows in which the matrix's rarest column is not zero.
    pub fn schedule_review(&mut self, rows: f64, [in_matrix, in_tail]: [usize; 2], least_share: f64) {
        /// With so many rows for each column the prior hardly matters.
        const AMPLE: f64 = 16.0;
        /// Past this width, choosing it costs as much as many rows.
        const COSTLY: usize = 32;
        /// Fewer rows than this change too little to be worth a review.
        const LEAST_GAP: f64 = 32.0;
        let next_multiple = |step: f64| ((rows / step).floor() + 1.0) * step;
        let is_ample = in_tail == 0 && rows >= ALWAYS_REVIEWED && least_share * rows > AMPLE * in_matrix as f64 + 0.5;
        let power_of_four = 4f64.powi((rows as u64).max(1).ilog(4) as i32 + 1);
        self.next_review = if is_ample && in_matrix > COSTLY { power_of_four } else { next_multiple(quarter(rows)) };
        if self.forgets() {
            let gap = self.half_life.max(LEAST_GAP).max(4.0 * in_matrix as f64).max(0.5 * in_tail as f64);
            self.next_review = self.next_review.min(next_multiple(power_of_two_below(gap)));
        }
    }

    /// The scales that the prior uses: those of the last review, unless a column has far outgrown its own.
    #[inline(always)]
    pub fn blend_units(&mut self, live: &[f64], keeps_growth: bool, out: &mut [f64]) {
        const OUTGROWN: f64 = 2.0;
        for ((out, &own), &live) in out.iter_mut().zip(self.units.iter()).zip(live) {
            *out = if live > OUTGROWN * own { live } else { own };
        }
        if keeps_growth {
            self.units.copy_from_slice(out);
        }
    }

    #[inline(always)]
    pub fn restraint<'a>(&self, columns: &'a [u32], units: &'a [f64], restrictions: &'a Restrictions) -> Restraint<'a> {
        Restraint { columns, units, prior_share: self.prior_share, restrictions, weight: self.weight }
    }

    #[inline(always)]
    pub fn holding(&self, output: usize, usual_strength: f64, restrictions: &Restrictions) -> Holding {
        let strength = usual_strength / self.outputs[output].boldness.factor;
        Holding { strength, weight: restrictions.are_any().then_some(self.weight), clock: self.clock }
    }
}

impl Output {
    /// The mean margin of the remembered rows, but for the tail's share.
    pub fn level(&self) -> f64 {
        self.head.sums.mean[self.head.sums.columns()] + self.own_intercept
    }

    pub fn intercept(&self) -> f64 {
        self.head.sums.intercept(&self.head.coef) + self.own_intercept
    }
}
