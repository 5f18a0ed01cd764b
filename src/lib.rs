//! Linear models by gradient descent: the core of the `gdrs` Python package.
//!
//! Every method, loss and data source minimises one function, on the user's own columns and units:
//!
//! ```text
//! f(w, b) = sum_i s_i * loss(y_i, x_i . w + b) / sum_i s_i  +  l1 * |w|_1  +  l2 / 2 * |w|^2
//! ```
//!
//! Start with [`solve::textbook`], which holds the three update rules. Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | [`base`] | Errors, hashes, SIMD, threads, and the vector of coefficients |
//! | [`cost`] | The rules that choose between algorithms |
//! | [`linalg`] | Matrix products, `X' X` and its factor |
//! | [`data`] | Borrowed rows, dense or sparse, and the kernels over them |
//! | [`problem`], [`settings`] | What is minimised (a loss and a penalty), and how |
//! | [`pass`] | One visit of the rows, giving sums that add: over threads, blocks or machines |
//! | [`dataset`] | The rows of a fit and their statistics |
//! | [`objective`] | A problem on a dataset: `f` and its gradient |
//! | [`gap`] | How far a point is from the optimum |
//! | [`hessian`] | The preconditioner |
//! | [`solve`] | The driver, the textbook rules and the steppers of `"auto"` |
//! | [`online`] | The learner behind `partial_fit` |
//! | [`tuning`] | Chooses a penalty by cross-validation |
//! | [`inference`] | Standard errors, prediction intervals and separation |
//! | [`model`] | Coefficients, learner and report together: predicting, and the state to save |
//! | [`read`] | Text files as columns, for the command |
//! | `python` | The binding, behind the Cargo feature of that name |

pub mod base;
pub mod cost;
pub mod data;
pub mod dataset;
pub mod gap;
pub mod hessian;
pub mod inference;
pub mod linalg;
pub mod model;
pub mod objective;
pub mod online;
pub mod pass;
pub mod problem;
#[cfg(feature = "python")]
mod python;
pub mod read;
pub mod settings;
pub mod solve;
pub mod table;
pub mod tuning;

#[cfg(test)]
mod tests;
