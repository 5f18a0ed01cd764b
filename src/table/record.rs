//! One record as one sparse row, with no table in between.
//!
//! This is a short cut. It declines whatever is wrong or unusual, and the record then takes the way of a table of one
//! row, which has the messages.

use std::borrow::Cow;

use super::encode::Slot;
use super::survey::Findings;
use super::{Feature, Gaps, Kind, Origin, Schema, Survey, iso_seconds, spell, spell_quantity};
use crate::base::theta::Theta;

/// A value as the user's program holds it.
#[derive(Clone)]
pub enum Cell<'a> {
    Gap,
    Flag(bool),
    Whole(i64),
    /// Not NaN.
    Quantity(Kind, f64),
    Text(Cow<'a, str>),
}

impl Cell<'_> {
    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Gap => Cell::Gap,
            Self::Flag(flag) => Cell::Flag(flag),
            Self::Whole(whole) => Cell::Whole(whole),
            Self::Quantity(kind, value) => Cell::Quantity(kind, value),
            Self::Text(text) => Cell::Text(text.into_owned().into()),
        }
    }

    pub fn quantity(&self) -> Option<(Kind, f64)> {
        match *self {
            Self::Flag(flag) => Some((Kind::Number, flag.into())),
            Self::Whole(whole) => Some((Kind::Number, whole as f64)),
            Self::Quantity(kind, value) => Some((kind, value)),
            Self::Gap | Self::Text(_) => None,
        }
    }

    pub fn level(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Gap => return None,
            Self::Flag(flag) => flag.to_string().into(),
            Self::Whole(whole) => whole.to_string().into(),
            Self::Quantity(kind, value) => spell_quantity(*kind, *value).into(),
            Self::Text(text) => spell(text),
        })
    }
}

/// A record's values as the schema takes them, in the order of their features.
pub struct Record<'a>(Vec<Entry<'a>>);

struct Entry<'a> {
    place: usize,
    /// Set for a key that is not yet a feature.
    new_name: Option<&'a str>,
    value: Value<'a>,
}

enum Value<'a> {
    Gap,
    Quantity(Kind, f64),
    /// Its position among the feature's levels.
    Level(usize),
    NewLevel(Cow<'a, str>),
}

impl<'a> Value<'a> {
    /// `None` if the feature cannot take it.
    fn of(cell: &'a Cell, feature: &Feature) -> Option<Self> {
        let kind = feature.kind;
        let quantity = match cell {
            Cell::Gap => return Some(Self::Gap),
            // Most text is already spelled as its level is.
            Cell::Text(text) if feature.is_category() => {
                return feature.position_of(text).map(Self::Level).or_else(|| Self::level(cell, feature));
            }
            _ if feature.is_category() => return Self::level(cell, feature),
            Cell::Text(text) => (kind?, iso_seconds(kind?, text)?),
            _ => cell.quantity()?,
        };
        (Some(quantity.0) == kind && quantity.1.is_finite()).then_some(Self::Quantity(quantity.0, quantity.1))
    }

    fn level(cell: &'a Cell, feature: &Feature) -> Option<Self> {
        let level = cell.level()?;
        let position = match cell {
            Cell::Text(_) => feature.position_of(&level),
            _ => feature.level_of_number(&level).map(|(position, _)| position),
        };
        Some(position.map_or(Self::NewLevel(level), Self::Level))
    }
}

