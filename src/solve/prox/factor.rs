//! The Cholesky factor of some rows and columns of a matrix, kept up to date as they come and go.

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::linalg::cholesky::{self, Diagonal};
use crate::linalg::{self, Mat, MatRef};

/// A column whose squared pivot is this share of its diagonal is clearly not a combination of the others.
const INDEPENDENT: f64 = 1e-9;
/// Each square in a pivot's sum leaves about this much rounding in it.
const PIVOT_ROUNDING: f64 = 4.0 * f64::EPSILON;
/// From this many columns on, one blocked solve is quicker than one for each.
const BLOCKED: usize = 6;
/// The most that enter in one piece, since their own corner is factorised column by column.
const BLOCK: usize = 96;

pub struct Factor {
    /// Which rows of the matrix, in the factor's order.
    members: Vec<usize>,
    /// The factor is the lower triangle of its top left corner.
    storage: Mat<f64>,
}

/// How a column stands to the members.
pub struct Regression {
    /// The combination of them that is nearest to it.
    pub weights: Vec<f64>,
    /// The sum of the squared lengths of the column and of that combination's parts.
    pub squares: f64,
    /// Its row of the factor, and its squared pivot.
    row: Vec<f64>,
    unexplained: f64,
}

impl Regression {
    /// Whether the matrix can tell the column from that combination.
    pub fn is_resolved(&self) -> bool {
        self.unexplained > PIVOT_ROUNDING * self.squares
    }

    /// What is left of the column, or else the rounding that hides it.
    pub fn curvature(&self) -> f64 {
        self.unexplained.max(PIVOT_ROUNDING * self.squares)
    }
}

impl Factor {
    pub fn empty() -> Self {
        Self { members: vec![], storage: Mat::zeros(0, 0) }
    }

    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// Follows the matrix's rows to their new `places`.
    pub fn renumber(&mut self, places: &[usize]) {
        self.members.iter_mut().for_each(|member| *member = places[*member]);
    }

    pub fn lower(&self) -> MatRef<'_, f64> {
        self.storage.submatrix(0, 0, self.members.len(), self.members.len())
    }

    /// `vector := (L L')^-1 vector`.
    pub fn solve(&self, vector: &mut [f64]) {
        cholesky::solve_forward(self.lower(), Diagonal::Stored, vector);
        cholesky::solve_backward(self.lower(), Diagonal::Stored, vector);
    }

    fn reserve(&mut self, more: usize) {
        let size = self.members.len();
        if size + more > self.storage.nrows() {
            self.storage = with_room(self.lower(), size + more);
        }
    }

    /// Takes in, in their order, those `candidates` that are clearly independent of the members by then.
    pub fn extend(&mut self, matrix: MatRef<f64>, candidates: &[usize], team: &Team) -> Result<()> {
        self.reserve(candidates.len());
        candidates.chunks(BLOCK).try_for_each(|block| {
            self.extend_by_block(matrix, block);
            team.checkpoint()
        })
    }

    fn extend_by_block(&mut self, matrix: MatRef<f64>, candidates: &[usize]) {
        let (size, count) = (self.members.len(), candidates.len());
        let mut rows = Mat::zeros(size, count);
        for (c, &candidate) in candidates.iter().enumerate() {
            let (column, row) = (linalg::column(matrix, candidate), rows.col_as_slice_mut(c));
            row.iter_mut().zip(&self.members).for_each(|(entry, &member)| *entry = column[member]);
            if count < BLOCKED {
                cholesky::solve_forward(self.lower(), Diagonal::Stored, row);
            }
        }
        if count >= BLOCKED {
            self.lower().solve_lower_triangular_in_place(rows.as_mut());
        }
        let mut corner = Mat::from_fn(count, count, |b, c| matrix[(candidates[b], candidates[c])]);
        linalg::add_product(corner.as_mut(), -1.0, rows.transpose(), rows.as_ref());
        let mut taken: Vec<usize> = vec![];
        dispatch!(cpu => for (c, &candidate) in candidates.iter().enumerate() {
            let (earlier, rest) = corner.split_at_col_mut(c);
            let column = &mut linalg::column_mut(rest, 0)[c..];
            for &b in &taken {
                let other = &linalg::column(earlier.as_ref(), b)[c..];
                simd::add_scaled_on(cpu, column, -other[0], other);
            }
            if column[0] > INDEPENDENT * matrix[(candidate, candidate)] {
                let per_pivot = column[0].sqrt().recip();
                column.iter_mut().for_each(|entry| *entry *= per_pivot);
                taken.push(c);
            }
        });
        for j in 0..size {
            self.storage.col_as_slice_mut(j)[size..].iter_mut().zip(&taken).for_each(|(out, &c)| *out = rows[(j, c)]);
        }
        for (j, &b) in taken.iter().enumerate() {
            let below = &mut self.storage.col_as_slice_mut(size + j)[size + j..];
            below.iter_mut().zip(&taken[j..]).for_each(|(out, &c)| *out = corner[(c, b)]);
        }
        self.members.extend(taken.iter().map(|&c| candidates[c]));
    }

    pub fn regress(&self, matrix: MatRef<f64>, candidate: usize) -> Regression {
        let (column, own) = (linalg::column(matrix, candidate), matrix[(candidate, candidate)]);
        let mut row: Vec<f64> = self.members.iter().map(|&member| column[member]).collect();
        cholesky::solve_forward(self.lower(), Diagonal::Stored, &mut row);
        let mut weights = row.clone();
        cholesky::solve_backward(self.lower(), Diagonal::Stored, &mut weights);
        let parts =
            self.members.iter().zip(&weights).map(|(&member, weight)| weight * matrix[(member, member)] * weight);
        Regression { squares: own + parts.sum::<f64>(), unexplained: own - simd::dot(&row, &row), weights, row }
    }

    /// Takes in a candidate however dependent it is, with the [curvature](Regression::curvature) of its `regression`.
    pub fn push(&mut self, candidate: usize, regression: &Regression) {
        self.reserve(1);
        let size = self.members.len();
        regression.row.iter().enumerate().for_each(|(j, &entry)| self.storage[(size, j)] = entry);
        self.storage[(size, size)] = regression.curvature().sqrt();
        self.members.push(candidate);
    }

    /// Whether every member is still clearly independent of those before it.
    pub fn is_clear(&self, matrix: MatRef<f64>) -> bool {
        self.members.iter().enumerate().all(|(i, &a)| self.storage[(i, i)].powi(2) > INDEPENDENT * matrix[(a, a)])
    }

    pub fn remove_all(&mut self) {
        self.members.clear();
    }

    pub fn retain(&mut self, is_kept: impl Fn(usize) -> bool) {
        self.remove(&Vec::from_iter((0..self.members.len()).filter(|&i| !is_kept(self.members[i]))));
    }

    /// Lets go of the members at these `positions`, which rise. Their columns are rotated into the later ones.
    pub fn remove(&mut self, positions: &[usize]) {
        let Some(&first) = positions.first() else { return };
        let (size, left) = (self.members.len(), self.members.len() - positions.len());
        let (mut spare, mut kept): (Vec<Vec<f64>>, _) = (vec![], 0);
        dispatch!(_ => for j in 0..size {
            let column = self.storage.col_as_slice_mut(j);
            // Each run of rows moves up by the number of those before it that go.
            let (mut start, mut gone) = (j.max(first), spare.len());
            for &end in positions[gone..].iter().chain([&size]) {
                column.copy_within(start..end, start - gone);
                (start, gone) = (end + 1, gone + 1);
            }
            if positions.get(spare.len()) == Some(&j) {
                spare.push(column[..left].to_vec());
                continue;
            }
            for other in &mut spare {
                rotate(&mut column[kept..left], &mut other[kept..]);
            }
            if kept < j {
                let (earlier, later) = self.storage.split_at_col_mut(j);
                linalg::column_mut(earlier, kept)[kept..left].copy_from_slice(&linalg::column_mut(later, 0)[kept..left]);
            }
            self.members[kept] = self.members[j];
            kept += 1;
        });
        self.members.truncate(left);
    }
}

