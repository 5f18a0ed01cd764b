//! Classes are separated if some direction of the coefficients takes no row towards another class, and some rows away from
//! one. The loss then falls along it for ever, and without a penalty there is no optimum.
//!
//! A fit's last Newton step shows when that is worth a look. Nothing is reported until the rows have borne out a direction.

use super::components::Components;
use super::{Spaces, entry, exact_curvature};
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Dataset;
use crate::linalg::{self, Mat};
use crate::pass::reading::{ClassRanges, Leads, Ties, class_pair};
use crate::problem::penalty::UNBOUNDED;
use crate::solve::{Ending, Fitted};

/// Near an optimum a Newton step moves no margin. Under separation it moves some by about 1, however long the fit has run.
const SUSPECT_MOVE: f64 = 0.1;
/// A mean loss this small may have lost its slopes to underflow, and its Newton step with them.
const VANISHED_LOSS: f64 = 1e-6;
/// A direction that moves typical margins further is scaled down to this, or its rounding would break ties.
const LONGEST_MOVE: f64 = 1e5;
/// A row with less of a lead is taken to lie on the boundary. A fit drives the separated ones much further.
const CLEAR_LEAD: f64 = 3.0;
/// A lead this little below zero is a tie, seen through rounding.
const TIED: f64 = -1e-7;
/// A direction of the tied rows' Gram matrix with a pivot under this leaves them tied, but for rounding.
const LEAST_PIVOT: f64 = 1e-12;
/// Each round ties the rows that the last direction took the wrong way.
const MOST_ROUNDS: usize = 10;
/// Past these, ties would cost more to find than the fit.
const MOST_COEFFICIENTS: usize = 2048;
const MOST_CLASSES: usize = 32;
/// A column is named if it moves the margins by this share of the most that any does.
const NAMED_SHARE: f64 = 0.1;

/// The columns that separate the classes, by their numbers in the user's `X`. Empty if none were found.
pub fn separating_columns(fitted: &Fitted) -> Result<Vec<usize>> {
    let Fitted { data, problem, solution } = fitted;
    let (penalty, classes) = (&problem.penalty, solution.theta.outputs().max(2));
    if !problem.loss.is_of_classes() {
        return Ok(vec![]);
    }
    // A fixed rate with no `tol` takes no look at the rows, and leaves no variances.
    let is_free = |j: usize| penalty.l1(j) == 0.0 && penalty.l2(j) == 0.0 && penalty.bounds(j) == UNBOUNDED;
    let free: Vec<usize> = (0..data.variance.len()).filter(|&j| data.variance[j] > 0.0 && is_free(j)).collect();
    if free.is_empty() {
        return Ok(vec![]);
    }
    let local = solution.carryover.local.as_ref();
    let step = local.map(|(hessian, point)| hessian.solve(&point.gradient));
    let is_moving = match step.filter(|step| data.reach(step) > SUSPECT_MOVE) {
        Some(step) => leads(data, step)?.iter().flatten().any(|lead| lead.abs() > SUSPECT_MOVE),
        None => false,
    };
    let is_suspect = is_moving || local.is_some_and(|(_, point)| point.value < VANISHED_LOSS);
    // That step takes one class at a time, so more than two can drift apart unseen by it.
    if !is_suspect && solution.ending == Ending::Converged && classes == 2 {
        return Ok(vec![]);
    }
    let search = Search::new(data, free, problem.fit_intercept, classes)?;
    let mut found = search.single_columns();
    if found.is_empty() {
        let (shape, epochs) = (&data.shape, solution.loss_curve.len());
        let (side, work_per_epoch) =
            (classes * (shape.columns + 1), cost::pass(shape.work, shape.blocks) * classes as f64);
        let is_cheap = cost::coupling_is_affordable(side, shape.rows, work_per_epoch, epochs);
        found = search.combination(data.origin.to_centred(&solution.theta), is_suspect || is_cheap)?;
    }
    Ok(found.into_iter().map(|j| data.declared_column(j)).collect())
}

fn leads(data: &Dataset, theta: Theta) -> Result<Vec<[f64; 2]>> {
    Ok(data.run(&Leads { origin: data.origin.clone(), theta })?.0)
}

struct Search<'a> {
    data: &'a Dataset<'a>,
    /// The columns whose coefficients nothing holds back.
    free: Vec<usize>,
    fit_intercept: bool,
    classes: usize,
    /// For each class, of each column.
    ranges: Vec<[f64; 2]>,
}

impl<'a> Search<'a> {
    fn new(data: &'a Dataset<'a>, free: Vec<usize>, fit_intercept: bool, classes: usize) -> Result<Self> {
        Ok(Self { data, free, fit_intercept, classes, ranges: data.run(&ClassRanges(classes))?.0 })
    }

    fn ranges_of(&self, column: usize) -> impl Iterator<Item = [f64; 2]> {
        self.ranges[column..].iter().step_by(self.data.shape.columns).copied()
    }

    /// How far a coefficient of 1 can move one margin beside another.
    fn extent(&self, column: usize) -> f64 {
        let start = if self.fit_intercept { [f64::INFINITY, f64::NEG_INFINITY] } else { [0.0; 2] };
        let [least, greatest] = self.ranges_of(column).fold(start, |all, own| [all[0].min(own[0]), all[1].max(own[1])]);
        greatest - least
    }

    /// Those with a value that some classes are never above, and the others never below.
    fn single_columns(&self) -> Vec<usize> {
        let mut sorted = vec![];
        let separates = |&column: &usize| {
            sorted.clear();
            sorted.extend(self.ranges_of(column));
            sorted.sort_unstable_by(|a, b| a.partial_cmp(b).expect("the fit has refused NaN"));
            let mut below = f64::NEG_INFINITY;
            self.extent(column) > 0.0
                && sorted.windows(2).any(|pair| {
                    below = below.max(pair[0][1]);
                    if self.fit_intercept { below <= pair[1][0] } else { below <= 0.0 && 0.0 <= pair[1][0] }
                })
        };
        self.free.iter().copied().filter(separates).collect()
    }

