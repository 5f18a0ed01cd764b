//! The sums behind standard errors. With `w` a row's weight, `g` and `h` the slope and curvature of its loss and `a` its
//! coordinates, they are the information `sum w h a a'`, the gradient `sum w g a`, and the spread of the scores `g a`.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Family;
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, dispatch};
use crate::base::theta::Theta;
use crate::cost;
use crate::data::{Block, Matrix, Pick, Reading, Tile};
use crate::linalg::gram::{Gram, Precision, SLAB_ROWS, Triangle};
use crate::linalg::{MatMut, MatRef};
use crate::pass::collector::Collector;
use crate::pass::{Additive, Crosstabs, Curvature, Linearised, Pass, Shard, Sharding, TILE_VALUES, Trial};

/// Near an optimum a Newton step moves no margin. Where there is none, it moves those that run away by 1 or more.
const RUNAWAY_MOVE: f64 = 0.5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Likelihood {
    pub trial: Trial,
    pub family: Family,
    /// Whether `h` is the curvature at the row's own target, and not the expected one.
    pub is_observed: bool,
    /// A row whose margin runs away under any of these Newton steps tells nothing of the coefficients, and is left out.
    pub steps: Vec<Theta>,
}

/// Whose scores are independent.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Scores {
    /// They are not wanted.
    None,
    ByRow,
    /// The rows are in so many [groups](Block::groups).
    ByGroup(usize),
}

/// A row's coordinates.
#[derive(Serialize, Deserialize)]
pub enum Along {
    /// `(x - centre, 1)`, summed in this way.
    Columns(Curvature),
    /// Its margins under each direction, which keep the digits that a matrix of the columns loses.
    Directions(Directions),
}

#[derive(Serialize, Deserialize)]
pub struct Directions {
    count: usize,
    /// For each column, and last for the intercept, its part in every direction, padded.
    values: Vec<f64>,
}

impl Directions {
    /// One from each column of `matrix`.
    pub fn new(matrix: MatRef<f64>) -> Self {
        let (count, width) = (matrix.ncols(), simd::padded(matrix.ncols().max(1)));
        let mut values = vec![0.0; matrix.nrows() * width];
        MatMut::from_column_major_slice_with_stride_mut(&mut values, count, matrix.nrows(), width)
            .copy_from(matrix.transpose());
        Self { count, values }
    }

    pub fn width(&self) -> usize {
        simd::padded(self.count.max(1))
    }

