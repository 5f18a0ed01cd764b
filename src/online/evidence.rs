//! The strength of a stream's prior, chosen by the rows.
//!
//! The prior is a ridge of strength `t` on the unit-free scale. With `e` the eigenvalues of the scaled products and `b`
//! the targets' products in their eigenvectors, the rows are likeliest under the `t` that minimises
//!
//! ```text
//! misfit(sum b_i^2 / (e_i + t)) + sum ln(1 + e_i / t)
//! ```
//!
//! where the misfit of what is explained is `-explained / noise`, or for unknown noise `dof * ln(y'y - explained)`.

use faer::Par;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::tridiag;

use super::sums::Sums;
use crate::base::simd::{self, dispatch};
use crate::linalg::Mat;

/// The variance of a target of unit weight about its margin.
#[derive(Clone, Copy)]
pub enum Noise {
    Known(f64),
    Unknown { degrees_of_freedom: f64 },
}

/// Strengths that differ by factors of two, and what the rows say of each. A grid gives the same choice however the
/// sums were rounded.
pub struct Evidence {
    /// The strength that is taken when the rows cannot tell.
    usual: f64,
    strengths: Vec<f64>,
    explained: Vec<f64>,
    /// `sum ln(1 + e_i / t)`, but for the logarithm of `product`, which is taken only now and then.
    complexity: Vec<f64>,
    product: Vec<f64>,
    factors: usize,
}

impl Evidence {
    pub fn new(usual: f64, weakest: f64, strongest: f64) -> Self {
        /// Bounds the work, should the rows' weights be extreme.
        const MOST_DOUBLINGS: f64 = 100.0;
        let doublings = |to: f64| (to / usual).log2().clamp(-MOST_DOUBLINGS, MOST_DOUBLINGS).round() as i32;
        let strengths: Vec<f64> =
            (doublings(weakest).min(0)..=doublings(strongest).max(0)).map(|power| usual * 2f64.powi(power)).collect();
        let (zeros, product) = (vec![0.0; strengths.len()], vec![1.0; strengths.len()]);
        Self { usual, strengths, explained: zeros.clone(), complexity: zeros, product, factors: 0 }
    }

    #[inline(always)]
    fn count_factor(&mut self) {
        /// So many factors of at most 1e18 cannot overflow.
        const FACTORS_PER_LOGARITHM: usize = 16;
        self.factors += 1;
        if self.factors.is_multiple_of(FACTORS_PER_LOGARITHM) {
            self.take_logarithms();
        }
    }

    fn take_logarithms(&mut self) {
        for (sum, product) in self.complexity.iter_mut().zip(&mut self.product) {
            *sum += std::mem::replace(product, 1.0).min(f64::MAX).ln();
        }
    }

    /// Adds every direction of a matrix, for coefficients measured from `anchor`. Returns `y'y`.
    ///
    /// No eigenvector is needed. With the targets as its first column the matrix is made tridiagonal, and then a
    /// continued fraction gives both sums for any `t`.
    pub fn add_matrix(&mut self, sums: &Sums, units: &[f64], anchor: &[f64]) -> f64 {
        /// A wild cell's column is scaled down to this many times the usual diagonal, or it would swamp the others.
        const LARGEST_DIAGONAL: f64 = 1e4;
        let target = sums.columns();
        let (mut residual, mut pulls) = (anchor.to_vec(), vec![0.0; sums.width()]);
        residual[target] = -1.0;
        sums.multiply(&residual, &mut pulls);
        let squares = simd::dot(&residual, &pulls);
        let scale = |j: usize| units[j].max(sums.column(j)[0] / (LARGEST_DIAGONAL * sums.mass)).sqrt().recip();
        let live: Vec<(usize, f64)> = (0..target).filter(|&j| units[j] > 0.0).map(|j| (j, scale(j))).collect();
        let size = live.len() + 1;
        let mut matrix = Mat::zeros(size, size);
        for (place, &(j, own_scale)) in live.iter().enumerate() {
            matrix[(place + 1, 0)] = pulls[j] * own_scale;
            let (entries, out) = (sums.column(j), &mut matrix.col_as_slice_mut(place + 1)[place + 1..]);
            out.iter_mut().zip(&live[place..]).for_each(|(out, &(i, scale))| *out = entries[i - j] * scale * own_scale);
        }
        let mut scratch = MemBuffer::new(tridiag::tridiag_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
        let (mut reflections, stack) = (Mat::zeros(1, size - 1), MemStack::new(&mut scratch));
        tridiag::tridiag_in_place(matrix.as_mut(), reflections.as_mut(), Par::Seq, stack, Default::default());

        dispatch!(_ => for j in (1..size).rev() {
            let (diagonal, beside) = (matrix[(j, j)], matrix[(j, j - 1)]);
            for ((&t, explained), product) in self.strengths.iter().zip(&mut self.explained).zip(&mut self.product) {
                let pivot = (diagonal - *explained).max(0.0) + t;
                *explained = beside * (beside / pivot);
                *product *= pivot / t;
            }
            self.count_factor();
        });
        squares
    }

    /// The likeliest strength. `squares` is `y'y`, which only unknown noise needs.
    pub fn best(mut self, noise: Noise, squares: f64) -> f64 {
        /// What each doubling away from the usual strength costs. It decides while the rows are very few.
        const DOUBT: f64 = 0.5;
        /// `y'y - explained` is rounding below this share of `y'y`.
        const ROUNDING: f64 = 1e-14;
        self.take_logarithms();
        let misfit = |explained: f64| match noise {
            Noise::Known(variance) => -explained / variance,
            Noise::Unknown { degrees_of_freedom } => {
                degrees_of_freedom * (1.0 - explained / squares).max(ROUNDING).ln()
            }
        };
        let cost = |i: usize| {
            misfit(self.explained[i]) + self.complexity[i] + DOUBT * (self.strengths[i] / self.usual).log2().abs()
        };
        let costs = (0..self.strengths.len()).map(|i| (cost(i), self.strengths[i]));
        costs.filter(|(cost, _)| cost.is_finite()).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(self.usual, |best| best.1)
    }
}
