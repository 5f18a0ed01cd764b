//! Named columns of numbers, dates and text, and how they become a model's columns. Knows no loss.

mod coder;
mod spelling;

pub use coder::{Coder, NULL};
pub use spelling::{spell, spell_quantity};

/// In one category. A column with more is refused as soon as that many have been met.
pub const MOST_LEVELS: usize = 5_000_000;

/// What a column holds. Dates are seconds since 1970, and times seconds since midnight. A duration is a number.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    Number,
    Date,
    Time,
    Category,
}
