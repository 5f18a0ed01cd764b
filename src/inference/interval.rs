//! Limits for a new `y` under the squared loss, from the sums that a model keeps. For least squares, with `C` the centred
//! products of `n` rows, a prediction's error has the variance
//!
//! ```text
//! noise * (1 + 1 / n + (x - mean)' C^-1 (x - mean))
//! ```
//!
//! A model that a prior or a penalty holds back adds the square of its distance from the least-squares prediction.

use std::sync::Mutex;

use super::Spaces;
use super::distribution::Student;
use crate::base::error::{Error, Result, has_room};
use crate::base::parallel::Team;
use crate::base::random::hash;
use crate::base::simd::{self, dispatch};
use crate::data::{Centre, Matrix, Pick, Reading, Scratch, Selection};
use crate::linalg::gram::SLAB_ROWS;
use crate::linalg::{self, Mat};
use crate::online::{OutputSummary, Summary};
use crate::pass::for_each_tile;
use crate::pass::reading::Directions;
use crate::table::{Feature, Schema, Slot};

/// The sums cannot tell a direction with a smaller pivot from one in which the rows never moved.
const LEAST_PIVOT: f64 = 1e-12;
/// A column within this share of its mean has not moved.
const ROUNDING: f64 = 1e-12;
/// Any value but zero, times this, is past 1.
const NEVER_SEEN: f64 = 1e150;

pub struct Uncertainty {
    /// The columns that the rows have used, rising.
    columns: Vec<u32>,
    /// With an entry for each of those and last for the intercept. The first `rank` whiten a row. The next gives its
    /// distance from least squares. Under the rest, no row so far has had a margin past 1.
    directions: Mat<f64>,
    rank: usize,
    /// Each used column's variance.
    variances: Vec<f64>,
    noise: f64,
    /// The leverage of the mean row.
    least_leverage: f64,
    level: f64,
    critical: f64,
    held: Option<usize>,
}

impl Uncertainty {
    /// The coefficient of a `held` column is known.
    pub fn new(summary: &Summary, fit_intercept: bool, held: Option<usize>, level: f64, team: &Team) -> Result<Self> {
        let (OutputSummary { mass, mean, squares, downhill, products }, used) =
            (&summary.outputs[0], summary.columns.len());
        let is_free = |a: usize| Some(summary.columns[a] as usize) != held;
        let (moving, constant): (Vec<usize>, Vec<usize>) = (0..used)
            .filter(|&a| is_free(a))
            .partition(|&a| (squares[a] / mass).sqrt() > 0.01 * ROUNDING * mean[a].abs());
        let at = |i: usize, j: usize| match (moving[i].min(moving[j]), moving[i].max(moving[j])) {
            (a, b) if a == b => squares[a],
            (a, b) => products[a * (2 * used - a - 1) / 2 + b - a - 1],
        };
        let Spaces { strong, weak, .. } = Spaces::of(moving.len(), at, LEAST_PIVOT, team)?;
        let (rank, coefficients) = (strong.ncols(), strong.ncols() + usize::from(fit_intercept));
        let freedom = mass - coefficients as f64;
        if freedom.is_nan() || freedom < 1.0 - ROUNDING {
            return Err(Error::Invalid(format!(
                "predict_interval needs more rows than coefficients, to measure the noise. With their weights and any \
                 forgetting the model's rows count as {mass:.1}, and they pin down {coefficients}"
            )));
        }
        let gradient = linalg::times(strong.transpose(), &Vec::from_iter(moving.iter().map(|&a| downhill[a])));
        let to_least_squares = linalg::times(strong.as_ref(), &gradient);

        let mut directions = Mat::zeros(used + 1, moving.len() + 2);
        for (i, &a) in moving.iter().enumerate() {
            (0..rank).for_each(|l| directions[(a, l)] = strong[(i, l)]);
            directions[(a, rank)] = to_least_squares[i];
            (0..weak.ncols()).for_each(|l| directions[(a, rank + 1 + l)] = weak[(i, l)] / LEAST_PIVOT.sqrt());
        }
        for &a in &constant {
            let per_move = (ROUNDING * mean[a].abs()).recip().min(NEVER_SEEN);
            directions[(a, moving.len() + 1)] = per_move * own_factor(summary.columns[a]);
        }
        (0..directions.ncols())
            .for_each(|l| directions[(used, l)] = -simd::dot(&directions.col_as_slice(l)[..used], &mean[..used]));
        directions[(used, rank)] += mean[used];
        Ok(Self {
            columns: summary.columns.clone(),
            directions,
            rank,
            variances: squares[..used].iter().map(|squares| squares / mass).collect(),
            noise: (squares[used] - simd::dot(&gradient, &gradient)).max(f64::EPSILON * squares[used]) / freedom,
            least_leverage: f64::from(fit_intercept) / mass,
            level,
            critical: Student(freedom).critical_value(level),
            held,
        })
    }

