//! Newton's step for all classes at once.
//!
//! The preconditioner has a block for each class. Classes that are confused with each other, and far from the rest, can move
//! together much more freely than those blocks say. Only the whole Hessian shows by how much.

use super::Hessian;
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::dataset::Point;
use crate::linalg::gram::Triangle;
use crate::linalg::sparse::{Stop, conjugate_gradients};
use crate::objective::Objective;
use crate::pass::Coupling;

/// Conjugate gradients end once the squared residual has fallen to this share: only a direction as much flatter could hide.
const SETTLED: f64 = 1e-12;
/// A direction that curves this much less than its blocks say is collinear or the classes' common shift, seen through rounding.
const FLAT: f64 = 1e-13;
/// Far more than the blocks usually need, and over in a fraction of a second.
const MOST_ITERATIONS: usize = 200;

impl Hessian {
    /// `-H^-1 g` for the whole Hessian `H`, by conjugate gradients with this preconditioner.
    pub fn coupled_step(&self, objective: &Objective, point: &Point) -> Result<Theta> {
        let pass = Coupling(objective.trial(point.theta.clone()));
        let coupling = objective.data.run(&pass)?;
        let as_theta = |values: &[f64]| {
            let mut theta = objective.zero();
            theta.values_mut().copy_from_slice(values);
            theta
        };
        let (solution, _) = conjugate_gradients(
            point.gradient.values(),
            |vector| times(objective, &coupling, &as_theta(vector)).values().to_vec(),
            |residual| self.solve(&as_theta(residual)).values().to_vec(),
            Stop { share: SETTLED, negligible: 0.0, most_iterations: MOST_ITERATIONS, flat: FLAT },
        );
        Ok(objective.zero().plus(-1.0, &as_theta(&solution)))
    }
}

/// `H vector`. Each two classes pull at each other by the difference of their moves, which loses no digits.
fn times(objective: &Objective, coupling: &Triangle, vector: &Theta) -> Theta {
    let (size, mut product, mut pull) = (vector.columns() + 1, vector.zeros_like(), vec![]);
    for (k, l) in (0..vector.outputs()).flat_map(|k| (0..k).map(move |l| (k, l))) {
        pull.clear();
        pull.resize(size, 0.0);
        for (j, (own, other)) in vector.padded(k).iter().zip(vector.padded(l)).take(size).enumerate() {
            simd::add_scaled(&mut pull, own - other, &coupling.column(l * size + j)[(k - l) * size - j..]);
        }
        pull[size - 1] *= f64::from(objective.problem.fit_intercept);
        simd::add_scaled(product.padded_mut(k), objective.data.shape.weight.recip(), &pull);
        simd::add_scaled(product.padded_mut(l), -objective.data.shape.weight.recip(), &pull);
    }
    objective.problem.penalty.add_gradient(vector, &mut product);
    product
}
