//! Linear models by gradient descent: the core of the `gdrs` Python package.
//!
//! Every method, loss and data source minimises one function, on the user's own columns and units:
//!
//! ```text
//! f(w, b) = sum_i s_i * loss(y_i, x_i . w + b) / sum_i s_i  +  l1 * |w|_1  +  l2 / 2 * |w|^2
//! ```
//!
//! Start with [`descent`], which holds the three update rules. Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | [`error`], [`random`] | Errors, hashes and shuffles |
//! | [`simd`] | Vector primitives and CPU dispatch |
//! | [`parallel`] | Threads, ordered sums, Ctrl-C |
//! | [`linalg`] | Matrix products |
//! | [`theta`] | The coefficients and intercepts |
//! | [`data`] | Borrowed rows, dense or sparse, and the kernels over them |
//! | [`gram`], [`cholesky`] | `X' X`, and its factor |
//! | [`loss`], [`penalty`], [`settings`] | What is minimised, and how |
//! | [`pass`] | One visit of the rows, giving sums that add: over threads, blocks or machines |
//! | [`predict`] | A model applied to rows |
//! | [`objective`] | `f` and its gradient |
//! | [`precondition`] | An approximate Hessian |
//! | [`gauge`] | How far a point is from the optimum |
//! | [`descent`] | The three loops and their driver |
//! | [`online`] | The state behind `partial_fit` |
//! | `python` | The binding, behind the Cargo feature of that name |

pub mod base;
pub mod data;
pub mod gauge;
pub mod hessian;
pub mod linalg;
pub mod objective;
pub mod online;
pub mod pass;
pub mod predict;
pub mod problem;
#[cfg(feature = "python")]
mod python;
pub mod settings;
pub mod solve;
pub mod table;

#[cfg(test)]
mod tests;
