//! Everything that can end a call early.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// A NaN, an infinity or a negative weight.
    BadCell { array: &'static str, row: usize, column: Option<usize>, value: f64 },
    /// A target outside the loss's domain.
    BadTarget { row: usize, value: f64, loss: &'static str, domain: &'static str },
    /// Input that cannot be used, and why.
    Invalid(String),
    /// A size past a stated limit or past the memory that is available.
    TooLarge(String),
    /// A fixed rate blew up.
    Diverged { rate: f64, safe_rate: f64, loss_curve: Vec<f64> },
    /// The caller's own code failed or asked to stop: Ctrl-C, a callback, a source of blocks.
    Caller(Box<dyn std::error::Error + Send + Sync>),
    /// Another thread of this call met one of the errors above.
    Abandoned,
}

impl Error {
    /// Renumbers a block's row as a row of the whole data set.
    pub fn after_rows(mut self, earlier_rows: usize) -> Self {
        if let Self::BadCell { row, .. } | Self::BadTarget { row, .. } = &mut self {
            *row += earlier_rows;
        }
        self
    }

    /// Says which column of a 2-D `y` it is about.
    pub fn in_target(self, target: usize) -> Self {
        match self {
            Self::BadCell { array: "y", row, value, .. } => {
                Self::BadCell { array: "y", row, column: Some(target), value }
            }
            Self::Invalid(message) => Self::Invalid(format!("for column {target} of y: {message}")),
            other => other,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadCell { array, row, column, value } => {
                let column = column.map_or(String::new(), |j| format!(", column {j}"));
                let what = match value {
                    v if v.is_nan() => "NaN or a missing value".into(),
                    v if v.is_infinite() => format!("an infinite value ({v})"),
                    v => format!("a negative value ({v})"),
                };
                write!(f, "{array} contains {what} at row {row}{column} (counting from 0)")
            }
            Self::BadTarget { row, value, loss, domain } => {
                write!(
                    f,
                    "y contains {value:?} at row {row} (counting from 0), but loss={loss:?} needs targets {domain}"
                )
            }
            Self::Invalid(message) | Self::TooLarge(message) => f.write_str(message),
            Self::Diverged { rate, safe_rate, loss_curve } => write!(
                f,
                "the loss blew up in epoch {} with learning_rate={rate:?}. learning_rate={safe_rate:.1e} is safe \
                 for this data, and learning_rate=\"auto\" needs no tuning",
                loss_curve.len().max(1)
            ),
            Self::Caller(error) => error.fmt(f),
            Self::Abandoned => f.write_str("the call was abandoned"),
        }
    }
}

impl std::error::Error for Error {}

/// Whether the allocator would grant room for this many `f64`. A failed allocation aborts a Rust program, so
/// anything whose size comes from the user asks first.
pub fn has_room(values: f64) -> bool {
    const ALWAYS_GRANTED: f64 = 1e6;
    let mut probe = Vec::<f64>::new();
    let granted = values < ALWAYS_GRANTED || probe.try_reserve_exact(values as usize).is_ok();
    // Without this the compiler may drop the allocation and assume that it succeeded.
    std::hint::black_box(&probe);
    granted
}
