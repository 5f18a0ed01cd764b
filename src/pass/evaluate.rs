//! The pass that every solver lives on: the loss and its gradient at one point, and its curvature on request.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::collector::Collector;
use super::strips::{Cached, Strips};
use super::{Additive, Curvature, Layout, Pass, Quadratic, Shard, Sharding, Sizes, TILE_VALUES};
use crate::base::error::{Error, Result};
use crate::base::simd::{self, Cpu, dispatch};
use crate::base::theta::Theta;
use crate::cost;
use crate::data::{Block, Centre, Matrix, Pick, Reading, Tile, Values, runs};
use crate::linalg::{MatMut, MatRef};
use crate::problem::loss::{Loss, Terms};

/// Enough rows to repay setting up a matrix product, and few enough to stay in the L2 cache.
const PRODUCT_ROWS: usize = 32;
/// A dozen strips of so many rows stay in the L1 cache.
const STRIP_ROWS: usize = 128;
const STRIPS_PER_CHECKPOINT: usize = 32;

/// A typical row and target. Solvers work with `x - centre` and `y - target`, which only moves the intercept.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub centre: Centre,
    pub target: f64,
}

impl Origin {
    pub fn zero() -> Self {
        Self { centre: Centre::origin(), target: 0.0 }
    }

    pub fn to_user_units(&self, theta: &Theta) -> Theta {
        self.shifted(theta, 1.0)
    }

    pub fn to_centred(&self, theta: &Theta) -> Theta {
        self.shifted(theta, -1.0)
    }

    fn shifted(&self, theta: &Theta, sign: f64) -> Theta {
        let mut shifted = theta.clone();
        for k in 0..theta.outputs() {
            *shifted.intercept_mut(k) += sign * (self.target - simd::dot(self.centre.values(), theta.coef(k)));
        }
        shifted
    }
}

/// A model to try on the rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub loss: Loss,
    pub origin: Arc<Origin>,
    pub theta: Theta,
    /// The loss is [straightened](crate::problem::loss::LossFunction::straighten) along each of these in turn.
    pub steps: Vec<Theta>,
}

impl Trial {
    pub fn new(loss: Loss, origin: Arc<Origin>, theta: Theta) -> Self {
        Self { loss, origin, theta, steps: vec![] }
    }
}

/// A tile's margins and loss terms, the latter multiplied by the rows' weights.
#[derive(Default)]
pub struct Linearised {
    pub targets: Vec<f64>,
    pub weights: Vec<f64>,
    pub margins: Vec<f64>,
    pub terms: Terms,
    /// Whether the trial's last step relied on curvature that the row does not have.
    pub misled: Vec<bool>,
    moves: Vec<f64>,
    scratch: Vec<f64>,
}

/// The tile, if the outputs are to share one matrix product on it, where each would otherwise read it for itself.
#[inline(always)]
fn for_product<'t>(theta: &Theta, cached: Cached<'t>) -> Option<Tile<'t>> {
    let Cached::Tile(tile @ Tile::Dense(_)) = cached else { return None };
    cost::outputs_share_a_product(theta.outputs(), tile.rows()).then_some(tile)
}

impl Linearised {
    #[inline(always)]
    fn read_targets(&mut self, origin: &Origin, block: &Block, pick: &Pick) {
        self.targets.resize(pick.count(), 0.0);
        if let Pick::Run(run) = pick {
            block.prefetch_labels(run.end + run.len(), run.len());
        }
        Values::F64(block.y).read(pick, &mut self.targets);
        self.targets.iter_mut().for_each(|target| *target -= origin.target);
    }

    /// Returns the weighted sum of the loss.
    pub fn compute(&mut self, trial: &Trial, block: &Block, pick: &Pick, tile: Tile) -> Result<f64> {
        dispatch!(cpu => self.compute_on(cpu, trial, block, pick, Cached::Tile(tile)))
    }

    #[inline(always)]
    fn compute_on<C: Cpu>(&mut self, cpu: C, trial: &Trial, block: &Block, pick: &Pick, cached: Cached) -> Result<f64> {
        let (rows, theta) = (pick.count(), &trial.theta);
        self.read_targets(&trial.origin, block, pick);
        self.margins.resize(theta.outputs() * rows, 0.0);
        if let Some(tile) = for_product(theta, cached) {
            self.multiply_margins(theta, tile);
        } else {
            for (k, margins) in self.margins.chunks_exact_mut(rows).enumerate() {
                cached.margins(cpu, theta, k, margins);
            }
        }
        // A NaN or an infinity reaches the margin even through a coefficient of zero, so finding it costs no pass.
        let finite = (simd::sum_on(cpu, &self.margins) + simd::sum_on(cpu, &self.targets)).is_finite();
        if !finite {
            (0..rows).try_for_each(|i| block.check_finite(pick.row(i)..pick.row(i) + 1))?;
        }
        trial.loss.at_rows(&self.targets, &self.margins, &mut self.terms);
        trial.steps.iter().for_each(|step| self.straighten(trial.loss, step, cached));
        if block.weights.is_some() {
            block.read_weights(pick, 1.0, &mut self.weights);
            weigh(&mut self.terms, &self.weights);
        }
        Ok(simd::sum_on(cpu, &self.terms.values))
    }

