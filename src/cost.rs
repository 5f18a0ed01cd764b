//! Every rule that chooses between algorithms by what they cost. None of them changes a result beyond `tol`.
//!
//! *Work* is counted in the time to read one dense value from memory. A *price* is work counted in passes over the rows.
//! The figures were measured on two cores with AVX-512.

/// Up to this width a fit always builds a matrix, and `partial_fit` keeps one.
pub const NARROW: usize = 512;
/// Past this width a matrix takes gigabytes, and only the diagonal is used.
pub const WIDEST_MATRIX: usize = 8192;
/// The most values in the matrices of all classes together. Past it they share one.
pub const MOST_VALUES_FOR_CLASSES: usize = 1 << 24;
/// From this many rows, preconditioning a batch's gradient is cheaper than whitening its rows.
pub const LARGE_BATCH: usize = 32;
/// Of more suspect directions than this, measuring their curvature costs no more than confirming that they have none.
pub const FEW_DIRECTIONS: usize = 8;
/// Less work than this takes some microseconds, which is not worth releasing the GIL for.
pub const BRIEF: f64 = 1e5;

/// Whether a model is small enough to keep a matrix for each output.
pub fn is_narrow(outputs: usize, columns: usize) -> bool {
    columns <= NARROW && outputs.saturating_mul(columns * columns) <= MOST_VALUES_FOR_CLASSES
}

/// With up to how many of so many columns in use a fit leaves out the others, if it is worth a look: half of them, or as
/// many as make the fit narrow.
pub fn most_columns_to_select(columns: usize) -> Option<usize> {
    (columns > NARROW).then_some(NARROW.max(columns / 2))
}

// ---- The work of each kernel ----

/// A loss that takes an exponential, for one row and output.
pub const EXPONENTIAL_LOSS: f64 = 10.0;

/// Adding one dense row to a Gram matrix, in double precision.
pub fn gram_row(columns: usize) -> f64 {
    columns as f64 * (2.0 + columns as f64 / 30.0)
}

/// The same in single precision, which has to convert the row first.
pub fn single_gram_row(columns: usize) -> f64 {
    columns as f64 * (3.5 + columns as f64 / 58.0)
}

/// Adding a row of so many entries pair by pair. A larger matrix lies in a slower cache.
pub fn gram_row_by_entry(entries: f64, columns: usize) -> f64 {
    (entries + 4.0).powi(2) * (1.0 + columns as f64 / 600.0).min(3.0)
}

/// Adding a row of a table to the sums of its levels, and of each two of them.
pub fn tabulating(numbers: usize, categories: usize) -> f64 {
    gram_row(numbers + 2) + (categories * (numbers + 8 + categories)) as f64
}

/// Adding all the rows into a sketch's buckets, where one pass is `work`.
pub fn sketching(work: f64) -> f64 {
    3.5 * work
}

/// Copying and centring `rows` rows, and the Gram matrix of those.
pub fn row_space(rows: usize, columns: usize) -> f64 {
    columns as f64 * (40.0 * rows as f64 + gram_row(rows))
}

/// Eliminating the levels from cross-tabulations of so many `values`, and from each of the numbers.
pub fn eliminating(values: usize, numbers: usize) -> f64 {
    values as f64 * (20.0 + 4.0 * numbers as f64)
}

/// Centring, scaling and factorising a matrix.
pub fn factorising(side: f64) -> f64 {
    side * side * (20.0 + side / 45.0)
}

/// Whether a dense tile's margins and gradient are quicker as two matrix products than output by output.
#[inline(always)]
pub fn outputs_share_a_product(outputs: usize, rows: usize) -> bool {
    outputs >= MANY_CLASSES && rows >= 16
}

/// A pass with its gradient. Blocks have to be fetched, so theirs costs more beside the arithmetic.
pub fn pass(work: f64, blocks: usize) -> f64 {
    work * if blocks > 1 { 4.0 } else { 1.4 }
}

/// Solving with a factor of so many values, and the rest of an epoch's work on it.
pub fn solving(values: f64) -> f64 {
    3.0 * values
}

// ---- Which matrix ----

/// About how often a fit builds its matrix.
pub fn builds(has_constant_curvature: bool) -> f64 {
    if has_constant_curvature { 1.0 } else { 3.0 }
}

/// The passes that follow an exact matrix. A parabola's Newton step in single precision needs a second one.
pub fn passes_after_matrix(needs_second_step: bool) -> f64 {
    if needs_second_step { 1.5 } else { 0.5 }
}

/// `None` if the buckets are too few to stand in for the rows.
pub fn passes_after_sketch(buckets: f64, columns: f64, builds: f64) -> Option<f64> {
    // Each pass shrinks the gap by about `columns / buckets`, and it has to shrink by about e^20.
    // Where the curvature varies, a few of those passes would be taken anyway.
    (buckets >= (4.0 * columns).max(2048.0)).then(|| (20.0 / (buckets / columns).ln() - (builds - 1.0)).max(0.5))
}

