//! Some rows of a table as it stores them: a strip for each number, beside the column of each level.
//!
//! Sparse rows would take longer to write out than to use, and would hide from the kernels that the numbers are dense.

use super::Layout;
use crate::base::simd::{self, Cpu, dispatch};
use crate::base::theta::Theta;
use crate::data::{Categorical, Centre, Coded, Pick, SparseTile, Tile};

pub struct Strips {
    rows: usize,
    /// The numbers' columns, in the layout's order, and their strips with the centre subtracted.
    columns: Vec<usize>,
    numbers: Vec<f64>,
    /// Row by row, so that one category's sums need not wait for each other.
    levels: Vec<u32>,
    categories: usize,
}

impl Strips {
    pub fn new(layout: &Layout) -> Self {
        let (columns, categories) = (layout.numbers.clone(), layout.categories.len());
        Self { rows: 0, columns, numbers: vec![], levels: vec![], categories }
    }

    fn resize(&mut self, rows: usize) {
        self.rows = rows;
        self.numbers.resize(rows * self.columns.len(), 0.0);
        self.levels.resize(rows * self.categories, 0);
    }

    /// The `centre` of every level must be zero.
    pub fn read(&mut self, table: &Coded, pick: Pick, centre: &Centre) {
        let (rows, stride) = (pick.count(), self.categories);
        self.resize(rows);
        let (own, gaps) = self.numbers.split_at_mut(rows * table.numbers.len());
        let mut gaps = gaps.chunks_exact_mut(rows);
        dispatch!(_ => for (number, strip) in table.numbers.iter().zip(own.chunks_exact_mut(rows)) {
            if let Pick::Run(run) = &pick {
                number.values.prefetch(run.end, rows);
            }
            number.values.read(&pick, strip);
            if let Some((j, flags)) = number.gap.and_then(|j| Some((j, gaps.next()?))) {
                let centre = centre.at(j as usize);
                flags.iter_mut().zip(&*strip).for_each(|(flag, value)| *flag = f64::from(value.is_nan()) - centre);
            }
            let (fill, centre) = (number.fill.unwrap_or(f64::NAN), centre.at(number.column as usize));
            strip.iter_mut().for_each(|value| *value = if value.is_nan() { fill } else { *value } - centre);
        });
        for (c, &Categorical { codes, map }) in table.categories.iter().enumerate() {
            let levels = &mut self.levels[c..];
            codes.for_each(&pick, map.len() - 1, |i, code| levels[i * stride] = map[code]);
        }
    }

    /// From a table's tile, whose rows have so many `leading` numbers, then a level of each category, then the others.
    pub fn copy(&mut self, tile: SparseTile, leading: usize) {
        self.resize(tile.rows());
        for (i, levels) in self.levels.chunks_exact_mut(self.categories).enumerate() {
            let (row, end) = (tile.row(i), leading + levels.len());
            levels.iter_mut().zip(&row.indices[leading..]).for_each(|(level, &j)| *level = j);
            let numbers = row.values[..leading].iter().chain(&row.values[end..]);
            numbers.enumerate().for_each(|(a, &value)| self.numbers[a * self.rows + i] = value);
        }
    }

    /// Each number's column and strip.
    #[inline(always)]
    pub fn numbers(&self) -> impl Iterator<Item = (usize, &[f64])> {
        self.columns.iter().copied().zip(self.numbers.chunks_exact(self.rows))
    }

    /// Each row's levels.
    #[inline(always)]
    pub fn levels(&self) -> impl Iterator<Item = &[u32]> {
        self.levels.chunks_exact(self.categories)
    }

    /// Adds each row's factor to the sums of its levels.
    #[inline(never)]
    pub fn count(&self, factors: &[f64], sums: &mut [f64]) {
        for (levels, factor) in self.levels().zip(factors) {
            levels.iter().for_each(|&j| sums[j as usize] += factor);
        }
    }

    #[inline(never)]
    fn sum_levels(&self, coef: &[f64], intercept: f64, margins: &mut [f64]) {
        for (levels, margin) in self.levels().zip(margins) {
            *margin = levels.iter().fold(intercept, |sum, &j| sum + coef[j as usize]);
        }
    }
}

/// Rows in the cache, in either form. [`Tile`] says what each kernel computes.
#[derive(Clone, Copy)]
pub enum Cached<'a> {
    Tile(Tile<'a>),
    Strips(&'a Strips),
}

impl Cached<'_> {
    #[inline(always)]
    pub fn margins<C: Cpu>(self, cpu: C, theta: &Theta, output: usize, margins: &mut [f64]) {
        let (coef, intercept) = (theta.padded(output), theta.intercept(output));
        match self {
            Self::Tile(tile) => tile.margins(cpu, coef, intercept, margins),
            Self::Strips(strips) => {
                strips.sum_levels(coef, intercept, margins);
                for (j, strip) in strips.numbers() {
                    simd::add_scaled_on(cpu, margins, coef[j], strip);
                }
            }
        }
    }

    #[inline(always)]
    pub fn add_gradient<C: Cpu>(self, cpu: C, slopes: &[f64], gradient: &mut Theta, output: usize) {
        match self {
            Self::Tile(tile) => tile.add_gradient(cpu, slopes, gradient, output),
            Self::Strips(strips) => {
                strips.count(slopes, gradient.coef_mut(output));
                for (j, strip) in strips.numbers() {
                    gradient.coef_mut(output)[j] += simd::dot_on(cpu, slopes, strip);
                }
                *gradient.intercept_mut(output) += simd::sum_on(cpu, slopes);
            }
        }
    }
}
