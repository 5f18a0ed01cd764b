//! What a fit hands to `partial_fit`. The fit only keeps what it has measured; the summary is made on first need.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use crate::base::parallel::Team;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::dataset::{Dataset, Point};
use crate::hessian::Hessian;
use crate::online::{OutputSummary, Summary, Tally, widest_matrix};
use crate::pass::{Quadratic, Typical};
use crate::problem::Problem;
use crate::problem::scale::Nonzeros;

pub type LazySummary = Arc<LazyLock<Summary, Box<dyn FnOnce() -> Summary + Send>>>;

pub fn lazy(make: impl FnOnce() -> Summary + Send + 'static) -> LazySummary {
    Arc::new(LazyLock::new(Box::new(make)))
}

/// One output's curvature, as means over the rows. Vectors have every column.
struct Curvature {
    mass: f64,
    /// As offsets from the centre.
    mean: Vec<f64>,
    diagonal: Vec<f64>,
    quadratic: Option<Arc<Quadratic>>,
}

struct Measured {
    problem: Problem,
    weight: f64,
    centre: Vec<f64>,
    curvatures: Vec<Curvature>,
    /// The last point evaluated, and the fit's coefficients. The point's intercepts are for the centred rows.
    point: Point,
    theta: Theta,
    target_origin: f64,
}

pub fn summary(
    data: &Dataset,
    problem: Problem,
    local: &(Hessian, Point),
    theta: &Theta,
    tally: &Tally,
) -> LazySummary {
    let ((hessian, point), weight) = (local, data.shape.weight);
    let centre: Vec<f64> = (0..theta.columns()).map(|j| data.origin.centre.at(j)).collect();
    let typical: HashMap<usize, f64> = data.shape.sample.columns.iter().map(|own| (own.column, own.median)).collect();
    // Without an intercept the fit's own moments are not centred.
    let first = hessian.part(0);
    let moments =
        first.quadratic.as_ref().filter(|_| !problem.fit_intercept).map(|sums| sums.means_and_variances(true));
    let (means, variances) =
        moments.as_ref().map_or((&first.mean, &data.variance), |(means, variances)| (means, variances));
    let sums = first.quadratic.as_ref().filter(|_| problem.loss.has_constant_curvature());
    let drowned = sums.map_or_else(HashMap::new, |sums| drowned_columns(data, sums, &first.mean));
    let nonzeros_of = |j: usize| {
        if let Some(&column) = drowned.get(&j) {
            return column;
        }
        let is_mostly_zero =
            typical.get(&j).is_some_and(|&median| median == 0.0) || (data.shape.sparse && !typical.contains_key(&j));
        let guess = || guess_nonzeros(centre[j] + means[j], variances[j], is_mostly_zero, weight);
        data.nonzeros.get(j).copied().unwrap_or_else(guess)
    };
    let used = (0..theta.columns()).map(|j| (j as u32, nonzeros_of(j))).filter(|(_, column)| column.weight > 0.0);
    let (columns, nonzeros): (Vec<u32>, Vec<Nonzeros>) =
        used.map(|(j, column)| (j, Nonzeros { weight: column.weight * tally.weight / weight, ..column })).unzip();
    let is_narrow = columns.len() <= widest_matrix(theta.outputs());
    let curvatures = hessian.parts().iter().map(|part| Curvature {
        mass: part.mass,
        mean: part.mean.clone(),
        diagonal: part.diagonal.clone(),
        quadratic: part.quadratic.clone().filter(|_| is_narrow && drowned.is_empty()),
    });
    let mut curvatures: Vec<Curvature> = curvatures.collect();
    for (&j, column) in &drowned {
        let share = column.weight / weight;
        curvatures[0].mean[j] = if problem.fit_intercept { share * column.mean - centre[j] } else { 0.0 };
        curvatures[0].diagonal[j] = share
            * if problem.fit_intercept { column.squared_scale(weight) } else { column.variance + column.mean.powi(2) };
    }
    let (point, target_origin) = (
        Point { theta: point.theta.clone(), value: point.value, gradient: point.gradient.clone(), quadratics: vec![] },
        data.origin.target,
    );
    let measured = Measured { problem, weight, centre, curvatures, point, theta: theta.clone(), target_origin };
    let declared = columns.iter().map(|&j| data.declared_column(j as usize) as u32).collect();
    lazy(move || {
        let outputs = (0..measured.theta.outputs()).map(|k| measured.output(k, &columns)).collect();
        Summary { columns: declared, nonzeros, faded_weight: weight, outputs }
    })
}

