//! How much of the curvature a pass is to measure, and how that cuts the rows for threads.

use serde::{Deserialize, Serialize};

use super::{Layout, Sharding};
use crate::base::theta::Theta;
use crate::cost;
use crate::data::Matrix;
use crate::linalg::gram::{Precision, SLAB_ROWS};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Detail {
    /// Means and variances only.
    Diagonal,
    /// The whole matrix.
    Exact,
    /// The matrix of far fewer rows: each row is added, with a random sign, to two random buckets. Unlike a sample, this
    /// cannot miss a rare category.
    Sketch { rows_per_bucket: usize },
    /// The scaled rows themselves, where they are fewer than the columns.
    RowSpace,
    /// The whole matrix of a table, as [`Crosstabs`](super::Crosstabs).
    Levels,
}

/// How nearly a measured matrix is the true one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fidelity {
    pub detail: Detail,
    pub precision: Precision,
}

impl Fidelity {
    pub fn is_exact(self) -> bool {
        self.detail == Detail::Exact && self.precision == Precision::Double
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Curvature {
    pub detail: Detail,
    pub precision: Precision,
    /// Whether dense rows are zero in most columns once they are centred, as one-hot rows are.
    pub mostly_zeros: bool,
    /// Whether the rows are a table, to be summed by its categories.
    pub tabulates: bool,
    /// Whether the outputs share one matrix, of their mean curvature.
    pub pooled: bool,
    /// The columns of interest, if not all.
    pub columns: Option<Vec<u32>>,
    /// For each of those, a size past which a value counts as zero. Empty for none.
    pub ceilings: Vec<f64>,
}

/// A hand's sketch fits in the L2 cache at moderate widths.
pub(super) const BUCKETS: usize = 512;
/// Runs this short are dealt out in turn, so that neighbouring rare rows do not crowd one hand's buckets.
const SKETCH_RUN: usize = BUCKETS / 4;

impl Curvature {
    /// In double precision, of every column and for each output.
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            precision: Precision::Double,
            mostly_zeros: false,
            tabulates: detail == Detail::Levels,
            pooled: false,
            columns: None,
            ceilings: vec![],
        }
    }

    /// Whether the matrix holds the true sums, with all their digits.
    pub fn is_exact(&self) -> bool {
        self.fidelity().is_exact()
    }

    pub fn fidelity(&self) -> Fidelity {
        Fidelity { detail: self.detail, precision: self.precision }
    }

    pub(super) fn matrices(&self, outputs: usize) -> usize {
        if self.pooled { 1 } else { outputs }
    }

    pub(super) fn sharding(&self, x: &Matrix, work: f64, theta: &Theta) -> Sharding {
        let (rows, matrices) = (x.rows(), self.matrices(theta.outputs()));
        let columns = self.columns.as_ref().map_or(x.columns(), Vec::len);
        let dense = self.precision.work_per_row(columns);
        let per_row = if self.mostly_zeros {
            3.0 * columns as f64
        } else {
            cost::gram_row_by_entry(x.entries() as f64 / rows.max(1) as f64, columns)
        };
        let (per_row, squares) =
            (per_row.min(dense), theta.values().len() + matrices * (columns + 2).pow(2) / 2 + SLAB_ROWS * columns);
        match self.detail {
            Detail::Levels | Detail::Exact if self.tabulates => {
                let layout = Layout::of(x).expect("every block is a table");
                let per_row = cost::tabulating(layout.numbers.len(), layout.categories.len());
                let sums_len = matrices * layout.sums_len(0) + if self.detail == Detail::Exact { squares } else { 0 };
                Sharding::contiguous(
                    x,
                    work + (matrices * rows) as f64 * per_row,
                    4 * theta.values().len() + 2 * sums_len,
                )
            }
            Detail::Diagonal | Detail::Levels => Sharding::contiguous(x, 2.0 * work, 3 * theta.values().len()),
            // Joining the shards' rows would take as long as copying them.
            Detail::RowSpace => Sharding::contiguous(x, 0.0, 1),
            Detail::Exact => Sharding::contiguous(x, work + (matrices * rows) as f64 * per_row, squares),
            Detail::Sketch { rows_per_bucket } => {
                // Each hand of rows gets buckets of its own.
                let hands = rows.div_ceil(rows_per_bucket * BUCKETS);
                let work = 3.0 * work + (matrices * hands * BUCKETS) as f64 * dense;
                let plain = Sharding::contiguous(x, work, 2 * squares + BUCKETS * columns);
                let hands = if hands > plain.shards { hands.next_multiple_of(plain.shards) } else { hands };
                Sharding { shards: plain.shards.min(hands), hands, run: SKETCH_RUN, ..plain }
            }
        }
    }
}