    /// Half the width of each row's interval, for rows in the model's own columns.
    pub fn of_matrix(&self, x: &Matrix, team: &Team) -> Result<Vec<f64>> {
        // A hashed model declares far more columns than any rows use.
        let used = if x.columns() > 2 * self.columns.len() { x.used_columns(usize::MAX)? } else { None };
        let selection = used.filter(|used| !used.is_empty()).map(|used| Selection::new(used, x.columns()));
        let columns =
            selection.as_ref().map_or_else(|| (0..x.columns()).collect(), |selection| selection.columns.clone());
        let directions = self.directions_for(columns.len(), |place, out| self.add_column(columns[place], 1.0, out))?;
        match &selection {
            Some(selection) => {
                self.half_widths(&x.select(selection), &directions, &vec![0.0; simd::padded(columns.len())], team)
            }
            None => self.half_widths(x, &directions, &vec![0.0; simd::padded(columns.len())], team),
        }
    }

    /// The same for a table, whose columns are the `slots` of a schema. `coef` is the model's.
    pub fn of_table(&self, x: &Matrix, slots: &[Slot], schema: &Schema, coef: &[f64], team: &Team) -> Result<Vec<f64>> {
        let (mut unseen, mut last) = (vec![0.0; simd::padded(x.columns())], None);
        let directions = self.directions_for(x.columns(), |place, out| match slots.get(place) {
            Some(&Slot::Column(column)) => self.add_column(column as usize, 1.0, out),
            Some(&Slot::Average(feature)) => {
                last.take_if(|(known, _)| *known != feature);
                let (_, (average, spread)) =
                    last.get_or_insert_with(|| (feature, self.new_level(&schema.features()[feature], coef)));
                out.copy_from_slice(average);
                unseen[place] = *spread;
            }
            None => {}
        })?;
        let mut widths = self.half_widths(x, &directions, &unseen, team)?;
        // A gap that training never had is read as the mean, and the true value could be any of the column's.
        for number in x
            .coded()
            .iter()
            .flat_map(|coded| &coded.numbers)
            .filter(|number| number.fill.is_some() && number.gap.is_none())
        {
            let Slot::Column(column) = slots[number.column as usize] else { continue };
            let variance = self.columns.binary_search(&column).map_or(0.0, |a| self.variances[a]);
            let (spread, mut values) = (self.critical * coef[column as usize] * variance.sqrt(), vec![0.0; x.rows()]);
            number.values.read(&Pick::Run(0..x.rows()), &mut values);
            widths
                .iter_mut()
                .zip(values)
                .filter(|(_, value)| value.is_nan())
                .for_each(|(width, _)| *width = width.hypot(spread));
        }
        Ok(widths)
    }

    /// An unseen level is predicted as the average one, and is taken to be one more draw from the levels. Returns that
    /// average's part in each direction, and what the draw adds to the square of a half width.
    fn new_level(&self, feature: &Feature, coef: &[f64]) -> (Vec<f64>, f64) {
        let total: f64 = feature.weighted_columns().map(|(_, weight)| weight).sum();
        let shares = || {
            feature.weighted_columns().filter(|level| level.1 > 0.0).map(|(column, weight)| (column, weight / total))
        };
        let mut average = vec![0.0; self.directions.ncols()];
        shares().for_each(|(column, share)| self.add_column(column, share, &mut average));
        let (mean, count): (f64, f64) = (shares().map(|(j, share)| share * coef[j]).sum(), shares().count() as f64);
        if count < 2.0 {
            return (average, f64::MAX);
        }
        // A new level is no likelier to resemble a common one than a rare one, so here each counts once.
        let squares: f64 = shares().map(|(column, _)| (coef[column] - mean).powi(2)).sum();
        let critical = Student(count - 1.0).critical_value(self.level);
        (average, critical * critical * squares / (count - 1.0) * (1.0 + count.recip()))
    }

