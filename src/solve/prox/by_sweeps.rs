//! Proximal Newton steps on sparse rows in memory, with no matrix.
//!
//! Where the curvature varies, a model's matrix and factor serve for only one step. Sweeps over the columns' non-zeros come
//! near enough to the same minimum for less: coordinate descent finds which coefficients leave their kinks, and conjugate
//! gradients move those together. Columns that correlate too much for that are left to the exact model.

use super::columns::block_in_memory;
use crate::base::error::{Result, has_room};
use crate::base::parallel::Team;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::cost;
use crate::data::{Reading, Scratch, SparseRow};
use crate::dataset::{Dataset, Point};
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::pass::{Detail, for_each_tile};
use crate::problem::loss::{CurvatureKind, Terms};
use crate::problem::penalty::{Kinks, Stretch};

/// A step may leave this share of its model's gain: much while the model is poor, and less as Newton's method closes in.
const ROUGHEST: f64 = 0.03;
const FINEST: f64 = 1e-6;
/// Conjugate gradients know no kinks. They wait until a sweep takes no more than this share of the coefficients to or from one,
/// and end once they have taken as many past one, or after so many iterations.
const FEW: f64 = 0.03;
const MOST_ITERATIONS: usize = 30;
/// How often their move is shortened, if stopping at kinks has bent it uphill.
const MOST_SHORTENINGS: usize = 3;

/// The rows that have weight, column by column and about the dataset's origin.
pub struct SparseColumns {
    starts: Vec<usize>,
    rows: Vec<u32>,
    values: Vec<f64>,
}

impl SparseColumns {
    pub fn suit(objective: &Objective, hessian: &Hessian) -> bool {
        let (shape, loss) = (&objective.data.shape, objective.problem.loss.describe());
        (loss.outputs, loss.curvature, hessian.detail()) == (1, CurvatureKind::Exact, Detail::Diagonal)
            && block_in_memory(objective.data).is_some_and(|block| block.x.is_sparse() && block.x.coded().is_none())
            && u32::try_from(shape.rows).is_ok()
    }

    /// `None` if there is no room for the copy.
    pub fn new(data: &Dataset) -> Result<Option<Self>> {
        if !has_room(3.0 * data.shape.entries as f64) {
            return Ok(None);
        }
        let mut starts = vec![0; data.shape.columns + 2];
        for_each_cell(data, |_, j, _| starts[j + 2] += 1)?;
        (1..starts.len()).for_each(|j| starts[j] += starts[j - 1]);
        let entries = starts.pop().unwrap_or(0);
        let (mut rows, mut values) = (vec![0; entries], vec![0.0; entries]);
        for_each_cell(data, |row, j, value| {
            let place = &mut starts[j + 1];
            (rows[*place], values[*place]) = (row as u32, value);
            *place += 1;
        })?;
        Ok(Some(Self { starts, rows, values }))
    }

    fn column(&self, j: usize) -> SparseRow<'_> {
        let span = self.starts[j]..self.starts[j + 1];
        SparseRow { indices: &self.rows[span.clone()], values: &self.values[span] }
    }

    pub fn entries(&self, columns: &[usize]) -> usize {
        columns.iter().map(|&j| self.column(j).values.len()).sum()
    }

    /// Each row's curvature at `theta`, times its share of the weight.
    fn curvatures(&self, objective: &Objective, theta: &Theta) -> Vec<f64> {
        let block = block_in_memory(objective.data).expect("the rows are those of `new`");
        let (mut margins, mut terms) = (vec![theta.intercept(0); block.y.len()], Terms::default());
        for (j, &w) in theta.coef(0).iter().enumerate().filter(|(_, w)| **w != 0.0) {
            self.column(j).add_to(&mut margins, w);
        }
        objective.problem.loss.at_rows(block.y, &margins, &mut terms);
        let weighted = |(row, curvature): (usize, &f64)| match block.weight(row) {
            0.0 => 0.0,
            weight => curvature * (weight / objective.data.shape.weight),
        };
        terms.curvatures.iter().enumerate().map(weighted).collect()
    }

    /// Near the minimum of the model over some `columns` and the intercept. Also returns whether it came near enough.
    pub fn step(&self, objective: &Objective, point: &Point, columns: &[usize]) -> Result<(Theta, bool)> {
        let (problem, curvatures) = (&objective.problem, self.curvatures(objective, &point.theta));
        let mass = curvatures.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let (roots, of_intercept) = (Vec::from_iter(curvatures.iter().map(|h| h.sqrt())), point.gradient.intercept(0));
        let mut weighted = Vec::with_capacity(self.entries(columns));
        columns.iter().for_each(|&j| weighted.extend(self.column(j).entries().map(|(row, x)| x * roots[row])));
        let (mut rest, mut axes) = (&weighted[..], vec![]);
        for &j in columns {
            let (indices, l2) = (self.column(j).indices, problem.penalty.l2(j));
            let cells = SparseRow { indices, values: rest.split_off(..indices.len()).expect("each has its values") };
            let mean = if problem.fit_intercept { cells.dot(&roots) / mass } else { 0.0 };
            let curvature = simd::dot(cells.values, cells.values) - mass * mean * mean + l2;
            let (start, gradient) = (point.theta.coef(0)[j], point.gradient.coef(0)[j] - mean * of_intercept);
            let kinks = problem.penalty.kinks(j);
            if curvature > 0.0 && curvature.is_normal() {
                axes.push(Axis { column: j, cells, mean, curvature, l2, kinks, start, gradient });
            }
        }
        let values = axes.iter().map(|axis| axis.start).collect();
        let mut model = Model { axes, mass, values, image: Image::zero(roots.len()), sweeps: 0 };
        let is_near = model.minimise(point.value, objective.data.team)?;
        let mut to = point.theta.clone();
        model.axes.iter().zip(&model.values).for_each(|(axis, &value)| to.coef_mut(0)[axis.column] = value);
        *to.intercept_mut(0) -= of_intercept / mass + model.image.mean;
        Ok((to, is_near))
    }
}

