//! Standard errors, with the conventions of statsmodels. With `H` the information and `S` the spread of the scores, the
//! coefficients' covariance is
//!
//! ```text
//! classical:            dispersion * H^-1
//! robust or clustered:  correction * H^-1 S H^-1
//! ```

use super::basis::{Basis, Measurer};
use super::distribution::Student;
use super::terms::Terms;
use crate::base::error::{Error, Result, has_room};
use crate::base::parallel::Team;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::data::Centre;
use crate::dataset::Dataset;
use crate::linalg::cholesky::{self, Diagonal};
use crate::linalg::gram::gram_of;
use crate::linalg::{self, Mat, product};
use crate::pass::reading::{Family, Likelihood, Scores};
use crate::pass::{MeasureShape, Source, Trial};
use crate::problem::Problem;
use crate::problem::penalty::Penalty;
use crate::table::Schema;

/// Coefficients pass for the optimum within a tenth of a standard error of it, or at ten times the default `tol`.
const NEAR_IN_ERRORS: f64 = 0.1;
const NEAR_IN_LOSS: f64 = 1e-7;
/// An exact fit has neither errors nor a loss. It may be off by this share of each term's spread, and of its size.
const OF_SPREAD: f64 = 1e-8;
const OF_SIZE: f64 = 1e-14;
/// Sums of the same weights in another order differ by less.
const SAME_WEIGHT: f64 = 1e-9;
/// Each round finds the rows that run away behind those of the last.
const MOST_ROUNDS: usize = 8;
/// A coefficient that rests on one row or group fits it, which leaves no residual for a sandwich to measure. Its error is
/// then a small share of the classical one, and if nothing else bears on it, mere rounding.
const DOUBTFUL_SHARE: f64 = 1.0 / 3.0;
const ROUNDING_SHARE: f64 = 1e-6;

pub struct Request<'a> {
    /// Its only penalty is the weak ridge of `"auto"`, if that.
    pub problem: Problem,
    pub family: Family,
    pub theta: &'a Theta,
    pub schema: Option<&'a Schema>,
    /// Of the rows that the model has learned. Zero if its coefficients were only assigned.
    pub weight: f64,
    pub scores: Scores,
    pub level: f64,
}

pub struct Estimates {
    pub terms: Terms,
    /// For the intercept and each listed column: the coefficient, its error, statistic and p-value, and its two limits.
    pub rows: Vec<[f64; 6]>,
    /// The rows' weight, and what the coefficients leave of it.
    pub weight: f64,
    pub freedom: f64,
    /// Whether the statistic is Student's, and not normal.
    pub is_student: bool,
    pub dispersion: f64,
    /// How many groups have weight.
    pub groups: usize,
    /// How many rows are fitted perfectly by coefficients that grow without end.
    pub runaways: usize,
    /// The most standard errors by which a ridge has moved a coefficient, as one Newton step estimates it.
    pub shrinkage: Option<f64>,
    /// The `rows` whose robust or clustered error is far below the classical one.
    pub doubtful: Vec<usize>,
}

pub fn summarise(source: Source, request: &Request, team: &Team) -> Result<Estimates> {
    let &Request { ref problem, family, theta, scores, .. } = request;
    let (columns, penalty) = (theta.columns(), &problem.penalty);
    let terms = Terms::new(columns, request.schema, problem.fit_intercept, |j| penalty.held(j).is_some())?;
    let data = Dataset::new(
        source,
        team,
        &MeasureShape { with_sample: true, with_used_columns: false, loss: Some(problem.loss) },
    )?;
    check_rows(&data, request, &terms)?;
    let data = if problem.fit_intercept { data.centred(problem.loss.is_of_residual()) } else { data };
    let trial = Trial::new(problem.loss, data.origin.clone(), data.origin.to_centred(&theta.without_room()));
    let mut likelihood = Likelihood { trial, family, is_observed: scores != Scores::None, steps: vec![] };
    let mut basis = Measurer { data: &data, likelihood: &likelihood, scores }.basis(&terms)?;
    check_optimum(&data, request, &basis)?;

    for _ in (0..MOST_ROUNDS).filter(|_| family != Family::Normal && !penalty.has_l2()) {
        let step = basis.step();
        likelihood.steps.push(Theta::new(&step[..columns], &step[columns..]));
        let measurer = Measurer { data: &data, likelihood: &likelihood, scores };
        if measurer.runaways()? == basis.sums.runaways {
            break;
        }
        basis = measurer.basis(&terms)?;
    }
    estimates(&data, request, terms, &basis)
}

