//! How a column of quantities is written, and what marks a missing cell in it.

use super::moment;
use super::number::Notation;

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Number(Notation),
    Boolean,
    /// With its pattern for `strptime`.
    Date(String),
    Time,
    Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Value(f64),
    Gap,
    Unreadable,
}

impl Format {
    pub fn read(&self, cell: &str, markers: &Markers) -> Reading {
        let cell = cell.trim();
        if is_blank(cell) || markers.texts.iter().any(|marker| marker == cell) {
            return Reading::Gap;
        }
        let value = match self {
            Self::Number(notation) => notation.read(cell),
            Self::Boolean => {
                ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(cell)).map(|i| i as f64)
            }
            Self::Date(pattern) => moment::date(cell, pattern),
            Self::Time => moment::time(cell),
            Self::Duration => moment::duration(cell),
        };
        match value {
            Some(value) if matches!(self, Self::Number(_)) && markers.has_value(value) => Reading::Gap,
            Some(value) if value.is_finite() => Reading::Value(value),
            _ => Reading::Unreadable,
        }
    }
}

/// A spreadsheet that took semicolons for text pads rows with commas.
pub fn is_blank(cell: &str) -> bool {
    cell.chars().all(|c| c.is_whitespace() || c == ',')
}

/// What marks a missing cell, besides emptiness. A number marks it however it is spelled: -999 is -999.00.
#[derive(Clone, Debug, Default)]
pub struct Markers {
    texts: Vec<String>,
    values: Vec<f64>,
}

impl Markers {
    pub fn new(texts: Vec<String>) -> Self {
        let values = texts.iter().filter_map(|text| text.parse().ok()).filter(|value: &f64| !value.is_nan()).collect();
        Self { texts, values }
    }

    #[inline]
    pub fn has_value(&self, value: f64) -> bool {
        !self.values.is_empty() && self.values.contains(&value)
    }
}
