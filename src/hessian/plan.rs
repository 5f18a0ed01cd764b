//! Chooses how much of the curvature to measure: lists the ways that suit the data, and takes the one of least [`cost`].

use crate::base::error::{Error, Result, has_room};
use crate::cost::{self, LARGE_BATCH, MOST_VALUES_FOR_CLASSES, NARROW, WIDEST_MATRIX};
use crate::dataset::Dataset;
use crate::linalg::gram::Precision;
use crate::pass::{Curvature, Detail, Layout, Typical};
use crate::problem::loss::Loss;
use crate::problem::penalty::Bounds;
use crate::settings::{Method, Settings};

/// A fit holds up to this many copies of its matrices.
const COPIES: f64 = 8.0;

#[derive(Clone)]
pub struct Plan {
    pub curvature: Curvature,
    /// What it costs to measure and factorise, in passes.
    pub price: f64,
}

/// What a plan depends on, beside the data. It is known before the first pass, which the size of a penalty may not be.
#[derive(Clone, Copy)]
pub struct Planner {
    outputs: usize,
    /// About how often the fit will build its matrix.
    builds: f64,
    has_constant_curvature: bool,
    has_kinks: bool,
    has_l2: bool,
    fit_intercept: bool,
    whitens_rows: bool,
    /// That loss needs exact Newton steps, and has L1 and bounds stand in as a ridge.
    is_pinball: bool,
    /// Up to this width a matrix is of the columns, however few the rows.
    widest_by_columns: usize,
}

/// How a fit begins.
#[derive(Clone)]
pub struct Strategy {
    pub planner: Planner,
    pub first: Plan,
    /// A matrix too dear to build unless the diagonal falls short, with its price in epochs.
    pub later: Option<(Plan, f64)>,
    /// If the survey was at a sample's optimum, and not of a stand-in at zero, its loss: with the sample's scale for want of one.
    pub warm: Option<Loss>,
}

impl Plan {
    pub fn diagonal() -> Self {
        Self { curvature: Curvature::new(Detail::Diagonal), price: 1.0 }
    }

    /// The name by which tests force it.
    pub fn name(&self) -> &'static str {
        match self.curvature {
            Curvature { detail: Detail::Diagonal, .. } => "diagonal",
            Curvature { detail: Detail::RowSpace, .. } => "row space",
            Curvature { detail: Detail::Levels, .. } => "levels",
            Curvature { tabulates: true, .. } => "tabulated",
            Curvature { detail: Detail::Sketch { .. }, precision: Precision::Single, .. } => "single sketch",
            Curvature { detail: Detail::Sketch { .. }, .. } => "sketch",
            Curvature { precision: Precision::Single, .. } => "single",
            Curvature { mostly_zeros: true, .. } => "by entry",
            Curvature { .. } => "exact",
        }
    }
}

impl Strategy {
    pub fn new(data: &Dataset, settings: &Settings) -> Result<Self> {
        let (planner, shape) = (Planner::new(settings), &data.shape);
        if let Some(name) = &settings.preconditioner {
            let mut plans = planner
                .matrices(data, |_| true)
                .into_iter()
                .map(|(plan, _)| plan)
                .chain(planner.by_levels(data))
                .chain([Plan::diagonal()]);
            let first = plans.find(|plan| plan.name() == name);
            let first = first.ok_or_else(|| Error::Invalid(format!("no {name} preconditioner suits this fit")))?;
            return Ok(Self { planner, first, later: None, warm: None });
        }
        let mut levels = shape.layout.iter().flat_map(Layout::levels);
        let suits_levels = shape.columns > NARROW && (planner.is_pinball || levels.all(|j| settings.l1.at(j) == 0.0));
        if let Some(first) = planner.by_levels(data).filter(|_| suits_levels) {
            return Ok(Self { planner, first, later: None, warm: None });
        }
        // Few of so many columns can be away from their kinks, and a working set measures those.
        let is_too_wide = planner.has_kinks && shape.columns > NARROW.max(shape.counted_rows);
        let Some(matrix) = planner.best_matrix(data, None).filter(|_| !is_too_wide) else {
            return Ok(Self { planner, first: Plan::diagonal(), later: None, warm: None });
        };
        let mut price = matrix.price;
        if planner.whitens_rows {
            price = cost::price_with_whitening(price, shape.entries, shape.columns.min(shape.rows), shape.work);
        }
        let (diagonal_may_do, many_classes) =
            (shape.sparse || planner.has_l2, planner.outputs > 1 && !planner.has_kinks);
        Ok(if planner.is_pinball || cost::builds_matrix_at_once(shape.columns, price, diagonal_may_do, many_classes) {
            Self { planner, first: matrix, later: None, warm: None }
        } else {
            let later = (!planner.has_kinks)
                .then_some((matrix, planner.builds * price + cost::epochs_after_matrix(planner.outputs)));
            Self { planner, first: Plan::diagonal(), later, warm: None }
        })
    }
}

