//! The coefficients during an epoch of small steps.
//!
//! A step is `w := soft_threshold((1 - rate * l2) * w + push, rate * l1)` for every column, cut off at its bounds.
//! A sparse row pushes only a few, so what the penalty does to the others is put off: a uniform L2 becomes one shared factor, and the rest is
//! caught up when a column is next read.

use super::minibatch::{Parameters, Step};
use crate::base::simd::Cpu;
use crate::base::theta::Theta;
use crate::data::Tile;
use crate::problem::penalty::{Penalty, Strength, soft_threshold};

/// Outside this range the shared factor is multiplied in, long before the stored values could overflow.
const WORKABLE_SCALE: std::ops::Range<f64> = 1e-30..1e30;

pub struct Coefficients<'p> {
    /// The coefficients are `scale` times these, once caught up. The intercepts are as they stand.
    stored: Theta,
    scale: f64,
    pub penalty: &'p Penalty,
    pub fit_intercept: bool,
    now: Clock,
    /// When each column was last caught up. Empty until sparse rows meet a penalty that needs it.
    caught_up: Vec<Clock>,
    /// Working space for a batch's gradient in the columns that it touches.
    compacted: Vec<f64>,
}

#[derive(Clone, Copy, Default)]
struct Clock {
    steps: u64,
    /// The sum of the rates, each divided by the size of `scale` at its time.
    distance: f64,
}

/// One output's push: a factor, the values that it multiplies for the columns, and the one for the intercept.
pub type Push<'a> = (f64, &'a [f64], f64);

impl<'p> Coefficients<'p> {
    pub fn new(theta: Theta, penalty: &'p Penalty, fit_intercept: bool) -> Self {
        Self {
            stored: theta,
            scale: 1.0,
            penalty,
            fit_intercept,
            now: Clock::default(),
            caught_up: vec![],
            compacted: vec![],
        }
    }

    pub fn into_theta(mut self) -> Theta {
        self.settle();
        self.stored
    }

    pub fn theta_mut(&mut self) -> &mut Theta {
        self.settle();
        &mut self.stored
    }

    /// Does all that was put off.
    #[inline(always)]
    pub fn settle(&mut self) {
        if self.now.steps > 0 {
            self.settle_every_column();
        }
    }

    #[inline(never)]
    fn settle_every_column(&mut self) {
        (0..self.caught_up.len()).for_each(|j| self.catch_up(j));
        self.caught_up.fill(Clock::default());
        self.now = Clock::default();
        self.rescale(self.scale);
        self.scale = 1.0;
        // Rescaling may have rounded a coefficient off its bound.
        confine(&mut self.stored, self.penalty);
    }

    fn rescale(&mut self, factor: f64) {
        for k in (0..self.stored.outputs()).filter(|_| factor != 1.0) {
            self.stored.coef_mut(k).iter_mut().for_each(|w| *w *= factor);
        }
    }

    /// Applies the steps that `column` sat out. A column's own L2 takes them at their mean rate, which is exact unless
    /// the rate decays.
    #[inline(always)]
    fn catch_up(&mut self, column: usize) {
        let then = std::mem::replace(&mut self.caught_up[column], self.now);
        let (steps, distance) = ((self.now.steps - then.steps) as f64, self.now.distance - then.distance);
        let (mut shrink, mut threshold) = (1.0, self.penalty.l1(column) * distance);
        if let Strength::PerColumn(l2) = self.penalty.ridge()
            && l2[column] * distance > 0.0
        {
            let each = l2[column] * distance / steps;
            let lost = if each < 1.0 { -(steps * (-each).ln_1p()).exp_m1() } else { 1.0 - (1.0 - each).powf(steps) };
            (shrink, threshold) = (1.0 - lost, self.penalty.l1(column) * lost.abs() / l2[column]);
        }
        for k in 0..self.stored.outputs() {
            let w = &mut self.stored.coef_mut(k)[column];
            *w = soft_threshold(shrink * *w, threshold);
            // The penalty moves it one way only, so a bound may stop it afterwards.
            let within = self.penalty.prox(column, self.scale * *w, 0.0);
            if self.penalty.has_bounds() && within != self.scale * *w {
                *w = within / self.scale;
            }
        }
    }

