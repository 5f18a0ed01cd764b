//! L-BFGS: a preconditioner, corrected by the last few steps and the changes of gradient that they caused. On a parabola,
//! with exact line searches, its directions are those of conjugate gradients.

use std::collections::VecDeque;

use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::Point;

/// A move whose slope changed by less than this share was along a straight stretch, and teaches nothing.
pub const STRAIGHT: f64 = 1e-6;

pub struct Lbfgs {
    /// Newest first.
    history: VecDeque<Move>,
    capacity: usize,
}

struct Move {
    step: Theta,
    gradient_change: Theta,
    /// Their dot product.
    curvature: f64,
}

impl Lbfgs {
    pub fn new(capacity: usize) -> Self {
        Self { history: VecDeque::new(), capacity }
    }

    pub fn remember(&mut self, from: &Point, to: &Point) {
        let (step, gradient_change) = (to.theta.plus(-1.0, &from.theta), to.gradient.plus(-1.0, &from.gradient));
        let curvature = step.dot(&gradient_change);
        if curvature > STRAIGHT * step.dot(&from.gradient).abs() {
            self.history.truncate(self.capacity - 1);
            self.history.push_front(Move { step, gradient_change, curvature });
        }
    }

    /// Each step with the change of gradient that it caused, newest first.
    pub fn moves(&self) -> impl DoubleEndedIterator<Item = (&Theta, &Theta)> + ExactSizeIterator {
        self.history.iter().map(|past| (&past.step, &past.gradient_change))
    }

    /// Returns whether there was anything to forget.
    pub fn forget(&mut self) -> bool {
        !std::mem::take(&mut self.history).is_empty()
    }

    /// `-H^-1 gradient`, where `H` agrees with the remembered moves, and elsewhere with what `solve` inverts.
    pub fn direction(&self, gradient: &Theta, solve: impl FnOnce(&Theta) -> Result<Theta>) -> Result<Theta> {
        let mut rest = gradient.clone();
        let mut shares = Vec::with_capacity(self.history.len());
        for past in &self.history {
            let share = past.step.dot(&rest) / past.curvature;
            rest.add_scaled(-share, &past.gradient_change);
            shares.push(share);
        }
        let mut direction = solve(&rest)?;
        for (past, share) in self.history.iter().zip(shares).rev() {
            direction.add_scaled(share - past.gradient_change.dot(&direction) / past.curvature, &past.step);
        }
        direction.scale(-1.0);
        Ok(direction)
    }

    /// `solve(gradient)`, scaled so that it would have given the latest move its right length.
    pub fn calibrated(&self, solve: impl Fn(&Theta) -> Result<Theta>, gradient: &Theta) -> Result<Theta> {
        let mut solution = solve(gradient)?;
        if let Some(latest) = self.history.front() {
            let predicted = latest.gradient_change.dot(&solve(&latest.gradient_change)?);
            solution.scale(if predicted > 0.0 { latest.curvature / predicted } else { 1.0 });
        }
        Ok(solution)
    }
}