impl Planner {
    fn new(settings: &Settings) -> Self {
        let has_small_steps = matches!(settings.method, Method::Stochastic | Method::Minibatch { size: ..LARGE_BATCH });
        let has_constant_curvature = settings.loss.has_constant_curvature();
        let is_pinball = settings.loss.describe().quantile.is_some();
        Self {
            is_pinball,
            widest_by_columns: if is_pinball { cost::pinball_by_columns(settings.bounds.is_some()) } else { 0 },
            outputs: settings.loss.outputs(),
            builds: cost::builds(has_constant_curvature),
            has_constant_curvature,
            has_kinks: !is_pinball
                && (!settings.l1.is_zero() || settings.bounds.as_ref().is_some_and(Bounds::has_kinks)),
            has_l2: settings.has_l2(),
            fit_intercept: settings.fit_intercept,
            whitens_rows: has_small_steps && settings.fixed_rate.is_none(),
        }
    }

    /// The matrix that leads to the optimum soonest, if one fits in memory. It is finer than one that was `too_rough`.
    pub fn best_matrix(&self, data: &Dataset, too_rough: Option<&Curvature>) -> Option<Plan> {
        let allows_single =
            too_rough.is_none() && cost::allows_single_precision(nonzeros_in_a_row(data), data.shape.columns as f64);
        let allows_sketch = cost::allows_sketch(self.has_constant_curvature, data.shape.columns)
            && too_rough.is_none_or(|rough| rough.precision == Precision::Single);
        let is_allowed = |way: &Curvature| {
            if self.is_pinball {
                return way.precision == Precision::Double && !matches!(way.detail, Detail::Sketch { .. });
            }
            (allows_single || way.precision == Precision::Double)
                && (allows_sketch || !matches!(way.detail, Detail::Sketch { .. }))
        };
        self.matrices(data, is_allowed).into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(plan, _)| plan)
    }

    /// For a table, unless the kinks of several outputs need a plain matrix, or the numbers alone would be too many for one.
    fn by_levels(&self, data: &Dataset) -> Option<Plan> {
        let (shape, layout) =
            (&data.shape, data.shape.layout.as_ref().filter(|_| !self.has_kinks || self.outputs == 1)?);
        let (numbers, values) = (layout.numbers.len(), layout.sums_len(shape.rows));
        let pooled = self.outputs * values > MOST_VALUES_FOR_CLASSES;
        let (matrices, pass) = (if pooled { 1 } else { self.outputs }, cost::pass(shape.work, shape.blocks));
        let work =
            shape.rows as f64 * cost::tabulating(numbers, layout.categories.len()) + cost::eliminating(values, numbers);
        let price = matrices as f64 * work / (pass * self.outputs.div_ceil(2) as f64);
        let fits = numbers <= WIDEST_MATRIX.min(shape.counted_rows)
            && has_room(COPIES * (matrices * layout.sums_len(0)) as f64);
        fits.then(|| Plan { curvature: Curvature { pooled, ..Curvature::new(Detail::Levels) }, price })
    }

    /// Each matrix that suits the data and fits in memory, with the work of a whole fit by it.
    fn matrices(&self, data: &Dataset, is_allowed: impl Fn(&Curvature) -> bool) -> Vec<(Plan, f64)> {
        let (shape, outputs) = (&data.shape, self.outputs as f64);
        let (columns, pass) = (shape.columns as f64, cost::pass(shape.work, shape.blocks));
        // `None` if a matrix of `side` rows does not fit. Otherwise, whether the classes have to share one.
        let pooling = |side: f64| {
            let pooled = outputs * side * columns > MOST_VALUES_FOR_CLASSES as f64;
            let values = side * columns * if pooled { 1.0 } else { outputs };
            (side * columns <= WIDEST_MATRIX.pow(2) as f64 && has_room(COPIES * values)).then_some(pooled)
        };
        let rank = (shape.counted_rows - usize::from(self.fit_intercept)) as f64;
        let prefers_columns =
            || self.has_l2 && cost::ridge_prefers_columns(rank, columns) && pooling(columns).is_some();
        let few_rows =
            rank < columns && !self.has_kinks && !prefers_columns() && shape.columns > self.widest_by_columns;
        let side = if few_rows { shape.counted_rows as f64 } else { columns };
        let Some(pooled) = pooling(side) else { return vec![] };
        let ways = if few_rows {
            vec![(Curvature::new(Detail::RowSpace), cost::row_space(shape.counted_rows, shape.columns), 0.0)]
        } else {
            self.ways_by_columns(data)
        };
        let per_pass = if pooled { 1.0 } else { outputs } / (pass * self.outputs.div_ceil(2) as f64);
        let priced = |(curvature, measuring, passes): (Curvature, f64, f64)| {
            let price = (measuring + cost::factorising(side)) * per_pass;
            let whole_fit = self.builds * measuring + passes * (pass + cost::solving(side * columns));
            (Plan { curvature: Curvature { pooled, ..curvature }, price }, whole_fit)
        };
        ways.into_iter().filter(|way| is_allowed(&way.0)).map(priced).collect()
    }

    /// The ways to measure a matrix of the columns, each with its work and the passes that the descent then takes.
    fn ways_by_columns(&self, data: &Dataset) -> Vec<(Curvature, f64, f64)> {
        let shape = &data.shape;
        if let Some(layout) = &shape.layout {
            let measuring = shape.rows as f64 * cost::tabulating(layout.numbers.len(), layout.categories.len());
            let exact = Curvature { tabulates: true, ..Curvature::new(Detail::Exact) };
            return vec![(exact, measuring, cost::passes_after_matrix(false))];
        }
        let (rows, finding_nonzeros) = (shape.rows as f64, if shape.sparse { 0.0 } else { shape.work });
        let by_entry = rows * cost::gram_row_by_entry(nonzeros_in_a_row(data), shape.columns) + finding_nonzeros;
        let exact = Curvature { mostly_zeros: !shape.sparse, ..Curvature::new(Detail::Exact) };
        let mut ways = vec![(exact, by_entry, cost::passes_after_matrix(false))];
        for precision in [Precision::Double, Precision::Single] {
            let (of, per_row) =
                (|detail| Curvature { precision, ..Curvature::new(detail) }, precision.work_per_row(shape.columns));
            let passes = cost::passes_after_matrix(precision == Precision::Single && self.has_constant_curvature);
            ways.push((of(Detail::Exact), rows * per_row, passes));
            let sketch = |doublings: u32| {
                let (rows_per_bucket, columns) = (1 << doublings, shape.columns as f64);
                let buckets = shape.counted_rows as f64 / rows_per_bucket as f64;
                let passes = cost::passes_after_sketch(buckets, columns, self.builds)?;
                Some((of(Detail::Sketch { rows_per_bucket }), cost::sketching(shape.work) + buckets * per_row, passes))
            };
            ways.extend((1..20).map_while(sketch));
        }
        ways
    }
}

/// On average, once the row is centred.
fn nonzeros_in_a_row(data: &Dataset) -> f64 {
    let shape = &data.shape;
    if shape.sparse {
        return shape.entries as f64 / shape.rows as f64;
    }
    let share = |typical: &Typical| {
        if data.origin.centre.at(typical.column) == typical.median { typical.differing.into() } else { 1.0 }
    };
    shape.sample.columns.iter().map(share).sum()
}
