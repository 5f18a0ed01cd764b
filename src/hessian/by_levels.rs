//! The preconditioner of a table with many levels. [`LevelSystem`] solves for the levels, and what they leave unexplained of
//! the numbers is whitened like any few columns.

use std::ops::Range;
use std::sync::Mutex;

use super::basis::Basis;
use super::level_system::LevelSystem;
use super::preconditioner::Measured;
use super::whiten::whiten_at_once;
use crate::base::error::Result;
use crate::base::simd;
use crate::linalg::{self, Mat};
use crate::pass::Crosstabs;

/// If the levels leave less than this share of some combination of the numbers, the solver's error could be all of it.
const WELL_APART: f64 = 1e-5;
/// A gradient whose step would gain this share of the baseline loss is only rounding.
const ROUNDING: f64 = 1e-28;
/// A ridge of this many times all the curvature keeps a held level from moving by more than rounding.
const HOLDING: f64 = 1e20;

pub struct ByLevels {
    system: LevelSystem,
    /// For each number that varies, the levels' coefficients that explain it best.
    explained: Mat<f64>,
    numbers: Vec<usize>,
    /// Of what is left of those.
    basis: Basis,
    /// Each with whether nothing decides how much of the intercept it takes.
    categories: Vec<(Range<usize>, bool)>,
    variance: Vec<f64>,
    negligible: f64,
    /// The verdict and the next step ask for the same one.
    last_solve: Mutex<(Vec<f64>, Vec<f64>)>,
}

impl Measured<'_> {
    pub fn by_levels(&self, sums: &Crosstabs) -> Result<ByLevels> {
        let (data, problem, layout, mean) = (self.objective.data, &self.objective.problem, &sums.layout, self.mean);
        let (columns, weight, mut scale) = (mean.len(), data.shape.weight, self.scale(1.0));
        let is_held = |j: usize| problem.penalty.held(j).is_some();
        let ridge_of = |j| if is_held(j) { HOLDING * self.quadratic.mass / weight } else { problem.penalty.l2(j) };
        let ridge: Vec<f64> = (0..columns).map(ridge_of).collect();
        let has_free_shift = |levels: &Range<usize>| problem.fit_intercept && levels.clone().all(|j| ridge[j] == 0.0);
        let system = LevelSystem::new(sums, weight, &ridge, problem.fit_intercept.then_some(columns), data.team)?;
        layout.levels().for_each(|j| scale[j] = 0.0);
        // Each one's place among the numbers, and its column.
        let mut varying: Vec<(usize, usize)> =
            layout.numbers.iter().copied().enumerate().filter(|&(_, j)| scale[j] > 0.0).collect();
        varying.sort_by_key(|&(_, j)| j);

        // The products of each centred number with the levels. That with the intercept is zero.
        let mut products = Mat::zeros(columns + 1, varying.len());
        for level in layout.levels() {
            for (b, &(a, j)) in varying.iter().enumerate() {
                products[(level, b)] = (sums.of_level(level)[a] - mean[j] * sums.mass_of(level)) / weight;
            }
        }
        let mut explained = Mat::zeros(columns + 1, varying.len());
        let improve = |explained: &mut Mat<f64>| {
            (0..varying.len()).try_for_each(|b| {
                let mut residual = products.col_as_slice(b).to_vec();
                system.subtract_product(explained.col_as_slice(b), &mut residual);
                let negligible = ROUNDING * self.diagonal[varying[b].1];
                simd::add_scaled(explained.col_as_slice_mut(b), 1.0, &system.solve(&residual, negligible));
                data.team.checkpoint()
            })
        };
        let unexplained = |explained: &Mat<f64>| -> Result<Mat<f64>> {
            let mut matrix = linalg::product(products.transpose(), explained.as_ref(), data.team)?;
            for ((row, &(a, j)), (column, &(b, l))) in lower_pairs(&varying) {
                let own = sums.numbers.column(a.min(b))[a.abs_diff(b)] - self.quadratic.mass * mean[j] * mean[l];
                let left = own / weight - matrix[(row, column)] + if j == l { ridge[j] } else { 0.0 };
                matrix[(row, column)] = left * scale[j] * scale[l];
            }
            Ok(matrix)
        };
        improve(&mut explained)?;
        let least = WELL_APART.max(self.least_curvature(&scale));
        let whitening = match whiten_at_once(unexplained(&explained)?, least, data.team)? {
            Some(whitening) => whitening,
            None => {
                improve(&mut explained)?;
                let matrix = unexplained(&explained)?;
                let whitening = self.whiten(&scale, &|| matrix.clone(), Some(explained.subrows(0, columns)))?;
                whitening.expect("only a sketch can lose a direction")
            }
        };
        Ok(ByLevels {
            system,
            explained,
            numbers: varying.iter().map(|&(_, j)| j).collect(),
            basis: self.basis_of_active(scale, whitening),
            categories: layout.categories.iter().map(|levels| (levels.clone(), has_free_shift(levels))).collect(),
            variance: (0..columns).map(|j| if is_held(j) { 0.0 } else { data.variance[j] }).collect(),
            negligible: ROUNDING * data.baseline_loss,
            last_solve: Mutex::default(),
        })
    }
}