/// A row of fill values leaves no digits in the sums of its columns. A stream then carries on as if the columns were
/// uncorrelated, and takes those ones' statistics from the sample's medians.
fn drowned_columns(data: &Dataset, sums: &Quadratic, mean: &[f64]) -> HashMap<usize, Nonzeros> {
    /// Past this many times its usual variance, a column's products with another keep under six digits.
    const DROWNED: f64 = 1e10;
    /// Columns that are merely spiky have their large values in different rows, and correlate less than this.
    const ALIKE: f64 = 1.0 - 1e-8;
    let is_spiky = |own: &&Typical| own.deviation > 0.0 && data.variance[own.column] > DROWNED * own.deviation.powi(2);
    let spiky: Vec<&Typical> = data.shape.sample.columns.iter().filter(is_spiky).collect();
    let gram = (spiky.len() >= 2).then(|| sums.centred_gram(mean, 1.0, &Team::alone()).ok().flatten()).flatten();
    let Some(gram) = gram else { return HashMap::new() };
    let are_alike = |i: usize, j: usize| {
        i != j && gram[(i.max(j), i.min(j))].abs() > ALIKE * gram[(i, i)].sqrt() * gram[(j, j)].sqrt()
    };
    let usual = |&Typical { median, deviation, differing, .. }: &Typical| match (median, f64::from(differing)) {
        (0.0, share) => Nonzeros { weight: share * data.shape.weight, mean: deviation, variance: 0.0 },
        (_, share) => Nonzeros { weight: data.shape.weight, mean: median, variance: share * deviation * deviation },
    };
    let drowned = spiky.iter().filter(|own| spiky.iter().any(|other| are_alike(own.column, other.column)));
    drowned.map(|own| (own.column, usual(own))).collect()
}

/// Counting the non-zeros would slow a narrow fit. The two moments give their share for an indicator, and for any other
/// column that is mostly zero, a share that is too low by at most the spread of its values.
fn guess_nonzeros(mean: f64, variance: f64, is_mostly_zero: bool, total: f64) -> Nonzeros {
    /// Sums in single precision are no nearer than this.
    const ROUNDING: f64 = 1e-5;
    /// A column whose values cancel shows no share at all.
    const LEAST_SHARE: f64 = 1e-3;
    let square = variance + mean * mean;
    let share = match mean * mean / square {
        _ if square == 0.0 => 0.0,
        _ if (square - mean).abs() <= ROUNDING * variance => mean,
        share if is_mostly_zero => share.max(LEAST_SHARE),
        _ => 1.0,
    };
    Nonzeros::from_totals(total, share * total, mean, variance)
}

impl Measured {
    fn output(&self, k: usize, columns: &[u32]) -> OutputSummary {
        let (Self { problem, weight, point, theta, .. }, own) = (self, &self.curvatures[k % self.curvatures.len()]);
        let (penalty, used) = (&problem.penalty, columns.iter().map(|&j| j as usize));
        let gram = own.quadratic.as_ref().and_then(|sums| sums.centred_gram(&own.mean, 1.0, &Team::alone()).ok()?);
        let product = |i: usize, j: usize| match &gram {
            _ if own.diagonal[i] == 0.0 || own.diagonal[j] == 0.0 => 0.0,
            Some(gram) => gram[(i.max(j), i.min(j))],
            None => f64::from(i == j) * weight * own.diagonal[j],
        };
        // The loss's slopes at the point, with the intercept eliminated.
        let level_slope = point.gradient.intercept(k);
        let slope =
            |j: usize| point.gradient.coef(k)[j] - penalty.l2(j) * point.theta.coef(k)[j] - level_slope * own.mean[j];
        let mut squares = 2.0 * weight * (point.value - penalty.value(&point.theta)).max(0.0);
        let mut mean_residual = 0.0;
        let downhill: Vec<f64> = if problem.loss.has_constant_curvature() && gram.is_some() {
            // A parabola's sums follow exactly, wherever the fit stopped.
            let moved: Vec<f64> = theta.coef(k).iter().zip(point.theta.coef(k)).map(|(to, from)| to - from).collect();
            let at_theta = |j: usize| -weight * slope(j) - used.clone().map(|i| product(i, j) * moved[i]).sum::<f64>();
            let downhill: Vec<f64> = used.clone().map(at_theta).collect();
            let gained: f64 = used.clone().zip(&downhill).map(|(j, end)| (end - weight * slope(j)) * moved[j]).sum();
            squares = (squares - weight * level_slope * level_slope - gained).max(0.0);
            if problem.fit_intercept {
                let level = theta.intercept(k) + simd::dot(theta.coef(k), &self.centre) - self.target_origin;
                mean_residual = point.theta.intercept(k) - level_slope - level - simd::dot(&moved, &own.mean);
            }
            downhill
        } else {
            // The fit is taken to be the minimum, where the penalty balances the loss.
            let balance = |j: usize| match theta.coef(k)[j] {
                coef if penalty.bounds(j).contains(&coef) => -slope(j),
                0.0 => (-slope(j)).clamp(-penalty.l1(j), penalty.l1(j)),
                coef => penalty.l1(j).copysign(coef) + penalty.l2(j) * coef,
            };
            used.clone().map(|j| weight * balance(j)).collect()
        };
        let later = |(place, j): (usize, usize)| columns[place + 1..].iter().map(move |&i| product(i as usize, j));
        OutputSummary {
            mass: own.mass * weight,
            mean: used.clone().map(|j| self.centre[j] + own.mean[j]).chain([mean_residual]).collect(),
            squares: used.clone().map(|j| product(j, j)).chain([squares]).collect(),
            downhill,
            products: if gram.is_some() { used.clone().enumerate().flat_map(later).collect() } else { vec![] },
        }
    }
}
