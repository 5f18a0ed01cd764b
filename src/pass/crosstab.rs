//! The Gram matrix of a table, in the form that its categories give it.
//!
//! A row has one level of each category. So a category's own block is diagonal, its block with the numbers is a sum for each
//! level, and its block with another category is a cross-tabulation, which is mostly empty if both are large.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Additive;
use super::strips::Strips;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, dispatch};
use crate::data::{Matrix, runs};
use crate::linalg::gram::{Gram, SLAB_ROWS, Triangle};

/// A cross-tabulation of up to this many cells stays in cache, and is held whole.
const MOST_CELLS: usize = 1 << 17;
/// A list of pairs is tidied each time it has doubled, from this length on.
const LONG_LIST: usize = 1 << 22;

/// Which columns of a table are numbers, and which are the levels of each category.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub numbers: Vec<usize>,
    pub categories: Vec<Range<usize>>,
}

impl Layout {
    /// `None` unless `x` has categories.
    pub fn of(x: &Matrix) -> Option<Self> {
        let categories = Some(x.categories()).filter(|categories| !categories.is_empty())?;
        Some(Self { numbers: x.numeric_columns(), categories })
    }

    pub fn levels(&self) -> impl Iterator<Item = usize> {
        self.categories.iter().flat_map(Range::clone)
    }

