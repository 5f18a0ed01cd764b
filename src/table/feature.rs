//! One column of a table, and the model's columns that stand for it.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::survey::Findings;
use super::{Kind, LONGEST_LEVEL, MOST_LEVELS, is_marker, quoted};
use crate::base::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Feature {
    pub name: Arc<str>,
    /// `None` while only gaps have been seen.
    pub kind: Option<Kind>,
    /// The column of a number.
    pub(super) column: Option<u32>,
    /// The mean of the numbers, NaN if it was not measured, and their weight.
    pub(super) mean: f64,
    pub(super) weight: f64,
    pub(super) gap: Option<Gap>,
    pub(super) levels: Option<Box<Levels>>,
}

/// The column that marks a number's gaps, or a category's null level.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub column: u32,
    pub weight: f64,
    /// What the number is taken to be. A stream leaves it alone, since the coefficient is measured from it.
    pub fill: f64,
}

#[derive(Clone, Default)]
pub(super) struct Levels {
    pub names: IndexSet<Arc<str>, RandomState>,
    pub columns: Vec<u32>,
    pub weights: Vec<f64>,
    /// No level of digits that starts with a zero is longer.
    padded_length: usize,
}

impl Levels {
    pub fn push(&mut self, name: Arc<str>, column: u32, weight: f64) {
        if name.starts_with('0') && name.len() > 1 && name.bytes().all(|byte| byte.is_ascii_digit()) {
            self.padded_length = self.padded_length.max(name.len());
        }
        self.names.insert(name);
        self.columns.push(column);
        self.weights.push(weight);
    }
}

impl Feature {
    pub fn is_category(&self) -> bool {
        self.kind == Some(Kind::Category)
    }

    /// The levels but the null, with their weights.
    pub fn weighted_levels(&self) -> impl ExactSizeIterator<Item = (&str, f64)> {
        let levels = self.levels.as_deref();
        let weights = levels.map_or(&[][..], |levels| &levels.weights);
        weights
            .iter()
            .enumerate()
            .map(move |(place, &weight)| (levels.map_or("", |levels| &levels.names[place]), weight))
    }

    /// Whether it is a category only because of text such as `NA`.
    pub fn has_only_markers(&self) -> bool {
        self.levels.as_ref().is_some_and(|levels| levels.names.iter().all(|level| is_marker(level)))
    }

    /// For a category.
    pub(super) fn levels(&self) -> &Levels {
        self.levels.as_ref().expect("a category has levels")
    }

    pub(super) fn position_of(&self, level: &str) -> Option<usize> {
        self.levels.as_ref()?.names.get_index_of(level)
    }

    pub fn has_padded_levels(&self) -> bool {
        self.levels.as_ref().is_some_and(|levels| levels.padded_length > 0)
    }

    /// The level of a number, which has lost any leading zeros: 2134 finds the postcode `02134`.
    pub fn level_of_number(&self, spelled: &str) -> Option<(usize, &Arc<str>)> {
        let levels = self.levels.as_ref()?;
        let padded = |length| levels.names.get_full(&*format!("{spelled:0>length$}"));
        levels.names.get_full(spelled).or_else(|| (spelled.len() + 1..=levels.padded_length).find_map(padded))
    }

    pub(super) fn column_of(&self, level: &str) -> Option<u32> {
        self.position_of(level).map(|position| self.levels().columns[position])
    }

    pub(super) fn gap_column(&self) -> Option<u32> {
        self.gap.map(|gap| gap.column)
    }

    /// The columns of the levels, with the null's last.
    pub(super) fn level_columns(&self) -> impl Iterator<Item = u32> {
        let named = self.levels.iter().flat_map(|levels| &levels.columns).copied();
        named.chain(self.gap_column().filter(|_| self.column.is_none()))
    }

    /// The same with their weights. A number has none.
    pub fn weighted_columns(&self) -> impl Iterator<Item = (usize, f64)> {
        let weights = self.levels.iter().flat_map(|levels| &levels.weights).copied();
        self.level_columns().map(|column| column as usize).zip(weights.chain(self.gap.map(|gap| gap.weight)))
    }