    #[inline(never)]
    fn multiply_margins(&mut self, theta: &Theta, tile: Tile) {
        let (outputs, stride) = (theta.outputs(), theta.padded(0).len());
        self.margins.chunks_exact_mut(tile.rows()).enumerate().for_each(|(k, own)| own.fill(theta.intercept(k)));
        let coef = MatRef::from_row_major_slice_with_stride(theta.values(), outputs, theta.columns(), stride);
        let margins = MatMut::from_row_major_slice_mut(&mut self.margins, outputs, tile.rows());
        tile.project(coef, false, margins, &mut self.scratch);
    }

    #[inline(always)]
    fn add_gradient<C: Cpu>(&mut self, cpu: C, cached: Cached, gradient: &mut Theta) {
        let by_output = self.terms.slopes.chunks_exact(self.targets.len()).enumerate();
        let Some(tile) = for_product(gradient, cached) else {
            for (k, slopes) in by_output {
                cached.add_gradient(cpu, slopes, gradient, k);
            }
            return;
        };
        for (k, slopes) in by_output {
            *gradient.intercept_mut(k) += simd::sum_on(cpu, slopes);
        }
        let (outputs, columns, stride) = (gradient.outputs(), gradient.columns(), gradient.padded(0).len());
        let sums = MatMut::from_column_major_slice_with_stride_mut(gradient.values_mut(), columns, outputs, stride);
        let slopes = MatRef::from_row_major_slice(&self.terms.slopes, outputs, tile.rows());
        tile.spread(slopes, sums.transpose_mut(), &mut self.scratch);
    }

    #[inline(never)]
    fn straighten(&mut self, loss: Loss, step: &Theta, cached: Cached) {
        self.moves.resize(self.margins.len(), 0.0);
        dispatch!(cpu => for (k, moves) in self.moves.chunks_exact_mut(self.targets.len()).enumerate() {
            cached.margins(cpu, step, k, moves);
        });
        self.misled.clear();
        self.misled.resize(self.targets.len(), false);
        loss.straighten(&self.targets, &mut self.margins, &self.moves, &mut self.terms, &mut self.misled);
    }

    #[inline(always)]
    pub fn curvatures(&self, output: usize) -> &[f64] {
        &self.terms.curvatures[output * self.targets.len()..][..self.targets.len()]
    }

    /// Replaces the first output's curvatures with the mean over the outputs.
    #[inline(always)]
    pub fn pool_curvatures(&mut self) {
        let (rows, outputs) = (self.targets.len(), self.terms.curvatures.len() / self.targets.len());
        let (first, others) = self.terms.curvatures.split_at_mut(rows);
        if outputs > 1 {
            others.chunks_exact(rows).for_each(|other| first.iter_mut().zip(other).for_each(|(sum, h)| *sum += h));
            first.iter_mut().for_each(|sum| *sum /= outputs as f64);
        }
    }
}