    /// A fit runs off along a separating direction, so that is the part of its `theta` which leaves the unclear rows tied.
    fn combination(&self, theta: Theta, is_worth_a_look: bool) -> Result<Vec<usize>> {
        let whole = self.direction(&self.coordinates(&theta));
        let (fitted, mut groups) = (leads(self.data, whole.clone())?, Components::new(self.classes));
        if separates(&fitted) {
            return Ok(self.named(&whole));
        }
        let pairs = (0..self.classes).flat_map(|k| (0..k).map(move |l| (k, l)));
        let joins = pairs.filter(|&(k, l)| fitted[class_pair(k, l)][0] < 0.0 && groups.join(k, l)).count();
        let is_worth_a_look = is_worth_a_look || joins + 1 < self.classes;
        let is_affordable =
            self.classes <= MOST_CLASSES && (self.classes - 1) * self.data.shape.columns <= MOST_COEFFICIENTS;
        let curvature = exact_curvature(self.data);
        let mut ties = Ties { origin: self.data.origin.clone(), tests: vec![(theta, CLEAR_LEAD)], curvature };
        for _ in (0..MOST_ROUNDS).filter(|_| is_worth_a_look && is_affordable) {
            let Some(direction) = self.keeping_ties(&ties)? else { break };
            let found = leads(self.data, direction.clone())?;
            if separates(&found) {
                return Ok(self.named(&direction));
            }
            if found.iter().all(|[least, _]| *least >= TIED) {
                break;
            }
            ties.tests.push((direction, TIED));
        }
        Ok(vec![])
    }

    /// For each class but the first, the free columns and any intercept: the class, the place and its extent.
    fn places(&self) -> Vec<(usize, usize, f64)> {
        let intercept = self.fit_intercept.then_some((self.data.shape.columns, 1.0));
        let own: Vec<(usize, f64)> = self.free.iter().map(|&j| (j, self.extent(j))).chain(intercept).collect();
        (1..self.classes).flat_map(|class| own.iter().map(move |&(j, extent)| (class, j, extent))).collect()
    }

    /// At each of the [`Self::places`], how far `theta` moves the class's margin beside the first's.
    fn coordinates(&self, theta: &Theta) -> Vec<f64> {
        let beside_first = |class, j| match theta.outputs() {
            1 => theta.padded(0)[j],
            _ => theta.padded(class)[j] - theta.padded(0)[j],
        };
        self.places().into_iter().map(|(class, j, extent)| beside_first(class, j) * extent).collect()
    }

    /// The coefficients that have these [`Self::coordinates`], or a share of them.
    fn direction(&self, coordinates: &[f64]) -> Theta {
        let outputs = if self.classes == 2 { 1 } else { self.classes };
        let mut theta = Theta::zeros(outputs, self.data.shape.columns);
        for ((class, j, extent), value) in self.places().into_iter().zip(coordinates) {
            theta.padded_mut(class % outputs)[j] = value / extent;
        }
        let typical = self.data.shape.sample.columns.iter().map(|column| (column.column, column.deviation));
        let moves = typical.flat_map(|(j, deviation)| (0..outputs).map(move |k| (k, j, deviation)));
        let longest = moves.map(|(k, j, deviation)| theta.coef(k)[j].abs() * deviation).fold(LONGEST_MOVE, f64::max);
        theta.scale(LONGEST_MOVE / longest);
        theta
    }

    /// The nearest direction to the fit's coefficients under which the tied rows have no lead, unless there is none.
    fn keeping_ties(&self, ties: &Ties) -> Result<Option<Theta>> {
        let (grams, places, team) = (self.data.run(ties)?.0, self.places(), self.data.team);
        let at = |a: usize, b: usize| {
            let ((k, i, first), (l, j, second)) = (places[a], places[b]);
            let with = |other: usize| entry(&grams[class_pair(k, other)], i, j) / (first * second);
            if k == l { (0..self.classes).filter(|&other| other != k).map(with).sum() } else { -with(l) }
        };
        let weak = Spaces::of(places.len(), at, LEAST_PIVOT, team)?.weak;
        if weak.ncols() == 0 {
            return Ok(None);
        }
        let work = weak.nrows() as f64 * (weak.ncols() as f64).powi(2);
        let null: Mat<f64> = team.uninterruptible(work, move || weak.qr().compute_thin_Q())?;
        let along = linalg::times(null.transpose(), &self.coordinates(&ties.tests[0].0));
        Ok(Some(self.direction(&linalg::times(null.as_ref(), &along))))
    }

    /// The columns that matter to a direction, the chief one first.
    fn named(&self, direction: &Theta) -> Vec<usize> {
        let size = |j: usize| (0..direction.outputs()).map(|k| direction.coef(k)[j].abs()).fold(0.0, f64::max);
        let mut moves: Vec<(usize, f64)> = self.free.iter().map(|&j| (j, size(j) * self.extent(j))).collect();
        moves.sort_by(|a, b| b.1.total_cmp(&a.1));
        moves.iter().take_while(|own| own.1 >= NAMED_SHARE * moves[0].1).map(|own| own.0).collect()
    }
}

/// Whether no lead is below a tie, and some are well above.
fn separates(leads: &[[f64; 2]]) -> bool {
    leads.iter().all(|[least, _]| *least >= TIED) && leads.iter().any(|[_, greatest]| *greatest >= SUSPECT_MOVE)
}
