//! One record as one sparse row, with no table in between.
//!
//! This is a short cut. It declines whatever is wrong or unusual, and the record then takes the way of a table of one
//! row, which has the messages.

use std::borrow::Cow;

use super::encode::Slot;
use super::survey::Findings;
use super::{Gaps, Gathered, Kind, Origin, Schema, Survey, iso_seconds, spell, spell_quantity};

/// A value as the user's program holds it.
#[derive(Clone)]
pub enum Cell<'a> {
    Gap,
    Flag(bool),
    Whole(i64),
    /// Not NaN.
    Quantity(Kind, f64),
    /// As a level it has only the digits of its own type.
    Narrow(f32),
    Text(Cow<'a, str>),
}

impl Cell<'_> {
    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Gap => Cell::Gap,
            Self::Flag(flag) => Cell::Flag(flag),
            Self::Whole(whole) => Cell::Whole(whole),
            Self::Quantity(kind, value) => Cell::Quantity(kind, value),
            Self::Narrow(value) => Cell::Narrow(value),
            Self::Text(text) => Cell::Text(text.into_owned().into()),
        }
    }

    pub fn quantity(&self) -> Option<(Kind, f64)> {
        match *self {
            Self::Flag(flag) => Some((Kind::Number, flag.into())),
            Self::Whole(whole) => Some((Kind::Number, whole as f64)),
            Self::Quantity(kind, value) => Some((kind, value)),
            Self::Narrow(value) => Some((Kind::Number, value.into())),
            Self::Gap | Self::Text(_) => None,
        }
    }

    pub fn level(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Gap => return None,
            Self::Flag(flag) => flag.to_string().into(),
            Self::Whole(whole) => whole.to_string().into(),
            Self::Quantity(kind, value) => spell_quantity(*kind, *value).into(),
            Self::Narrow(value) => (value + 0.0).to_string().into(),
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
    Level(Cow<'a, str>),
}

impl Schema {
    /// The keys are distinct, and a value is `None` if no column could hold it. With `adds_keys`, a number under a new
    /// key is to become a feature, and otherwise such keys are ignored.
    pub fn read<'a>(&self, pairs: &'a [(&'a str, Option<Cell>)], gaps: Gaps, adds_keys: bool) -> Option<Record<'a>> {
        let (mut entries, mut next_place) = (Vec::with_capacity(pairs.len()), self.features.len());
        for (position, (name, cell)) in pairs.iter().enumerate() {
            let known = self.find(name, position);
            if known.is_none() && !adds_keys {
                continue;
            }
            let (kind, cell) = (known.map(|place| self.features[place].kind), cell.as_ref()?);
            let quantity = match (kind, cell) {
                (Some(Some(kind)), Cell::Text(text)) => iso_seconds(kind, text).map(|seconds| (kind, seconds)),
                _ => cell.quantity(),
            };
            let value = match (kind, quantity) {
                (Some(_), _) if matches!(cell, Cell::Gap) => Value::Gap,
                (Some(Some(Kind::Category)), _) => Value::Level(cell.level()?),
                (_, Some((own, value))) if value.is_finite() && kind.is_none_or(|kind| kind == Some(own)) => {
                    Value::Quantity(own, value)
                }
                _ => return None,
            };
            entries.push(Entry {
                place: known.unwrap_or(next_place),
                new_name: known.is_none().then_some(name),
                value,
            });
            next_place += usize::from(known.is_none());
        }
        entries.sort_unstable_by_key(|entry| entry.place);
        if self.origin != Origin::Records && entries.len() < self.features.len() {
            let mut present = entries.into_iter().peekable();
            let gap = |place| Entry { place, new_name: None, value: Value::Gap };
            let entry = |place| present.next_if(|entry| entry.place == place).unwrap_or(gap(place));
            entries = (0..self.features.len()).map(entry).collect();
        }
        let takes_gap = |place: usize| {
            let feature = &self.features[place];
            feature.is_category() || gaps == Gaps::Learn && self.fill(feature).is_some()
        };
        entries
            .iter()
            .all(|entry| !matches!(entry.value, Value::Gap) || takes_gap(entry.place))
            .then_some(Record(entries))
    }

    /// The record's values, and the coefficients that go with them.
    pub fn gather_record(&self, record: &Record) -> (Vec<f64>, Gathered) {
        let (mut values, mut gathered) = (Vec::with_capacity(record.0.len() + 1), Gathered::default());
        self.for_each_term(record, |slot, value| {
            gathered.number(slot);
            values.push(value);
        });
        values.resize(gathered.columns(), 0.0);
        (values, gathered)
    }

    pub fn survey_record(&self, record: &Record, weight: f64) -> Survey {
        let findings = |entry: &Entry| {
            let name = entry.new_name.map_or_else(|| self.features[entry.place].name.clone(), Into::into);
            let (kind, mean, levels) = match &entry.value {
                Value::Gap => return Findings { name, gap_weight: weight, ..Findings::default() },
                Value::Quantity(kind, value) => (*kind, *value, vec![]),
                Value::Level(level) => (Kind::Category, 0.0, vec![(level.as_ref().into(), weight)]),
            };
            let weight = if levels.is_empty() { weight } else { 0.0 };
            Findings { name, kind: Some(kind), mean, weight, levels, ..Findings::default() }
        };
        Survey { weight, columns: record.0.iter().map(findings).collect() }
    }

    /// The columns and values of a record by which the schema has grown.
    pub fn encode_record(&self, record: &Record) -> Vec<(u32, f64)> {
        let mut row = Vec::with_capacity(record.0.len() + 1);
        self.for_each_term(record, |slot, value| match slot {
            Slot::Column(column) => row.push((column, value)),
            Slot::Average(_) => unreachable!("each of its levels has a column"),
        });
        row
    }

    fn for_each_term(&self, record: &Record, mut visit: impl FnMut(Slot, f64)) {
        for &Entry { place, ref value, .. } in &record.0 {
            let feature = &self.features[place];
            let or_average = |column: Option<u32>| column.map_or(Slot::Average(place), Slot::Column);
            match (value, feature.column) {
                (Value::Quantity(_, value), column) => visit(or_average(column), *value),
                (Value::Level(level), _) => visit(or_average(feature.column_of(level)), 1.0),
                (Value::Gap, None) => visit(or_average(feature.gap_column()), 1.0),
                (Value::Gap, Some(column)) => {
                    visit(Slot::Column(column), self.fill(feature).unwrap_or(f64::NAN));
                    feature.gap_column().inspect(|&gap| visit(Slot::Column(gap), 1.0));
                }
            }
        }
    }
}