    /// A step that pushes every column. Nothing may be outstanding.
    #[inline(always)]
    pub fn step_all<'a>(&mut self, rate: f64, pushes: impl Iterator<Item = Push<'a>>) {
        let penalty = self.penalty;
        for (k, (factor, values, for_intercept)) in pushes.enumerate() {
            let pairs = self.stored.coef_mut(k).iter_mut().zip(values).enumerate();
            let step = |(j, (w, value)): (usize, (&mut f64, &f64)), l2: f64| {
                *w = penalty.prox(j, (1.0 - rate * l2) * *w + factor * value, rate)
            };
            match penalty.ridge() {
                Strength::Uniform(l2) => pairs.for_each(|pair| step(pair, *l2)),
                Strength::PerColumn(l2) => pairs.zip(l2.iter()).for_each(|(pair, &l2)| step(pair, l2)),
            }
            self.push_intercept(k, factor * for_intercept);
        }
    }

    /// A step that pushes only `columns`, which are distinct and were read by [`Self::predict`] since the last step.
    #[inline(always)]
    pub fn step_some<'a>(&mut self, rate: f64, columns: &[u32], pushes: impl Iterator<Item = Push<'a>>) {
        if let Strength::Uniform(l2) = *self.penalty.ridge() {
            let shrink = 1.0 - rate * l2;
            if WORKABLE_SCALE.contains(&(self.scale * shrink).abs()) {
                self.scale *= shrink;
            } else {
                self.settle();
                self.rescale(shrink);
            }
        }
        let per_scale = 1.0 / self.scale;
        self.now = Clock { steps: self.now.steps + 1, distance: self.now.distance + rate * per_scale.abs() };
        for (k, (factor, values, for_intercept)) in pushes.enumerate() {
            let push = factor * per_scale;
            let (coef, entries) = (self.stored.coef_mut(k), columns.iter().map(|&j| j as usize).zip(values));
            match self.penalty.ridge() {
                Strength::Uniform(_) => entries.for_each(|(j, value)| coef[j] += push * value),
                Strength::PerColumn(l2) => entries.for_each(|(j, value)| {
                    coef[j] = self.penalty.prox(j, (1.0 - rate * l2[j]) * coef[j] + factor * value, rate);
                    self.caught_up[j] = self.now;
                }),
            }
            self.push_intercept(k, factor * for_intercept);
        }
        if self.penalty.has_bounds() {
            // A push past a bound is cut off before any later step shrinks it.
            columns.iter().for_each(|&j| self.catch_up(j as usize));
        }
    }

    #[inline(always)]
    fn push_intercept(&mut self, output: usize, push: f64) {
        if self.fit_intercept {
            *self.stored.intercept_mut(output) += push;
        }
    }
}

impl Parameters for Coefficients<'_> {
    fn prepare_for(&mut self, tile: Tile) {
        match tile {
            Tile::Dense(_) => self.settle(),
            Tile::Sparse(_) if self.penalty.plain_l2().is_none() => self.caught_up.resize(tile.columns(), self.now),
            Tile::Sparse(_) => {}
        }
    }

    #[inline(always)]
    fn predict<C: Cpu>(&mut self, cpu: C, tile: Tile, margins: &mut [f64]) {
        if let Tile::Sparse(rows) = tile
            && !self.caught_up.is_empty()
        {
            rows.indices().iter().for_each(|&j| self.catch_up(j as usize));
        }
        for (k, margins) in margins.chunks_exact_mut(tile.rows()).enumerate() {
            tile.margins(cpu, self.stored.padded(k), 0.0, margins);
            let (scale, intercept) = (self.scale, self.stored.intercept(k));
            margins.iter_mut().for_each(|margin| *margin = scale * *margin + intercept);
        }
    }

    #[inline(always)]
    fn step(&mut self, Step { rate, rows, count, gradient, touched }: Step) {
        let (rate, outputs) = (rate * count, 0..gradient.outputs());
        let Some(columns) = touched else {
            self.settle();
            self.step_all(rate, outputs.map(|k| (-rate / rows, gradient.coef(k), gradient.intercept(k))));
            return gradient.values_mut().fill(0.0);
        };
        let (mut compacted, count) = (std::mem::take(&mut self.compacted), columns.len());
        compacted.clear();
        for k in outputs.clone() {
            let coef = gradient.coef_mut(k);
            compacted.extend(columns.iter().map(|&j| std::mem::take(&mut coef[j as usize])));
        }
        let push_of = |k: usize| (-rate / rows, &compacted[k * count..][..count], gradient.intercept(k));
        self.step_some(rate, columns, outputs.clone().map(push_of));
        outputs.for_each(|k| *gradient.intercept_mut(k) = 0.0);
        self.compacted = compacted;
    }

    fn theta(&mut self) -> &Theta {
        self.theta_mut()
    }
}

/// Moves each coefficient to the nearest point within its bounds.
pub fn confine(theta: &mut Theta, penalty: &Penalty) {
    for k in (0..theta.outputs()).filter(|_| penalty.has_bounds()) {
        theta.coef_mut(k).iter_mut().enumerate().for_each(|(j, w)| *w = penalty.prox(j, *w, 0.0));
    }
}
