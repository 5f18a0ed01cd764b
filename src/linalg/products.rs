//! The few dense matrix operations that the solvers need.

use faer::linalg::matmul;
use faer::{Accum, ColMut, ColRef, Par};

pub use faer::{Mat, MatMut, MatRef};

use crate::base::error::Result;
use crate::base::parallel::Team;

pub fn add_product(sum: MatMut<f64>, factor: f64, left: MatRef<f64>, right: MatRef<f64>) {
    matmul::matmul(sum, Accum::Add, left, right, factor, Par::Seq);
}

/// `left * right`, in pieces that the team shares and between which it hears Ctrl-C.
pub fn product(left: MatRef<f64>, right: MatRef<f64>, team: &Team) -> Result<Mat<f64>> {
    const PIECE: usize = 96;
    let mut product = Mat::zeros(left.nrows(), right.ncols());
    let work = left.nrows() as f64 * left.ncols() as f64 * right.ncols() as f64 / 12.0;
    team.each(row_pieces(product.as_mut(), PIECE).into_iter().enumerate(), work, |(number, out)| {
        let rows = left.subrows(number * PIECE, out.nrows());
        add_product(out, 1.0, rows, right);
    })?;
    Ok(product)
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

pub fn scale_rows(matrix: &mut Mat<f64>, factors: &[f64]) {
    for l in 0..matrix.ncols() {
        matrix.col_as_slice_mut(l).iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}

/// Each column of a square, from the diagonal down.
pub fn lower_columns(matrix: MatMut<'_, f64>) -> Vec<&mut [f64]> {
    matrix.col_iter_mut().enumerate().map(|(j, column)| &mut column_mut(column.as_mat_mut(), 0)[j..]).collect()
}

/// Cuts a matrix into pieces of `rows` rows, the last one shorter.
pub fn row_pieces(mut matrix: MatMut<'_, f64>, rows: usize) -> Vec<MatMut<'_, f64>> {
    let mut pieces = vec![];
    while matrix.nrows() > rows {
        let (piece, rest) = matrix.split_at_row_mut(rows);
        pieces.push(piece);
        matrix = rest;
    }
    pieces.push(matrix);
    pieces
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

#[inline(always)]
pub fn column(matrix: MatRef<'_, f64>, j: usize) -> &[f64] {
    matrix.col(j).try_as_col_major().expect("matrices are stored by column").as_slice()
}

#[inline(always)]
pub fn column_mut(matrix: MatMut<'_, f64>, j: usize) -> &mut [f64] {
    matrix.col_mut(j).try_as_col_major_mut().expect("matrices are stored by column").as_slice_mut()
}
