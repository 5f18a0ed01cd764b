//! The exact minimum of a parabola with kinks, by a primal active-set method:
//!
//! ```text
//! minimise  g . (v - w) + (v - w)' H (v - w) / 2 + sum_a l1_a |v_a|,   lower_a <= v_a <= upper_a
//! ```
//!
//! Some values are *free*, and kinks hold the others. Each round frees those most eager to move, and takes Newton steps on
//! the free ones until none runs into a kink. Their block of `H` stays factorised from one problem to the next.

use super::factor::Factor;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::linalg::{self, Mat, MatRef};
use crate::problem::penalty::{Kinks, Stretch};

/// As a share of the terms of a slope's sum. A slope must be so many times that to be sure.
const SLOPE_ROUNDING: f64 = 0.25 * f64::EPSILON;
const CLEAR_OF_ROUNDING: f64 = 16.0;
/// The error in a scaled entry of `H`: as a rule, and where its columns were not centred. It can make a flat direction
/// curve downwards, and without L1 nothing may end a move along that.
const USUAL_ERROR: f64 = 5e-14;
const LARGEST_ERROR: f64 = 1e-12;
/// A move of so many times the problem's size must gain more than that error would: one without L1, and any.
const FAR: f64 = 1e3;
const TOO_FAR: f64 = 1e8;
/// A line whose slope is down to this share of the first has few digits of it left, and a new direction is due.
const LEVEL: f64 = 1e-8;
/// The fewest values that a round tries to free.
const FEWEST_ENTRANTS: usize = 4;
/// Rounds in a row that may gain nothing, before only rounding is taken to be left.
const PATIENCE: usize = 3;

pub struct ActiveSet {
    /// `H` is its top left corner, in both triangles.
    storage: Mat<f64>,
    /// The diagonal without the ridge.
    variances: Vec<f64>,
    factor: Factor,
    /// How many values the next round may free: twice as many as stayed free in the last.
    entrants: usize,
}

pub struct Problem<'a> {
    /// `w`, within its bounds, and `g`.
    pub start: &'a [f64],
    pub gradient: &'a [f64],
    pub kinks: &'a [Kinks],
    /// About the size of the terms that were summed into `g`, for a column of unit length.
    pub terms: f64,
}

pub struct Minimum {
    pub values: Vec<f64>,
    /// False if the objective goes on falling along a combination of columns too faint for `H` to hold.
    pub is_resolved: bool,
}

impl ActiveSet {
    /// From the lower triangle of `H`. A value whose diagonal is zero never moves.
    pub fn new(mut matrix: Mat<f64>) -> Self {
        linalg::mirror(&mut matrix);
        let variances = (0..matrix.nrows()).map(|a| matrix[(a, a)]).collect();
        Self { storage: matrix, variances, factor: Factor::empty(), entrants: 4 * FEWEST_ENTRANTS }
    }

