//! Finds directions `B` in which the information is the identity, so that its inverse is `B B'`, and those that it lacks.
//!
//! One pass does for most data. But a Gram matrix keeps only half the digits of its weakest directions, so if it has any
//! the rows are measured again in the directions found so far.

use super::absorb::absorb;
use super::terms::Terms;
use super::{Spaces, entry, exact_curvature, side_by_side};
use crate::base::error::{Error, Result};
use crate::base::simd;
use crate::dataset::Dataset;
use crate::hessian::{Cutoff, Resolution};
use crate::linalg::gram::gram_of;
use crate::linalg::{self, Mat, MatRef, product};
use crate::pass::reading::{Along, Directions, Information, Likelihood, Scores, Sums};
use crate::pass::{Curvature, Detail};

/// A weaker pivot has few digits left, and waits for the next round.
const LEAST_PIVOT: f64 = 1e-10;
/// A matrix of this condition leaves nine digits in the errors.
const WELL_CONDITIONED: f64 = 1e6;
/// Each round resolves five more digits of the columns, which have sixteen.
const MOST_ROUNDS: usize = 6;

/// Each direction has an entry for each column, and last for the intercept.
pub struct Basis {
    pub directions: Mat<f64>,
    /// Each is as long as it can be while rounding alone could give it a curvature of 1.
    pub null: Mat<f64>,
    /// The gradient and the spread of the scores, in the `directions`.
    pub gradient: Vec<f64>,
    pub spread: Option<Mat<f64>>,
    /// The sums of the last pass, for their totals.
    pub sums: Sums,
    /// How many coefficients the rows pin down, with any that were absorbed.
    pub rank: usize,
    pub knows_intercept: bool,
    /// The root of the information's diagonal.
    pub sizes: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Measurer<'a> {
    pub data: &'a Dataset<'a>,
    pub likelihood: &'a Likelihood,
    pub scores: Scores,
}

/// Some directions and their sums, in which the `a`th has the place `places[a]`.
struct Round {
    directions: Mat<f64>,
    places: Vec<usize>,
    sums: Sums,
}

impl Measurer<'_> {
    pub fn basis(self, terms: &Terms) -> Result<Basis> {
        let columns = self.data.shape.columns;
        if terms.absorbed.is_empty() {
            let (sums, places) = (self.run(Along::Columns(exact_curvature(self.data)), self.scores)?, terms.free());
            let squares: Vec<f64> = (0..=columns).map(|j| entry(&sums.information, j, j)).collect();
            let directions = Mat::from_fn(columns + 1, places.len(), |j, a| f64::from(places[a] == j));
            return self.refine(Round { directions, places, sums }, &squares);
        }
        if self.data.shape.layout.is_none() {
            return Err(Error::Invalid(
                "a category with so many levels is summarised from a table such as fit was given: not from encoded \
                 columns, and not once a stream has added columns"
                    .into(),
            ));
        }
        let tables = self.run(Along::Columns(Curvature::new(Detail::Levels)), Scores::None)?.crosstabs;
        let absorbed = absorb(&tables.expect("a table has crosstabs"), terms, columns, self.data.team)?;
        let basis = self.refine(self.round(absorbed.directions, self.scores)?, &absorbed.squares)?;
        // The intercept's direction is among the levels'.
        let rank = (basis.rank + absorbed.rank).saturating_sub(usize::from(absorbed.knows_intercept));
        Ok(Basis { rank, knows_intercept: absorbed.knows_intercept, ..basis })
    }

    /// How many rows the likelihood's steps leave out.
    pub fn runaways(self) -> Result<usize> {
        Ok(self.round(Mat::zeros(self.data.shape.columns + 1, 0), Scores::None)?.sums.runaways)
    }

    fn run(self, along: Along, scores: Scores) -> Result<Sums> {
        self.data.run(&Information { likelihood: self.likelihood.clone(), along, scores })
    }

    fn round(self, directions: Mat<f64>, scores: Scores) -> Result<Round> {
        let sums = self.run(Along::Directions(Directions::new(directions.as_ref())), scores)?;
        Ok(Round { places: (0..directions.ncols()).collect(), directions, sums })
    }

    fn refine(self, mut round: Round, squares: &[f64]) -> Result<Basis> {
        if !squares.iter().all(|square| square.is_finite()) {
            return Err(Error::Invalid("X or the predictions are too large to be squared in float64".into()));
        }
        let (team, rounding) = (self.data.team, Rounding::new(self.data, squares));
        let mut null = Mat::zeros(squares.len(), 0);
        for rounds in 1.. {
            null = side_by_side(&null, &round.take_null(&rounding));
            let Round { directions, places, sums } = &round;
            let at = |a: usize, b: usize| entry(&sums.information, places[a], places[b]);
            let Spaces { strong, weak, condition } = Spaces::of(places.len(), at, LEAST_PIVOT, team)?;
            let found = product(directions.as_ref(), strong.as_ref(), team)?;
            let rest = product(directions.as_ref(), weak.as_ref(), team)?;
            // Exact collinearity is common, and a look along its few directions settles it.
            let is_settled = || -> Result<bool> {
                Ok(rest.ncols() == 0
                    || self.round(rest.clone(), Scores::None)?.take_null(&rounding).ncols() == rest.ncols())
            };
            if rounds == MOST_ROUNDS || (condition <= WELL_CONDITIONED && is_settled()?) {
                let gradient: Vec<f64> = places.iter().map(|&place| sums.gradient[place]).collect();
                return Ok(Basis {
                    rank: found.ncols(),
                    directions: found,
                    null: rounding.stretched(side_by_side(&null, &rest)),
                    gradient: linalg::times(strong.transpose(), &gradient),
                    spread: self.spread(&round, strong.as_ref())?,
                    sums: round.sums,
                    knows_intercept: true,
                    sizes: squares.iter().map(|square| square.sqrt()).collect(),
                });
            }
            round = self.round(side_by_side(&found, &rest), self.scores)?;
        }
        unreachable!("the last round returns")
    }

    /// The sum of the squares of the independent scores, in some combinations of the round's directions.
    fn spread(self, Round { places, sums, .. }: &Round, combinations: MatRef<f64>) -> Result<Option<Mat<f64>>> {
        let (size, team) = (places.len(), self.data.team);
        let matrix = match self.scores {
            Scores::None => return Ok(None),
            Scores::ByRow => Mat::from_fn(size, size, |a, b| entry(&sums.by_row, places[a], places[b])),
            Scores::ByGroup(count) => {
                let all = gram_of(MatRef::from_row_major_slice(&sums.by_group, count, sums.gradient.len()), team)?;
                Mat::from_fn(size, size, |a, b| all[(places[a].max(places[b]), places[a].min(places[b]))])
            }
        };
        product(combinations.transpose(), product(matrix.as_ref(), combinations, team)?.as_ref(), team).map(Some)
    }
}

