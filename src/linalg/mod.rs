//! Matrices: products, the Gram matrix `X' X`, and its factor.

pub mod cholesky;
pub mod gram;
mod products;
pub mod sparse;

pub use products::*;
