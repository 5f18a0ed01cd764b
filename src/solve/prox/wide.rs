//! Least squares with kinks on dense rows in memory that have more columns than rows, under one penalty after another.
//!
//! Few columns matter, so it keeps a working set of them, with their Gram matrix and its factor. Each round finds the exact
//! minimum over those, and then asks a [`Screen`] which others may want in. From far off, L1 comes down by halves, since a
//! weak penalty at once would let in many columns that only have to leave again.

use super::active_set::{ActiveSet, Problem};
use super::certificate::Certificate;
use super::columns::Columns;
use super::screen::Screen;
use crate::base::error::{Result, has_room};
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Dataset;
use crate::gap::{Evidence, Slope};
use crate::hessian::Hessian;
use crate::linalg::{self, Mat, MatRef};
use crate::objective::Objective;
use crate::problem::penalty::{Kinks, Penalty};

/// What is left of L1 after each round, until it is the one asked for.
const CONTINUATION: f64 = 0.5;
/// Beside those in use, the working set takes half as many more columns, and at least these.
const FEWEST_SPARE: usize = 64;
/// Rounds past the continuation. Each adds columns or removes rounding, and a few are the rule.
const MOST_ROUNDS: usize = 40;
/// It takes no passes, so its working set is affordable as if the diagonal had already taken so many epochs.
const EPOCHS_SAVED: usize = 12;

pub struct Wide {
    source: Columns,
    lengths: Vec<f64>,
    screen: Screen,
    /// The working set: its columns' numbers, values, matrix and coefficients. All other coefficients are zero.
    columns: Vec<usize>,
    is_inside: Vec<bool>,
    values: Vec<f64>,
    set: ActiveSet,
    coef: Vec<f64>,
    /// At `coef`: the residuals, their length, the loss's slope along each working column, and every column's rough cosine.
    residuals: Vec<f64>,
    residual: f64,
    slopes: Vec<f64>,
    cosines: Vec<f32>,
}

impl Wide {
    /// Starts at `theta`, which is within the bounds. `None` if the problem is of another kind, or too many coefficients are in use.
    pub fn new(objective: &Objective, hessian: &Hessian, theta: &Theta) -> Result<Option<Self>> {
        let (shape, part) = (&objective.data.shape, hessian.part(0));
        let in_use: Vec<usize> = (0..shape.columns).filter(|&j| theta.coef(0)[j] != 0.0).collect();
        let suits = objective.has_constant_curvature()
            && part.quadratic.is_none()
            && shape.counted_rows <= shape.columns
            && is_affordable(objective, 2 * in_use.len())
            && has_room(shape.entries as f64 / 2.0);
        let source = suits.then(|| Columns::new(objective.data, &part.mean, objective.problem.fit_intercept));
        let Some(source) = source.flatten() else { return Ok(None) };
        let lengths: Vec<f64> = part.diagonal.iter().map(|variance| variance.sqrt()).collect();
        let mut wide = Self {
            screen: source.screen(objective.data, &lengths)?,
            source,
            lengths,
            columns: vec![],
            is_inside: vec![false; shape.columns],
            values: vec![],
            set: ActiveSet::new(Mat::zeros(0, 0)),
            coef: vec![],
            residuals: vec![],
            residual: 0.0,
            slopes: vec![],
            cosines: vec![],
        };
        wide.admit(objective.data, &in_use)?;
        wide.coef = in_use.iter().map(|&j| theta.coef(0)[j]).collect();
        wide.measure();
        Ok(Some(wide))
    }

    /// The working set's matrix and columns.
    pub(super) fn working_set(&self) -> (&ActiveSet, &[usize]) {
        (&self.set, &self.columns)
    }

    /// Relative to the dataset's origin.
    pub fn theta(&self) -> Theta {
        let mut theta = Theta::zeros(1, self.lengths.len());
        self.columns.iter().zip(&self.coef).for_each(|(&j, &w)| theta.coef_mut(0)[j] = w);
        *theta.intercept_mut(0) = self.source.mean_target - simd::dot(&self.source.mean, theta.coef(0));
        theta
    }

