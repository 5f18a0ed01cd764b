//! Least squares from its sums alone, under one penalty after another.

use super::active_set::{ActiveSet, Problem};
use super::certificate::Certificate;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd;
use crate::linalg::Mat;
use crate::problem::penalty::{Kinks, Penalty};

pub struct GramPath {
    set: ActiveSet,
    xy: Vec<f64>,
    yy: f64,
    coef: Vec<f64>,
}

impl GramPath {
    /// From the means of `X' X` (its lower triangle), `X' y` and `y' y`, all centred if there is an intercept.
    pub fn new(gram: Mat<f64>, xy: &[f64], yy: f64) -> Self {
        Self { coef: vec![0.0; gram.nrows()], set: ActiveSet::new(gram), xy: xy.to_vec(), yy }
    }

    pub fn coef(&self) -> Vec<f64> {
        self.coef.clone()
    }

    /// Moves to the minimum under `penalty`, and returns its gap.
    pub fn solve(&mut self, penalty: &Penalty, tol: f64, team: &Team) -> Result<f64> {
        /// Each takes its slopes afresh, and so removes the rounding of the last.
        const MOST_ATTEMPTS: usize = 4;
        let (kinks, mut gap) = (self.adopt(penalty), f64::INFINITY);
        self.coef = self.feasible(&self.coef, &kinks);
        let mut slopes = self.slopes();
        for _ in 0..MOST_ATTEMPTS {
            let squares = self.coef.iter().zip(self.set.variances()).map(|(w, variance)| w * variance * w);
            let terms = (self.yy + squares.sum::<f64>()).sqrt();
            let problem = Problem { start: &self.coef, gradient: &slopes, kinks: &kinks, terms };
            self.coef = self.set.minimise(&problem, team)?.values;
            slopes = self.slopes();
            let smooth = 0.5 * (self.yy - simd::dot(&self.coef, &self.xy) + simd::dot(&self.coef, &slopes));
            let value = smooth.max(0.0) + self.coef.iter().zip(&kinks).map(|(w, own)| own.l1 * w.abs()).sum::<f64>();
            gap =
                Certificate::new(&self.set, &self.coef, &slopes, &kinks, value).evidence(0.5 * self.yy).gap(tol).bound;
            if gap <= tol {
                break;
            }
        }
        Ok(gap)
    }

    /// A proximal Newton step: the minimum of the penalty plus a loss with this matrix, whose gradient at `from` is given.
    pub fn step(&mut self, from: &[f64], of_loss: &[f64], penalty: &Penalty, team: &Team) -> Result<Vec<f64>> {
        let kinks = self.adopt(penalty);
        let start = self.feasible(from, &kinks);
        let mut gradient: Vec<f64> = (0..from.len()).map(|j| of_loss[j] + penalty.l2(j) * from[j]).collect();
        self.set.add_product(&mut gradient, start.iter().zip(from).map(|(start, from)| start - from));
        // No slope is larger than the terms of its sum.
        let slopes = of_loss.iter().zip(self.set.variances()).filter(|(_, variance)| **variance > 0.0);
        let terms = slopes.map(|(slope, variance)| slope.abs() / variance.sqrt()).fold(self.yy.sqrt(), f64::max);
        let problem = Problem { start: &start, gradient: &gradient, kinks: &kinks, terms };
        Ok(self.set.minimise(&problem, team)?.values)
    }

    fn adopt(&mut self, penalty: &Penalty) -> Vec<Kinks> {
        self.set.set_ridge(|j| penalty.l2(j));
        (0..self.coef.len()).map(|j| penalty.kinks(j)).collect()
    }

    /// Within the bounds, and for a constant column as near zero as they allow.
    fn feasible(&self, coef: &[f64], kinks: &[Kinks]) -> Vec<f64> {
        let columns = coef.iter().zip(kinks).zip(self.set.variances());
        columns.map(|((&w, kinks), &variance)| kinks.clamp(if variance > 0.0 { w } else { 0.0 })).collect()
    }

    fn slopes(&self) -> Vec<f64> {
        let mut slopes: Vec<f64> = self.xy.iter().map(|xy| -xy).collect();
        self.set.add_product(&mut slopes, self.coef.iter().copied());
        slopes
    }
}
