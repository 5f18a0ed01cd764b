//! The second-order sums of a loss: `sum_i h_i a_i a_i'` for `a_i = (x_i - centre, 1)`, with `h_i` a row's curvature times
//! its weight. They hold no penalty, and those of two sets of rows add.

use serde::{Deserialize, Serialize};

use super::{Additive, Crosstabs, Detail, Fidelity};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::linalg::gram::{Triangle, gram_of};
use crate::linalg::{self, Mat};

#[derive(Clone, Serialize, Deserialize)]
pub struct Quadratic {
    pub fidelity: Fidelity,
    pub(super) columns: usize,
    /// The sums of `h`, `h x` and `h x^2`, which are exact at any fidelity. The last two are padded.
    pub mass: f64,
    pub first: Vec<f64>,
    pub second: Vec<f64>,
    /// Of `columns + 1`, if the fidelity has one. It may end with a further row for the targets.
    pub matrix: Triangle,
    /// For [`Detail::RowSpace`], the rows `sqrt(h) a`, padded.
    pub(super) rows: Vec<f64>,
    /// For [`Detail::Levels`].
    pub crosstabs: Option<Crosstabs>,
}

impl Additive for Quadratic {
    fn add(&mut self, mut other: Self) {
        debug_assert_eq!(self.fidelity, other.fidelity);
        self.mass += other.mass;
        simd::add_scaled(&mut self.first, 1.0, &other.first);
        simd::add_scaled(&mut self.second, 1.0, &other.second);
        self.matrix.add(&other.matrix);
        self.rows.append(&mut other.rows);
        other.crosstabs.into_iter().for_each(|sums| sums.add_to(&mut self.crosstabs));
    }
}

impl Quadratic {
    /// With a matrix of `side` rows.
    pub(super) fn zeros(fidelity: Fidelity, columns: usize, side: usize) -> Self {
        let (first, second) = (vec![0.0; simd::padded(columns)], vec![0.0; simd::padded(columns)]);
        Self {
            fidelity,
            columns,
            mass: 0.0,
            first,
            second,
            matrix: Triangle::zeros(side),
            rows: vec![],
            crosstabs: None,
        }
    }

    /// Column means (as offsets from the centre) and variances, weighted by curvature. Unless `centred`, the means are
    /// taken to be zero.
    pub fn means_and_variances(&self, centred: bool) -> (Vec<f64>, Vec<f64>) {
        let per_mass = if self.mass > 0.0 { 1.0 / self.mass } else { 0.0 };
        let mean: Vec<f64> =
            self.first[..self.columns].iter().map(|sum| if centred { sum * per_mass } else { 0.0 }).collect();
        let variance =
            self.second.iter().zip(&mean).map(|(sum, mean)| (sum * per_mass - mean * mean).max(0.0)).collect();
        (mean, variance)
    }

    pub fn has_matrix(&self) -> bool {
        matches!(self.fidelity.detail, Detail::Exact | Detail::Sketch { .. })
    }

    /// The lower triangle of the sums about `mean`, over `weight`: the Hessian with the intercept eliminated. `None` if
    /// only its diagonal was measured, or it is a table too wide to write out.
    pub fn centred_gram(&self, mean: &[f64], weight: f64, team: &Team) -> Result<Option<Mat<f64>>> {
        let ones = vec![1.0; self.columns];
        Ok(match self.fidelity.detail {
            Detail::Diagonal | Detail::Levels => None,
            Detail::RowSpace => Some(gram_of(self.scaled_rows(mean, weight, &ones, team)?.transpose(), team)?),
            Detail::Exact | Detail::Sketch { .. } => Some(self.scaled_gram(mean, weight, &ones)),
        })
    }

    /// The same from the matrix, for the columns times `scale`, leaving out those where it is zero. A sketch is centred as
    /// its rows would have been.
    pub fn scaled_gram(&self, mean: &[f64], weight: f64, scale: &[f64]) -> Mat<f64> {
        let (columns, sums) = (self.columns, &self.matrix);
        let ones = sums.column(columns)[0];
        let shifted: Vec<f64> = (0..columns).map(|j| sums.column(j)[columns - j] - 0.5 * ones * mean[j]).collect();
        let active = (0..columns).filter(|&j| scale[j] > 0.0).collect::<Vec<_>>();
        let (mut gram, mut whole) = (Mat::zeros(active.len(), active.len()), vec![0.0; columns]);
        for (b, &j) in active.iter().enumerate() {
            let (own_mean, own_shifted, own_scale) = (mean[j], shifted[j], scale[j] / weight);
            let entries = whole[j..].iter_mut().zip(sums.column(j)).zip(&mean[j..]).zip(&shifted[j..]).zip(&scale[j..]);
            for ((((out, sum), mean), shifted), scale) in entries {
                *out = (sum - mean * own_shifted - own_mean * shifted) * scale * own_scale;
            }
            gram.col_as_slice_mut(b)[b..].iter_mut().zip(&active[b..]).for_each(|(out, &i)| *out = whole[i]);
        }
        gram
    }

    fn kept_rows(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.rows.chunks_exact(simd::padded(self.columns + 1))
    }

    /// Each kept row's `sqrt(h)`.
    pub fn roots(&self) -> Vec<f64> {
        self.kept_rows().map(|row| row[self.columns]).collect()
    }

    /// The kept rows about `mean`, times `scale` and over the root of `weight`, one in each column of the result.
    pub fn scaled_rows(&self, mean: &[f64], weight: f64, scale: &[f64], team: &Team) -> Result<Mat<f64>> {
        let (mut rows, per_root_weight) = (Mat::zeros(self.columns, self.kept_rows().len()), weight.sqrt().recip());
        team.each(rows.col_iter_mut().zip(self.kept_rows()), self.rows.len() as f64, |(out, row)| {
            let (entries, root) = (linalg::column_mut(out.as_mat_mut(), 0).iter_mut().zip(row), row[self.columns]);
            dispatch!(_ => for (((out, value), mean), scale) in entries.zip(mean).zip(scale) {
                *out = (value - root * mean) * per_root_weight * scale;
            });
        })?;
        Ok(rows)
    }
}