    pub fn matrix(&self) -> MatRef<'_, f64> {
        self.storage.submatrix(0, 0, self.variances.len(), self.variances.len())
    }

    pub fn variances(&self) -> &[f64] {
        &self.variances
    }

    /// Of the values that were free at the last minimum.
    pub fn factor(&self) -> &Factor {
        &self.factor
    }

    /// Makes the diagonal of `H` that which it was given, plus `l2`.
    pub fn set_ridge(&mut self, l2: impl Fn(usize) -> f64) {
        let is_stale = |&a: &usize| self.storage[(a, a)] != self.variances[a] + l2(a);
        if self.factor.members().iter().any(is_stale) {
            self.factor.remove_all();
        }
        for (a, &variance) in self.variances.iter().enumerate() {
            self.storage[(a, a)] = if variance > 0.0 { variance + l2(a) } else { 0.0 };
        }
    }

    /// Adds values, given their whole `columns` of the larger `H`.
    pub fn grow(&mut self, columns: MatRef<f64>) {
        let (size, larger) = (self.variances.len(), columns.nrows());
        if larger > self.storage.nrows() {
            self.storage = super::factor::with_room(self.matrix(), larger);
        }
        self.storage.submatrix_mut(0, size, larger, larger - size).copy_from(columns);
        self.storage.submatrix_mut(size, 0, larger - size, size).copy_from(columns.subrows(0, size).transpose());
        self.variances.extend((size..larger).map(|a| self.storage[(a, a)]));
    }

    /// Keeps only the values at these places, which rise.
    pub fn shrink(&mut self, kept: &[usize]) {
        let mut places = vec![usize::MAX; self.variances.len()];
        kept.iter().enumerate().for_each(|(place, &a)| places[a] = place);
        self.factor.retain(|a| places[a] != usize::MAX);
        self.factor.renumber(&places);
        let mut column = vec![];
        for (place, &b) in kept.iter().enumerate() {
            let whole = self.storage.col_as_slice(b);
            column.clear();
            column.extend(kept.iter().map(|&a| whole[a]));
            self.storage.col_as_slice_mut(place)[..kept.len()].copy_from_slice(&column);
        }
        self.variances = kept.iter().map(|&a| self.variances[a]).collect();
    }

    /// `sum += H vector`, at the cost of the vector's non-zeros.
    pub fn add_product(&self, sum: &mut [f64], vector: impl Iterator<Item = f64>) {
        dispatch!(cpu => for (a, value) in vector.enumerate() {
            if value != 0.0 {
                simd::add_scaled_on(cpu, sum, value, linalg::column(self.matrix(), a));
            }
        });
    }

    pub fn minimise(&mut self, problem: &Problem, team: &Team) -> Result<Minimum> {
        let size = self.variances.len();
        self.factor.retain(|a| !problem.kinks[a].is_at(problem.start[a]));
        let mut search = Search {
            lengths: (0..size).map(|a| self.storage[(a, a)].max(0.0).sqrt()).collect(),
            set: self,
            problem,
            values: problem.start.to_vec(),
            slopes: problem.gradient.to_vec(),
            is_set_aside: vec![false; size],
            is_resolved: true,
        };
        let loose = (0..size).filter(|&a| !problem.kinks[a].is_at(problem.start[a]));
        search.free(&search.outsiders(loose), team)?;
        let extent = search.norm(problem.start.iter().copied()) + problem.terms;
        let (mut idle_rounds, mut gain) = (0, search.descend(team)?);
        // Every round gains, so no set of free values comes twice. This limit is for rounding that pretends to.
        for _ in 0..100 + 20 * size {
            idle_rounds = if gain > search.rounding().powi(2) { 0 } else { idle_rounds + 1 };
            if idle_rounds > PATIENCE {
                break;
            }
            let before = search.values.clone();
            let Some(gained) = search.round(team)? else { break };
            let distance = search.distance(&search.values);
            let unchecked =
                (0..size).map(|a| if problem.kinks[a].l1 > 0.0 { 0.0 } else { search.values[a] - problem.start[a] });
            let is_far = distance > TOO_FAR * extent || search.norm(unchecked) > FAR * extent;
            if is_far && gained < LARGEST_ERROR * (distance.powi(2) - search.distance(&before).powi(2)) {
                self.factor.remove_all();
                return Ok(Minimum { values: before, is_resolved: false });
            }
            gain = gained;
        }
        Ok(Minimum { values: search.values, is_resolved: search.is_resolved })
    }
}

struct Search<'a> {
    set: &'a mut ActiveSet,
    problem: &'a Problem<'a>,
    /// The roots of the diagonal.
    lengths: Vec<f64>,
    values: Vec<f64>,
    /// Of the smooth part, at `values`.
    slopes: Vec<f64>,
    /// Combinations of the free values, along which nothing can be gained while those stay free.
    is_set_aside: Vec<bool>,
    is_resolved: bool,
}

