//! One JSON object a line. A key is a column; `null` and an absent key are missing cells.

use std::borrow::Cow;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::batch::{Batch, Taken};
use super::{Cause, Fault, split_line};

/// In order of first appearance.
type Keys<'a> = IndexSet<Cow<'a, str>, RandomState>;

/// Every key in `text`, up to `most_keys` of them.
pub fn keys(text: &str, most_keys: usize) -> Result<Vec<String>, Fault> {
    let (mut rest, mut line, mut keys) = (text, 0, Keys::default());
    while !rest.is_empty() && keys.len() < most_keys {
        let record;
        (record, rest) = split_line(rest);
        visit(record, line, |key, _| _ = keys.insert(key))?;
        line += 1;
    }
    Ok(owned(keys))
}

fn owned(keys: Keys) -> Vec<String> {
    keys.into_iter().map(Cow::into_owned).collect()
}

/// Reads rows until the text ends or `batch` is full. `names` are the keys at the plan's places. Also gives the keys
/// that are not among them.
pub fn fill(text: &str, names: &[String], batch: &mut Batch) -> Result<(Taken, Vec<String>), Fault> {
    let places: HashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();
    let (mut rest, mut line, mut others) = (text, 0, Keys::default());
    let mut values: Vec<Option<&RawValue>> = vec![None; names.len()];
    while !rest.is_empty() && !batch.is_full() {
        let (record, mut next);
        ((record, rest), next) = (split_line(rest), 0);
        let mut has_value = false;
        let is_row = visit(record, line, |key, value| {
            let value = Some(value).filter(|it| it.get() != "null");
            has_value |= value.is_some();
            // Keys mostly come in the same order in every row.
            let is_next = names.get(next).is_some_and(|name| *name == key);
            match if is_next { Some(next) } else { places.get(&*key).copied() } {
                Some(place) => (values[place], next) = (value, place + 1),
                None => _ = others.insert(key),
            }
        })?;
        if has_value {
            for (usage, value) in batch.plan().uses.iter().zip(&mut values) {
                batch.put(
                    usage,
                    &value.take().map_or(Ok("".into()), cell).map_err(|error| malformed(record, line, &error))?,
                );
            }
            batch.end_row(line);
        } else if is_row {
            batch.add_empty_row(line);
        }
        line += 1;
    }
    Ok((Taken { bytes: text.len() - rest.len(), lines: line }, owned(others)))
}

/// A string without its quotes, and anything else as it is written.
fn cell(value: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    let written = value.get();
    if written.starts_with('"') { serde_json::from_str(written).map(|Text(text)| text) } else { Ok(written.into()) }
}

/// Calls `entry` with each key and value. Says whether the line has a record.
fn visit<'a>(record: &'a str, line: usize, entry: impl FnMut(Cow<'a, str>, &'a RawValue)) -> Result<bool, Fault> {
    if record.trim_ascii().is_empty() {
        return Ok(false);
    }
    let mut json = serde_json::Deserializer::from_str(record);
    json.deserialize_map(Entries(entry)).and_then(|()| json.end()).map_err(|error| malformed(record, line, &error))?;
    Ok(true)
}

fn malformed(record: &str, line: usize, error: &serde_json::Error) -> Fault {
    let rest = record.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let why = match ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
        Some(word) => format!("{word} is not JSON: write null for a missing value"),
        None => error.to_string().replace("line 1 column", "character"),
    };
    Fault { line, cause: Cause::Malformed(format!("it is not one JSON object on one line ({})", super::clipped(&why))) }
}

/// Borrowed, unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Entries<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, &'a RawValue)> Visitor<'a> for Entries<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            self.0(key, value);
        }
        Ok(())
    }
}