/// A narrow least-squares fit hands its matrix to `partial_fit` as the true one, which a sketch is not.
pub fn allows_sketch(has_constant_curvature: bool, columns: usize) -> bool {
    !has_constant_curvature || columns > NARROW
}

/// Indicators often add up to one, and it takes double precision to be sure of that.
pub fn allows_single_precision(nonzeros_in_a_row: f64, columns: f64) -> bool {
    nonzeros_in_a_row > 0.8 * columns
}

/// A ridge penalty fills in the directions that the rows lack, and takes longer to express by the rows.
pub fn ridge_prefers_columns(rank: f64, columns: f64) -> bool {
    1.5 * rank >= columns
}

/// Up to what width a quantile's matrix is of the columns. The row space is quicker, but loses digits to a ridge that differs
/// between the columns as widely as smoothed bounds make it.
pub fn pinball_by_columns(has_bounds: bool) -> usize {
    if has_bounds { 2048 } else { 128 }
}

/// Whether so many levels, whose cross-tabulations have so many `entries`, go into one dense matrix once the largest
/// category is eliminated. If not, conjugate gradients solve for them.
pub fn levels_are_dense(levels: usize, entries: usize) -> bool {
    levels <= 1536 || (levels <= WIDEST_MATRIX && levels * levels <= 16 * entries)
}

/// Whether to multiply out the links of the largest category, which takes so many `products` of their `entries`. It then
/// costs about as much as ten iterations.
pub fn links_are_worth_multiplying(products: usize, entries: usize) -> bool {
    products <= 4 * entries
}

/// Iterations that the diagonal gets to solve for large categories. They cost about as much as an approximate factor.
pub const ITERATIONS_BY_DIAGONAL: usize = 24;

// ---- Whether a matrix at all ----

/// A matrix's price for a method that whitens every row: some eight epochs do that, and each costs about four passes.
pub fn price_with_whitening(price: f64, entries: usize, rank: usize, work: f64) -> f64 {
    (price + 8.0 * (entries as f64 * rank as f64 / 9.0) / work) / 4.0
}

/// The diagonal may well be quick under a ridge penalty, or on sparse columns, which seldom correlate. With `many_classes`
/// it is then always tried first, since a matrix for each is no Newton's method either.
pub fn builds_matrix_at_once(columns: usize, price: f64, diagonal_may_do: bool, many_classes: bool) -> bool {
    columns <= NARROW || if diagonal_may_do { price <= 15.0 && !many_classes } else { price <= 50.0 }
}

/// The epochs that a matrix for each class does not save, because none sees how the classes move together.
pub fn epochs_after_matrix(outputs: usize) -> f64 {
    if outputs > 1 { 20.0 } else { 0.0 }
}

/// Whether to buy a matrix of this `price`: the diagonal has cost as much, or at its present pace it clearly will. The
/// pace of several `outputs` says less: it is slow while the classes move apart, and a matrix does not hasten that.
pub fn diagonal_is_too_slow(epochs: f64, epochs_left: f64, price: f64, outputs: usize) -> bool {
    let trial = price * if outputs > 1 { 0.5 } else { 0.05 };
    const MOST_EPOCHS: f64 = 300.0;
    epochs >= price.min(MOST_EPOCHS) || (epochs >= trial.max(6.0) && epochs_left > price)
}

/// From this many classes on, their matrices together take several times as long as the pass that measures them.
const MANY_CLASSES: usize = 5;
/// The epochs that the diagonal gets where a matrix has been seen to differ little from it.
pub const EPOCHS_ON_WHITE_COLUMNS: f64 = 150.0;

/// Whether the diagonal is the quicker, where no combination of standardised columns has a variance under `weakest`.
pub fn diagonal_steers_as_well(outputs: usize, weakest: f64) -> bool {
    outputs >= MANY_CLASSES && weakest > 0.4
}

/// Whether a curvature of this `price` takes so little time that it is measured in every epoch.
pub fn curvature_is_cheap(price: f64, work: f64, outputs: usize) -> bool {
    price * work * (outputs.div_ceil(2) as f64) < 1e7
}

/// Whether a curvature that is still changing should be measured again, `age` epochs after the last time.
pub fn curvature_is_due(age: usize, price: f64, is_matrix: bool, outputs: usize) -> bool {
    age >= 2 || (price < 4.0 && is_matrix && outputs < MANY_CLASSES)
}

/// Whether a matrix still serves, though it is `age` epochs old, if the last of them cut the gain that is left by a factor of
/// `pace`. One that gives Newton's step must gain over a digit. Another is kept until its steps have cost several matrices.
pub fn matrix_still_serves(age: usize, price: f64, pace: f64, is_newton: bool) -> bool {
    if is_newton { pace > 20.0 } else { (age as f64) < 4.0 * price }
}