/// A square of at least `side` rows, with `corner` at its top left.
pub fn with_room(corner: MatRef<f64>, side: usize) -> Mat<f64> {
    // An odd number of cache lines to a column, so that a row does not crowd into a few cache sets.
    let room = ((side * 3 / 2).div_ceil(simd::LANES) | 1) * simd::LANES;
    let mut roomier = Mat::zeros(room, room);
    roomier.submatrix_mut(0, 0, corner.nrows(), corner.ncols()).copy_from(corner);
    roomier
}

/// The Givens rotation of two columns that makes the first entry of `other` zero.
#[inline(always)]
fn rotate(column: &mut [f64], other: &mut [f64]) {
    let per_length = (column[0] * column[0] + other[0] * other[0]).sqrt().recip();
    let (cosine, sine) = (column[0] * per_length, other[0] * per_length);
    for (own, other) in column.iter_mut().zip(other) {
        (*own, *other) = (cosine * *own + sine * *other, cosine * *other - sine * *own);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::hash;

    #[test]
    fn it_stays_the_factor_of_its_members_and_skips_a_dependent_column() {
        let rows = Mat::from_fn(60, 41, |i, j| (hash(i as u64, j as u64 % 40) % 19) as f64 - 9.0);
        let (matrix, mut factor) = (rows.transpose() * &rows, Factor::empty());
        factor.extend(matrix.as_ref(), &[3, 0, 40], &Team::alone()).unwrap();
        factor.extend(matrix.as_ref(), &Vec::from_iter(4..30), &Team::alone()).unwrap();
        factor.remove(&[0, 5, 6, 27]);
        factor.push(35, &factor.regress(matrix.as_ref(), 35));
        assert!(!factor.regress(matrix.as_ref(), 40).is_resolved());
        let (members, lower) = (factor.members(), factor.lower());
        assert_eq!(members.len(), 25);
        for (a, b) in (0..25).flat_map(|a| (0..=a).map(move |b| (a, b))) {
            let product: f64 = (0..=b).map(|j| lower[(a, j)] * lower[(b, j)]).sum();
            assert!((product - matrix[(members[a], members[b])]).abs() < 1e-9);
        }
    }
}