    /// Moves to the minimum of `objective`, whose rows and bounds are those of the start, and returns its gap. `None` if the working
    /// set grew too large on the way.
    pub fn solve(&mut self, objective: &Objective, tol: f64) -> Result<Option<f64>> {
        let penalty = &objective.problem.penalty;
        let (mut inflation, mut gap) = (self.excess_over_l1(penalty).min(f64::EPSILON.recip()), f64::INFINITY);
        let (mut rounds, mut refinements) = (0, 0);
        while gap > tol && rounds < MOST_ROUNDS && refinements <= 2 {
            inflation = (CONTINUATION * inflation).max(1.0);
            let kinks_of = |j: usize| Kinks { l1: inflation * penalty.l1(j), ..penalty.kinks(j) };
            let entrants = self.choose_entrants(kinks_of);
            if !is_affordable(objective, self.columns.len() + entrants.len()) {
                return Ok(None);
            }
            self.admit(objective.data, &entrants)?;
            let kinks: Vec<Kinks> = self.columns.iter().map(|&j| kinks_of(j)).collect();
            self.set.set_ridge(|a| penalty.l2(self.columns[a]));
            let (gradient, free) = (self.gradient(penalty), self.set.factor().members().to_vec());
            let problem = Problem { start: &self.coef, gradient: &gradient, kinks: &kinks, terms: self.residual };
            self.coef = self.set.minimise(&problem, objective.data.team)?.values;
            self.measure();
            let is_same_face = free == self.set.factor().members();
            if inflation == 1.0 {
                gap = self.evidence(objective, &kinks).gap(tol).bound;
                (rounds, refinements) = (rounds + 1, if is_same_face { refinements + 1 } else { 0 });
            } else if is_same_face && !free.is_empty() {
                // The path has run straight, as it does once the rows are fitted almost exactly.
                inflation = inflation.sqrt();
            }
        }
        Ok(Some(gap))
    }

    /// By about what factor L1 would have to grow, to hold at zero all the coefficients that are there.
    fn excess_over_l1(&self, penalty: &Penalty) -> f64 {
        let outside = (0..self.lengths.len()).filter(|&j| !self.is_inside[j] && penalty.l1(j) > 0.0);
        outside.map(|j| 1.0 + penalty.kinks(j).eagerness(0.0, self.rough_slope(j)) / penalty.l1(j)).fold(1.0, f64::max)
    }

    #[inline(always)]
    fn rough_slope(&self, column: usize) -> f64 {
        f64::from(self.cosines[column]) * self.residual * self.lengths[column]
    }

    /// The varying columns outside the working set whose eagerness to enter, for each unit of length, may exceed `least`.
    fn eager_outsiders(&self, kinks_of: impl Fn(usize) -> Kinks, least: f64) -> Vec<(f64, usize)> {
        let (least, mut eager) = (least - self.screen.error() * self.residual, vec![]);
        for (j, &length) in self.lengths.iter().enumerate() {
            let eagerness = kinks_of(j).eagerness(0.0, self.rough_slope(j));
            if eagerness > least * length && !self.is_inside[j] && length > 0.0 {
                eager.push((eagerness / length, j));
            }
        }
        eager
    }

