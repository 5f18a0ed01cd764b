//! A training set's second-order sums, from those of its parts.

use std::collections::BTreeMap;

use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::dataset::Dataset;
use crate::linalg::Mat;
use crate::linalg::gram::Triangle;
use crate::pass::{Additive, Evaluate, EvaluateApart, Parts, Split, Sums};

/// The matrices of some groups of parts: of the columns, the 1 and for least squares the target.
pub struct Grouped {
    pub groups: Vec<Option<usize>>,
    /// `None` for a group without rows.
    pub matrices: Vec<Option<Triangle>>,
}

impl Grouped {
    /// One group for each part.
    pub fn singly(parts: &Parts) -> Vec<Option<usize>> {
        (0..parts.count()).map(Some).collect()
    }

    /// The fewest groups that tell apart the training rows of one split, and if `with_held_out` its held-out rows.
    pub fn for_split(split: &Split, with_held_out: bool) -> Vec<Option<usize>> {
        let mut known = BTreeMap::new();
        let group_of = |(&training, &held_out): (&u8, &u8)| {
            let (counts, next) = ((training, held_out * u8::from(with_held_out)), known.len());
            (counts != (0, 0)).then(|| *known.entry(counts).or_insert(next))
        };
        split.training.iter().zip(&split.held_out).map(group_of).collect()
    }

    /// Also returns the sums of all groups together.
    pub fn measure(data: &Dataset, pass: Evaluate, parts: &Parts, groups: Vec<Option<usize>>) -> Result<(Self, Sums)> {
        let (pass, mut total) = (EvaluateApart { pass, parts: parts.clone(), groups }, None);
        let apart = data.run(&pass)?.0;
        let matrices = apart.iter().map(|sums| Some(sums.as_ref()?.quadratics[0].matrix.clone())).collect();
        apart.into_iter().flatten().for_each(|sums| sums.add_to(&mut total));
        Ok((Self { groups: pass.groups, matrices }, total.expect("a training set has rows")))
    }

    /// Each group's sum of curvature, for a matrix of so many `columns`.
    pub fn masses(&self, columns: usize) -> Vec<f64> {
        self.matrices.iter().map(|sums| sums.as_ref().map_or(0.0, |sums| sums.column(columns)[0])).collect()
    }

    /// The sums with each part counted so many times. Taking the others from the whole would lose digits to a wild row.
    pub fn total(&self, counts: &[u8]) -> Triangle {
        let mut of_groups = vec![0; self.matrices.len()];
        self.groups
            .iter()
            .zip(counts)
            .for_each(|(group, &count)| group.iter().for_each(|&group| of_groups[group] = count));
        let mut total = Triangle::zeros(self.matrices.iter().flatten().next().map_or(0, Triangle::size));
        for (matrix, count) in self.matrices.iter().zip(of_groups) {
            matrix.iter().for_each(|matrix| (0..count).for_each(|_| total.add(matrix)));
        }
        total
    }
}

/// Sums as means over the rows, with the intercept eliminated if there is one.
pub struct Moments {
    /// The mean curvature.
    pub mass: f64,
    /// Of the columns, about the origin. Zero without an intercept.
    pub mean: Vec<f64>,
    /// The lower triangle. A column that is constant has only zeros.
    pub gram: Mat<f64>,
}

impl Moments {
    pub fn new(sums: &Triangle, weight: f64, data: &Dataset, fit_intercept: bool) -> Self {
        /// Below this share of its mean square, a variance is what the subtraction left of a constant.
        const CANCELLATION: f64 = 1e-13;
        let columns = data.shape.columns;
        let mass = sums.column(columns)[0];
        let mean =
            Vec::from_iter((0..columns).map(|j| if fit_intercept { sums.column(j)[columns - j] / mass } else { 0.0 }));
        let varies =
            |j: usize| data.variance[j] > 0.0 && mass * mean[j] * mean[j] < (1.0 - CANCELLATION) * sums.column(j)[0];
        let factors = Vec::from_iter((0..columns).map(|j| f64::from(varies(j)) / weight));
        let mut gram = Mat::zeros(columns, columns);
        for j in (0..columns).filter(|&j| factors[j] > 0.0) {
            let entries =
                gram.col_as_slice_mut(j)[j..].iter_mut().zip(sums.column(j)).zip(&mean[j..]).zip(&factors[j..]);
            entries.for_each(|(((out, sum), other), factor)| *out = (sum - mass * mean[j] * other) * factor);
        }
        Self { mass: mass / weight, mean, gram }
    }
}

/// `v' M v / 2` for the symmetric matrix whose `lower` columns run from the diagonal down.
pub fn half_square<'a>(lower: impl Fn(usize) -> &'a [f64], vector: &[f64]) -> f64 {
    let mut total = 0.0;
    dispatch!(cpu => for (j, &value) in vector.iter().enumerate().filter(|(_, value)| **value != 0.0) {
        let column = lower(j);
        total += value * (simd::dot_on(cpu, column, &vector[j..]) - 0.5 * column[0] * value);
    });
    total
}
