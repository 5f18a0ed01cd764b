//! What a summary states: which coefficients get a row, and what each is measured against.
//!
//! Vectors have an entry for each of the model's columns, and last for the intercept.

use std::cmp::Reverse;

use crate::base::error::{Error, Result};
use crate::base::simd;
use crate::data::Centre;
use crate::table::{Feature, Schema};

/// A category with more levels is absorbed: nobody reads so many rows, and each would cost a column of a dense matrix.
const MOST_LISTED_LEVELS: usize = 500;
/// Past this many rows, the largest categories are absorbed too.
const MOST_WITH_LEVELS: usize = 2048;
/// The matrix of this many coefficients takes some seconds to factorise.
const MOST_LISTED: usize = 4096;

pub struct Category {
    /// Its place among the schema's features.
    pub feature: usize,
    pub levels: Vec<usize>,
    /// Its most common level.
    pub reference: usize,
}

pub struct Terms {
    /// The intercept's place, if there is one.
    pub intercept: Option<usize>,
    /// The columns that get a row, in the order of `coef_`, each with any level that it is stated against.
    pub listed: Vec<(usize, Option<usize>)>,
    /// The levels that others are stated against, of all categories.
    pub references: Vec<usize>,
    pub absorbed: Vec<Category>,
    /// The rows of the summary that take those in: the intercept's, or else a whole category's.
    constants: Vec<usize>,
}

impl Terms {
    /// A column that `is_held` has a known coefficient, and no row.
    pub fn new(
        columns: usize,
        schema: Option<&Schema>,
        fit_intercept: bool,
        is_held: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let features = schema.map_or(&[][..], Schema::features).iter().enumerate();
        let mut categories: Vec<Category> =
            features.filter_map(|(place, feature)| Category::of(place, feature)).collect();
        categories.sort_by_key(|category| category.levels.len());
        let (mut absorbed, mut count) = (vec![], columns);
        while let Some(largest) =
            categories.pop_if(|last| last.levels.len() > MOST_LISTED_LEVELS || count > MOST_WITH_LEVELS)
        {
            count -= largest.levels.len();
            absorbed.push(largest);
        }
        if count > MOST_LISTED {
            return Err(Error::TooLarge(format!(
                "a summary lists up to {MOST_LISTED} coefficients, and this model has {count}. If they are one-hot columns, \
                 fit a table with the categories themselves"
            )));
        }
        // Without an intercept, one category takes its place and keeps all its levels.
        categories.sort_by_key(|category| category.feature);
        let relative = &categories[usize::from(!fit_intercept && absorbed.is_empty()).min(categories.len())..];
        let (mut against, mut has_row) = (vec![None; columns], vec![true; columns]);
        for category in relative {
            category.levels.iter().for_each(|&level| against[level] = Some(category.reference));
            has_row[category.reference] = false;
        }
        absorbed.iter().flat_map(|category| &category.levels).for_each(|&level| has_row[level] = false);
        let order = schema.and_then(Schema::order);
        let shown = (0..columns).map(|place| order.map_or(place, |order| order[place] as usize));
        let listed: Vec<_> = shown.filter(|&j| has_row[j] && !is_held(j)).map(|j| (j, against[j])).collect();
        let whole = &categories[..categories.len() - relative.len()];
        let is_constant = |&row: &usize| whole.iter().any(|category| category.levels.contains(&listed[row].0));
        Ok(Self {
            constants: if fit_intercept { vec![0] } else { (0..listed.len()).filter(is_constant).collect() },
            intercept: fit_intercept.then_some(columns),
            listed,
            references: relative.iter().chain(&absorbed).map(|category| category.reference).collect(),
            absorbed,
        })
    }

    /// The intercept's place and the listed columns.
    pub fn free(&self) -> Vec<usize> {
        self.intercept.into_iter().chain(self.listed.iter().map(|&(column, _)| column)).collect()
    }

    /// The value of each row of the summary, for coefficients whose intercept is that at the `centre`.
    pub fn state(&self, values: &[f64], centre: &Centre) -> Vec<f64> {
        let at_zero = |place: usize| values[place] - simd::dot(centre.values(), &values[..place]);
        let listed =
            self.listed.iter().map(|&(column, against)| values[column] - against.map_or(0.0, |level| values[level]));
        let mut stated: Vec<f64> = self.intercept.map(at_zero).into_iter().chain(listed).collect();
        let of_references: f64 = self.references.iter().map(|&level| values[level]).sum();
        self.constants.iter().for_each(|&row| stated[row] += of_references);
        stated
    }
}

impl Category {
    fn of(place: usize, feature: &Feature) -> Option<Self> {
        // Ties go to the first.
        let commonest = feature.weighted_columns().min_by_key(|&(_, weight)| Reverse(weight.to_bits()))?;
        let levels = feature.weighted_columns().map(|(column, _)| column).collect();
        Some(Self { feature: place, levels, reference: commonest.0 })
    }
}