    /// Which columns should join the working set. Those that have fallen far behind leave it, once they are many.
    fn choose_entrants(&mut self, kinks_of: impl Fn(usize) -> Kinks) -> Vec<usize> {
        let in_use = self.coef.iter().filter(|&&w| w != 0.0).count();
        let (spare, doubt) = ((in_use / 2).max(FEWEST_SPARE), 2.0 * self.screen.error() * self.residual);
        let eagerness = |a: usize| match (self.columns[a], self.coef[a]) {
            (j, 0.0) if self.lengths[j] > 0.0 => kinks_of(j).eagerness(0.0, self.slopes[a]) / self.lengths[j],
            _ => f64::INFINITY,
        };
        let inside: Vec<f64> = (0..self.columns.len()).map(eagerness).collect();
        let mut entrants = self.eager_outsiders(&kinks_of, -doubt);
        if entrants.len() > spare {
            entrants.select_nth_unstable_by(spare, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
            entrants.truncate(spare);
        }
        if inside.len() + entrants.len() > in_use + 5 * spare / 2 {
            let mut ranked = inside.clone();
            let least = ranked.select_nth_unstable_by(in_use + spare / 2, |a, b| b.total_cmp(a)).1.min(-doubt);
            self.keep(&Vec::from_iter((0..inside.len()).filter(|&a| inside[a] >= least)));
        }
        let mut entrants: Vec<usize> = entrants.into_iter().map(|(_, j)| j).collect();
        entrants.sort_unstable();
        entrants
    }

    fn height(&self) -> usize {
        self.source.targets.len()
    }

    fn admit(&mut self, data: &Dataset, entrants: &[usize]) -> Result<()> {
        let (height, size) = (self.height(), self.columns.len());
        if entrants.is_empty() {
            return Ok(());
        }
        self.values.resize((size + entrants.len()) * height, 0.0);
        self.source.gather(data, entrants, &mut self.values[size * height..])?;
        for (column, &j) in self.values[size * height..].chunks_exact_mut(height).zip(entrants) {
            // What is left of a constant column is rounding.
            column.iter_mut().filter(|_| self.lengths[j] == 0.0).for_each(|value| *value = 0.0);
            self.slopes.push(if self.residuals.is_empty() { 0.0 } else { simd::dot(column, &self.residuals) });
            self.is_inside[j] = true;
        }
        self.columns.extend(entrants);
        self.coef.resize(self.columns.len(), 0.0);
        let all = MatRef::from_column_major_slice(&self.values, height, self.columns.len());
        self.set.grow(linalg::product(all.transpose(), all.subcols(size, entrants.len()), data.team)?.as_ref());
        Ok(())
    }

    /// Narrows the working set to these places in it, which rise.
    fn keep(&mut self, kept: &[usize]) {
        let height = self.height();
        self.columns.iter().for_each(|&j| self.is_inside[j] = false);
        for (place, &a) in kept.iter().enumerate() {
            self.values.copy_within(a * height..(a + 1) * height, place * height);
            (self.columns[place], self.coef[place], self.slopes[place]) =
                (self.columns[a], self.coef[a], self.slopes[a]);
            self.is_inside[self.columns[place]] = true;
        }
        self.values.truncate(kept.len() * height);
        self.columns.truncate(kept.len());
        self.coef.truncate(kept.len());
        self.slopes.truncate(kept.len());
        self.set.shrink(kept);
    }

    fn measure(&mut self) {
        let (columns, mut residuals) = (self.values.chunks_exact(self.height()), vec![0.0; self.height()]);
        dispatch!(cpu => {
            for (column, &w) in columns.clone().zip(&self.coef) {
                if w != 0.0 {
                    simd::add_scaled_on(cpu, &mut residuals, w, column);
                }
            }
            simd::add_scaled_on(cpu, &mut residuals, -1.0, &self.source.targets);
            for (slope, column) in self.slopes.iter_mut().zip(columns) {
                *slope = simd::dot_on(cpu, column, &residuals);
            }
        });
        (self.residual, self.cosines) = (simd::dot(&residuals, &residuals).sqrt(), self.screen.cosines(&residuals));
        self.residuals = residuals;
    }

    /// Of the smooth part, along the working columns.
    fn gradient(&self, penalty: &Penalty) -> Vec<f64> {
        (0..self.columns.len()).map(|a| self.slopes[a] + penalty.l2(self.columns[a]) * self.coef[a]).collect()
    }

    fn evidence(&self, objective: &Objective, kinks: &[Kinks]) -> Evidence {
        let penalty = &objective.problem.penalty;
        let penalties = self.columns.iter().zip(&self.coef).map(|(&j, &w)| penalty.of_coefficient(j, w));
        let value = 0.5 * self.residual * self.residual + penalties.sum::<f64>();
        let mut certificate = Certificate::new(&self.set, &self.coef, &self.gradient(penalty), kinks, value);
        for (eagerness, j) in self.eager_outsiders(|j| penalty.kinks(j), -certificate.drift()) {
            let (length, l2) = (self.lengths[j], penalty.l2(j));
            let (descent, scale) =
                ((eagerness + self.screen.error() * self.residual) * length, length.hypot(l2.sqrt()).recip());
            certificate.add_outsider(Slope { descent, scale, l1: penalty.l1(j), l2, room: f64::INFINITY });
        }
        certificate.evidence(objective.data.baseline_loss)
    }
}

fn is_affordable(objective: &Objective, size: usize) -> bool {
    cost::working_set_is_affordable(size, objective.data.shape.work, EPOCHS_SAVED)
}