    /// Adds `share` of a column's part in each direction to `out`.
    fn add_column(&self, column: usize, share: f64, out: &mut [f64]) {
        match self.columns.binary_search(&(column as u32)) {
            Ok(a) => out.iter_mut().zip(self.directions.row(a).iter()).for_each(|(out, part)| *out += share * part),
            Err(_) if self.held == Some(column) => {}
            Err(_) => out[out.len() - 1] += share * NEVER_SEEN * own_factor(column as u32),
        }
    }

    /// The directions for rows of so many `columns`, each of whose parts `write` adds to zeros.
    fn directions_for(&self, columns: usize, mut write: impl FnMut(usize, &mut [f64])) -> Result<Directions> {
        if !has_room(2.0 * (columns as f64 + 1.0) * simd::padded(self.directions.ncols()) as f64) {
            return Err(Error::TooLarge(format!(
                "there is not enough memory for intervals on {columns} columns: pass fewer rows at once"
            )));
        }
        let mut by_column = Mat::zeros(self.directions.ncols(), columns + 1);
        (0..columns).for_each(|place| write(place, by_column.col_as_slice_mut(place)));
        by_column.col_mut(columns).copy_from(self.directions.row(self.columns.len()).transpose());
        Ok(Directions::new(by_column.transpose()))
    }

    /// `unseen` is what each column adds to the square of a half width.
    fn half_widths(&self, x: &Matrix, directions: &Directions, unseen: &[f64], team: &Team) -> Result<Vec<f64>> {
        /// Rows are shared out in pieces that do not depend on the threads, and nor then does the result.
        const PIECE: usize = 16 * SLAB_ROWS;
        let (mut widths, width, origin) = (vec![0.0; x.rows()], directions.width(), Centre::origin());
        let pieces: Vec<Mutex<&mut [f64]>> = widths.chunks_mut(PIECE).map(Mutex::new).collect();
        let fill = |number: usize| {
            let (out, start) = (&mut **pieces[number].lock().expect("one user"), number * PIECE);
            let (mut margins, mut scratch) = (simd::zeros(out.len().min(SLAB_ROWS) * width), vec![]);
            let rows = start..start + out.len();
            for_each_tile(
                x,
                rows,
                Reading::linear(&origin),
                SLAB_ROWS,
                &mut Scratch::default(),
                team,
                |rows, tile| {
                    let (out, margins) =
                        (&mut out[rows.start - start..rows.end - start], &mut margins[..rows.len() * width]);
                    directions.project(tile, margins, &mut scratch);
                    dispatch!(cpu => {
                        tile.margins(cpu, unseen, 0.0, out);
                        for (out, row) in out.iter_mut().zip(margins.chunks_exact(width)) {
                            let (whitened, rest) = row.split_at(self.rank);
                            let leverage = self.least_leverage + simd::dot_on(cpu, whitened, whitened);
                            let variance = self.noise * (1.0 + leverage) + rest[0] * rest[0];
                            let is_known = *out < f64::MAX && variance.is_finite() && rest[1..].iter().all(|moved| moved.abs() <= 1.0);
                            *out = if is_known { (self.critical * self.critical * variance + *out).sqrt() } else { f64::INFINITY };
                        }
                    });
                    Ok(())
                },
            )?;
            team.checkpoint()
        };
        let threads = team.claim_threads(x.work() * (1.0 + width as f64 / 8.0));
        team.fold(pieces.len(), threads, fill, |()| {})?;
        drop(pieces);
        Ok(widths)
    }
}

/// Between 1 and 2. The columns that never moved share one direction, in which these keep their moves from cancelling.
fn own_factor(column: u32) -> f64 {
    1.0 + hash(0, column.into()) as f64 / u64::MAX as f64
}
