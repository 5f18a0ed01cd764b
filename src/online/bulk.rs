//! Learning many rows at once, by matrix products. There is one memory, and no tail.

use std::ops::Range;
use std::sync::Mutex;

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
                self.layout.gather(tile, &mut panel[places.start * width..places.end * width], width);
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
        self.for_each_panel(0..self.rows.count(), self.small_panel(), |places, panel| {
            count_panel(cells, panel, places.clone(), weights);
            if places.start.is_multiple_of(64 * places.len()) { team.checkpoint() } else { Ok(()) }
        })
    }

    /// The weighted products of `(x, target, 1)`, and the point that they are centred on. On the way it counts the
    /// rows' cells, with weights of their own, if there are `cells` to count them in.
    pub fn products(
        &self,
        targets: Targets,
        is_centred: bool,
        team: &Team,
        mut cells: Option<Counting>,
    ) -> Result<(Triangle, Buffer)> {
        /// Each shard has a matrix to clear and to add, which is worth it for this much work.
        const SHARD_WORK: f64 = 2e5;
        const MOST_SHARDS: usize = 16;
        /// Of copying, counting and centring it.
        const WORK_PER_CELL: f64 = 2.0;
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
        let work = rows as f64 * (Precision::Double.work_per_row(centre.len()) + WORK_PER_CELL * centre.len() as f64);
        let most_shards = MOST_SHARDS.min(rows.div_ceil(SLAB_ROWS.max(columns)));
        let shards = ((work / SHARD_WORK) as usize).clamp(1, most_shards);
        let places_of = |shard: usize| rows * shard / shards..rows * (shard + 1) / shards;
        let threads = if shards > 1 { team.claim_threads(work) } else { 1 };
        let mut total: Option<Triangle> = None;
        let mut add = |sum: Option<Triangle>| match (&mut total, sum) {
            (Some(total), Some(sum)) => total.add(&sum),
            (total, sum) => *total = total.take().or(sum),
        };
        if threads == 1 {
            for shard in 0..shards {
                add(Some(self.shard_products(places_of(shard), targets, &centre, cells.as_mut(), [team, team])?));
            }
        } else {
            // Cells are counted in order, so one thread does that while the others multiply.
            let cells = Mutex::new(cells);
            let run = |task: usize| match task.checked_sub(1) {
                Some(shard) => {
                    self.shard_products(places_of(shard), targets, &centre, None, [team, &Team::alone()]).map(Some)
                }
                None => match cells.lock().expect("one user").take() {
                    Some((cells, weights)) => self.count_cells(cells, weights, team).map(|()| None),
                    None => Ok(None),
                },
            };
            team.fold(shards + 1, threads, run, add)?;
        }
        Ok((total.expect("there is a shard"), centre))
    }

    /// `team` hears Ctrl-C, and `helpers` may share the products.
    fn shard_products(
        &self,
        places: Range<usize>,
        targets: Targets,
        centre: &[f64],
        mut cells: Option<&mut Counting>,
        [team, helpers]: [&Team; 2],
    ) -> Result<Triangle> {
        const VALUES_PER_CHECKPOINT: usize = 1 << 16;
        let (columns, width, mut unchecked) = (self.layout.matrix.len(), centre.len(), 0);
        let (mut sum, mut gram) = (Triangle::zeros(columns + 2), Gram::new(Precision::Double));
        let mut lower = sum.columns_mut();
        self.for_each_panel(places, [SLAB_ROWS, width], |places, panel| {
            if let Some((cells, weights)) = &mut cells {
                count_panel(cells, panel, places.clone(), *weights);
            }
            centre_panel(panel, centre, columns, targets, places);
            gram.add_panel(&mut lower, 1.0, panel, helpers)?;
            unchecked += panel.len();
            if unchecked >= VALUES_PER_CHECKPOINT {
                unchecked = 0;
                team.checkpoint()?;
            }
            Ok(())
        })?;
        Ok(sum)
    }
}

/// The matrix's columns' statistics, and the weights that rows count with in them.
type Counting<'a> = (&'a mut [Cells<Line>], Option<&'a [f64]>);

#[inline(never)]
fn count_panel(cells: &mut [Cells<Line>], panel: &[f64], places: Range<usize>, weights: Option<&[f64]>) {
    let stride = panel.len() / places.len() / LANES;
    dispatch!(cpu => for (line, cells) in cells.iter_mut().enumerate() {
        let rows = simd::lines(panel)[line..].iter().step_by(stride);
        match weights {
            Some(weights) => cells.add(cpu, rows.zip(weights[places.clone()].iter().copied())),
            None => cells.add(cpu, rows.map(|row| (row, 1.0))),
        }
    });
}

/// Turns each row `x` into `(x - centre, target - centre, 1)` times the root of its mass.
#[inline(never)]
fn centre_panel(panel: &mut [f64], centre: &[f64], columns: usize, targets: Targets, places: Range<usize>) {
    let (width, lines) = (centre.len(), &simd::lines(centre)[..columns.div_ceil(LANES)]);
    let (target_centre, rows) = (centre[columns], panel.chunks_exact_mut(width).zip(&targets.values[places.clone()]));
    dispatch!(cpu => for ((row, target), place) in rows.zip(places) {
        let root = targets.masses.map_or(1.0, |masses| masses[place].sqrt());
        for (line, centre) in simd::lines_mut(row).iter_mut().zip(lines) {
            ((simd::load(cpu, line) - simd::load(cpu, centre)) * root).store_array(line);
        }
        row[columns..columns + 2].copy_from_slice(&[root * (target - targets.less - target_centre), root]);
    });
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
                let end = self.stream.memories[0].next_review.ceil().clamp(self.tally.rows + 1.0, next_solve);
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

    #[cold]
    fn learn_squares_singly(&mut self, block: &Block) -> Result<()> {
        if self.tally.rows > 0.0 {
            self.review(0);
            self.solve_afresh(0)?;
        } else {
            self.stream.memories[0].next_review = 1.0;
        }
        self.learn_one_by_one(block, Pick::Run(0..block.y.len()))
    }

    fn add_squares(&mut self, block: &Block) -> Result<()> {
        let (stream, is_centred) = (&mut *self.stream, self.settings.fit_intercept);
        let aged = stream.memories[0].forgets().then(|| {
            let mut weights: Vec<f64> = (0..block.y.len()).map(|row| block.weight(row)).collect();
            age(&mut weights, stream.memories[0].half_life, 0);
            weights
        });
        let piece = Piece { x: block.x, rows: Pick::Run(0..block.y.len()), layout: &stream.layout };
        let own_intercept = stream.memories[0].outputs[0].own_intercept;
        let targets = Targets { values: block.y, less: own_intercept, masses: aged.as_deref().or(block.weights) };
        let earlier_cells = stream.cells.clone();
        let (products, centre) =
            piece.products(targets, is_centred, self.team, Some((&mut stream.cells, block.weights)))?;
        if self.may_have_wild_row(|j| products.column(j)[0], block.total_weight) {
            self.stream.cells = earlier_cells;
            return self.learn_squares_singly(block);
        }
        let stream = &mut *self.stream;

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