impl Schema {
    /// The keys are distinct, and a value is `None` if no column could hold it. With `adds_keys`, a number under a new
    /// key is to become a feature, and otherwise such keys are ignored.
    pub fn read<'a>(&self, pairs: &'a [(&'a str, Option<Cell>)], gaps: Gaps, adds_keys: bool) -> Option<Record<'a>> {
        let (mut entries, mut next_place) = (Vec::with_capacity(pairs.len()), self.features.len());
        for (position, (name, cell)) in pairs.iter().enumerate() {
            if let Some(place) = self.find(name, position) {
                let value = Value::of(cell.as_ref()?, &self.features[place])?;
                // The first real level has to be judged: it may be a number.
                if adds_keys && matches!(value, Value::NewLevel(_)) && self.features[place].has_only_markers() {
                    return None;
                }
                entries.push(Entry { place, new_name: None, value });
            } else if adds_keys {
                let (kind, value) = cell.as_ref()?.quantity().filter(|(_, value)| value.is_finite())?;
                entries.push(Entry { place: next_place, new_name: Some(name), value: Value::Quantity(kind, value) });
                next_place += 1;
            }
        }
        entries.sort_unstable_by_key(|entry| entry.place);
        if self.origin != Origin::Records && entries.len() < self.features.len() {
            let mut present = entries.into_iter().peekable();
            let gap = |place| Entry { place, new_name: None, value: Value::Gap };
            let entry = |place| present.next_if(|entry| entry.place == place).unwrap_or(gap(place));
            entries = (0..self.features.len()).map(entry).collect();
        }
        let takes_gap =
            |feature: &Feature| feature.is_category() || gaps == Gaps::Learn && self.fill(feature).is_some();
        let is_usable = |entry: &Entry| !matches!(entry.value, Value::Gap) || takes_gap(&self.features[entry.place]);
        entries.iter().all(is_usable).then_some(Record(entries))
    }

    /// The record's margin for one output.
    pub fn margin(&self, record: &Record, theta: &Theta, output: usize) -> f64 {
        let (coef, mut sum) = (theta.coef(output), 0.0);
        self.for_each_term(record, |slot, value| match slot {
            Slot::Column(column) => sum += value * coef[column as usize],
            Slot::Average(place) => sum += value * self.features[place].average(coef),
        });
        sum + theta.intercept(output)
    }

    /// The record's columns and values, unless it has a level with no column.
    pub fn row(&self, record: &Record) -> Option<Vec<(u32, f64)>> {
        let (mut row, mut is_whole) = (Vec::with_capacity(record.0.len() + 1), true);
        self.for_each_term(record, |slot, value| match slot {
            Slot::Column(column) => row.push((column, value)),
            Slot::Average(_) => is_whole = false,
        });
        is_whole.then_some(row)
    }

    /// What the schema has to grow by to learn the record, if anything.
    pub fn survey_if_new(&self, record: &Record, weight: f64) -> Option<Survey> {
        let is_new = |entry: &Entry| match entry.value {
            Value::Gap => self.features[entry.place].gap.is_none(),
            Value::NewLevel(_) => true,
            _ => entry.new_name.is_some(),
        };
        let findings = |entry: &Entry| {
            let name = entry.new_name.map_or_else(|| self.features[entry.place].name.clone(), Into::into);
            let found = Findings { name, ..Findings::default() };
            let level = match entry.value {
                Value::Gap => return Findings { gap_weight: weight, ..found },
                Value::Quantity(kind, mean) => return Findings { kind: Some(kind), mean, weight, ..found },
                Value::Level(position) => self.features[entry.place].levels().names[position].clone(),
                Value::NewLevel(ref level) => level.as_ref().into(),
            };
            Findings { kind: Some(Kind::Category), levels: vec![(level, weight)], ..found }
        };
        record.0.iter().any(is_new).then(|| Survey { weight, columns: record.0.iter().map(findings).collect() })
    }

    /// Adds the weight of a record that holds nothing new.
    pub fn count(&mut self, record: &Record, weight: f64) {
        for &Entry { place, ref value, .. } in &record.0 {
            let feature = &mut self.features[place];
            match *value {
                Value::Quantity(_, value) => (feature.mean, feature.weight) = feature.mean_with(value, weight),
                Value::Level(position) => feature.levels.iter_mut().for_each(|all| all.weights[position] += weight),
                _ => feature.gap.iter_mut().for_each(|gap| gap.weight += weight),
            }
        }
        self.weight += weight;
    }

    #[inline]
    fn for_each_term(&self, record: &Record, mut visit: impl FnMut(Slot, f64)) {
        for &Entry { place, ref value, .. } in &record.0 {
            let feature = &self.features[place];
            let or_average = |column: Option<u32>| column.map_or(Slot::Average(place), Slot::Column);
            match (value, feature.column) {
                (&Value::Quantity(_, value), column) => visit(or_average(column), value),
                (&Value::Level(position), _) => visit(Slot::Column(feature.levels().columns[position]), 1.0),
                (Value::NewLevel(level), _) => visit(or_average(feature.column_of(level)), 1.0),
                (Value::Gap, None) => visit(or_average(feature.gap_column()), 1.0),
                (Value::Gap, Some(column)) => {
                    visit(Slot::Column(column), self.fill(feature).unwrap_or(f64::NAN));
                    feature.gap_column().inspect(|&gap| visit(Slot::Column(gap), 1.0));
                }
            }
        }
    }
}