    /// Every two categories, the earlier first.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.categories.len()).flat_map(|b| (0..b).map(move |a| (a, b)))
    }

    /// How many values a level's sums take: the numbers, the 1 and the target, in fours.
    fn width(&self) -> usize {
        (self.numbers.len() + 2).next_multiple_of(4)
    }

    fn cells(&self, (a, b): (usize, usize)) -> Option<usize> {
        self.categories[a].len().checked_mul(self.categories[b].len()).filter(|&cells| cells <= MOST_CELLS)
    }

    /// How many values the sums of so many rows hold.
    pub fn sums_len(&self, rows: usize) -> usize {
        let of_pairs: usize = self.pairs().map(|pair| self.cells(pair).unwrap_or(2 * rows)).sum();
        (self.levels().count() + SLAB_ROWS + self.width()) * self.width() + of_pairs
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Crosstabs {
    pub layout: Layout,
    /// Of the numbers, the 1 and the target.
    pub numbers: Triangle,
    /// For each column that is a level, the sums of `h` times the same.
    by_level: Vec<f64>,
    /// In the order of [`Layout::pairs`].
    pairs: Vec<Pairs>,
}

/// The sum of `h` for each two levels of two categories.
#[derive(Clone, Serialize, Deserialize)]
enum Pairs {
    Whole(Vec<f64>),
    /// Two columns and their sum. A pair may come several times.
    Listed {
        entries: Vec<(u32, u32, f64)>,
        tidied: usize,
    },
}

impl Additive for Crosstabs {
    fn add(&mut self, other: Self) {
        self.numbers.add(&other.numbers);
        simd::add_scaled(&mut self.by_level, 1.0, &other.by_level);
        for pairs in self.pairs.iter_mut().zip(other.pairs) {
            match pairs {
                (Pairs::Whole(own), Pairs::Whole(other)) => simd::add_scaled(own, 1.0, &other),
                (Pairs::Listed { entries, tidied }, Pairs::Listed { entries: mut more, .. }) => {
                    entries.append(&mut more);
                    if entries.len() > LONG_LIST.max(2 * *tidied) {
                        entries.sort_by_key(|&(j, l, _)| (j, l));
                        let alike = entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
                        *entries =
                            alike.map(|run| (run[0].0, run[0].1, run.iter().map(|entry| entry.2).sum())).collect();
                        *tidied = entries.len();
                    }
                }
                _ => unreachable!("the layout decides the form"),
            }
        }
    }
}

impl Crosstabs {
    /// A level's sums of `h x` for each number, of `h`, and of `h y`.
    pub fn of_level(&self, column: usize) -> &[f64] {
        &self.by_level[column * self.layout.width()..][..self.layout.numbers.len() + 2]
    }

    /// The sum of `h` over a level's rows.
    pub fn mass_of(&self, column: usize) -> f64 {
        self.of_level(column)[self.layout.numbers.len()]
    }

    /// Shows `visit` the columns of two levels that share rows, and their sum of `h`, perhaps in several parts. Only
    /// the pairs of categories that are `wanted` take part.
    pub fn for_each_pair(&self, wanted: impl Fn(usize, usize) -> bool, mut visit: impl FnMut(usize, usize, f64)) {
        for ((a, b), pairs) in self.layout.pairs().zip(&self.pairs).filter(|((a, b), _)| wanted(*a, *b)) {
            let (first, second) = (&self.layout.categories[a], &self.layout.categories[b]);
            match pairs {
                Pairs::Whole(cells) => {
                    for (j, row) in first.clone().zip(cells.chunks_exact(second.len())) {
                        second.clone().zip(row).filter(|(_, sum)| **sum != 0.0).for_each(|(l, &sum)| visit(j, l, sum));
                    }
                }
                Pairs::Listed { entries, .. } => {
                    entries.iter().for_each(|&(j, l, sum)| visit(j as usize, l as usize, sum))
                }
            }
        }
    }

    /// Adds them to the whole matrix of so many `columns`, which has a last column for the target if it is large enough.
    pub(super) fn add_to_matrix(&self, matrix: &mut Triangle, columns: usize) {
        let places: Vec<usize> = self.layout.numbers.iter().copied().chain([columns, columns + 1]).collect();
        let mut add = |j: usize, l: usize, sum: f64| {
            if j.max(l) < matrix.size() {
                matrix.column_mut(j.min(l))[j.abs_diff(l)] += sum;
            }
        };
        for (a, &j) in places.iter().enumerate() {
            places[a..].iter().zip(self.numbers.column(a)).for_each(|(&l, &sum)| add(j, l, sum));
        }
        for j in self.layout.levels() {
            places.iter().zip(self.of_level(j)).for_each(|(&l, &sum)| add(j, l, sum));
            add(j, j, self.mass_of(j));
        }
        self.for_each_pair(|_, _| true, add);
    }

    /// Writes each column's sums of `h x` and `h x^2`, and returns that of `h`.
    pub(super) fn write_moments(&self, first: &mut [f64], second: &mut [f64]) -> f64 {
        let count = self.layout.numbers.len();
        for (a, &j) in self.layout.numbers.iter().enumerate() {
            (first[j], second[j]) = (self.numbers.column(a)[count - a], self.numbers.column(a)[0]);
        }
        self.layout.levels().for_each(|j| (first[j], second[j]) = (self.mass_of(j), self.mass_of(j)));
        self.numbers.column(count)[0]
    }
}

/// Gathers one shard's [`Crosstabs`].
pub(super) struct Tabulator {
    sums: Crosstabs,
    /// Rows of numbers that wait for a matrix product, each times the root of its `h`.
    panel: Buffer,
    waiting: usize,
    /// The latest of those rows, each times its `h`.
    weighted: Vec<f64>,
    roots: Vec<f64>,
}

impl Tabulator {
    pub fn new(x: &Matrix) -> Self {
        let layout = Layout::of(x).expect("every block is a table of one layout");
        let listed = || Pairs::Listed { entries: vec![], tidied: 0 };
        let pairs =
            layout.pairs().map(|pair| layout.cells(pair).map_or_else(listed, |cells| Pairs::Whole(vec![0.0; cells])));
        let (pairs, side, width) = (pairs.collect(), layout.numbers.len() + 2, layout.width());
        let sums =
            Crosstabs { layout, numbers: Triangle::zeros(side), by_level: vec![0.0; x.columns() * width], pairs };
        let panel = simd::zeros(SLAB_ROWS * simd::padded(side));
        Self { sums, panel, waiting: 0, weighted: vec![0.0; SLAB_ROWS * width], roots: vec![] }
    }

    pub fn add(&mut self, strips: &Strips, curvatures: &[f64], targets: &[f64], gram: &mut Gram) -> Result<()> {
        for rows in runs(0..curvatures.len(), SLAB_ROWS) {
            if self.waiting + rows.len() > SLAB_ROWS {
                self.flush(gram)?;
            }
            dispatch!(_ => self.add_numbers(strips, rows, curvatures, targets));
        }
        self.add_pairs(strips, curvatures);
        Ok(())
    }

    #[inline(always)]
    fn add_numbers(&mut self, strips: &Strips, rows: Range<usize>, curvatures: &[f64], targets: &[f64]) {
        let (count, width) = (self.sums.layout.numbers.len(), self.sums.layout.width());
        let (curvatures, stride) = (&curvatures[rows.clone()], simd::padded(count + 2));
        self.roots.clear();
        self.roots.extend(curvatures.iter().map(|curvature| curvature.sqrt()));
        let (panel, weighted) = (&mut self.panel[self.waiting * stride..], &mut self.weighted[..rows.len() * width]);
        let numbers = strips.numbers().map(|(_, strip)| &strip[rows.clone()]);
        for (a, strip) in numbers.chain([&[1.0; SLAB_ROWS][..], &targets[rows.clone()]]).enumerate() {
            let outs = panel.chunks_exact_mut(stride).zip(weighted.chunks_exact_mut(width));
            for ((rooted, weighted), ((value, root), curvature)) in
                outs.zip(strip.iter().zip(&self.roots).zip(curvatures))
            {
                (rooted[a], weighted[a]) = (root * value, curvature * value);
            }
        }
        let by_level = self.sums.by_level.as_chunks_mut::<4>().0;
        for (levels, values) in
            strips.levels().skip(rows.start).zip(weighted.as_chunks::<4>().0.chunks_exact(width / 4))
        {
            for (part, values) in values.iter().enumerate() {
                for &j in levels {
                    let sums = &mut by_level[j as usize * (width / 4) + part];
                    *sums = std::array::from_fn(|lane| sums[lane] + values[lane]);
                }
            }
        }
        self.waiting += rows.len();
    }

    fn add_pairs(&mut self, strips: &Strips, curvatures: &[f64]) {
        let layout = &self.sums.layout;
        for ((a, b), pairs) in layout.pairs().zip(&mut self.sums.pairs) {
            let (first, second) = (&layout.categories[a], &layout.categories[b]);
            let rows = strips.levels().zip(curvatures).map(move |(row, &curvature)| (row[a], row[b], curvature));
            match pairs {
                Pairs::Whole(cells) => {
                    let (width, corner) = (second.len(), first.start * second.len() + second.start);
                    let cells = &mut cells[..];
                    for (j, l, curvature) in rows {
                        cells[j as usize * width + l as usize - corner] += curvature;
                    }
                }
                Pairs::Listed { entries, .. } => rows.for_each(|(j, l, curvature)| match entries.last_mut() {
                    Some(last) if (last.0, last.1) == (j, l) => last.2 += curvature,
                    _ => entries.push((j, l, curvature)),
                }),
            }
        }
    }

    fn flush(&mut self, gram: &mut Gram) -> Result<()> {
        let filled = std::mem::take(&mut self.waiting) * self.panel.len() / SLAB_ROWS;
        gram.add_panel(&mut self.sums.numbers.columns_mut(), 1.0, &self.panel[..filled], &Team::alone())
    }

    pub fn finish(mut self, gram: &mut Gram) -> Result<Crosstabs> {
        self.flush(gram).map(|()| self.sums)
    }
}
