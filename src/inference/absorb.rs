//! Takes categories with many levels into account without a matrix of them, by the theorem of Frisch, Waugh and Lovell:
//! the other coefficients have the errors of a model of their columns, each less what those levels explain of it.

use super::components::Components;
use super::entry;
use super::terms::Terms;
use crate::base::error::{Error, Result, has_room};
use crate::base::parallel::Team;
use crate::base::simd;
use crate::hessian::LevelSystem;
use crate::linalg::{self, Mat};
use crate::pass::Crosstabs;

/// A ridge this many times the rows' whole curvature keeps a listed level out of the system.
const HELD: f64 = 1e40;
/// What the levels could still explain of a column, as a share of its squares, once that is only rounding.
const ROUNDING: f64 = 1e-26;
/// Each round gains about seven digits, so a solution that needs more than these has stalled.
const MOST_ROUNDS: usize = 6;
/// A stalled solution will do if no more than this share is left.
const GOOD_ENOUGH: f64 = 1e-16;

pub struct Absorbed {
    /// For each listed column, itself less what the levels explain. If the intercept can be known, a last one gives it.
    pub directions: Mat<f64>,
    /// How many coefficients the levels and the intercept amount to.
    pub rank: usize,
    /// Whether rows connect the reference levels. If not, nothing says what they add up to.
    pub knows_intercept: bool,
    /// The diagonal of the information.
    pub squares: Vec<f64>,
}

pub fn absorb(sums: &Crosstabs, terms: &Terms, columns: usize, team: &Team) -> Result<Absorbed> {
    if !has_room(8.0 * columns as f64 * terms.listed.len() as f64) {
        return Err(Error::TooLarge(
            "there is not enough memory to absorb so many levels beside so many columns".into(),
        ));
    }
    let (rank, is_connected) = rank(sums, terms, columns);
    let knows_intercept = is_connected && terms.intercept.is_some();
    let (mut sides, squares) = products(sums, terms, columns, knows_intercept);
    let mut ridge = vec![HELD * squares[columns]; columns];
    terms.absorbed.iter().flat_map(|category| &category.levels).for_each(|&level| ridge[level] = 0.0);
    // The levels of any one category add up to the intercept, so it needs no coefficient of its own here.
    let system = LevelSystem::new(sums, 1.0, &ridge, None, team)?;
    for b in 0..sides.ncols() {
        let listed = terms.listed.get(b).map(|&(column, _)| column);
        let size = listed.map_or(squares[columns].recip(), |column| squares[column]);
        let mut solution = solve(&system, sides.col_as_slice(b), size, team)?;
        (0..columns).filter(|&j| ridge[j] > 0.0).for_each(|j| solution[j] = 0.0);
        listed.inspect(|&column| solution[column] = -1.0);
        linalg::column_mut(sides.as_mut(), b).copy_from_slice(&solution);
    }
    Ok(Absorbed { directions: sides, rank, knows_intercept, squares })
}

fn solve(system: &LevelSystem, side: &[f64], size: f64, team: &Team) -> Result<Vec<f64>> {
    let (mut solution, mut gain) = (vec![0.0; side.len()], 0.0);
    for _ in 0..MOST_ROUNDS {
        team.checkpoint()?;
        let mut residual = side.to_vec();
        system.subtract_product(&solution, &mut residual);
        let correction = system.solve(&residual, ROUNDING * size);
        simd::add_scaled(&mut solution, 1.0, &correction);
        gain = simd::dot(&correction, &residual) / size.max(simd::dot(&solution, side));
        if gain.is_nan() || gain <= GOOD_ENOUGH {
            break;
        }
    }
    if gain > GOOD_ENOUGH {
        return Err(Error::Invalid(
            "the levels of the large categories are too weakly connected to be absorbed".into(),
        ));
    }
    Ok(solution)
}

/// Each listed column's products with the absorbed levels, and then perhaps the reference levels' part in the intercept.
/// Also each column's squares.
fn products(sums: &Crosstabs, terms: &Terms, columns: usize, with_intercept: bool) -> (Mat<f64>, Vec<f64>) {
    let (mut places, mut is_absorbed, layout) = (vec![None; columns], vec![false; columns], &sums.layout);
    terms.listed.iter().enumerate().for_each(|(b, &(column, _))| places[column] = Some(b));
    let mut sides = Mat::zeros(columns + 1, terms.listed.len() + usize::from(with_intercept));
    for category in &terms.absorbed {
        for &level in &category.levels {
            is_absorbed[level] = true;
            for (&number, &sum) in layout.numbers.iter().zip(sums.of_level(level)) {
                places[number].inspect(|&b| sides[(level, b)] = sum);
            }
        }
        if with_intercept {
            sides[(category.reference, terms.listed.len())] = 1.0;
        }
    }
    let is_large = |category: usize| is_absorbed[layout.categories[category].start];
    sums.for_each_pair(
        |a, b| is_large(a) != is_large(b),
        |j, l, sum| {
            let (level, other) = if is_absorbed[j] { (j, l) } else { (l, j) };
            places[other].inspect(|&b| sides[(level, b)] += sum);
        },
    );
    let mut squares = vec![0.0; columns + 1];
    layout.levels().for_each(|level| squares[level] = sums.mass_of(level));
    layout.numbers.iter().chain([&columns]).enumerate().for_each(|(a, &j)| squares[j] = entry(&sums.numbers, a, a));
    (sides, squares)
}

/// Two categories share one coefficient for each connected part of their graph. That is exact for two, and for more it
/// counts what each shares with the one earlier category that shares most, which can only widen the errors.
fn rank(sums: &Crosstabs, terms: &Terms, columns: usize) -> (usize, bool) {
    let (mut rank, mut is_connected) = (0, true);
    let is_own = |place: usize, level: usize| sums.layout.categories[place].contains(&level);
    for (number, own) in terms.absorbed.iter().enumerate() {
        let count = |levels: &[usize]| levels.iter().filter(|&&level| sums.mass_of(level) > 0.0).count();
        let mut added = count(&own.levels);
        for earlier in &terms.absorbed[..number] {
            let (mut parts, mut joins) = (Components::new(columns), 0);
            let is_either = |place| is_own(place, own.reference) || is_own(place, earlier.reference);
            sums.for_each_pair(
                |a, b| is_either(a) && is_either(b),
                |j, l, sum| joins += usize::from(sum > 0.0 && parts.join(j, l)),
            );
            added = added.min(joins.saturating_sub(count(&earlier.levels)));
            is_connected &= parts.root(own.reference) == parts.root(earlier.reference);
        }
        is_connected &= sums.mass_of(own.reference) > 0.0;
        rank += added;
    }
    (rank, is_connected)
}
