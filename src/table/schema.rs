//! Which of a model's columns stands for each number, level and gap of a table.
//!
//! `coef_` lists the numbers, then each category's levels, then the gaps, and a fit numbers its columns so. A stream
//! appends its new columns instead, which moves nothing, and [`Schema::order`] says where they are shown.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::feature::Gap;
use super::survey::Findings;
use super::{Feature, Kind, Survey};
use crate::base::error::Result;
use crate::base::theta::Theta;

#[derive(Clone, Default)]
pub struct Schema {
    pub(super) features: Vec<Feature>,
    /// Each name's first feature. Only a frame of plain numbers may repeat a name.
    places: HashMap<Arc<str>, u32>,
    pub(super) width: u32,
    /// The weight of all the rows.
    pub weight: f64,
    pub origin: Origin,
    order: OnceLock<Option<Arc<[u32]>>>,
}

/// What a model began with.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    Named,
    /// An array, or a table whose names are numbers or were made up.
    Unnamed,
    /// An absent key is a zero, and a new key a new feature.
    Records,
}

impl Origin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Named => "named",
            Self::Unnamed => "unnamed",
            Self::Records => "records",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Named, Self::Unnamed, Self::Records].into_iter().find(|origin| origin.name() == name)
    }
}

/// What a survey has added to a schema.
pub struct Growth {
    features: usize,
    width: u32,
    /// For each new column, the feature at whose average level it starts. Others start at zero.
    categories: Vec<Option<usize>>,
}

impl Schema {
    pub fn new(origin: Origin) -> Self {
        Self { origin, ..Self::default() }
    }

