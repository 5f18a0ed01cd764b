//! A sparse matrix by rows, and conjugate gradients.

use crate::base::simd;

pub struct SparseMatrix {
    starts: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl SparseMatrix {
    /// From entries that `for_each` shows, twice, in any order. Those of one place are added up.
    pub fn from_entries(rows: usize, columns: usize, for_each: impl Fn(&mut dyn FnMut(usize, u32, f64))) -> Self {
        let mut starts = vec![0; rows + 2];
        for_each(&mut |row, _, _| starts[row + 2] += 1);
        (1..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        let (mut indices, mut values) = (vec![0; starts[rows + 1]], vec![0.0; starts[rows + 1]]);
        for_each(&mut |row, column, value| {
            (indices[starts[row + 1]], values[starts[row + 1]]) = (column, value);
            starts[row + 1] += 1;
        });
        // Each column's place in the last row that had it, plus one.
        let (mut seen, mut kept, mut next) = (vec![0; columns], 0, 0);
        for row in 0..rows {
            starts[row] = kept;
            for at in std::mem::replace(&mut next, starts[row + 1])..starts[row + 1] {
                let place = &mut seen[indices[at] as usize];
                if *place > starts[row] {
                    values[*place - 1] += values[at];
                } else {
                    (indices[kept], values[kept], kept) = (indices[at], values[at], kept + 1);
                    *place = kept;
                }
            }
        }
        starts[rows] = kept;
        indices.truncate(kept);
        values.truncate(kept);
        indices.shrink_to_fit();
        values.shrink_to_fit();
        Self { starts, indices, values }
    }

    pub fn entries(&self) -> usize {
        self.values.len()
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let span = self.starts[row]..self.starts[row + 1];
        self.indices[span.clone()].iter().zip(&self.values[span]).map(|(&column, &value)| (column as usize, value))
    }

    #[inline(always)]
    pub fn row_dot(&self, row: usize, vector: &[f64]) -> f64 {
        self.row(row).map(|(column, value)| value * vector[column]).sum()
    }

    /// `sum += factor * row`.
    #[inline(always)]
    pub fn add_row(&self, row: usize, factor: f64, sum: &mut [f64]) {
        self.row(row).for_each(|(column, value)| sum[column] += factor * value);
    }
}

/// When conjugate gradients end. The residual is measured as `r' P^-1 r`.
#[derive(Clone, Copy)]
pub struct Stop {
    /// Of the first residual.
    pub share: f64,
    pub negligible: f64,
    pub most_iterations: usize,
    /// A direction that curves this many times what `P` says, or less, is flat but for rounding.
    pub flat: f64,
}

/// Solves `H x = side` for a positive semi-definite `H`, given its products and those of a preconditioner's inverse. Also
/// returns whether it ended before the iterations ran out.
pub fn conjugate_gradients(
    side: &[f64],
    times: impl Fn(&[f64]) -> Vec<f64>,
    precondition: impl Fn(&[f64]) -> Vec<f64>,
    stop: Stop,
) -> (Vec<f64>, bool) {
    let (mut solution, mut direction, mut residual) = (vec![0.0; side.len()], vec![0.0; side.len()], side.to_vec());
    let (mut enough, mut last, mut expected_curvature) = (None, f64::INFINITY, 0.0);
    for _ in 0..stop.most_iterations {
        let preconditioned = precondition(&residual);
        let energy = simd::dot(&preconditioned, &residual);
        if energy <= *enough.get_or_insert(stop.negligible.max(stop.share * energy)) {
            return (solution, true);
        }
        let carried = energy / std::mem::replace(&mut last, energy);
        direction.iter_mut().zip(preconditioned).for_each(|(old, new)| *old = new + carried * *old);
        expected_curvature = energy + carried * carried * expected_curvature;
        let curved = times(&direction);
        let curvature = simd::dot(&direction, &curved);
        if curvature <= stop.flat * expected_curvature || curvature.is_nan() {
            return (solution, true);
        }
        simd::add_scaled(&mut solution, energy / curvature, &direction);
        simd::add_scaled(&mut residual, -energy / curvature, &curved);
    }
    (solution, false)
}
