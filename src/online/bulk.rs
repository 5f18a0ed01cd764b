//! Learning many rows at once, by matrix products. There is one memory, and no tail.

use std::ops::Range;

use super::cells::{Cells, Line};
use super::columns::Layout;
use super::memory::{ALWAYS_REVIEWED, quarter};
use super::rows::part_of;
use super::{Update, age, for_each_tile};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, LANES, SimdBase, dispatch};
use crate::data::{Block, Matrix, Pick, runs};
use crate::linalg::gram::{Gram, Precision, SLAB_ROWS, Triangle};

/// Some of a call's rows, in the matrix's columns. Other slices have an entry for each of them.
#[derive(Clone)]
pub struct Piece<'a> {
    pub x: &'a Matrix<'a>,
    pub rows: Pick<'a>,
    pub layout: &'a Layout,
}

#[derive(Clone, Copy)]
pub struct Targets<'a> {
    pub values: &'a [f64],
    /// What is taken from each.
    pub less: f64,
    pub masses: Option<&'a [f64]>,
}

impl Piece<'_> {
    /// Shows `visit` the rows at `places`, up to `height` at a time, each padded to `width`.
    pub fn for_each_panel(
        &self,
        places: Range<usize>,
        [height, width]: [usize; 2],
        mut visit: impl FnMut(Range<usize>, &mut [f64]) -> Result<()>,
    ) -> Result<()> {
        let mut panel = simd::zeros(height.min(places.len()) * width);
        runs(places, height).try_for_each(|slab| {
            for_each_tile(self.x, &part_of(&self.rows, slab.clone()), |places, tile| {
                dispatch!(cpu => for (i, out) in panel[places.start * width..places.end * width].chunks_exact_mut(width).enumerate() {
                    self.layout.gather(cpu, tile, i, out);
                });
                Ok(())
            })?;
            visit(slab.clone(), &mut panel[..slab.len() * width])
        })
    }

    /// The height and width of a panel that stays in the nearest cache.
    pub fn small_panel(&self) -> [usize; 2] {
        const VALUES: usize = 4096;
        let width = simd::padded(self.layout.matrix.len() + 1);
        [(VALUES / width).max(16), width]
    }

    pub fn count_cells(&self, cells: &mut [Cells<Line>], weights: Option<&[f64]>, team: &Team) -> Result<()> {
        let lines = self.small_panel()[1] / LANES;
        self.for_each_panel(0..self.rows.count(), self.small_panel(), |places, panel| {
            dispatch!(cpu => for (line, cells) in cells.iter_mut().enumerate() {
                let rows = simd::lines(panel).chunks_exact(lines).zip(places.clone());
                cells.add(cpu, rows.map(|(row, place)| (&row[line], weights.map_or(1.0, |weights| weights[place]))));
            });
            if places.start.is_multiple_of(64 * places.len()) { team.checkpoint() } else { Ok(()) }
        })
    }

    /// The weighted products of `(x, target, 1)`, and the point that they are centred on. `beside` runs meanwhile.
    pub fn products(
        &self,
        targets: Targets,
        is_centred: bool,
        team: &Team,
        beside: impl Fn() -> Result<()> + Sync,
    ) -> Result<(Triangle, Buffer)> {
        /// Each shard has a matrix to clear and to add, which is worth it for this much work.
        const SHARD_WORK: f64 = 2e5;
        const MOST_SHARDS: usize = 16;
        let (columns, rows) = (self.layout.matrix.len(), targets.values.len());
        let mut centre = simd::zeros(simd::padded(columns + 2));
        if is_centred {
            // The heaviest row is never so far from the others that their spread is lost beside it.
            let heaviest = targets
                .masses
                .map_or(0, |masses| (0..rows).fold(0, |best, i| if masses[i] > masses[best] { i } else { best }));
            self.for_each_panel(heaviest..heaviest + 1, [1, centre.len()], |_, row| {
                centre.copy_from_slice(row);
                Ok(())
            })?;
            centre[columns] = targets.values[heaviest] - targets.less;
        }
        let work = rows as f64 * Precision::Double.work_per_row(centre.len());
        let shards = ((work / SHARD_WORK) as usize).clamp(1, MOST_SHARDS.min(rows.div_ceil(SLAB_ROWS.max(columns))));
        let run = |task: usize| match task.checked_sub(1) {
            None => beside().map(|()| None),
            Some(shard) => {
                let places = rows * shard / shards..rows * (shard + 1) / shards;
                self.shard_products(places, targets, &centre, team).map(Some)
            }
        };
        let mut total: Option<Triangle> = None;
        let add = |sum: Option<Triangle>| match (&mut total, sum) {
            (Some(total), Some(sum)) => total.add(&sum),
            (total, sum) => *total = total.take().or(sum),
        };
        match team.claim_threads(work) {
            1 => (0..=shards).map(run).try_fold(add, |mut add, sum| sum.map(&mut add).map(|()| add)).map(drop)?,
            threads => team.fold(shards + 1, threads, run, add)?,
        }
        Ok((total.expect("there is a shard"), centre))
    }

    fn shard_products(&self, places: Range<usize>, targets: Targets, centre: &[f64], team: &Team) -> Result<Triangle> {
        let (columns, width) = (self.layout.matrix.len(), centre.len());
        let (mut sum, mut gram, alone) = (Triangle::zeros(columns + 2), Gram::new(Precision::Double), Team::alone());
        let mut lower = sum.columns_mut();
        self.for_each_panel(places, [SLAB_ROWS, width], |places, panel| {
            dispatch!(cpu => for (row, place) in panel.chunks_exact_mut(width).zip(places) {
                let root = targets.masses.map_or(1.0, |masses| masses[place].sqrt());
                for (line, centre) in simd::lines_mut(row).iter_mut().zip(simd::lines(centre)) {
                    ((simd::load(cpu, line) - simd::load(cpu, centre)) * root).store_array(line);
                }
                (row[columns], row[columns + 1]) = (root * (targets.values[place] - targets.less - centre[columns]), root);
            });
            gram.add_panel(&mut lower, 1.0, panel, &alone)?;
            team.checkpoint()
        })?;
        Ok(sum)
    }
}

