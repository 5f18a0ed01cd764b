//! The second-order sums of a pass: `sum_i h_i a_i a_i'` for `a_i = (x_i - centre, 1)`, in as much detail as asked.

use serde::{Deserialize, Serialize};

use super::{Linearised, Shard, Sharding};
use crate::data::{Matrix, Packed, SparseTile, Tile};
use crate::error::Result;
use crate::linalg::{self, MatMut, MatRef};
use crate::random::hash;
use crate::simd::{self, Buffer, Cpu, dispatch};
use crate::theta::Theta;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Detail {
    /// Means and variances only.
    Diagonal,
    /// The whole matrix.
    Exact,
    /// The matrix of far fewer rows: each row is added, with a random sign, to two random buckets. Unlike a sample, this
    /// cannot miss a rare category.
    Sketch { rows_per_bucket: usize },
    /// The scaled rows themselves, where they are fewer than the columns.
    Rows,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Curvature {
    pub detail: Detail,
    /// Whether the outputs share one matrix, of their mean curvature.
    pub pooled: bool,
    /// The columns of interest, if not all.
    pub columns: Option<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
pub struct Moments {
    /// The sums of `h`, `h x` and `h x^2`.
    pub mass: f64,
    pub first: Vec<f64>,
    pub second: Vec<f64>,
    /// The lower triangle of a square of `columns + 1`, if asked for.
    pub matrix: Vec<f64>,
    /// The rows `sqrt(h) a`, padded, if asked for.
    pub rows: Vec<f64>,
}

/// A hand's sketch fits in the L2 cache at moderate widths.
const BUCKETS: usize = 512;
/// Runs this short are dealt out in turn, so that neighbouring rare rows do not crowd one hand's buckets.
const SKETCH_RUN: usize = BUCKETS / 4;
/// At least the rows of a tile.
const PANEL_ROWS: usize = 256;

impl Detail {
    /// What one row adds to a Gram matrix costs: as a dense row, or entry by entry, whichever is less.
    pub fn gram_work_per_row(columns: usize, entries: f64) -> f64 {
        Self::dense_gram_work(columns).min(Self::sparse_gram_work(entries))
    }

    pub fn dense_gram_work(columns: usize) -> f64 {
        columns as f64 * (1.0 + columns as f64 / 26.0)
    }

    fn sparse_gram_work(entries: f64) -> f64 {
        3.0 * (entries + 2.0).powi(2)
    }
}

impl Curvature {
    fn matrices(&self, outputs: usize) -> usize {
        if self.pooled { 1 } else { outputs }
    }

    pub(super) fn sharding(&self, x: &Matrix, work: f64, theta: &Theta) -> Sharding {
        let (rows, matrices) = (x.rows(), self.matrices(theta.outputs()));
        let columns = self.columns.as_ref().map_or(x.columns(), Vec::len);
        let per_row = Detail::gram_work_per_row(columns, x.entries() as f64 / rows.max(1) as f64);
        let squares = theta.values().len() + matrices * (columns + 1).pow(2);
        match self.detail {
            Detail::Diagonal | Detail::Rows => Sharding::contiguous(x, 2.0 * work, 3 * theta.values().len()),
            Detail::Exact => Sharding::contiguous(x, work + (matrices * rows) as f64 * per_row, squares),
            Detail::Sketch { rows_per_bucket } => {
                // Each hand of rows gets buckets of its own.
                let hands = rows.div_ceil(rows_per_bucket * BUCKETS);
                let work = 3.0 * work + (matrices * hands * BUCKETS) as f64 * Detail::dense_gram_work(columns);
                let plain = Sharding::contiguous(x, work, 2 * squares + BUCKETS * columns);
                let hands = if hands > plain.shards { hands.next_multiple_of(plain.shards) } else { hands };
                Sharding { shards: plain.shards.min(hands), hands, run: SKETCH_RUN, ..plain }
            }
        }
    }
}

impl Moments {
    pub(super) fn add(&mut self, mut other: Self) {
        self.mass += other.mass;
        simd::add_scaled(&mut self.first, 1.0, &other.first);
        simd::add_scaled(&mut self.second, 1.0, &other.second);
        simd::add_scaled(&mut self.matrix, 1.0, &other.matrix);
        self.rows.append(&mut other.rows);
    }
}

/// Gathers one shard's moments.
pub(super) struct Collector<'a> {
    request: &'a Curvature,
    shard: &'a Shard<'a>,
    detail: Detail,
    parts: Vec<Part>,
    selection: Packed,
    places: Vec<u32>,
    roots: Vec<f64>,
    hand: usize,
}

/// One matrix in the making. Scaled rows wait in `panel` until there are enough for a fast matrix product.
struct Part {
    columns: usize,
    moments: Moments,
    panel: Buffer,
    waiting: usize,
}

impl<'a> Collector<'a> {
    pub fn new(request: &'a Curvature, shard: &'a Shard<'a>, outputs: usize) -> Self {
        let rows: usize = shard.runs().map(|run| run.len()).sum();
        let detail = match request.detail {
            Detail::Sketch { .. } if rows <= BUCKETS => Detail::Exact,
            detail => detail,
        };
        let all_columns = shard.block.x.columns();
        let columns = request.columns.as_ref().map_or(all_columns, Vec::len);
        let mut places = vec![];
        if let Some(selected) = &request.columns {
            places.resize(all_columns, u32::MAX);
            selected.iter().enumerate().for_each(|(place, &j)| places[j as usize] = place as u32);
        }
        let (panel_rows, side) = match detail {
            Detail::Diagonal | Detail::Rows => (0, 0),
            Detail::Exact => (PANEL_ROWS.min(rows), columns + 1),
            Detail::Sketch { .. } => (BUCKETS, columns + 1),
        };
        let new_part = |_| {
            let (first, second) = (vec![0.0; simd::padded(columns)], vec![0.0; simd::padded(columns)]);
            let moments = Moments { mass: 0.0, first, second, matrix: vec![0.0; side * side], rows: vec![] };
            Part { columns, moments, panel: simd::zeros(panel_rows * simd::padded(columns + 1)), waiting: 0 }
        };
        let parts = (0..request.matrices(outputs)).map(new_part).collect();
        Self { request, shard, detail, parts, selection: Packed::default(), places, roots: vec![], hand: shard.index }
    }

    pub fn add(&mut self, first_row: usize, tile: Tile, rows_seen: &mut Linearised) -> Result<()> {
        if matches!(self.detail, Detail::Sketch { .. }) && self.hand != self.shard.hand_of(first_row) {
            self.hand = self.shard.hand_of(first_row);
            for part in &mut self.parts {
                part.flush();
                part.panel.fill(0.0);
                self.shard.team.checkpoint()?;
            }
        }
        if self.request.pooled {
            rows_seen.pool_curvatures();
        }
        let tile = match &self.request.columns {
            Some(selected) => {
                self.selection.fill_selected(tile, selected, &self.places);
                self.selection.tile()
            }
            None => tile,
        };
        for (k, part) in self.parts.iter_mut().enumerate() {
            let (curvatures, roots) = (rows_seen.curvatures(k), &mut self.roots);
            let flushed = dispatch!(cpu => {
                roots.clear();
                roots.extend(curvatures.iter().map(|curvature| curvature.sqrt()));
                if self.detail != Detail::Exact {
                    part.moments.mass += simd::sum_on(cpu, curvatures);
                    tile.add_moments(cpu, curvatures, &mut part.moments.first, &mut part.moments.second);
                }
                match (self.detail, tile) {
                    (Detail::Diagonal, _) => {}
                    (Detail::Exact, Tile::Sparse(rows)) if is_cheaper_by_entry(rows, part.columns) => {
                        part.add_by_entry(rows, curvatures);
                    }
                    (Detail::Exact, _) => return part.add_exactly(cpu, tile, roots),
                    (Detail::Sketch { .. }, _) => part.add_to_buckets(cpu, first_row, tile, roots),
                    (Detail::Rows, _) => part.keep_rows(cpu, tile, roots),
                }
                false
            });
            if flushed && part.columns > 100 {
                self.shard.team.checkpoint()?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<Moments> {
        let finish = |mut part: Part| {
            part.flush();
            let (Moments { mass, first, second, matrix, .. }, columns) = (&mut part.moments, part.columns);
            if self.detail == Detail::Exact {
                let gram = MatRef::from_column_major_slice(matrix, columns + 1, columns + 1);
                *mass = gram[(columns, columns)];
                (0..columns).for_each(|j| (first[j], second[j]) = (gram[(columns, j)], gram[(j, j)]));
            }
            part.moments
        };
        self.parts.into_iter().map(finish).collect()
    }
}

fn is_cheaper_by_entry(tile: SparseTile, columns: usize) -> bool {
    Detail::sparse_gram_work(tile.indices().len() as f64 / tile.rows() as f64) < Detail::dense_gram_work(columns)
}

impl Part {
    #[inline(always)]
    fn width(&self) -> usize {
        simd::padded(self.columns + 1)
    }

    /// Returns whether the panel filled up.
    #[inline(always)]
    fn add_exactly<C: Cpu>(&mut self, cpu: C, tile: Tile, roots: &[f64]) -> bool {
        let is_full = (self.waiting + tile.rows()) * self.width() > self.panel.len();
        if is_full {
            self.flush();
        }
        let first_slot = self.waiting;
        tile.scatter::<C, 1, true>(
            cpu,
            #[inline(always)]
            |i| [(first_slot + i, roots[i])],
            &mut self.panel,
        );
        self.waiting += tile.rows();
        is_full
    }

    fn add_by_entry(&mut self, tile: SparseTile, curvatures: &[f64]) {
        let (gram, side) = (&mut self.moments.matrix, self.columns + 1);
        for (i, curvature) in curvatures.iter().enumerate() {
            let entries = tile.row(i).entries();
            for (place, (j, value)) in entries.clone().enumerate() {
                let scaled = curvature * value;
                entries.clone().skip(place).for_each(|(l, other)| gram[j.min(l) * side + j.max(l)] += scaled * other);
                gram[j * side + self.columns] += scaled;
            }
            gram[side * side - 1] += curvature;
        }
    }

    /// One bucket in each half. With a single bucket, two one-row categories that met would become one.
    #[inline(always)]
    fn add_to_buckets<C: Cpu>(&mut self, cpu: C, first_row: usize, tile: Tile, roots: &[f64]) {
        #[inline(always)]
        fn target(half: usize, random: u64, root: f64) -> (usize, f64) {
            let signed = f64::from_bits((root * std::f64::consts::FRAC_1_SQRT_2).to_bits() | random << 63);
            (half * BUCKETS / 2 + (random >> 1) as usize % (BUCKETS / 2), signed)
        }
        tile.scatter::<C, 2, false>(
            cpu,
            #[inline(always)]
            |i| {
                let random = hash(0, (first_row + i) as u64);
                [target(0, random, roots[i]), target(1, random >> 32, roots[i])]
            },
            &mut self.panel,
        );
        self.waiting = BUCKETS;
    }

    #[inline(always)]
    fn keep_rows<C: Cpu>(&mut self, cpu: C, tile: Tile, roots: &[f64]) {
        let (width, rows) = (self.width(), &mut self.moments.rows);
        for (i, &root) in roots.iter().enumerate().filter(|(_, root)| **root > 0.0) {
            let slot = rows.len() / width;
            rows.resize((slot + 1) * width, 0.0);
            tile.slice(i..i + 1).scatter::<C, 1, false>(cpu, |_| [(slot, root)], rows);
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        let (rows, side) = (std::mem::take(&mut self.waiting), self.columns + 1);
        if rows > 0 {
            let panel = MatRef::from_row_major_slice_with_stride(&self.panel, rows, side, self.width());
            linalg::add_gram(MatMut::from_column_major_slice_mut(&mut self.moments.matrix, side, side), panel);
        }
    }
}
