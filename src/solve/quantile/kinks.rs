//! The penalty as kinks, which are smoothed like those of the rows. L1 is a kink at zero. A bound is a kink so steep on its
//! far side that nothing can be gained there, so no step has to keep within it.

use std::sync::Arc;

use crate::base::simd;
use crate::base::theta::Theta;
use crate::problem::loss::{Kink, Smoothing};
use crate::problem::penalty::{Bounds, Penalty, Strength, UNBOUNDED};

/// A bound's kink is this many times as steep as the rest of the objective can be.
const STEEPNESS: f64 = 2.0;

pub struct Kinks {
    penalty: Penalty,
    /// Equal for a coefficient whose value is known from the start, and otherwise infinite.
    holds: Arc<[[f64; 2]]>,
    all: Vec<Placed>,
    tethers: Vec<Tether>,
}

struct Placed {
    column: usize,
    at: f64,
    slopes: [f64; 2],
    /// Its width, for each unit of the rows' width.
    narrowing: f64,
}

impl Placed {
    fn kink(&self, smoothing: Smoothing) -> Kink {
        Kink { slopes: self.slopes, smoothing: smoothing.times(self.narrowing) }
    }

    fn distance(&self, theta: &Theta) -> f64 {
        theta.coef(0)[self.column] - self.at
    }
}

/// A smoothed bound repels from any distance, and would drive collinear coefficients away without end. A tether pulls back
/// about as gently. It is no part of the objective, and fades with the smoothing.
struct Tether {
    column: usize,
    at: f64,
    /// A usual size for the coefficient.
    length: f64,
}

impl Tether {
    /// With the coefficient's distance from it.
    fn kink(&self, theta: &Theta, smoothing: Smoothing) -> (Kink, f64) {
        // Twice what a bound pushes with at that length.
        let pull = 2.0 * smoothing.width / (self.length * theta.columns() as f64);
        let kink = Kink { slopes: [-pull, pull], smoothing: smoothing.times(self.length / smoothing.width) };
        (kink, theta.coef(0)[self.column] - self.at)
    }
}

impl Kinks {
    /// No slope of the loss exceeds 1, so that along a coefficient is at most its column's standard deviation.
    pub fn new(penalty: &Penalty, deviations: &[f64]) -> Self {
        let (mut holds, mut all) = (vec![UNBOUNDED; deviations.len()], vec![]);
        for (column, &deviation) in deviations.iter().enumerate() {
            let (l1, l2, [lower, upper]) = (penalty.l1(column), penalty.l2(column), penalty.bounds(column));
            let cheapest = 0f64.clamp(lower, upper);
            if lower == upper || l1 >= deviation {
                holds[column] = [cheapest; 2];
                continue;
            }
            let steep = STEEPNESS * (deviation + l1 + l2 * cheapest.abs());
            for (at, slopes) in [(0.0, [-l1, l1]), (lower, [-steep, 0.0]), (upper, [0.0, steep])] {
                let range = slopes[1] - slopes[0];
                // Together they add no more to the gap than the rows do.
                let narrowing = (range * deviations.len() as f64).recip();
                all.extend((at.is_finite() && range > 0.0).then_some(Placed { column, at, slopes, narrowing }));
            }
        }
        Self { penalty: penalty.clone(), holds: holds.into(), all, tethers: vec![] }
    }

    /// Tethers each coefficient that has a bound and no penalty, if it has a `length`.
    pub fn tether(&mut self, length: impl Fn(usize) -> Option<f64>) {
        let penalty = &self.penalty;
        let is_loose =
            |&j: &usize| !self.is_held(j) && penalty.bounds(j) != UNBOUNDED && penalty.l1(j) + penalty.l2(j) == 0.0;
        let tether = |column| {
            let [lower, upper] = penalty.bounds(column);
            Some(Tether { column, at: 0f64.clamp(lower, upper), length: length(column)? })
        };
        self.tethers = (0..self.holds.len()).filter(is_loose).filter_map(tether).collect();
    }