impl Update<'_> {
    /// The squared loss's parabolas do not depend on the coefficients, so this ends exactly where single rows would.
    pub(super) fn learn_squares(&mut self, block: &Block) -> Result<()> {
        /// The rows of a large first call would all be scored by a model that knows nothing, so it solves as they double.
        const FIRST_SOLVE: f64 = 64.0;
        let last = self.tally.rows + block.counted_rows as f64;
        // Only the call's last review has any effect.
        let early = last.min(ALWAYS_REVIEWED);
        let next_review = &mut self.stream.memories[0].next_review;
        *next_review =
            next_review.max((early / quarter(early)).floor() * quarter(early) * f64::from(*next_review <= early));
        let mut rows = 0..0;
        while self.tally.rows < last {
            let next_solve = last.min(self.tally.rows + self.tally.rows.max(FIRST_SOLVE));
            while self.tally.rows < next_solve {
                let end = next_solve.min(self.stream.memories[0].next_review);
                rows = block.run_of(rows.end, (end - self.tally.rows) as usize);
                block.with_rows(rows.clone(), |part| self.add_squares(part))?;
                if self.tally.rows >= self.stream.memories[0].next_review {
                    self.schedule_review(0);
                    if self.stream.memories[0].next_review > last {
                        self.review(0);
                    }
                }
            }
            self.solve_afresh(0)?;
            self.stream.publish_matrix(self.theta);
        }
        Ok(())
    }

    fn add_squares(&mut self, block: &Block) -> Result<()> {
        let (stream, is_centred) = (&mut *self.stream, self.settings.fit_intercept);
        let aged = stream.memories[0].forgets().then(|| {
            let mut weights: Vec<f64> = (0..block.y.len()).map(|row| block.weight(row)).collect();
            age(&mut weights, stream.memories[0].half_life, 0);
            weights
        });
        let piece = Piece { x: block.x, rows: Pick::Run(0..block.y.len()), layout: &stream.layout };
        let cells = std::sync::Mutex::new(&mut stream.cells);
        let count_cells = || piece.count_cells(&mut cells.lock().expect("one user"), block.weights, self.team);
        let own_intercept = stream.memories[0].outputs[0].own_intercept;
        let targets = Targets { values: block.y, less: own_intercept, masses: aged.as_deref().or(block.weights) };
        let (products, centre) = piece.products(targets, is_centred, self.team, count_cells)?;

        // The rows' errors under the coefficients that users see are a linear form in `(x, target, 1)`.
        let (memory, columns) = (&mut stream.memories[0], &stream.layout.matrix);
        let mut form: Vec<f64> = columns.iter().map(|&column| self.theta.coef(0)[column as usize]).collect();
        form.extend([
            -1.0,
            self.theta.intercept(0) - own_intercept + simd::dot(&form, &centre) - centre[columns.len()],
        ]);
        let of_column =
            |j: usize| form[j] * (2.0 * simd::dot(products.column(j), &form[j..]) - products.column(j)[0] * form[j]);
        let (squares, mass) =
            ((0..form.len()).map(of_column).sum::<f64>().max(0.0), products.column(form.len() - 1)[0]);

        let rows = block.counted_rows as f64;
        let retention = memory.count(rows, mass);
        memory.outputs[0].head.sums.add_products(&products, &centre, retention, is_centred);
        self.tally.record_loss(0.5 * squares, mass, retention);
        self.tally.count(block.counted_rows, block.total_weight, block.squared_weight());
        Ok(())
    }
}