fn check_rows(data: &Dataset, request: &Request, terms: &Terms) -> Result<()> {
    let (columns, given, learned) = (request.theta.columns(), data.shape.weight, request.weight);
    if data.shape.columns != columns {
        return Err(Error::Invalid(format!("X has {} columns, but the model has {columns}", data.shape.columns)));
    }
    if learned > 0.0 && (given - learned).abs() > SAME_WEIGHT * learned {
        return Err(Error::Invalid(format!(
            "these are not the rows that the model was fitted to: with their weights they count as {given}, and those \
             counted as {learned}. Give summary the X, y and sample_weight of fit"
        )));
    }
    match request.scores {
        Scores::ByGroup(count) if !has_room(4.0 * count as f64 * simd::padded(terms.listed.len() + 1) as f64) => {
            Err(Error::TooLarge(format!("there is not enough memory for the scores of {count} groups")))
        }
        _ => Ok(()),
    }
}

/// Standard errors describe the optimum of the rows, and say nothing of any other coefficients.
fn check_optimum(data: &Dataset, request: &Request, basis: &Basis) -> Result<()> {
    let (theta, sizes) = (request.theta, &basis.sizes);
    let decrement = penalised_decrement(data, &request.problem.penalty, theta, basis)?;
    let dispersion = dispersion(request.family, basis, (data.shape.weight - basis.rank as f64).max(1.0));
    let root_mass = sizes[theta.columns()];
    let slack = |(j, coef): (usize, &f64)| {
        coef.abs() * (OF_SPREAD * sizes[j] + OF_SIZE * root_mass * data.origin.centre.at(j).abs())
    };
    let level = theta.intercept(0).abs() + f64::from(request.family != Family::Normal);
    let rounding = theta.coef(0).iter().enumerate().map(slack).sum::<f64>() + OF_SIZE * root_mass * level;
    let allowed =
        (NEAR_IN_ERRORS.powi(2) * dispersion).max(2.0 * NEAR_IN_LOSS * basis.sums.loss).max(rounding * rounding);
    if decrement <= allowed {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the coefficients are not at the optimum of these rows, but {:.2} standard errors from it. Either these are not \
         the X, y and sample_weight that were fitted, or the model has not converged: call fit, with learning_rate=\"auto\" \
         and the default tol",
        (decrement / dispersion).sqrt().min(1e9)
    )))
}

/// [`Basis::decrement`] for the loss and the ridge together.
fn penalised_decrement(data: &Dataset, penalty: &Penalty, theta: &Theta, basis: &Basis) -> Result<f64> {
    if !penalty.has_l2() {
        return Ok(basis.decrement());
    }
    let roots: Vec<f64> = (0..theta.columns()).map(|j| (data.shape.weight * penalty.l2(j)).sqrt()).collect();
    let mut scaled = basis.directions.subrows(0, roots.len()).to_owned();
    linalg::scale_rows(&mut scaled, &roots);
    let mut gradient = linalg::times(
        scaled.transpose(),
        &Vec::from_iter(roots.iter().zip(theta.coef(0)).map(|(root, coef)| root * coef)),
    );
    simd::add_scaled(&mut gradient, 1.0, &basis.gradient);
    let mut hessian = gram_of(scaled.as_ref(), data.team)?;
    (0..gradient.len()).for_each(|a| hessian[(a, a)] += 1.0);
    let factor = cholesky::factorise_with_jitter(&hessian, |a| hessian[(a, a)], f64::EPSILON, data.team)?;
    cholesky::solve_forward(factor.as_ref(), Diagonal::Stored, &mut gradient);
    Ok(simd::dot(&gradient, &gradient))
}

