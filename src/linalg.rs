//! The few dense matrix operations that the solvers need, on one thread.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::{llt, llt_pivoting};
use faer::linalg::matmul::{self, triangular, triangular::BlockStructure};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Accum, ColMut, ColRef, Par};

pub use faer::{Mat, MatMut, MatRef};

pub fn add_product(sum: MatMut<f64>, factor: f64, left: MatRef<f64>, right: MatRef<f64>) {
    matmul::matmul(sum, Accum::Add, left, right, factor, Par::Seq);
}

/// `sum += lower * right` for a square that is zero above its diagonal, in bands that skip most of the zeros.
pub fn add_lower_product(mut sum: MatMut<f64>, lower: MatRef<f64>, right: MatRef<f64>) {
    let (mut end, band) = (lower.nrows(), (lower.nrows() / 8).next_multiple_of(24).max(24));
    while end > 0 {
        let start = end.saturating_sub(band);
        add_product(
            sum.as_mut().subrows_mut(start, end - start),
            1.0,
            lower.submatrix(start, 0, end - start, end),
            right.subrows(0, end),
        );
        end = start;
    }
}

pub fn times(matrix: MatRef<f64>, vector: &[f64]) -> Vec<f64> {
    let mut result = vec![0.0; matrix.nrows()];
    let vector = ColRef::from_slice(&vector[..matrix.ncols()]);
    let out = ColMut::from_slice_mut(&mut result).as_mat_mut();
    matmul::matmul(out, Accum::Replace, matrix, vector.as_mat(), 1.0, Par::Seq);
    result
}

/// Adds `rows' rows` to the lower triangle of `gram`.
pub fn add_gram(gram: MatMut<f64>, rows: MatRef<f64>) {
    let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    triangular::matmul(gram, lower, Accum::Add, rows.transpose(), full, rows, full, 1.0, Par::Seq);
}

/// Copies the lower triangle over the upper.
pub fn mirror(matrix: &mut Mat<f64>) {
    const BLOCK: usize = 32;
    let size = matrix.nrows();
    for start in (0..size).step_by(BLOCK) {
        for j in start..size {
            for i in start..j.min(start + BLOCK) {
                matrix[(i, j)] = matrix[(j, i)];
            }
        }
    }
}

/// Replaces the lower triangle with its Cholesky factor, and says whether the matrix was positive definite.
pub fn cholesky(matrix: MatMut<f64>) -> bool {
    let size = matrix.nrows();
    let mut scratch = MemBuffer::new(llt::factor::cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
    let stack = MemStack::new(&mut scratch);
    llt::factor::cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default()).is_ok()
}

/// Cholesky that takes the largest pivot left until none exceeds `smallest`. Returns their order and their number.
pub fn pivoted_cholesky(matrix: &mut Mat<f64>, smallest: f64) -> (Vec<usize>, usize) {
    let size = matrix.nrows();
    let (mut order, mut inverse_order): (Vec<usize>, _) = ((0..size).collect(), vec![0; size]);
    (0..size).for_each(|j| matrix[(j, j)] = matrix[(j, j)].max(0.0));
    if (0..size).all(|j| matrix[(j, j)] <= smallest) {
        return (order, 0);
    }
    let need = llt_pivoting::factor::cholesky_in_place_scratch::<usize, f64>(size, Par::Seq, Default::default());
    let outcome = llt_pivoting::factor::cholesky_in_place(
        matrix.as_mut(),
        &mut order,
        &mut inverse_order,
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(need)),
        Default::default(),
    );
    let rank = outcome.map_or(0, |(info, _)| info.rank);
    (order, (0..rank).take_while(|&j| matrix[(j, j)].powi(2) > smallest).count())
}

/// The transposed inverse of a lower triangle: for a Cholesky factor of `H`, a `B` with `B' H B = I`.
pub fn inverse_transposed(lower: MatRef<f64>) -> Mat<f64> {
    let mut upper = Mat::zeros(lower.nrows(), lower.nrows());
    invert_lower_triangular(upper.as_mut().transpose_mut(), lower, Par::Seq);
    upper
}

/// Solves `L L' x = vector` in place.
pub fn cholesky_solve(lower: MatRef<f64>, vector: &mut [f64]) {
    lower.solve_lower_triangular_in_place(ColMut::from_slice_mut(vector));
    lower.transpose().solve_upper_triangular_in_place(ColMut::from_slice_mut(vector));
}

#[inline(always)]
pub fn column(matrix: MatRef<'_, f64>, j: usize) -> &[f64] {
    matrix.col(j).try_as_col_major().expect("matrices are stored by column").as_slice()
}

#[inline(always)]
pub fn column_mut(matrix: MatMut<'_, f64>, j: usize) -> &mut [f64] {
    matrix.col_mut(j).try_as_col_major_mut().expect("matrices are stored by column").as_slice_mut()
}