impl Search<'_> {
    /// The length of some values, each in the units of its column.
    fn norm(&self, values: impl Iterator<Item = f64>) -> f64 {
        values.zip(&self.lengths).map(|(value, length)| (value * length).powi(2)).sum::<f64>().sqrt()
    }

    /// How far `values` are from the start.
    fn distance(&self, values: &[f64]) -> f64 {
        self.norm(values.iter().zip(self.problem.start).map(|(value, start)| value - start))
    }

    /// In the slope of a column of unit length.
    fn rounding(&self) -> f64 {
        SLOPE_ROUNDING * (self.norm(self.values.iter().copied()) + self.problem.terms)
    }

    fn stretch(&self, a: usize) -> Stretch {
        self.problem.kinks[a].stretch(self.values[a], self.slopes[a])
    }

    fn eagerness(&self, a: usize) -> f64 {
        self.problem.kinks[a].eagerness(self.values[a], self.slopes[a]) / self.lengths[a]
    }

    /// Those among the `candidates` that could be freed.
    fn outsiders(&self, candidates: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut is_barred = self.is_set_aside.clone();
        self.set.factor.members().iter().for_each(|&a| is_barred[a] = true);
        candidates.filter(|&a| !is_barred[a] && self.lengths[a] > 0.0).collect()
    }

    fn free(&mut self, entrants: &[usize], team: &Team) -> Result<()> {
        self.set.factor.extend(self.set.storage.as_ref(), entrants, team)
    }

    /// Frees some values and descends. Returns the gain, or `None` at the minimum.
    fn round(&mut self, team: &Team) -> Result<Option<f64>> {
        let (rounding, already_free) = (self.rounding(), self.set.factor.members().len());
        let outsiders = self.outsiders(0..self.values.len()).into_iter();
        let mut ranked: Vec<(f64, usize)> =
            outsiders.map(|a| (self.eagerness(a), a)).filter(|entrant| entrant.0 > rounding).collect();
        ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        let eager: Vec<usize> = ranked.into_iter().map(|(_, a)| a).collect();
        let entrants = &eager[..eager.len().min(self.set.entrants)];
        self.free(entrants, team)?;
        if self.set.factor.members().len() == already_free && !eager.iter().any(|&a| self.free_dependent(a)) {
            let is_rough = |&a: &usize| self.eagerness(a) > CLEAR_OF_ROUNDING * rounding;
            return self.set.factor.members().iter().any(is_rough).then(|| self.descend(team)).transpose();
        }
        let gain = self.descend(team)?;
        let stayed = self.set.factor.members().iter().rev().take_while(|a| entrants.contains(a)).count();
        if stayed < entrants.len() || entrants.len() == self.set.entrants {
            self.set.entrants = (2 * stayed).max(FEWEST_ENTRANTS);
        }
        Ok(Some(gain))
    }

    /// Frees a value whose column may be a combination of the free ones, if moving along that combination gains.
    /// Where `H` is flat along it, a kink must end the move: that is a pivot of the simplex method.
    fn free_dependent(&mut self, entrant: usize) -> bool {
        let regression = self.set.factor.regress(self.set.matrix(), entrant);
        let slope_of = |a: usize| self.slopes[a] + self.stretch(a).slope;
        let parts = || self.set.factor.members().iter().copied().zip(regression.weights.iter().map(|weight| -weight));
        let slope = slope_of(entrant) + parts().map(|(a, part)| part * slope_of(a)).sum::<f64>();
        // The start's own rounding moves all slopes in step, so it cancels where the columns do.
        let error = if self.problem.kinks[entrant].l1 > 0.0 { CLEAR_OF_ROUNDING * SLOPE_ROUNDING } else { USUAL_ERROR };
        let doubt = CLEAR_OF_ROUNDING * SLOPE_ROUNDING * self.problem.terms + error * self.distance(&self.values);
        let is_real = slope * slope_of(entrant).signum() > doubt * regression.squares.sqrt();
        let meets_kink = |(a, part): (usize, f64)| {
            let step = -part * slope / regression.curvature();
            step.abs() > (self.stretch(a).end(step) - self.values[a]).abs()
        };
        if is_real && (regression.is_resolved() || parts().chain([(entrant, 1.0)]).any(meets_kink)) {
            self.set.factor.push(entrant, &regression);
            return true;
        }
        self.is_set_aside[entrant] = true;
        self.is_resolved &= !is_real;
        false
    }

    /// Goes to the minimum over the free values, leaving at their kinks those that meet one. Returns the gain.
    fn descend(&mut self, team: &Team) -> Result<f64> {
        let (before, moved) = (self.values.clone(), self.set.factor.members().to_vec());
        let stretches: Vec<Stretch> = moved.iter().map(|&a| self.stretch(a)).collect();
        let slope_of = |slopes: &[f64], i: usize| slopes[moved[i]] + stretches[i].slope;
        let first_slopes: Vec<f64> = (0..moved.len()).map(|i| slope_of(&self.slopes, i)).collect();
        let mut face = Face { stretches: stretches.clone(), slopes: first_slopes.clone() };
        while self.newton_step(&mut face) {
            team.checkpoint()?;
        }
        if self.set.factor.members().len() < moved.len() {
            self.is_set_aside.fill(false);
            self.is_resolved = true;
        }
        self.set.add_product(&mut self.slopes, self.values.iter().zip(&before).map(|(value, before)| value - before));
        let gain_of = |(i, &a): (usize, &usize)| {
            0.5 * (first_slopes[i] + slope_of(&self.slopes, i)) * (before[a] - self.values[a])
        };
        Ok(moved.iter().enumerate().map(gain_of).sum())
    }

    /// Follows Newton's direction, bent at each kink on the way, while that leads down. Returns whether it met any.
    fn newton_step(&mut self, face: &mut Face) -> bool {
        let (matrix, free) = (self.set.matrix(), self.set.factor.members());
        let mut direction: Vec<f64> = face.slopes.iter().map(|slope| -slope).collect();
        self.set.factor.solve(&mut direction);
        let length_to_kink = |i: usize| (face.stretches[i].end(direction[i]) - self.values[free[i]]) / direction[i];
        let mut stops: Vec<(f64, usize)> =
            (0..free.len()).filter(|&i| direction[i] != 0.0).map(|i| (length_to_kink(i), i)).collect();
        stops.retain(|stop| stop.0 <= 1.0);
        stops.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));

        // The objective's slope and curvature along the bent line. Before the first bend, `H direction = -slopes`.
        let mut slope = simd::dot(&face.slopes, &direction);
        let (mut curvature, mut length, mut met) = (-slope, stops.first().map_or(1.0, |stop| stop.0), 0);
        let level = LEVEL * slope;
        slope += length * curvature;
        while let Some(&(_, i)) = stops.get(met) {
            let column = linalg::column(matrix, free[i]);
            let (mut own_slope, mut own_rise) = ((1.0 - length) * face.slopes[i], -face.slopes[i]);
            for &(since, l) in &stops[..met] {
                own_slope -= (length - since) * direction[l] * column[free[l]];
                own_rise -= direction[l] * column[free[l]];
            }
            slope -= direction[i] * own_slope;
            curvature += direction[i] * (direction[i] * column[free[i]] - 2.0 * own_rise);
            met += 1;
            let next = stops.get(met).map_or(1.0, |stop| stop.0);
            if next > length && (slope >= level || slope + (next - length) * curvature >= 0.0) {
                length -= if slope < level { slope / curvature } else { 0.0 };
                break;
            }
            (slope, length) = (slope + (next - length) * curvature, next);
        }

        for (i, &a) in free.iter().enumerate() {
            self.values[a] = face.stretches[i].clamp(self.values[a] + length * direction[i]);
            face.slopes[i] *= 1.0 - length;
        }
        for &(since, i) in &stops[..met] {
            self.values[free[i]] = face.stretches[i].end(direction[i]);
            let (column, untaken) = (linalg::column(matrix, free[i]), (length - since) * direction[i]);
            face.slopes.iter_mut().zip(free).for_each(|(slope, &a)| *slope -= untaken * column[a]);
        }
        let mut held: Vec<usize> = stops[..met].iter().map(|stop| stop.1).collect();
        held.sort_unstable();
        self.set.factor.remove(&held);
        for &i in held.iter().rev() {
            face.stretches.remove(i);
            face.slopes.remove(i);
        }
        met > 0
    }
}

/// The free values' stretches, and their slopes with L1, in the factor's order.
struct Face {
    stretches: Vec<Stretch>,
    slopes: Vec<f64>,
}