    /// The levels' coefficients, weighted as in training. Levels past the end of `coef` have no weight yet.
    pub(super) fn average(&self, coef: &[f64]) -> f64 {
        let at = |column: u32| coef.get(column as usize).copied().unwrap_or(0.0);
        // Several sums, so that an addition need not wait for the last one.
        let (mut sums, mut weights) = ([0.0; 4], [0.0; 4]);
        if let Some(gap) = self.gap {
            (sums[0], weights[0]) = (gap.weight * at(gap.column), gap.weight);
        }
        if let Some(levels) = &self.levels {
            let mut add = |lane: usize, column: u32, weight: f64| {
                sums[lane] += weight * at(column);
                weights[lane] += weight;
            };
            let ((columns, last_columns), (shares, last_shares)) =
                (levels.columns.as_chunks::<4>(), levels.weights.as_chunks::<4>());
            for (columns, shares) in columns.iter().zip(shares) {
                (0..4).for_each(|lane| add(lane, columns[lane], shares[lane]));
            }
            last_columns.iter().zip(last_shares).for_each(|(&column, &weight)| add(0, column, weight));
        }
        let (sum, weight): (f64, f64) = (sums.iter().sum(), weights.iter().sum());
        if weight > 0.0 { sum / weight } else { 0.0 }
    }

    /// Gives a column to all that is new in `found`. `new_column` is told whether it is for a level.
    pub(super) fn grow(&mut self, found: &Findings, mut new_column: impl FnMut(bool) -> u32) -> Result<()> {
        if let Some(kind) = found.kind {
            let own = *self.kind.get_or_insert(kind);
            if own != kind {
                return Err(self.mismatch(kind));
            }
            if kind != Kind::Category && self.column.is_none() {
                self.column = Some(new_column(false));
            }
        }
        for (level, _) in &found.levels {
            let levels = self.levels.get_or_insert_default();
            if levels.names.contains(level) {
                continue;
            }
            check_level(&self.name, level, levels.names.len())?;
            levels.push(level.clone(), new_column(true), 0.0);
        }
        if found.gap_weight > 0.0 && self.gap.is_none() {
            self.gap = Some(Gap { column: new_column(self.column.is_none()), weight: 0.0, fill: f64::NAN });
        }
        Ok(())
    }

    /// Takes back the columns from `width` on.
    pub(super) fn shrink(&mut self, width: u32) {
        self.column = self.column.filter(|&column| column < width);
        self.gap = self.gap.filter(|gap| gap.column < width);
        if let Some(levels) = &mut self.levels {
            let kept = levels.columns.iter().rposition(|&column| column < width).map_or(0, |last| last + 1);
            levels.names.truncate(kept);
            levels.columns.truncate(kept);
            levels.weights.truncate(kept);
        }
        self.levels = self.levels.take().filter(|levels| !levels.names.is_empty());
        self.kind = self.kind.filter(|_| self.column.is_some() || self.levels.is_some());
    }

    /// Adds the weights of rows for which it has grown.
    pub(super) fn count(&mut self, found: &Findings) {
        (self.mean, self.weight) = self.mean_with(found.mean, found.weight);
        if let Some(gap) = &mut self.gap {
            gap.weight += found.gap_weight;
        }
        if let Some(levels) = &mut self.levels {
            // A first survey lists the levels in their own order, which saves looking them up.
            for (guess, (level, weight)) in found.levels.iter().enumerate() {
                let is_there = levels.names.get_index(guess).is_some_and(|name| Arc::ptr_eq(name, level));
                let place = if is_there { Some(guess) } else { levels.names.get_index_of(level) };
                levels.weights[place.expect("the feature has grown")] += weight;
            }
        }
    }

    /// The mean and the weight of the numbers, with some more.
    pub(super) fn mean_with(&self, mean: f64, weight: f64) -> (f64, f64) {
        let total = self.weight + weight;
        (if total > 0.0 { self.mean + weight / total * (mean - self.mean) } else { self.mean }, total)
    }

    pub(super) fn mismatch(&self, given: Kind) -> Error {
        let words = |kind| match kind {
            Some(Kind::Number) | None => "numbers",
            Some(Kind::Date) => "dates",
            Some(Kind::Time) => "times of day",
            Some(Kind::Category) => "text or categories",
        };
        let (name, own, given) = (quoted(&self.name), words(self.kind), words(Some(given)));
        Error::Invalid(format!("column {name} holds {given} here, but held {own} in earlier rows"))
    }
}

fn check_level(name: &str, level: &str, earlier_levels: usize) -> Result<()> {
    let excess = if earlier_levels >= MOST_LEVELS {
        format!("over {MOST_LEVELS} different values")
    } else if level.len() > LONGEST_LEVEL && level.chars().count() > LONGEST_LEVEL {
        format!("a value of over {LONGEST_LEVEL} characters ({})", quoted(level))
    } else {
        return Ok(());
    };
    Err(Error::TooLarge(format!("column {} has {excess}, the limit for a category", quoted(name))))
}