    /// For numbers with no gaps, which need no survey.
    pub fn of_numbers<'a>(columns: impl IntoIterator<Item = (&'a str, Kind)>, origin: Origin) -> Self {
        let mut schema = Self::new(origin);
        for (name, kind) in columns {
            let (kind, column) = (Some(kind), Some(schema.width));
            schema.push(Feature { name: name.into(), kind, column, mean: f64::NAN, ..Feature::default() });
            schema.width += 1;
        }
        schema
    }

    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    pub fn width(&self) -> usize {
        self.width as usize
    }

    /// The feature of a name, which is usually the one at `position`.
    pub fn find(&self, name: &str, position: usize) -> Option<usize> {
        let is_there = self.features.get(position).is_some_and(|feature| *feature.name == *name);
        if is_there { Some(position) } else { self.places.get(name).map(|&place| place as usize) }
    }

    pub(super) fn push(&mut self, feature: Feature) -> usize {
        self.places.entry(feature.name.clone()).or_insert(self.features.len() as u32);
        self.features.push(feature);
        self.features.len() - 1
    }

    /// Grows by `survey`, lets `learn` use the new columns, and counts the rows. After an error it is as it was.
    pub fn absorb(&mut self, survey: &Survey, learn: impl FnOnce(&Self, &Growth) -> Result<()>) -> Result<()> {
        let mut growth = Growth { features: self.features.len(), width: self.width, categories: vec![] };
        let places = self.grow(survey, &mut growth).and_then(|places| learn(self, &growth).map(|()| places));
        let places = places.inspect_err(|_| self.shrink(&growth))?;
        places.iter().zip(&survey.columns).for_each(|(&place, found)| self.features[place].count(found));
        self.weight += survey.weight;
        Ok(())
    }

    /// Returns the feature of each of the survey's columns.
    fn grow(&mut self, survey: &Survey, growth: &mut Growth) -> Result<Vec<usize>> {
        let grow_by = |(position, found): (usize, &Findings)| {
            let known = self.find(&found.name, position);
            let place = known.unwrap_or_else(|| self.push(Feature { name: found.name.clone(), ..Feature::default() }));
            self.features[place].grow(found, |is_level| {
                growth.categories.push(is_level.then_some(place));
                self.order.take();
                self.width += 1;
                self.width - 1
            })?;
            let feature = &self.features[place];
            if let Some(gap) = feature.gap.filter(|gap| gap.column >= growth.width) {
                let rows_with_number = self.weight + survey.weight - found.gap_weight;
                let fill = self.mean_of(feature.mean_with(found.mean, found.weight), rows_with_number);
                self.features[place].gap = Some(Gap { fill, ..gap });
            }
            Ok(place)
        };
        survey.columns.iter().enumerate().map(grow_by).collect()
    }

    fn shrink(&mut self, growth: &Growth) {
        for feature in self.features.drain(growth.features..) {
            self.places.remove(&feature.name);
        }
        self.features.iter_mut().for_each(|feature| feature.shrink(growth.width));
        self.width = growth.width;
        self.order.take();
    }

    /// The coefficients at which the new columns start, for each column one for each output.
    pub fn starts(&self, growth: &Growth, theta: &Theta) -> Vec<f64> {
        let mut starts = Vec::with_capacity(growth.categories.len() * theta.outputs());
        for run in growth.categories.chunk_by(PartialEq::eq) {
            let average = |k| run[0].map_or(0.0, |place| self.features[place].average(theta.coef(k)));
            let averages: Vec<f64> = (0..theta.outputs()).map(average).collect();
            run.iter().for_each(|_| starts.extend(&averages));
        }
        starts
    }

    /// What a gap in a number is taken to be, if that is known.
    pub(super) fn fill(&self, feature: &Feature) -> Option<f64> {
        let fill =
            feature.gap.map_or_else(|| self.mean_of((feature.mean, feature.weight), self.weight), |gap| gap.fill);
        fill.is_finite().then_some(fill)
    }

    /// The mean over rows of weight `total`, of which those without the key count as zeros.
    fn mean_of(&self, (mean, weight): (f64, f64), total: f64) -> f64 {
        // The two weights are sums in different orders, and rounding must not move a constant column's mean.
        const ROUNDING: f64 = 1e-9;
        if self.origin == Origin::Records && weight < total * (1.0 - ROUNDING) { mean * (weight / total) } else { mean }
    }

    /// Ends a fit's surveys: the columns get the order of `coef_`, and gaps the means of all the rows.
    pub fn arrange(&mut self) {
        let mut numbers = vec![0; self.width()];
        self.columns_in_order().enumerate().for_each(|(number, column)| numbers[column as usize] = number as u32);
        for place in 0..self.features.len() {
            let Feature { mean, weight, gap, .. } = self.features[place];
            let fill = self.mean_of((mean, weight), self.weight - gap.map_or(0.0, |gap| gap.weight));
            let Feature { column, gap, levels, .. } = &mut self.features[place];
            gap.iter_mut().for_each(|gap| gap.fill = fill);
            let levels = levels.iter_mut().flat_map(|levels| &mut levels.columns);
            let all = column.iter_mut().chain(gap.iter_mut().map(|gap| &mut gap.column)).chain(levels);
            all.for_each(|column| *column = numbers[*column as usize]);
        }
        self.order.take();
    }

    /// The column at each place of `coef_`, unless that is its own.
    pub fn order(&self) -> Option<&Arc<[u32]>> {
        let find = || (!self.columns_in_order().eq(0..self.width)).then(|| self.columns_in_order().collect());
        self.order.get_or_init(find).as_ref()
    }

    /// Whether each feature is a number with no gap, so that a table of numbers is its own matrix.
    pub fn is_plain(&self) -> bool {
        let are_numbers = || self.features.iter().all(|feature| feature.kind == Some(Kind::Number));
        self.width() == self.features.len() && are_numbers() && self.order().is_none()
    }

    /// Whether an array as wide as the model holds its columns, in its order. A model that began with an array of
    /// that same width expects such arrays again.
    pub fn takes_arrays(&self) -> bool {
        let may_be_raw = self.origin == Origin::Unnamed && self.width() == self.features.len();
        if may_be_raw { self.is_plain() } else { self.order().is_none() }
    }

    fn columns_in_order(&self) -> impl Iterator<Item = u32> {
        let (all, categories) = (self.features.iter(), self.features.iter().filter(|feature| feature.is_category()));
        let gaps = all.clone().filter(|feature| !feature.is_category()).filter_map(Feature::gap_column);
        all.filter_map(|feature| feature.column).chain(categories.flat_map(Feature::level_columns)).chain(gaps)
    }

    /// The names of `coef_`.
    pub fn names(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.width()];
        for feature @ Feature { name, .. } in &self.features {
            let mut set = |column: u32, text| names[column as usize] = text;
            feature.column.inspect(|&column| set(column, name.to_string()));
            let gap = if feature.is_category() { "=(missing)" } else { " missing" };
            feature.gap_column().inspect(|&column| set(column, format!("{name}{gap}")));
            for (level, &column) in feature.levels.iter().flat_map(|levels| levels.names.iter().zip(&levels.columns)) {
                set(column, format!("{name}={level}"));
            }
        }
        self.columns_in_order().map(|column| std::mem::take(&mut names[column as usize])).collect()
    }

    /// The columns of a category's levels, after [`Self::arrange`].
    pub(super) fn range(&self, feature: &Feature) -> Range<usize> {
        let start = feature.level_columns().next().unwrap_or(0) as usize;
        start..start + feature.level_columns().count()
    }
}
