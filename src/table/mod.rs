//! Named columns of numbers, dates and text, and how they become a model's columns. Knows no loss.
//!
//! A [`Survey`] says what some rows hold. A [`Schema`] grows by surveys, and gives each number, level and gap a column
//! of the model. It then encodes a [`Table`] as a matrix, or a record as one sparse row.

mod coder;
mod column;
mod encode;
mod feature;
mod record;
mod saved;
mod schema;
mod spelling;
mod survey;

use serde::{Deserialize, Serialize};

pub use coder::{Coder, NULL};
pub use column::{Cells, Column, Dictionary, Table};
pub use encode::{Encoded, Gathered, Slot};
pub use feature::Feature;
pub use record::{Cell, Record};
pub use saved::SavedSchema;
pub use schema::{Growth, Origin, Schema};
pub use spelling::{is_marker, iso_seconds, spell, spell_quantity};
pub use survey::Survey;

/// In one category. A column with more is refused as soon as that many have been met.
pub const MOST_LEVELS: usize = 5_000_000;
/// In characters. Longer text is prose, and would swell the model.
pub const LONGEST_LEVEL: usize = 1000;

/// What a column holds. Dates are seconds since 1970, and times seconds since midnight. A duration is a number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Number,
    Date,
    Time,
    Category,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Date => "date",
            Self::Time => "time",
            Self::Category => "category",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Number, Self::Date, Self::Time, Self::Category].into_iter().find(|kind| kind.name() == name)
    }
}

/// What becomes of a gap among numbers. A category's gap is always a level.
#[derive(Clone, Copy, PartialEq)]
pub enum Gaps {
    Refuse,
    Learn,
}

/// A user's text, made safe and short enough for a message.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let start: String = text.chars().take(SHOWN).collect();
    format!("'{}{}'", start.escape_debug(), if start.len() < text.len() { "..." } else { "" })
}