/// Pearson's estimate, where the family leaves it open.
fn dispersion(family: Family, basis: &Basis, freedom: f64) -> f64 {
    match family {
        _ if family.has_unit_dispersion() => 1.0,
        _ if freedom <= 0.0 => f64::NAN,
        // The squares at the exact optimum, whatever rounding has done to the coefficients.
        Family::Normal => (basis.sums.pearson - basis.decrement()).max(0.0) / freedom,
        _ => basis.sums.pearson / freedom,
    }
}

fn estimates(data: &Dataset, request: &Request, terms: Terms, basis: &Basis) -> Result<Estimates> {
    let (&Request { family, scores, theta, .. }, weight) = (request, data.shape.weight);
    let (freedom, groups) =
        (weight - basis.rank as f64, basis.sums.group_weights.iter().filter(|&&weight| weight > 0.0).count());
    let dispersion = dispersion(family, basis, freedom);
    let factor = match scores {
        Scores::None => dispersion,
        Scores::ByGroup(_) if groups < 2 => {
            return Err(Error::Invalid("clustered errors need at least 2 groups".into()));
        }
        _ if freedom <= 0.0 => f64::NAN,
        Scores::ByRow if family == Family::Normal => weight / freedom,
        Scores::ByRow => 1.0,
        Scores::ByGroup(_) => groups as f64 / (groups - 1) as f64 * (weight - 1.0) / freedom,
    };
    let coef = terms.state(theta.padded(0), &Centre::origin());
    // A column for each row of the summary: how it changes along each direction.
    let stated = |directions: &Mat<f64>| {
        let rows: Vec<Vec<f64>> =
            (0..directions.ncols()).map(|l| terms.state(directions.col_as_slice(l), &data.origin.centre)).collect();
        Mat::from_fn(rows.len(), coef.len(), |l, row| rows[l][row])
    };
    let (mut influence, unknown) = (stated(&basis.directions), stated(&basis.null));
    // Lengths are kept apart, since an error may fit float64 where its square does not.
    let lengths: Vec<f64> = influence.col_iter().map(|own| own.norm_l2()).collect();
    for (place, length) in lengths.iter().enumerate().filter(|(_, length)| **length > 0.0) {
        influence.col_as_slice_mut(place).iter_mut().for_each(|part| *part /= length);
    }
    let spread =
        basis.spread.as_ref().map(|spread| product(spread.as_ref(), influence.as_ref(), data.team)).transpose()?;
    let is_student = family == Family::Normal && scores == Scores::None;
    let distribution = Student(if is_student { freedom } else { f64::INFINITY });
    let (critical, mut shrinkage) = (distribution.critical_value(request.level), 0.0f64);
    // Counts may vary less than their family says, and then all errors are rightly small.
    let (classical, mut doubtful) = (dispersion.min(basis.sums.pearson / freedom).sqrt(), vec![]);
    let mut row = |(place, &coef): (usize, &f64)| {
        let without_error = [coef, f64::NAN, f64::NAN, f64::NAN, f64::NAN, f64::NAN];
        let own = influence.col_as_slice(place);
        let is_cut_off = place == 0 && terms.intercept.is_some() && !basis.knows_intercept;
        // If rounding alone could move it by more than its error, the rows do not pin it down.
        if is_cut_off || unknown.col(place).norm_max() >= lengths[place] {
            return without_error;
        }
        let variance = simd::dot(own, spread.as_ref().map_or(own, |spread| spread.col_as_slice(place)));
        let per_length = (factor * variance.max(0.0)).sqrt();
        if per_length < DOUBTFUL_SHARE * classical {
            doubtful.push(place);
        }
        if per_length < ROUNDING_SHARE * classical {
            return without_error;
        }
        let error = lengths[place] * per_length;
        shrinkage = shrinkage.max(simd::dot(own, &basis.gradient).abs() / per_length);
        [
            coef,
            error,
            coef / error,
            distribution.p_value(coef / error),
            coef - critical * error,
            coef + critical * error,
        ]
    };
    let rows = coef.iter().enumerate().map(&mut row).collect();
    let shrinkage = request.problem.penalty.has_l2().then_some(shrinkage);
    Ok(Estimates {
        terms,
        rows,
        weight,
        freedom,
        is_student,
        dispersion,
        groups,
        runaways: basis.sums.runaways,
        shrinkage,
        doubtful,
    })
}
