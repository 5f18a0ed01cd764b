//! What is minimised, apart from the rows.

pub mod loss;
pub mod penalty;
pub mod scale;

use loss::Loss;
use penalty::Penalty;

#[derive(Clone, Debug)]
pub struct Problem {
    pub loss: Loss,
    pub penalty: Penalty,
    pub fit_intercept: bool,
}
