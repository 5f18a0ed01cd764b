//! Chooses how much of the curvature to measure, by estimating what each choice costs for this shape.

use crate::error::has_room;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail};

/// Up to this width a fit always builds a matrix, and `partial_fit` keeps one.
pub const NARROW: usize = 512;
/// Past this width a matrix takes gigabytes, and only the diagonal is used.
pub const WIDEST_MATRIX: usize = 8192;
/// The most values in the matrices of all classes together. Past it they share one.
pub const MOST_VALUES_FOR_CLASSES: usize = 1 << 24;

/// From this many rows, preconditioning a batch's gradient is cheaper than whitening its rows.
pub const LARGE_BATCH: usize = 32;

/// Whether a model is small enough to keep a matrix for each output.
pub fn is_narrow(outputs: usize, columns: usize) -> bool {
    columns <= NARROW && outputs.saturating_mul(columns * columns) <= MOST_VALUES_FOR_CLASSES
}

#[derive(Clone)]
pub struct Plan {
    pub curvature: Curvature,
    /// What it costs to measure and factorise, in passes.
    pub price: f64,
}

impl Plan {
    pub fn diagonal(pooled: bool) -> Self {
        Self { curvature: Curvature { detail: Detail::Diagonal, pooled, columns: None }, price: 1.0 }
    }

    /// The matrix that leads to the optimum soonest, if one fits in memory.
    pub fn matrix(objective: &Objective, allow_sketch: bool) -> Option<Self> {
        let (census, outputs) = (&objective.census, objective.loss.outputs());
        let (rows, columns) = (census.rows as f64, census.columns as f64);
        // Blocks have to be fetched, so a pass costs more beside the arithmetic.
        let pass = census.work * if census.blocks > 1 { 4.0 } else { 1.0 };

        let few_rows = census.counted_rows < census.columns && objective.penalty.l1 == 0.0;
        let side = if few_rows { census.counted_rows as f64 } else { columns };
        let values = side * columns;
        let pooled = outputs as f64 * values > MOST_VALUES_FOR_CLASSES as f64;
        let matrices = if pooled { 1.0 } else { outputs as f64 };
        if values > WIDEST_MATRIX.pow(2) as f64 || !has_room(8.0 * matrices * values) {
            return None;
        }

        let factorise = side.powi(3) / 8.0;
        let (detail, measure) = if few_rows {
            (Detail::Rows, side * values)
        } else {
            let exact = rows * Detail::gram_work_per_row(census.columns, census.entries as f64 / rows);
            let (mut best, mut least) = ((Detail::Exact, exact), exact + 0.5 * pass);
            for rows_per_bucket in (1..20).map(|doublings| 1 << doublings).filter(|_| allow_sketch) {
                let buckets = census.counted_rows as f64 / rows_per_bucket as f64;
                let measure = 1.5 * census.work + buckets * Detail::dense_gram_work(census.columns);
                // Each pass shrinks the gap by about `columns / buckets`, and it has to shrink by about e^20.
                let total = measure + pass * 20.0 / (buckets / columns).ln();
                if buckets >= (4.0 * columns).max(2048.0) && total < least {
                    (best, least) = ((Detail::Sketch { rows_per_bucket }, measure), total);
                }
            }
            best
        };
        let price = matrices * (measure + factorise) / (pass * outputs.div_ceil(2) as f64);
        Some(Self { curvature: Curvature { detail, pooled, columns: None }, price })
    }
}