    /// Fills `out` with each row's margins, padded.
    pub fn project(&self, tile: Tile, out: &mut [f64], scratch: &mut Vec<f64>) {
        let (width, columns) = (self.width(), tile.columns());
        let (coef, intercepts) = self.values.split_at(columns * width);
        simd::fill_rows(out, intercepts);
        let out = MatMut::from_column_major_slice_mut(out, width, tile.rows());
        tile.project(MatRef::from_column_major_slice(coef, width, columns), false, out, scratch);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Information {
    pub likelihood: Likelihood,
    pub along: Along,
    pub scores: Scores,
}

#[derive(Serialize, Deserialize)]
pub struct Sums {
    pub loss: f64,
    /// The weighted sum of `g^2` over the expected curvature.
    pub pearson: f64,
    pub runaways: usize,
    pub gradient: Vec<f64>,
    /// Empty if the `crosstabs` stand in for it.
    pub information: Triangle,
    pub crosstabs: Option<Crosstabs>,
    /// For [`Scores::ByRow`], the sum of `w g^2 a a'`.
    pub by_row: Triangle,
    /// For [`Scores::ByGroup`], each group's sum of `w g a`, padded, and of `w`.
    pub by_group: Vec<f64>,
    pub group_weights: Vec<f64>,
}

impl Additive for Sums {
    fn add(&mut self, other: Self) {
        self.loss += other.loss;
        self.pearson += other.pearson;
        self.runaways += other.runaways;
        simd::add_scaled(&mut self.gradient, 1.0, &other.gradient);
        self.information.add(&other.information);
        other.crosstabs.into_iter().for_each(|sums| sums.add_to(&mut self.crosstabs));
        self.by_row.add(&other.by_row);
        simd::add_scaled(&mut self.by_group, 1.0, &other.by_group);
        simd::add_scaled(&mut self.group_weights, 1.0, &other.group_weights);
    }
}

impl Pass for Information {
    type Sums = Sums;
    const TAG: u8 = 70;

    fn sharding(&self, x: &Matrix) -> Sharding {
        let (size, matrices) = (self.size(x), self.matrices());
        match &self.along {
            Along::Columns(curvature) if self.groups() == 0 => {
                curvature.sharding(x, 2.0 * x.work(), &Theta::zeros(matrices, x.columns()))
            }
            _ => {
                let work = 3.0 * x.work() + (matrices * x.rows()) as f64 * cost::gram_row(size);
                Sharding::contiguous(x, work, (size + 1) * (matrices * size / 2 + SLAB_ROWS + self.groups()))
            }
        }
    }

    fn sum(&self, shard: &Shard) -> Result<Sums> {
        let (size, groups) = (self.size(shard.block.x), self.groups());
        let is_in_a_group =
            |rows| shard.block.groups.and_then(|all| all.get(rows)).is_some_and(|own| are_below(own, groups));
        if groups > 0 && !shard.runs().all(is_in_a_group) {
            return Err(Error::Invalid("groups does not have one value for each row".into()));
        }
        let mut sums = Sums {
            loss: 0.0,
            pearson: 0.0,
            runaways: 0,
            gradient: vec![0.0; simd::padded(size.max(1))],
            information: Triangle::zeros(0),
            crosstabs: None,
            by_row: Triangle::zeros(0),
            by_group: vec![0.0; groups * simd::padded(size.max(1))],
            group_weights: vec![0.0; groups],
        };
        match &self.along {
            Along::Columns(curvature) => self.sum_columns(shard, curvature, &mut sums)?,
            Along::Directions(directions) => self.sum_directions(shard, directions, &mut sums)?,
        }
        Ok(sums)
    }
}

fn are_below(groups: &[u32], count: usize) -> bool {
    groups.iter().max().is_none_or(|&last| (last as usize) < count)
}

impl Information {
    fn size(&self, x: &Matrix) -> usize {
        if let Along::Directions(directions) = &self.along { directions.count } else { x.columns() + 1 }
    }

    fn matrices(&self) -> usize {
        1 + usize::from(self.scores == Scores::ByRow)
    }

    fn groups(&self) -> usize {
        if let Scores::ByGroup(count) = self.scores { count } else { 0 }
    }

    fn groups_of<'b>(&self, block: &'b Block, rows: Range<usize>) -> &'b [u32] {
        block.groups.filter(|_| self.groups() > 0).map_or(&[], |groups| &groups[rows])
    }

    fn sum_columns(&self, shard: &Shard, curvature: &Curvature, sums: &mut Sums) -> Result<()> {
        let (block, trial, width) = (shard.block, &self.likelihood.trial, sums.gradient.len());
        let mut collector = Collector::new(curvature, shard, self.matrices(), false);
        let (mut rows_seen, mut gradient) = (Weighed::default(), Theta::zeros(1, block.x.columns()));
        shard.for_each_tile(Reading::distinct(&trial.origin.centre), block.x.rows_holding(TILE_VALUES), |rows, tile| {
            self.weigh(block, rows.clone(), tile, &mut rows_seen, sums)?;
            let (slopes, groups) = (&rows_seen.own.terms.slopes, self.groups_of(block, rows.clone()));
            dispatch!(cpu => {
                tile.add_gradient(cpu, slopes, &mut gradient, 0);
                if !groups.is_empty() {
                    tile.scatter::<_, 1, false>(cpu, |i| [(groups[i] as usize, slopes[i])], &mut sums.by_group, width);
                }
            });
            collector.add(rows.start, tile, &mut rows_seen.own)
        })?;
        sums.gradient.copy_from_slice(gradient.values());
        let mut quadratics = collector.finish()?.into_iter();
        quadratics.next().into_iter().for_each(|own| (sums.information, sums.crosstabs) = (own.matrix, own.crosstabs));
        quadratics.for_each(|of_scores| sums.by_row = of_scores.matrix);
        Ok(())
    }