fn for_each_cell(data: &Dataset, mut visit: impl FnMut(usize, usize, f64)) -> Result<()> {
    let whole = block_in_memory(data).expect("the rows suit");
    whole.with_columns(data.selection.as_ref(), |block| {
        let (x, reading) = (block.x, Reading::distinct(&data.origin.centre));
        for_each_tile(
            x,
            0..x.rows(),
            reading,
            x.rows_holding(1 << 12),
            &mut Scratch::default(),
            data.team,
            |run, tile| {
                for (in_tile, row) in run.enumerate().filter(|&(_, row)| block.weight(row) > 0.0) {
                    tile.for_each_entry(in_tile, |j, value| visit(row, j, value));
                }
                Ok(())
            },
        )
    })
}

/// One coefficient of a model. The intercept follows it, which centres its column without filling it.
struct Axis<'a> {
    column: usize,
    /// Each times the root of its row's curvature.
    cells: SparseRow<'a>,
    mean: f64,
    curvature: f64,
    l2: f64,
    kinks: Kinks,
    start: f64,
    gradient: f64,
}

/// What a move of the coefficients does to the margins, each times the root of its curvature, and to their mean.
#[derive(Clone)]
struct Image {
    margins: Vec<f64>,
    mean: f64,
}

impl Image {
    fn zero(rows: usize) -> Self {
        Self { margins: vec![0.0; rows], mean: 0.0 }
    }

    fn add(&mut self, axis: &Axis, change: f64) {
        if change != 0.0 {
            axis.cells.add_to(&mut self.margins, change);
            self.mean += change * axis.mean;
        }
    }
}

struct Model<'a> {
    axes: Vec<Axis<'a>>,
    mass: f64,
    values: Vec<f64>,
    /// Of the move from the start to `values`.
    image: Image,
    sweeps: usize,
}