/// Whether to check a verdict by the whole Hessian of all classes, a matrix of `side` rows: if that takes a millisecond or
/// so, or a tenth of what the `epochs` so far have. A fit that it would overturn has been slow.
pub fn coupling_is_affordable(side: usize, rows: usize, work_per_epoch: f64, epochs: usize) -> bool {
    side <= 2048
        && rows as f64 * gram_row(side) + factorising(side as f64) <= (0.1 * epochs as f64 * work_per_epoch).max(5e6)
}

// ---- Samples ----

/// How many of so many `rows` with so many `entries` to start a fit on, if that pays.
pub fn sample_size(rows: usize, entries: usize, work: f64, parameters: usize) -> Option<usize> {
    /// From the optimum of a sample this many times smaller, two Newton steps reach the default `tol`.
    const GROWTH: usize = 16;
    const LEAST_GROWTH: usize = 5;
    /// With fewer rows for each parameter, a sample's optimum is hardly a better start than zero.
    const ROWS_PER_PARAMETER: usize = 20;
    const FEWEST_ROWS: usize = 1024;
    /// The copy stays under about 100 MB, however large the blocks on disk are together.
    const MOST_ENTRIES: usize = 1 << 23;
    /// Under this, a pass takes less time than a fit does to set up.
    const LEAST_WORK: f64 = 1e6;
    let (least, most) = ((ROWS_PER_PARAMETER * parameters).max(FEWEST_ROWS), MOST_ENTRIES / (entries / rows + 2));
    (work >= LEAST_WORK && least <= most.min(rows / LEAST_GROWTH)).then(|| (rows / GROWTH).clamp(least, most))
}

// ---- The steppers ----

/// Whether to save the pass that checks a Newton step. On a tiny problem it costs nothing, and gains the last digits.
pub fn pass_is_worth_saving(work: f64) -> bool {
    work > 2e4
}

/// As many moves for L-BFGS to remember as cost little beside a pass.
pub fn lbfgs_memory(work: f64, outputs: usize, parameters: usize) -> usize {
    ((work.max(2e7) * outputs as f64 / (100.0 * parameters as f64)) as usize).clamp(3, 30)
}

/// Whether a ridge fit gets much smaller with one column for each row, and was not tiny before.
pub fn few_rows_can_be_restated(rows: usize, columns: usize) -> bool {
    2 * rows <= columns && (100_000..=WIDEST_MATRIX.pow(2)).contains(&rows.saturating_mul(columns))
}

/// Whether to restate it now: once its `steps`, by the diagonal or `by_rows`, have cost as much. A cold start is sure to take many.
pub fn restating_is_due(rows: usize, columns: usize, steps: usize, is_cold: bool, by_rows: bool) -> bool {
    const NEWTON_STEPS: f64 = 10.0;
    let (work, small_step) = ((rows * columns) as f64, rows as f64 * gram_row(rows) + factorising(rows as f64));
    let price = 15.0 * work + columns as f64 * gram_row(rows) + NEWTON_STEPS * small_step;
    let (step, sure_to_come) = if by_rows { (row_space(rows, columns), 10) } else { (3.0 * work, 40) };
    (steps + if is_cold { sure_to_come } else { 0 }) as f64 * step >= price
}

/// The most coefficients in a proximal Newton step's model.
pub const LARGEST_WORKING_SET: usize = 4096;

/// How many coefficients that model takes, of the `candidates`. With a matrix at hand a wider one costs no pass.
/// Without one, the set may double each time.
pub fn working_set(candidates: usize, in_use: usize, wanting: usize, has_matrix: bool) -> usize {
    const FEW: usize = 256;
    if has_matrix && candidates <= 4 * FEW {
        return candidates;
    }
    (2 * in_use).min(wanting + in_use / 8 + 32).max(FEW).min(candidates)
}

/// A model is worth a few hundred passes at first, and more the longer the diagonal has taken.
pub fn working_set_is_affordable(size: usize, work: f64, epochs_without: usize) -> bool {
    let budget = (300.0 * work).max(2e9) * (1.0 + epochs_without as f64 / 4.0);
    size <= LARGEST_WORKING_SET && (size as f64).powi(3) <= budget
}

/// A step that needs more sweeps than this is on columns that correlate too much for them.
pub const MOST_SWEEPS: usize = 200;

/// Whether a step's usual sweeps, over `size` sparse columns with so many `entries`, cost less than its matrix and factor.
pub fn sweeps_beat_a_matrix(size: usize, entries: usize, rows: usize, work: f64) -> bool {
    const USUAL_SWEEPS: f64 = 15.0;
    let gram = work + rows as f64 * gram_row_by_entry(entries as f64 / rows as f64, size);
    size > LARGEST_WORKING_SET || USUAL_SWEEPS * (3 * entries + rows) as f64 <= gram + 3.0 * factorising(size as f64)
}

/// How many past moves may correct a model's Hessian.
pub fn bfgs_corrections(size: usize) -> usize {
    5 + 30_000_000 / (size * size).max(1)
}

/// Sweeps of coordinate descent between Newton steps, which cost about one for every thirty coefficients.
pub fn sweeps_per_newton_step(free: usize) -> usize {
    3 + free / 30
}
