//! Gathers one shard's [`Quadratic`].

use super::crosstab::Tabulator;
use super::curvature::{BUCKETS, Curvature, Detail};
use super::strips::Strips;
use super::{Layout, Linearised, Quadratic, Shard};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::random::hash;
use crate::base::simd::{self, Buffer, Cpu, dispatch};
use crate::cost;
use crate::data::{Packed, SparseTile, Tile};
use crate::linalg::gram::{Gram, Precision, SLAB_ROWS};

pub(super) struct Collector<'a> {
    request: &'a Curvature,
    shard: &'a Shard<'a>,
    detail: Detail,
    parts: Vec<Part>,
    gram: Gram,
    selection: Packed,
    nonzeros: Packed,
    places: Vec<u32>,
    roots: Vec<f64>,
    hand: usize,
    /// For a table that comes in tiles, with how many of its numbers lead each row.
    strips: Option<(Strips, usize)>,
}

/// One matrix in the making. Scaled rows wait in `panel` until there are enough for a fast matrix product.
struct Part {
    columns: usize,
    with_targets: bool,
    quadratic: Quadratic,
    panel: Buffer,
    waiting: usize,
    entries: Vec<(usize, f64)>,
    tabulator: Option<Tabulator>,
}

impl<'a> Collector<'a> {
    /// `with_targets` makes them a last column of an exact matrix.
    pub fn new(request: &'a Curvature, shard: &'a Shard<'a>, outputs: usize, with_targets: bool) -> Self {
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
            Detail::Diagonal | Detail::RowSpace | Detail::Levels => (0, 0),
            Detail::Exact => {
                (if request.tabulates { 0 } else { SLAB_ROWS.min(rows) }, columns + 1 + usize::from(with_targets))
            }
            Detail::Sketch { .. } => (BUCKETS, columns + 1),
        };
        let kept = if detail == Detail::RowSpace { rows.min(columns) * simd::padded(columns + 1) } else { 0 };
        let new_part = |_| {
            let quadratic =
                Quadratic { rows: Vec::with_capacity(kept), ..Quadratic::zeros(request.fidelity(), columns, side) };
            Part {
                columns,
                with_targets,
                quadratic,
                panel: simd::zeros(panel_rows * simd::padded(side)),
                waiting: 0,
                entries: vec![],
                tabulator: request.tabulates.then(|| Tabulator::new(shard.block.x)),
            }
        };
        let parts = (0..request.matrices(outputs)).map(new_part).collect();
        let (gram, selection, nonzeros) = (Gram::new(request.precision), Packed::default(), Packed::default());
        let table = request.tabulates.then(|| Layout::of(shard.block.x).zip(shard.block.x.coded_rows(0..0))).flatten();
        let strips = table.map(|(layout, (coded, _))| (Strips::new(&layout), coded.numbers.len()));
        Self {
            strips,
            request,
            shard,
            detail,
            parts,
            gram,
            selection,
            nonzeros,
            places,
            roots: vec![],
            hand: shard.index,
        }
    }

    /// For a request that `tabulates`.
    pub(super) fn add_strips(&mut self, strips: &Strips, rows_seen: &mut Linearised) -> Result<()> {
        if self.request.pooled {
            rows_seen.pool_curvatures();
        }
        let mut tabulators = self.parts.iter_mut().filter_map(|part| part.tabulator.as_mut()).enumerate();
        tabulators.try_for_each(|(k, own)| own.add(strips, rows_seen.curvatures(k), &rows_seen.targets, &mut self.gram))
    }

    pub fn add(&mut self, first_row: usize, tile: Tile, rows_seen: &mut Linearised) -> Result<()> {
        if matches!(self.detail, Detail::Sketch { .. }) && self.hand != self.shard.hand_of(first_row) {
            self.hand = self.shard.hand_of(first_row);
            for part in &mut self.parts {
                part.flush(&mut self.gram)?;
                part.panel.fill(0.0);
                self.shard.team.checkpoint()?;
            }
        }
        if let (Tile::Sparse(rows), Some((mut strips, leading))) = (tile, self.strips.take()) {
            strips.copy(rows, leading);
            self.add_strips(&strips, rows_seen)?;
            self.strips = Some((strips, leading));
            return Ok(());
        }
        if self.request.pooled {
            rows_seen.pool_curvatures();
        }
        let tile = match &self.request.columns {
            Some(selected) => {
                self.selection.fill_selected(tile, selected, &self.places);
                if !self.request.ceilings.is_empty() {
                    let ceilings = &self.request.ceilings;
                    self.selection.map_cells(|j, value| if value.abs() > ceilings[j] { 0.0 } else { value });
                }
                self.selection.tile()
            }
            None => tile,
        };
        let tile = if self.request.mostly_zeros { self.nonzeros.as_sparse(tile) } else { tile };
        for (k, part) in self.parts.iter_mut().enumerate() {
            if self.detail == Detail::Exact && (part.waiting + tile.rows()) * part.width() > part.panel.len() {
                part.flush(&mut self.gram)?;
                if part.columns > 100 {
                    self.shard.team.checkpoint()?;
                }
            }
            let (curvatures, roots) = (rows_seen.curvatures(k), &mut self.roots);
            dispatch!(cpu => {
                roots.clear();
                roots.extend(curvatures.iter().map(|curvature| curvature.sqrt()));
                if !self.request.is_exact() {
                    part.quadratic.mass += simd::sum_on(cpu, curvatures);
                    tile.add_moments(cpu, curvatures, &mut part.quadratic.first, &mut part.quadratic.second);
                }
                match (self.detail, tile) {
                    (Detail::Diagonal | Detail::Levels, _) => {}
                    (Detail::Exact, Tile::Sparse(rows)) if is_cheaper_by_entry(rows, part.columns) => {
                        part.add_by_entry(rows, curvatures, &rows_seen.targets);
                    }
                    (Detail::Exact, _) => part.add_to_panel(cpu, tile, roots, &rows_seen.targets),
                    (Detail::Sketch { .. }, _) => part.add_to_buckets(cpu, first_row, tile, roots),
                    (Detail::RowSpace, _) => part.keep_rows(cpu, tile, roots),
                }
            });
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Quadratic>> {
        let finish = |mut part: Part| {
            part.flush(&mut self.gram)?;
            let (Quadratic { mass, first, second, matrix, crosstabs, .. }, columns) =
                (&mut part.quadratic, part.columns);
            match part.tabulator.map(|tabulator| tabulator.finish(&mut self.gram)).transpose()? {
                Some(sums) if self.detail == Detail::Exact => sums.add_to_matrix(matrix, columns),
                Some(sums) => *mass = crosstabs.insert(sums).write_moments(first, second),
                None => {}
            }
            if self.request.is_exact() {
                *mass = matrix.column(columns)[0];
                (0..columns).for_each(|j| (first[j], second[j]) = (matrix.column(j)[columns - j], matrix.column(j)[0]));
            }
            Ok(part.quadratic)
        };
        self.parts.into_iter().map(finish).collect()
    }
}

fn is_cheaper_by_entry(tile: SparseTile, columns: usize) -> bool {
    cost::gram_row_by_entry(tile.indices().len() as f64 / tile.rows() as f64, columns)
        < Precision::Double.work_per_row(columns)
}

impl Part {
    #[inline(always)]
    fn width(&self) -> usize {
        simd::padded(self.columns + 1 + usize::from(self.with_targets))
    }

    #[inline(always)]
    fn add_to_panel<C: Cpu>(&mut self, cpu: C, tile: Tile, roots: &[f64], targets: &[f64]) {
        let width = self.width();
        let panel = &mut self.panel[self.waiting * width..];
        tile.scatter::<C, 1, true>(
            cpu,
            #[inline(always)]
            |i| [(i, roots[i])],
            panel,
            width,
        );
        if self.with_targets {
            for ((row, root), target) in panel.chunks_exact_mut(width).zip(roots).zip(targets) {
                row[self.columns + 1] = root * target;
            }
        }
        self.waiting += tile.rows();
    }

    #[inline(always)]
    fn add_by_entry(&mut self, tile: SparseTile, curvatures: &[f64], targets: &[f64]) {
        let entries = &mut self.entries;
        for (i, curvature) in curvatures.iter().enumerate() {
            entries.clear();
            entries.extend(tile.row(i).entries());
            entries.sort_unstable_by_key(|entry| entry.0);
            entries.push((self.columns, 1.0));
            entries.extend(self.with_targets.then(|| (self.columns + 1, targets[i])));
            // From the end, so that the inner loop's lengths are 1, 2, 3 in every row, which the CPU learns.
            for (place, &(j, value)) in entries.iter().enumerate().rev() {
                let (column, scaled) = (self.quadratic.matrix.column_mut(j), curvature * value);
                entries[place..].iter().for_each(|&(l, other)| column[l - j] += scaled * other);
            }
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
        let width = self.width();
        tile.scatter::<C, 2, false>(
            cpu,
            #[inline(always)]
            |i| {
                let random = hash(0, (first_row + i) as u64);
                [target(0, random, roots[i]), target(1, random >> 32, roots[i])]
            },
            &mut self.panel,
            width,
        );
        self.waiting = BUCKETS;
    }

    #[inline(always)]
    fn keep_rows<C: Cpu>(&mut self, cpu: C, tile: Tile, roots: &[f64]) {
        let (width, rows) = (self.width(), &mut self.quadratic.rows);
        for (i, &root) in roots.iter().enumerate().filter(|(_, root)| **root > 0.0) {
            let slot = rows.len() / width;
            rows.resize((slot + 1) * width, 0.0);
            tile.slice(i..i + 1).scatter::<C, 1, false>(cpu, |_| [(slot, root)], rows, width);
        }
    }

    fn flush(&mut self, gram: &mut Gram) -> Result<()> {
        let filled = std::mem::take(&mut self.waiting) * self.width();
        gram.add_panel(&mut self.quadratic.matrix.columns_mut(), 1.0, &self.panel[..filled], &Team::alone())
    }
}