    /// Every kink and tether, with its column and the coefficient's distance from it.
    fn smoothed(&self, theta: &Theta, smoothing: Smoothing) -> impl Iterator<Item = (usize, (Kink, f64))> {
        let kinks = self.all.iter().map(move |own| (own.column, (own.kink(smoothing), own.distance(theta))));
        kinks.chain(self.tethers.iter().map(move |own| (own.column, own.kink(theta, smoothing))))
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn is_held(&self, column: usize) -> bool {
        self.holds[column] != UNBOUNDED
    }

    /// A ridge penalty with the curvature of the smoothed kinks, for the preconditioner.
    pub fn as_ridge(&self, theta: &Theta, smoothing: Smoothing) -> Penalty {
        let mut ridge: Vec<f64> =
            (0..theta.columns()).map(|j| if self.is_held(j) { 0.0 } else { self.penalty.l2(j) }).collect();
        self.smoothed(theta, smoothing).for_each(|(j, (kink, distance))| ridge[j] += kink.curvature(distance));
        Penalty::new(Strength::ZERO, Strength::PerColumn(ridge.into()))
            .within(Some(Bounds::PerColumn(self.holds.clone())))
    }

    /// Of the sharp penalty, with the cost of being out of bounds.
    pub fn value(&self, theta: &Theta) -> f64 {
        let of_bounds = self.all.iter().filter(|own| own.slopes.contains(&0.0));
        let outside: f64 = of_bounds.map(|own| own.kink(Smoothing::default()).value(own.distance(theta))).sum();
        self.penalty.value(theta) + outside
    }

    /// Adds the gradient of the smoothed penalty.
    pub fn add_gradient(&self, theta: &Theta, smoothing: Smoothing, gradient: &mut Theta) {
        for (j, (kink, distance)) in self.smoothed(theta, smoothing) {
            gradient.coef_mut(0)[j] += kink.slope(distance);
        }
        self.add_ridge(theta, gradient);
    }

    pub fn slope_along(&self, theta: &Theta, direction: &Theta, smoothing: Smoothing) -> f64 {
        let mut gradient = direction.zeros_like();
        self.add_gradient(theta, smoothing, &mut gradient);
        gradient.dot(direction)
    }

    /// Adds the slopes that a Newton `step` predicts for the penalty. Returns their slack and overshoot.
    pub fn add_duals(&self, theta: &Theta, step: &Theta, smoothing: Smoothing, gradient: &mut Theta) -> (f64, f64) {
        let (mut slack, mut overshoot) = (0.0, 0f64);
        for own in &self.all {
            let (kink, distance) = (own.kink(smoothing), own.distance(theta));
            let room = kink.room_after(distance, step.coef(0)[own.column]);
            gradient.coef_mut(0)[own.column] += kink.slope_with(distance, room);
            (slack, overshoot) = (slack + room * distance.abs(), overshoot.max(kink.overshoot(distance, room)));
        }
        for own in &self.tethers {
            let (kink, distance) = own.kink(theta, smoothing);
            let pull = kink.slope_with(distance, kink.room_after(distance, step.coef(0)[own.column]));
            gradient.coef_mut(0)[own.column] += pull;
            // What it may be holding the coefficient back from.
            slack += pull.abs() * (distance.abs() + own.length);
        }
        self.add_ridge(&theta.plus(1.0, step), gradient);
        (slack, overshoot)
    }

    /// A held coefficient has no slope.
    fn add_ridge(&self, theta: &Theta, gradient: &mut Theta) {
        self.penalty.add_gradient(theta, gradient);
        self.clear_held(gradient.coef_mut(0));
    }

    pub fn clear_held(&self, vector: &mut [f64]) {
        vector.iter_mut().enumerate().filter(|(j, _)| self.is_held(*j)).for_each(|(_, own)| *own = 0.0);
    }

    /// With each coefficient within its bounds, and on any kink within `reach` of it, in the units of a margin. The
    /// intercept keeps the prediction at the columns' `means`.
    pub fn snapped(&self, theta: &Theta, reach: f64, deviations: &[f64], means: &[f64]) -> Theta {
        let mut snapped = theta.clone();
        for own in self.all.iter().filter(|own| own.distance(theta).abs() * deviations[own.column] < reach) {
            let (given, w) = (theta.coef(0)[own.column], &mut snapped.coef_mut(0)[own.column]);
            if *w == given || (own.at - given).abs() < (*w - given).abs() {
                *w = own.at;
            }
        }
        for (j, w) in snapped.coef_mut(0).iter_mut().enumerate() {
            let [lower, upper] = if self.is_held(j) { self.holds[j] } else { self.penalty.bounds(j) };
            *w = w.clamp(lower, upper);
        }
        *snapped.intercept_mut(0) += simd::dot(means, theta.plus(-1.0, &snapped).coef(0));
        snapped
    }
}
