//! When a curvature that varies is measured again, and what an old one can still prove.
//!
//! Near the optimum the margins hardly move, so a matrix is kept for as long as its steps make good progress. A row's
//! curvature falls by no more than `e^m` when its margin moves by `m`. So once a pass has found the furthest move of any
//! row, an old matrix bounds the gap as a fresh one does, with that much more slack.

use super::Hessian;
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail};
use crate::problem::loss::CurvatureKind;

/// Past this move of any row, the slack would cost more steps than a fresh matrix does.
const MOST_DRIFT: f64 = 2.0;
/// While the typical margin moves by less than this, or this share of the loss's scale, the matrix changes by a few percent.
const SETTLED: f64 = 0.25;

#[derive(Clone)]
pub struct Freshness {
    /// Where the curvature was measured, the epochs since, and about how far they have moved the typical margin.
    theta: Theta,
    age: usize,
    moved: f64,
    /// Of the latest point from there, if it is known.
    drift: Option<f64>,
    /// Whether the coming step keeps the matrix, and what the last one was to gain.
    is_kept: bool,
    last_gain: f64,
}

impl Freshness {
    pub fn of(point: &Point) -> Self {
        Self { theta: point.theta.clone(), age: 0, moved: 0.0, drift: None, is_kept: false, last_gain: f64::INFINITY }
    }

    pub fn renewed(&self, point: &Point) -> Self {
        Self { last_gain: self.last_gain, ..Self::of(point) }
    }
}

impl Hessian {
    /// Whether it describes the latest point.
    pub fn is_fresh(&self, objective: &Objective) -> bool {
        self.freshness.age == 0 || objective.has_constant_curvature()
    }

    /// How many times less than this the curvature at the latest point can be, if that is known and modest.
    pub fn staleness(&self, objective: &Objective) -> Option<f64> {
        let drift = if self.is_fresh(objective) { 0.0 } else { self.freshness.drift? };
        (drift <= MOST_DRIFT).then(|| drift.exp())
    }

    /// Whether the last step found the curvature settled, and did not measure it.
    pub fn is_kept(&self) -> bool {
        self.freshness.is_kept
    }

    pub(super) fn is_cheap(&self, objective: &Objective) -> bool {
        cost::curvature_is_cheap(self.plan.price, objective.data.shape.work, objective.problem.loss.outputs())
    }

    /// Decides whether a step from `point` keeps the matrix. Returns the anchor that its passes should then have, if the
    /// drift could spare the verdict a fresh one.
    pub fn look_ahead(&mut self, objective: &Objective, point: &Point) -> Option<Theta> {
        self.freshness.is_kept = false;
        if objective.has_constant_curvature() || self.detail() == Detail::Diagonal || self.is_cheap(objective) {
            return None;
        }
        let (loss, gain) = (objective.problem.loss.describe(), self.evidence(objective, point).newton_gain);
        let (mass, own) = ((0..loss.outputs).map(|k| self.part(k).mass).sum::<f64>(), &mut self.freshness);
        // On a parabola, what a step gains tells how far it moves the typical margin.
        own.moved += (2.0 * gain / mass).sqrt();
        let (pace, is_exact) =
            (std::mem::replace(&mut own.last_gain, gain) / gain, loss.curvature == CurvatureKind::Exact);
        own.is_kept = own.moved < SETTLED * loss.scale.unwrap_or(1.0)
            && own.drift.is_none_or(|drift| drift <= MOST_DRIFT)
            && cost::matrix_still_serves(own.age, self.plan.price, pace, is_exact);
        (own.is_kept && is_exact).then(|| own.theta.clone())
    }

    /// What the next epoch's pass should measure beside the gradient.
    pub fn next_curvature(&self, objective: &Objective) -> Option<Curvature> {
        let (Freshness { age, is_kept, .. }, is_matrix) = (&self.freshness, self.detail() != Detail::Diagonal);
        let is_due = self.is_cheap(objective)
            || (!is_kept && cost::curvature_is_due(*age, self.plan.price, is_matrix, objective.problem.loss.outputs()));
        (is_due && !objective.has_constant_curvature()).then(|| self.plan.curvature.clone())
    }

    /// Notes a new point of the `objective`, and takes in its curvature if it has any.
    pub fn advance(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        (self.freshness.age, self.freshness.drift) = (self.freshness.age + 1, objective.drift());
        if point.quadratics.is_empty() { Ok(()) } else { self.rebuild(objective, point) }
    }
}
