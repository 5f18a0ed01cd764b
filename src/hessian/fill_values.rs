//! Refuses fill values, such as 1e20 for "missing", where they cost the fit a direction.
//!
//! Columns that are huge in the same rows look collinear in `f64`, and a fit would end without seeing what tells them apart
//! in the others. A column has fill values if the bulk of its values lies far below a few; a direction is lost if the
//! columns have a higher rank without those few.

use std::sync::Arc;

use super::Preconditioner;
use crate::base::error::{Error, Result};
use crate::cost::NARROW;
use crate::data::Centre;
use crate::dataset::Dataset;
use crate::linalg::cholesky;
use crate::objective::Objective;
use crate::pass::{Curvature, Detail, Evaluate, Origin, Trial, Trimmed};

/// Sizes are counted on a ladder that goes down from a column's root mean square by this factor a rung.
const RUNG: f64 = 16.0;
const RUNGS: usize = 64;
/// The bulk starts at least this many rungs down, or a million times lower. Any nearer, the Gram matrix would see it.
const FIRST_RUNG: usize = 5;
/// Most of an ordinary column lies within this many rungs. The tail of a bell curve spreads over dozens.
const BULK: usize = 4;

/// A column, and a size that its fill values exceed.
pub type Filled = (usize, f64);

/// The columns with fill values, among those that `part` may have taken for collinear.
pub fn find(objective: &Objective, part: &Preconditioner) -> Result<Vec<Filled>> {
    let (data, suspects) = (objective.data, suspects(objective.data, part));
    if suspects.is_empty() {
        return Ok(vec![]);
    }
    let limit = |top: f64, rung: usize| top / RUNG.powi(rung as i32);
    let ladder = |&(j, top): &(usize, f64)| (1..=RUNGS).map(move |rung| (j, [-limit(top, rung), limit(top, rung)]));
    let sums =
        data.run(&Trimmed { origin: data.origin.clone(), windows: suspects.iter().flat_map(ladder).collect() })?;
    let filled = suspects.iter().zip(sums.chunks(RUNGS)).filter_map(|(&(j, top), sums)| {
        let under = |rung: usize| sums[rung - 1].sums[0];
        let bulk = (FIRST_RUNG..=RUNGS - BULK).find(|&rung| under(rung) - under(rung + BULK) > 0.75 * under(1))?;
        Some((j, limit(top, bulk - 1)))
    });
    Ok(filled.collect())
}

/// The columns that are worth a pass, each with its root mean square.
fn suspects(data: &Dataset, part: &Preconditioner) -> Vec<(usize, f64)> {
    /// A column whose largest value is under this many times its geometric mean, or its least, has no bulk far below.
    const OVER_MEAN: f64 = 100.0;
    let far_down = RUNG.powi(FIRST_RUNG as i32);
    let mut is_suspect = match &part.basis {
        Some(basis) => basis.left_out(),
        None => vec![true; data.shape.columns],
    };
    if is_suspect.is_empty() {
        return vec![];
    }
    let mean = |j: usize| data.origin.centre.at(j) + part.mean[j];
    let size = |j: usize| (data.variance[j] + mean(j) * mean(j)).sqrt();
    for typical in &data.shape.sample.columns {
        // Fill values are all alike, so distinct values that differ at the column's own scale clear it.
        let is_varied = typical.deviation * far_down > size(typical.column) && typical.differing > 0.9;
        is_suspect[typical.column] &= !is_varied;
    }
    let has_room = |j: usize| match (data.sizes.least.get(j), data.sizes.greatest.get(j)) {
        (Some(&least), Some(&greatest)) => {
            let (largest, typical) = (greatest.max(-least), (data.sizes.logarithms[j] / data.sizes.weight[j]).exp2());
            largest > 1.0 && (largest > OVER_MEAN * typical || largest > far_down * least.abs().min(greatest.abs()))
        }
        // Indicators, shares and probabilities are no fill values, and their mean square is at most their mean.
        _ => size(j) * size(j) > 1.001 * mean(j).abs(),
    };
    let suspects = (0..is_suspect.len()).filter(|&j| is_suspect[j] && data.variance[j] > 0.0 && has_room(j));
    suspects.take(NARROW).map(|j| (j, size(j))).collect()
}

pub fn refuse_if_lost(objective: &Objective, part: &Preconditioner, filled: &[Filled]) -> Result<()> {
    let data = objective.data;
    let ceiling = |j: usize| filled.iter().find(|own| own.0 == j).map(|own| own.1);
    let left_out = part.basis.as_ref().map(|basis| (basis.left_out(), basis.is_of_rows()));
    let is_involved = |&j: &usize| match &left_out {
        Some((left_out, of_rows)) => left_out.get(j) == Some(&true) && (!of_rows || ceiling(j).is_some()),
        None => ceiling(j).is_some(),
    };
    let columns: Vec<usize> = (0..data.shape.columns).filter(is_involved).collect();
    let named: Vec<String> = columns
        .iter()
        .filter(|&&j| ceiling(j).is_some())
        .take(5)
        .map(|&j| data.declared_column(j).to_string())
        .collect();
    if named.is_empty() {
        return Ok(());
    }
    // The centre of a column that is mostly fill values is one of them.
    let centre: Vec<f64> =
        (0..data.shape.columns).map(|j| ceiling(j).map_or(data.origin.centre.at(j), |_| 0.0)).collect();
    let origin = Arc::new(Origin { centre: Centre::new(&centre), target: 0.0 });
    let trial = Trial::new(objective.problem.loss, origin, objective.zero());
    let ceilings = columns.iter().map(|&j| ceiling(j).unwrap_or(f64::INFINITY)).collect();
    if rank(objective, &trial, &columns, ceilings)? <= rank(objective, &trial, &columns, vec![])? {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a few values in column{} {} of X are millions of times the others, and drown what tells the columns apart in float64. \
         If those are fill values for missing data, drop their rows or give them a sample_weight of 0",
        if named.len() > 1 { "s" } else { "" },
        named.join(", "),
    )))
}

/// Of some columns, where any value past its ceiling is read as zero.
fn rank(objective: &Objective, trial: &Trial, columns: &[usize], ceilings: Vec<f64>) -> Result<usize> {
    /// Well above the rounding in a matrix of correlations.
    const LEAST_PIVOT: f64 = 1e-10;
    let selected = Some(columns.iter().map(|&j| j as u32).collect());
    let curvature = Some(Curvature { columns: selected, ceilings, pooled: true, ..Curvature::new(Detail::Exact) });
    let sums = objective.data.run(&Evaluate { trial: trial.clone(), curvature, count_nonzeros: false })?;
    let quadratic = &sums.quadratics[0];
    let (mean, variance) = quadratic.means_and_variances(objective.problem.fit_intercept);
    let scale: Vec<f64> =
        variance.iter().map(|&variance| if variance > 0.0 { variance.sqrt().recip() } else { 0.0 }).collect();
    Ok(cholesky::factorise_with_pivots(&mut quadratic.scaled_gram(&mean, quadratic.mass, &scale), LEAST_PIVOT).1)
}
