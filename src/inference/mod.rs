//! Reading a model: how sure its coefficients and predictions are, and whether it has an optimum at all.

mod absorb;
mod basis;
mod components;
mod distribution;
mod interval;
mod separation;
mod summary;
mod terms;

pub use interval::Uncertainty;
pub use separation::separating_columns;
pub use summary::{Estimates, Request, summarise};

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::dataset::Dataset;
use crate::hessian::split;
use crate::linalg::gram::Triangle;
use crate::linalg::{self, Mat};
use crate::pass::{Curvature, Detail};

/// How to sum a Gram matrix of these rows with all its digits.
fn exact_curvature(data: &Dataset) -> Curvature {
    Curvature { tabulates: data.shape.layout.is_some(), ..Curvature::new(Detail::Exact) }
}

fn entry(matrix: &Triangle, i: usize, j: usize) -> f64 {
    matrix.column(i.min(j))[i.abs_diff(j)]
}

/// The directions of a Gram matrix, told apart on the scale where its diagonal is 1.
struct Spaces {
    /// Those with a pivot above the least, in which the matrix is the identity.
    strong: Mat<f64>,
    /// The others, conjugate to those. Each is a column of unit size, less what the strong ones explain of it.
    weak: Mat<f64>,
    /// The sum of the strong directions' inverse curvatures, by which rounding in the matrix is magnified.
    condition: f64,
}

impl Spaces {
    fn of(size: usize, at: impl Fn(usize, usize) -> f64, least_pivot: f64, team: &Team) -> Result<Self> {
        let scale: Vec<f64> = (0..size).map(|j| if at(j, j) > 0.0 { at(j, j).sqrt().recip() } else { 1.0 }).collect();
        let matrix = Mat::from_fn(size, size, |i, j| if i < j { 0.0 } else { at(i, j) * scale[i] * scale[j] });
        let (mut strong, mut weak) = split(matrix, least_pivot, team)?;
        let condition = strong.squared_norm_l2();
        linalg::scale_rows(&mut strong, &scale);
        linalg::scale_rows(&mut weak, &scale);
        Ok(Self { strong, weak, condition })
    }
}

fn side_by_side(left: &Mat<f64>, right: &Mat<f64>) -> Mat<f64> {
    let known = left.ncols();
    Mat::from_fn(
        left.nrows(),
        known + right.ncols(),
        |i, j| if j < known { left[(i, j)] } else { right[(i, j - known)] },
    )
}
