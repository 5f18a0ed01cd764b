//! The passes behind [`inference`](crate::inference).

mod classes;
mod family;
mod information;

pub use classes::{ClassRanges, Leads, Ties, class_pair};
pub use family::Family;
pub use information::{Along, Directions, Information, Likelihood, Scores, Sums};
