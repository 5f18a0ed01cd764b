//! The coefficients during an epoch under an [`Optimizer`], and the moments that it keeps between epochs.
//!
//! Momentum moves a coefficient even while its column is zero. With no penalty, the steps that a sparse row's missing
//! columns sit out are put off, and taken when a column is next read. A penalty gives every column a gradient, so then
//! each step visits them all.

use super::minibatch::{Parameters, Step};
use crate::base::simd::{Cpu, dispatch};
use crate::base::theta::Theta;
use crate::data::Tile;
use crate::problem::Problem;
use crate::settings::Optimizer;

/// A smaller moment is zero. It would go on to be subnormal, which is slow on many CPUs.
const FORGOTTEN: f64 = 1e-290;

/// Running sums of each parameter's gradients, and of their squares.
#[derive(Clone)]
pub struct Moments {
    /// Says which optimizer's they are.
    pub code: usize,
    pub steps: f64,
    pub first: Theta,
    pub second: Theta,
}

impl Moments {
    /// How many values `code` can have.
    pub const CODES: usize = 4;

    pub fn zeros(code: usize, theta: &Theta) -> Self {
        Self { code, steps: 0.0, first: theta.zeros_like(), second: theta.zeros_like() }
    }

    /// Carries on from `earlier` moments, which may have fewer columns, unless they are another optimizer's.
    pub fn take_over(&mut self, earlier: &Self) {
        if earlier.code != self.code {
            return;
        }
        self.steps = earlier.steps;
        for (own, earlier) in [(&mut self.first, &earlier.first), (&mut self.second, &earlier.second)] {
            for k in 0..own.outputs() {
                own.coef_mut(k)[..earlier.columns()].copy_from_slice(earlier.coef(k));
                *own.intercept_mut(k) = earlier.intercept(k);
            }
        }
    }
}

/// What a step is for all parameters alike.
#[derive(Clone, Copy)]
struct Pace {
    rate: f64,
    unbias: [f64; 2],
}

pub struct Optimized<'a> {
    theta: &'a mut Theta,
    moments: &'a mut Moments,
    optimizer: Optimizer,
    problem: &'a Problem,
    is_penalised: bool,
    /// The steps that some columns have yet to take, and how many of them each has taken.
    put_off: Vec<Pace>,
    taken: Vec<u32>,
}

impl<'a> Optimized<'a> {
    pub fn new(theta: &'a mut Theta, moments: &'a mut Moments, optimizer: Optimizer, problem: &'a Problem) -> Self {
        let is_penalised = problem.penalty.has_l1() || problem.penalty.has_l2();
        Self { theta, moments, optimizer, problem, is_penalised, put_off: vec![], taken: vec![] }
    }

    #[inline(always)]
    fn next_pace(&mut self, rate: f64) -> Pace {
        self.moments.steps += 1.0;
        Pace { rate, unbias: self.optimizer.unbias(self.moments.steps) }
    }

    /// Steps every parameter. `gradient` has L2's share in it, is that of `count` times the objective, and is used up.
    #[inline(never)]
    pub fn step_all(&mut self, rate: f64, count: f64, gradient: &mut Theta) {
        self.settle();
        let pace = self.next_pace(rate);
        let (optimizer, Self { theta, moments, problem, .. }) = (self.optimizer, self);
        let moments = moments.first.values_mut().iter_mut().zip(moments.second.values_mut());
        let parameters = theta.values_mut().iter_mut().zip(gradient.values_mut()).zip(moments);
        dispatch!(_ => for ((w, g), (first, second)) in parameters {
            *g = advance(optimizer, pace, *g, [w, first, second]);
        });
        if problem.penalty.has_l1() || problem.penalty.has_bounds() {
            for k in 0..theta.outputs() {
                // L1 has the gain that the gradient had, or the two would not balance at the optimum.
                let columns = theta.coef_mut(k).iter_mut().zip(gradient.coef(k)).enumerate();
                dispatch!(_ => for (j, (w, gain)) in columns {
                    *w = problem.penalty.prox(j, *w, rate * count * gain);
                });
            }
        }
    }