impl Model<'_> {
    /// How much a move with this `image` raises the slope along an `axis`, whose own part in it is `change`.
    fn rise(&self, axis: &Axis, image: &Image, change: f64) -> f64 {
        axis.cells.dot(&image.margins) - self.mass * axis.mean * image.mean + axis.l2 * change
    }

    fn slope(&self, a: usize) -> f64 {
        let axis = &self.axes[a];
        axis.gradient + self.rise(axis, &self.image, self.values[a] - axis.start)
    }

    /// The model's value, less that at the start.
    fn value(&self, values: &[f64], image: &Image) -> f64 {
        let own = |(axis, value): (&Axis, &f64)| {
            let change = value - axis.start;
            change * (axis.gradient + 0.5 * axis.l2 * change) + axis.kinks.l1 * (value.abs() - axis.start.abs())
        };
        self.axes.iter().zip(values).map(own).sum::<f64>()
            + 0.5 * (simd::dot(&image.margins, &image.margins) - self.mass * image.mean * image.mean)
    }

    /// Returns whether it came near enough within its budget, for an objective of this `size`.
    fn minimise(&mut self, size: f64, team: &Team) -> Result<bool> {
        let gain_of = |axis: &Axis| {
            let rate = axis.curvature.recip();
            0.5 * axis.curvature * (axis.kinks.prox(axis.start - rate * axis.gradient, rate) - axis.start).powi(2)
        };
        let first: f64 = self.axes.iter().map(gain_of).sum();
        let rounding: f64 = self.axes.iter().map(|axis| axis.curvature * (f64::EPSILON * axis.start).powi(2)).sum();
        let enough = (first * (first / size).sqrt().clamp(FINEST, ROUGHEST)).max(rounding);
        while self.sweeps < cost::MOST_SWEEPS {
            team.checkpoint()?;
            let (gain, switched) = self.sweep();
            if gain <= enough {
                return Ok(true);
            }
            if switched as f64 <= FEW * self.axes.len() as f64 {
                self.move_together(0.5 * enough, team)?;
            }
        }
        Ok(false)
    }

    /// One round of coordinate descent. Returns about what it gained, and how many coefficients met or left a kink.
    fn sweep(&mut self) -> (f64, usize) {
        let (mut gain, mut switched) = (0.0, 0);
        self.sweeps += 1;
        for a in 0..self.axes.len() {
            let (axis, old) = (&self.axes[a], self.values[a]);
            let new = axis.kinks.prox(old - self.slope(a) / axis.curvature, axis.curvature.recip());
            self.image.add(axis, new - old);
            self.values[a] = new;
            gain += 0.5 * axis.curvature * (new - old).powi(2);
            switched += usize::from(axis.kinks.is_at(old) != axis.kinks.is_at(new));
        }
        (gain, switched)
    }

    /// Conjugate gradients on the coefficients that no kink holds, until they have only `enough` left to gain.
    fn move_together(&mut self, enough: f64, team: &Team) -> Result<()> {
        let free: Vec<usize> = (0..self.axes.len()).filter(|&a| !self.axes[a].kinks.is_at(self.values[a])).collect();
        let stretches = Vec::from_iter(free.iter().map(|&a| self.axes[a].kinks.stretch(self.values[a], 0.0)));
        let mut slopes = Vec::from_iter(free.iter().zip(&stretches).map(|(&a, stretch)| self.slope(a) + stretch.slope));
        let (mut direction, mut step, mut last) = (vec![0.0; free.len()], vec![0.0; free.len()], f64::INFINITY);
        let mut of_step = Image::zero(self.image.margins.len());
        for _ in 0..MOST_ITERATIONS {
            let scaled = Vec::from_iter(free.iter().zip(&slopes).map(|(&a, slope)| slope / self.axes[a].curvature));
            let left = simd::dot(&scaled, &slopes);
            if 0.5 * left <= enough {
                break;
            }
            team.checkpoint()?;
            self.sweeps += 1;
            direction.iter_mut().zip(&scaled).for_each(|(part, scaled)| *part = *part * (left / last) - scaled);
            let mut image = Image::zero(of_step.margins.len());
            free.iter().zip(&direction).for_each(|(&a, &part)| image.add(&self.axes[a], part));
            let rises =
                Vec::from_iter(free.iter().zip(&direction).map(|(&a, &part)| self.rise(&self.axes[a], &image, part)));
            let length = left / simd::dot(&rises, &direction);
            if !(length > 0.0 && length.is_finite()) {
                break;
            }
            simd::add_scaled(&mut step, length, &direction);
            simd::add_scaled(&mut slopes, length, &rises);
            simd::add_scaled(&mut of_step.margins, length, &image.margins);
            (of_step.mean, last) = (of_step.mean + length * image.mean, left);
            let is_past =
                |i: &usize| stretches[*i].clamp(self.values[free[*i]] + step[*i]) != self.values[free[*i]] + step[*i];
            if (0..free.len()).filter(is_past).count() as f64 > FEW * free.len() as f64 {
                break;
            }
        }
        self.follow(&free, &stretches, &step, &of_step);
        Ok(())
    }

    /// Takes a `step` of the `free` coefficients, each as far as the end of its stretch, or a shorter one that leads down.
    fn follow(&mut self, free: &[usize], stretches: &[Stretch], step: &[f64], of_step: &Image) {
        let before = self.value(&self.values, &self.image);
        for length in (0..=MOST_SHORTENINGS).map(|times| 0.5f64.powi(times as i32)) {
            let (mut values, mut image) = (self.values.clone(), self.image.clone());
            simd::add_scaled(&mut image.margins, length, &of_step.margins);
            image.mean += length * of_step.mean;
            for ((&a, stretch), part) in free.iter().zip(stretches).zip(step) {
                let unbent = values[a] + length * part;
                values[a] = stretch.clamp(unbent);
                image.add(&self.axes[a], values[a] - unbent);
            }
            if self.value(&values, &image) < before {
                (self.values, self.image) = (values, image);
                break;
            }
        }
    }
}
