//! What is minimised, apart from the rows.

pub mod loss;
pub mod penalty;