    /// Steps the intercepts and `columns`, which are caught up, along `factor` times the gradient, which it clears.
    #[inline(always)]
    fn step_some(&mut self, rate: f64, factor: f64, gradient: &mut Theta, columns: &[u32]) {
        /// Settling visits every column, so it waits for as many steps as there are columns, and this many.
        const LEAST_PUT_OFF: usize = 1 << 12;
        let (pace, intercept) = (self.next_pace(rate), self.theta.columns());
        self.put_off.push(pace);
        self.taken.resize(intercept, 0);
        for k in 0..self.theta.outputs() {
            let (Moments { first, second, .. }, gradient) = (&mut *self.moments, gradient.padded_mut(k));
            let (theta, first, second) = (self.theta.padded_mut(k), first.padded_mut(k), second.padded_mut(k));
            for j in columns.iter().map(|&j| j as usize).chain([intercept]) {
                let g = factor * std::mem::take(&mut gradient[j]);
                advance(self.optimizer, pace, g, [&mut theta[j], &mut first[j], &mut second[j]]);
            }
            columns.iter().map(|&j| j as usize).for_each(|j| theta[j] = self.problem.penalty.prox(j, theta[j], 0.0));
        }
        columns.iter().for_each(|&j| self.taken[j as usize] = self.put_off.len() as u32);
        if self.put_off.len() > intercept + LEAST_PUT_OFF {
            self.settle();
        }
    }

    /// Takes the steps that column `j` sat out, each with a gradient of zero.
    #[inline(always)]
    fn catch_up(&mut self, j: usize) {
        let missed = &self.put_off[std::mem::replace(&mut self.taken[j], self.put_off.len() as u32) as usize..];
        for k in (0..self.theta.outputs()).filter(|_| !missed.is_empty()) {
            let (mut w, mut missed) = (self.theta.coef(k)[j], missed.iter());
            let (mut first, mut second) = (self.moments.first.coef(k)[j], self.moments.second.coef(k)[j]);
            let spent = f64::EPSILON * first.abs();
            while first.abs() > spent
                && let Some(&pace) = missed.next()
            {
                advance(self.optimizer, pace, 0.0, [&mut w, &mut first, &mut second]);
            }
            // Once the momentum is spent, the coefficient rests and the moments only fade.
            let left = |retention: f64| retention.powi(missed.len() as i32);
            let [of_first, of_second] = self.optimizer.retention();
            self.moments.first.coef_mut(k)[j] = if first == 0.0 { 0.0 } else { flushed(first * left(of_first)) };
            self.moments.second.coef_mut(k)[j] = if second == 0.0 { 0.0 } else { flushed(second * left(of_second)) };
            // It has moved one way only, so a bound may stop it afterwards.
            self.theta.coef_mut(k)[j] = self.problem.penalty.prox(j, w, 0.0);
        }
    }

    /// Does all that was put off.
    pub fn settle(&mut self) {
        if !self.put_off.is_empty() {
            (0..self.taken.len()).for_each(|j| self.catch_up(j));
            self.taken.fill(0);
            self.put_off.clear();
        }
    }
}

impl Parameters for Optimized<'_> {
    fn prepare_for(&mut self, tile: Tile) {
        if let Tile::Dense(_) = tile {
            self.settle();
        }
    }

    #[inline(always)]
    fn predict<C: Cpu>(&mut self, cpu: C, tile: Tile, margins: &mut [f64]) {
        if let Tile::Sparse(rows) = tile
            && !self.put_off.is_empty()
        {
            rows.indices().iter().for_each(|&j| self.catch_up(j as usize));
        }
        for (k, margins) in margins.chunks_exact_mut(tile.rows()).enumerate() {
            tile.margins(cpu, self.theta.padded(k), self.theta.intercept(k), margins);
        }
    }

    #[inline(always)]
    fn step(&mut self, Step { rate, rows, count, gradient, touched }: Step) {
        if !self.problem.fit_intercept {
            (0..gradient.outputs()).for_each(|k| *gradient.intercept_mut(k) = 0.0);
        }
        if let Some(columns) = touched.filter(|_| !self.is_penalised) {
            return self.step_some(rate, count / rows, gradient, columns);
        }
        gradient.scale(rows.recip());
        self.problem.penalty.add_gradient(self.theta, gradient);
        if count != 1.0 {
            gradient.scale(count);
        }
        self.step_all(rate, count, gradient);
        gradient.values_mut().fill(0.0);
    }

    fn theta(&mut self) -> &Theta {
        self.settle();
        self.theta
    }
}

/// One step of a parameter and its two moments. Returns the optimizer's gain.
#[inline(always)]
fn advance(optimizer: Optimizer, pace: Pace, gradient: f64, [w, first, second]: [&mut f64; 3]) -> f64 {
    let (direction, gain) = optimizer.direction(gradient, first, second, pace.unbias);
    (*w, *first, *second) = (*w - pace.rate * direction, flushed(*first), flushed(*second));
    gain
}

#[inline(always)]
fn flushed(moment: f64) -> f64 {
    if moment.abs() < FORGOTTEN { 0.0 } else { moment }
}