impl Round {
    /// Removes the directions whose curvature could be rounding, and returns them.
    fn take_null(&mut self, rounding: &Rounding) -> Mat<f64> {
        let is_null = |&a: &usize| {
            let curvature = entry(&self.sums.information, self.places[a], self.places[a]);
            curvature.sqrt() <= rounding.along(self.directions.col_as_slice(a))
        };
        let (null, kept): (Vec<usize>, Vec<usize>) = (0..self.places.len()).partition(is_null);
        let select =
            |some: &[usize]| Mat::from_fn(self.directions.nrows(), some.len(), |j, a| self.directions[(j, some[a])]);
        let removed = select(&null);
        (self.directions, self.places) = (select(&kept), kept.iter().map(|&a| self.places[a]).collect());
        removed
    }
}

/// The fit's own rule for exact collinearity, so that the two agree on what the rows pin down.
struct Rounding {
    cutoff: Cutoff,
    /// What each column is divided by to be standardised, times the root of the rows' whole curvature.
    sizes: Vec<f64>,
}

impl Rounding {
    fn new(data: &Dataset, squares: &[f64]) -> Self {
        let (columns, centre) = (data.shape.columns, &data.origin.centre);
        let root_mass = squares[columns].sqrt().max(f64::MIN_POSITIVE.sqrt().sqrt());
        let size = |j: usize| {
            [squares[j].sqrt(), root_mass * centre.at(j).abs(), root_mass].into_iter().find(|&size| size > 0.0)
        };
        let sizes: Vec<f64> = (0..=columns).filter_map(size).collect();
        let beside_spread = |j: usize| (root_mass * centre.at(j) / sizes[j]).hypot(1.0).copysign(centre.at(j));
        let rounding = data.shape.sample.rounding(columns).into_iter().chain([0.0]);
        Self { cutoff: Resolution::Usual.cutoff((0..=columns).map(beside_spread).zip(rounding)), sizes }
    }

    /// The root of the most curvature that rounding could give a direction.
    fn along(&self, direction: &[f64]) -> f64 {
        self.cutoff.along(&Vec::from_iter(direction.iter().zip(&self.sizes).map(|(part, size)| part * size)))
    }

    fn stretched(&self, mut null: Mat<f64>) -> Mat<f64> {
        for l in 0..null.ncols() {
            let direction = null.col_as_slice_mut(l);
            let factor = self.along(direction).recip();
            direction.iter_mut().for_each(|part| *part *= factor);
        }
        null
    }
}

impl Basis {
    /// The Newton step, which is zero at the optimum.
    pub fn step(&self) -> Vec<f64> {
        linalg::times(self.directions.as_ref(), &self.gradient).into_iter().map(|part| -part).collect()
    }

    /// Twice what that step would take off the sum of the losses.
    pub fn decrement(&self) -> f64 {
        simd::dot(&self.gradient, &self.gradient)
    }
}