/// Each entry of a lower triangle: its row and its column, each with its item.
fn lower_pairs<T>(items: &[T]) -> impl Iterator<Item = ((usize, &T), (usize, &T))> {
    items.iter().enumerate().flat_map(|row| items.iter().enumerate().take(row.0 + 1).map(move |column| (row, column)))
}

impl ByLevels {
    /// Whether [`Self::solve`] is exact but for rounding.
    pub fn is_exact(&self) -> bool {
        !self.system.is_rough()
    }

    /// The numbers' part of `gradient`, once the levels are free to follow them.
    fn reduced(&self, gradient: &[f64]) -> Vec<f64> {
        let mut reduced = gradient.to_vec();
        for (b, &j) in self.numbers.iter().enumerate() {
            reduced[j] -= simd::dot(self.explained.col_as_slice(b), gradient);
        }
        reduced
    }

    pub fn faint_gain(&self, gradient: &[f64]) -> Option<f64> {
        self.basis.has_faint().then(|| self.basis.faint_gain(&self.reduced(gradient)))
    }

    /// `P^-1 gradient`, for a gradient with the intercept eliminated.
    pub fn solve(&self, gradient: &[f64]) -> Vec<f64> {
        let (last_gradient, solution) = &mut *self.last_solve.lock().expect("no solve panics");
        if last_gradient != gradient {
            *solution = self.solve_anew(gradient);
            gradient.clone_into(last_gradient);
        }
        solution.clone()
    }

    fn solve_anew(&self, gradient: &[f64]) -> Vec<f64> {
        let mut step = self.basis.step(self.basis.whiten(&self.reduced(gradient)));
        let mut of_levels = self.system.solve(&[gradient, &[0.0]].concat(), self.negligible);
        for (b, &j) in self.numbers.iter().enumerate() {
            simd::add_scaled(&mut of_levels, -step[j], self.explained.col_as_slice(b));
        }
        simd::add_scaled(&mut step, 1.0, &of_levels);
        self.confine(&mut step);
        step
    }

    /// Leaves to the intercept what a category could do as well. Of all its shifts, that is the one of least norm on
    /// standardised columns.
    pub fn confine(&self, coef: &mut [f64]) {
        for (levels, has_free_shift) in &self.categories {
            let (own, variance) = (&mut coef[levels.clone()], &self.variance[levels.clone()]);
            let shift = if *has_free_shift { simd::dot(own, variance) / simd::sum(variance) } else { 0.0 };
            own.iter_mut()
                .zip(variance)
                .for_each(|(value, &variance)| *value = if variance > 0.0 { *value - shift } else { 0.0 });
        }
    }
}