    fn sum_directions(&self, shard: &Shard, directions: &Directions, sums: &mut Sums) -> Result<()> {
        let (block, width, mut gram) = (shard.block, directions.width(), Gram::new(Precision::Double));
        let [mut margins, mut panel]: [Buffer; 2] = std::array::from_fn(|_| simd::zeros(SLAB_ROWS * width));
        let (mut rows_seen, mut scratch) = (Weighed::default(), vec![]);
        sums.information = Triangle::zeros(directions.count);
        sums.by_row = Triangle::zeros(directions.count * (self.matrices() - 1));
        shard.for_each_tile(Reading::linear(&self.likelihood.trial.origin.centre), SLAB_ROWS, |rows, tile| {
            self.weigh(block, rows.clone(), tile, &mut rows_seen, sums)?;
            let (margins, groups) = (&mut margins[..rows.len() * width], self.groups_of(block, rows));
            directions.project(tile, margins, &mut scratch);
            dispatch!(cpu => for (i, (row, &slope)) in margins.chunks_exact(width).zip(&rows_seen.own.terms.slopes).enumerate() {
                if slope != 0.0 {
                    simd::add_scaled_on(cpu, &mut sums.gradient, slope, row);
                    if let Some(&group) = groups.get(i) {
                        simd::add_scaled_on(cpu, &mut sums.by_group[group as usize * width..][..width], slope, row);
                    }
                }
            });
            for (k, matrix) in [&mut sums.information, &mut sums.by_row].into_iter().enumerate().filter(|each| each.1.size() > 0) {
                let pairs = panel.chunks_exact_mut(width).zip(margins.chunks_exact(width));
                dispatch!(_ => for ((out, row), factor) in pairs.zip(rows_seen.own.curvatures(k)) {
                    let root = factor.sqrt();
                    out.iter_mut().zip(row).for_each(|(out, value)| *out = if root > 0.0 { root * value } else { 0.0 });
                });
                gram.add_panel(&mut matrix.columns_mut(), 1.0, &panel[..margins.len()], &Team::alone())?;
            }
            shard.team.checkpoint()
        })
    }

    /// Finds the rows' terms, and adds what needs no coordinates to the sums.
    fn weigh(&self, block: &Block, rows: Range<usize>, tile: Tile, seen: &mut Weighed, sums: &mut Sums) -> Result<()> {
        let (Likelihood { trial, family, is_observed, steps }, Weighed { own, moves }) = (&self.likelihood, seen);
        let (count, pick) = (rows.len(), Pick::Run(rows.clone()));
        sums.loss += own.compute(trial, block, &pick, tile)?;
        let Linearised { targets, weights, margins, terms, .. } = own;
        block.read_weights(&pick, 1.0, weights);
        for (&group, weight) in self.groups_of(block, rows).iter().zip(&*weights) {
            sums.group_weights[group as usize] += weight;
        }
        for step in steps {
            moves.resize(count, 0.0);
            dispatch!(cpu => tile.margins(cpu, step.padded(0), step.intercept(0), moves));
            for i in 0..count {
                if moves[i].abs() > RUNAWAY_MOVE && weights[i] > 0.0 && family.is_at_edge(targets[i]) {
                    (weights[i], terms.slopes[i], sums.runaways) = (0.0, 0.0, sums.runaways + 1);
                }
            }
        }
        terms.curvatures.resize(2 * count, 0.0);
        let (curvatures, squared_scores) = terms.curvatures.split_at_mut(count);
        let (weights, margins, slopes) = (&weights[..count], &margins[..count], &terms.slopes[..count]);
        let per_slope = if *is_observed { family.curvature_per_slope() } else { 0.0 };
        dispatch!(cpu => {
            for i in 0..count {
                let expected = if weights[i] > 0.0 { weights[i] * family.expected_curvature(margins[i]) } else { 0.0 };
                curvatures[i] = (expected + per_slope * slopes[i]).max(0.0);
                squared_scores[i] = if weights[i] > 0.0 { slopes[i] / weights[i] * slopes[i] } else { 0.0 };
                terms.values[i] = if expected > 0.0 { slopes[i] / expected * slopes[i] } else { 0.0 };
            }
            sums.pearson += simd::sum_on(cpu, &terms.values);
        });
        Ok(())
    }
}

/// A tile's terms. Its curvatures are each row's `w h`, and then each row's `w g^2`.
#[derive(Default)]
struct Weighed {
    own: Linearised,
    moves: Vec<f64>,
}
