//! Chooses how much of the curvature to measure, by estimating what each choice costs for this shape.

use crate::base::error::has_room;
use crate::linalg::gram::Precision;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail, Typical, work_by_entry};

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
    pub fn diagonal() -> Self {
        Self { curvature: Curvature::new(Detail::Diagonal), price: 1.0 }
    }

    /// The matrix that leads to the optimum soonest, if one fits in memory. It is finer than one that was `too_rough`.
    pub fn matrix(objective: &Objective, too_rough: Option<&Curvature>) -> Option<Self> {
        let (shape, outputs) = (&objective.shape, objective.loss.outputs());
        let columns = shape.columns as f64;
        // Blocks have to be fetched, so a pass costs more beside the arithmetic.
        let pass = shape.work * if shape.blocks > 1 { 4.0 } else { 1.4 };

        // `None` if a matrix of `side` rows does not fit. Otherwise, whether the classes have to share one.
        let pooling = |side: f64| {
            let pooled = outputs as f64 * side * columns > MOST_VALUES_FOR_CLASSES as f64;
            let values = side * columns * if pooled { 1.0 } else { outputs as f64 };
            (side * columns <= WIDEST_MATRIX.pow(2) as f64 && has_room(8.0 * values)).then_some(pooled)
        };
        let rank = (shape.counted_rows - usize::from(objective.fit_intercept)) as f64;
        // A ridge penalty fills in the directions that the rows lack, and takes longer to express by the rows.
        let prefers_columns =
            || objective.penalty.largest_l2() > 0.0 && 1.5 * rank >= columns && pooling(columns).is_some();
        let few_rows = rank < columns && objective.penalty.l1 == 0.0 && !prefers_columns();
        let side = if few_rows { shape.counted_rows as f64 } else { columns };
        let (values, pooled) = (side * columns, pooling(side)?);
        let matrices = if pooled { 1.0 } else { outputs as f64 };

        let (curvature, measure) = if few_rows {
            (
                Curvature::new(Detail::RowSpace),
                40.0 * values + columns * Precision::Double.work_per_row(shape.counted_rows),
            )
        } else {
            let total = |&(_, measure, passes): &(Curvature, f64, f64)| {
                builds(objective) * measure + passes * (pass + 3.0 * values)
            };
            let options = options(objective, too_rough);
            let (curvature, measure, _) = options.into_iter().min_by(|a, b| total(a).total_cmp(&total(b)))?;
            (curvature, measure)
        };
        let factorise = side * side * (20.0 + side / 45.0);
        let price = matrices * (measure + factorise) / (pass * outputs.div_ceil(2) as f64);
        Some(Self { curvature: Curvature { pooled, ..curvature }, price })
    }
}

/// About how often a fit builds its matrix.
pub fn builds(objective: &Objective) -> f64 {
    if objective.has_constant_curvature() { 1.0 } else { 3.0 }
}

/// The ways to measure a matrix of the columns, each with its cost and the passes that the descent then takes.
fn options(objective: &Objective, too_rough: Option<&Curvature>) -> Vec<(Curvature, f64, f64)> {
    let shape = &objective.shape;
    let (rows, columns, entries) = (shape.rows as f64, shape.columns as f64, nonzeros_in_a_row(objective));
    let by_entry = rows * work_by_entry(entries, shape.columns) + if shape.sparse { 0.0 } else { shape.work };
    let mut options = vec![(Curvature { mostly_zeros: !shape.sparse, ..Curvature::new(Detail::Exact) }, by_entry, 0.5)];

    // Indicators often add up to one, and it takes double precision to be sure of that.
    let allows_single = too_rough.is_none() && entries > 0.8 * columns;
    let allows_sketch = too_rough.is_none_or(|rough| rough.precision == Precision::Single);
    for precision in [Precision::Double, Precision::Single].into_iter().take(1 + usize::from(allows_single)) {
        let (of, per_row) =
            (|detail| Curvature { precision, ..Curvature::new(detail) }, precision.work_per_row(shape.columns));
        let is_checked = precision == Precision::Single && objective.has_constant_curvature();
        options.push((of(Detail::Exact), rows * per_row, if is_checked { 1.5 } else { 0.5 }));
        for rows_per_bucket in (1..20).map(|doublings| 1 << doublings).filter(|_| allows_sketch) {
            let buckets = shape.counted_rows as f64 / rows_per_bucket as f64;
            if buckets < (4.0 * columns).max(2048.0) {
                break;
            }
            // Each pass shrinks the gap by about `columns / buckets`, and it has to shrink by about e^20.
            // Where the curvature varies, a few of those passes would be taken anyway.
            let passes = (20.0 / (buckets / columns).ln() - (builds(objective) - 1.0)).max(0.5);
            options.push((of(Detail::Sketch { rows_per_bucket }), 3.5 * shape.work + buckets * per_row, passes));
        }
    }
    options
}

/// On average, once the row is centred.
fn nonzeros_in_a_row(objective: &Objective) -> f64 {
    let shape = &objective.shape;
    if shape.sparse {
        return shape.entries as f64 / shape.rows as f64;
    }
    let share = |typical: &Typical| {
        if objective.origin.centre.at(typical.column) == typical.median { typical.differing.into() } else { 1.0 }
    };
    shape.sample.columns.iter().map(share).sum()
}