/// A weightless row adds nothing, even where its loss has overflowed.
#[inline(always)]
pub fn weigh(terms: &mut Terms, weights: &[f64]) {
    for terms in [&mut terms.values, &mut terms.slopes, &mut terms.curvatures] {
        for terms in terms.chunks_exact_mut(weights.len()) {
            for (term, &weight) in terms.iter_mut().zip(weights) {
                *term = if weight > 0.0 { *term * weight } else { 0.0 };
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Evaluate {
    pub trial: Trial,
    pub curvature: Option<Curvature>,
    pub count_nonzeros: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Sums {
    pub loss: f64,
    pub gradient: Theta,
    /// One for each output, or one for all, or none if no curvature was asked for.
    pub quadratics: Vec<Quadratic>,
    /// Empty unless they were asked for.
    pub sizes: Sizes,
}

impl Additive for Sums {
    fn add(&mut self, other: Self) {
        self.loss += other.loss;
        self.gradient.add_scaled(1.0, &other.gradient);
        self.quadratics.iter_mut().zip(other.quadratics).for_each(|(own, other)| own.add(other));
        self.sizes.add(other.sizes);
    }
}

impl Pass for Evaluate {
    type Sums = Sums;
    const TAG: u8 = 1;

    fn sharding(&self, x: &Matrix) -> Sharding {
        let theta = &self.trial.theta;
        let per_row = if self.trial.loss.is_of_residual() { 0.0 } else { cost::EXPONENTIAL_LOSS };
        let work = (x.work() + per_row * x.rows() as f64) * theta.outputs().div_ceil(2) as f64;
        match &self.curvature {
            Some(curvature) => curvature.sharding(x, work, theta),
            None => Sharding::contiguous(x, work, theta.values().len()),
        }
    }

    fn sum(&self, shard: &Shard) -> Result<Sums> {
        self.sum_beside(shard, &mut |_, _| {})
    }
}

impl Evaluate {
    /// Also shows each tile to `beside`.
    pub(super) fn sum_beside(&self, shard: &Shard, beside: &mut dyn FnMut(Range<usize>, Cached)) -> Result<Sums> {
        let (block, theta, centre) = (shard.block, &self.trial.theta, &self.trial.origin.centre);
        let sizes = Sizes::new(if self.count_nonzeros { theta.columns() } else { 0 });
        let mut sums = Sums { loss: 0.0, gradient: theta.zeros_like(), quadratics: vec![], sizes };
        let with_targets = self.is_all_in_the_matrix();
        let mut collector =
            self.curvature.as_ref().map(|request| Collector::new(request, shard, theta.outputs(), with_targets));
        let reading = if collector.is_some() { Reading::distinct(centre) } else { Reading::linear(centre) };
        let mut rows_seen = Linearised::default();
        let mut visit = |rows: Range<usize>, cached: Cached| {
            let pick = Pick::Run(rows.clone());
            dispatch!(cpu => {
                if with_targets {
                    rows_seen.read_targets(&self.trial.origin, block, &pick);
                    block.read_weights(&pick, 1.0, &mut rows_seen.terms.curvatures);
                } else {
                    sums.loss += rows_seen.compute_on(cpu, &self.trial, block, &pick, cached)?;
                    rows_seen.add_gradient(cpu, cached, &mut sums.gradient);
                }
                Ok::<_, Error>(())
            })?;
            if self.count_nonzeros {
                block.read_weights(&pick, 1.0, &mut rows_seen.weights);
                match cached {
                    Cached::Tile(tile) => sums.sizes.add_rows(tile, centre, &rows_seen.weights),
                    Cached::Strips(strips) => sums.sizes.add_strips(strips, centre, &rows_seen.weights),
                }
            }
            beside(rows.clone(), cached);
            match (&mut collector, cached) {
                (None, _) => Ok(()),
                (Some(collector), Cached::Tile(tile)) => collector.add(rows.start, tile, &mut rows_seen),
                (Some(collector), Cached::Strips(strips)) => collector.add_strips(strips, &mut rows_seen),
            }
        };
        let suits_strips = self.curvature.as_ref().is_none_or(|request| request.tabulates);
        if let Some(layout) = Layout::of(block.x).filter(|_| suits_strips) {
            debug_assert!(layout.levels().all(|j| centre.at(j) == 0.0));
            let mut strips = Strips::new(&layout);
            for (count, rows) in shard.runs().flat_map(|run| runs(run, STRIP_ROWS)).enumerate() {
                let (table, pick) = block.x.coded_rows(rows.clone()).expect("only a table has a layout");
                strips.read(table, pick, centre);
                visit(rows, Cached::Strips(&strips))?;
                if (count + 1).is_multiple_of(STRIPS_PER_CHECKPOINT) {
                    shard.team.checkpoint()?;
                }
            }
            sums.sizes.note_levels(&layout);
        } else {
            let is_product = !block.x.is_sparse() && cost::outputs_share_a_product(theta.outputs(), PRODUCT_ROWS);
            let tile_rows = if is_product { PRODUCT_ROWS } else { block.x.rows_holding(TILE_VALUES) };
            shard.for_each_tile(reading, tile_rows, |rows, tile| visit(rows, Cached::Tile(tile)))?;
        }
        sums.quadratics = collector.map_or(Ok(vec![]), Collector::finish)?;
        if with_targets {
            let (matrix, last) = (&sums.quadratics[0].matrix, theta.columns() + 1);
            sums.loss = 0.5 * matrix.column(last)[0];
            (0..last).for_each(|j| sums.gradient.values_mut()[j] = -matrix.column(j)[last - j]);
            if !(sums.loss.is_finite() && sums.gradient.is_finite()) {
                shard.runs().try_for_each(|rows| block.check_finite(rows))?;
            }
        }
        Ok(sums)
    }

    /// At zero, the squared loss and its gradient are the products of the targets with themselves and with the columns.
    /// One more column of an exact Gram matrix holds them.
    fn is_all_in_the_matrix(&self) -> bool {
        self.curvature.as_ref().is_some_and(|request| request.is_exact() && request.columns.is_none())
            && self.trial.loss.has_constant_curvature()
            && self.trial.theta.values().iter().all(|&value| value == 0.0)
    }
}
