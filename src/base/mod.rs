//! What everything else stands on. Nothing here knows of rows or losses.

pub mod error;
pub mod parallel;
mod pool;
pub mod random;
pub mod simd;
pub mod theta;
