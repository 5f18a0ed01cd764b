//! Losses. A target and a margin `h(x)` go in; a value, a slope and a curvature come out. None of them sees `X`.
//!
//! Each is a file with a [`LossFunction`], and one entry in `register!`. The rest of the crate asks for its
//! [`Description`], and never which loss it is.

mod gamma;
mod huber;
mod log_link;
mod logistic;
mod poisson;
mod quantile;
mod softmax;
mod squared;
#[cfg(test)]
pub mod tests;
mod tweedie;

use serde::{Deserialize, Serialize};

pub use huber::DELTA_PER_MEDIAN;
pub use quantile::{Kink, Pinball, Smoothing};
pub use softmax::probabilities;

use crate::base::error::{Error, Result};
use crate::base::simd::dispatch;

/// What a tangent keeps of its curvature. Along a straight stretch where slopes fail to cancel by a share `s`, the gain is
/// `s` of the rows' loss, and this predicts more unless `s` is under 2e-9.
const TANGENT_TRACE: f64 = 1e-8;

/// Looks up a loss's parameter by the name that Python and the model file give it.
pub type Parameters<'a> = &'a dyn Fn(&str) -> Option<f64>;

pub trait LossFunction: Copy {
    const NAME: &str;

    /// `None` if a parameter is absent or out of range.
    fn new(parameters: Parameters) -> Option<Self>;

    /// What [`Self::new`] needs to make this loss again.
    fn parameters(self) -> Vec<(&'static str, f64)> {
        vec![]
    }

    fn describe(self) -> Description;

    /// The same loss with another [`Description::scale`].
    fn with_scale(self, _scale: f64) -> Self {
        self
    }

    /// The loss of a row with one margin.
    fn at(self, target: f64, margin: f64) -> Term;

    /// `margins` is laid out like [`Terms::slopes`], and `out` has its sizes.
    #[inline(always)]
    fn at_rows(self, targets: &[f64], margins: &[f64], out: &mut Terms) {
        let outs = out.values.iter_mut().zip(&mut out.slopes).zip(&mut out.curvatures);
        for (((value, slope), curvature), (&target, &margin)) in outs.zip(targets.iter().zip(margins)) {
            let term = self.at(target, margin);
            (*value, *slope, *curvature) = (term.value, term.slope, term.curvature);
        }
    }

    /// Where `moves` of the margins would take a row to a stretch of the loss that curves less than its term says, replaces
    /// the term with that of a function that lies below the loss and is straight there. Marks in `misled` the rows on
    /// which a Newton step had relied. The slices are laid out like the slopes.
    fn straighten(
        self,
        _targets: &[f64],
        _margins: &mut [f64],
        _moves: &[f64],
        _terms: &mut Terms,
        _misled: &mut [bool],
    ) {
    }

    /// A curvature for a Newton step on one row, which has no line search to catch it: enough that the step does not
    /// go far past the row's target.
    fn steady_curvature(self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64;
}

/// All that the solvers know of a loss, apart from its values.
#[derive(Clone, Copy)]
pub struct Description {
    /// How many margins a row has.
    pub outputs: usize,
    pub targets: Targets,
    pub link: Link,
    pub curvature: CurvatureKind,
    /// How many times the gain that its curvature predicts can be too low, while no margin moves further than `steady_move`.
    pub slack: f64,
    pub steady_move: f64,
    /// Whether it depends on `h - y` alone. The targets can then be centred, and least squares gives the start.
    pub is_of_residual: bool,
    /// Whether adding one number to all of a row's margins changes nothing.
    pub is_shift_invariant: bool,
    /// The residual past which it grows only in proportion, if there is one. Infinite until it has been estimated.
    pub scale: Option<f64>,
    /// If it is the pinball loss, which has a kink and no curvature, the quantile that it fits.
    pub quantile: Option<f64>,
}

/// The domain of `y`.
#[derive(Clone, Copy, PartialEq)]
pub enum Targets {
    Numbers,
    NotNegative,
    Positive,
    /// Whole numbers from 0.
    Classes,
}

impl Targets {
    /// NaN is not excluded: it has an error of its own.
    #[inline(always)]
    pub fn exclude(self, target: f64) -> bool {
        match self {
            Self::Numbers | Self::Classes => false,
            Self::NotNegative => target < 0.0,
            Self::Positive => target <= 0.0,
        }
    }
}

/// How a margin stands to what a regressor predicts.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Identity,
    /// The mean is `e^h`, and the variance is in proportion to its `power`.
    Log {
        power: f64,
    },
}

impl Link {
    /// The margin that predicts `mean`. For the mean target, that is the best model with only an intercept.
    pub fn margin(self, mean: f64) -> f64 {
        if self == Self::Identity { mean } else { mean.ln() }
    }

    #[inline(always)]
    pub fn mean(self, margin: f64) -> f64 {
        if self == Self::Identity { margin } else { margin.exp() }
    }

    /// The curvature that a row with this mean has on average, under the link's own deviance.
    pub fn expected_curvature(self, mean: f64) -> f64 {
        match self {
            Self::Identity => 1.0,
            Self::Log { power } => mean.powf(2.0 - power),
        }
    }
}

/// How [`Term::curvature`] stands to the second derivative.
#[derive(Clone, Copy, PartialEq)]
pub enum CurvatureKind {
    /// It is 1 everywhere, so the objective is a parabola.
    Constant,
    /// It is the second derivative, so a fresh matrix gives Newton's step.
    Exact,
    /// It only steers.
    Approximate,
}

impl Description {
    const OF_RESIDUAL: Self = Self { targets: Targets::Numbers, is_of_residual: true, ..Self::OF_CLASSES };
    const OF_CLASSES: Self = Self {
        outputs: 1,
        targets: Targets::Classes,
        link: Link::Identity,
        curvature: CurvatureKind::Exact,
        // Over such a move, the curvature of a class falls by no more than `e^0.5`.
        slack: 2.0,
        steady_move: 0.5,
        is_of_residual: false,
        is_shift_invariant: false,
        scale: None,
        quantile: None,
    };
}

/// A loss at one margin.
#[derive(Clone, Copy)]
pub struct Term {
    pub value: f64,
    pub slope: f64,
    /// The second derivative, or a little more where that is too near zero to steer by.
    pub curvature: f64,
}

/// A loss at many rows. Slopes and curvatures hold all rows of the first output, then all of the next.
#[derive(Clone, Default)]
pub struct Terms {
    pub values: Vec<f64>,
    pub slopes: Vec<f64>,
    pub curvatures: Vec<f64>,
    /// Softmax's largest margin and the sum of the other exponentials, for each row.
    tops: Vec<f64>,
    others: Vec<f64>,
}

/// Declares [`Loss`], and `each!`, which evaluates an expression for whichever function a loss holds.
macro_rules! register {
    ($($file:ident::$function:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Loss {
            $($function($file::$function)),*
        }

        macro_rules! each {
            ($loss:expr, $own:ident => $body:expr) => {
                match $loss {
                    $(Loss::$function($own) => $body),*
                }
            };
        }

        $(impl From<$file::$function> for Loss {
            fn from(function: $file::$function) -> Self {
                Self::$function(function)
            }
        })*

        impl Loss {
            pub const NAMES: &[&str] = &[$($file::$function::NAME),*];

            pub fn named(name: &str, parameters: Parameters) -> Result<Self> {
                let loss = match name {
                    $($file::$function::NAME => $file::$function::new(parameters).map(Self::from),)*
                    _ => return Err(Error::Invalid(format!("there is no loss named {name:?}"))),
                };
                loss.ok_or_else(|| Error::Invalid(format!("the parameters do not suit the loss {name:?}")))
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$function(_) => $file::$function::NAME),*
                }
            }
        }
    };
}
register!(
    squared::HalfSquared,
    huber::Huber,
    logistic::Logistic,
    softmax::Softmax,
    poisson::HalfPoisson,
    gamma::HalfGamma,
    tweedie::HalfTweedie,
    quantile::Pinball
);

impl Loss {
    pub const SQUARED: Self = Self::HalfSquared(squared::HalfSquared);

    pub fn for_classes(classes: usize) -> Self {
        softmax::Softmax::new(&|_| Some(classes as f64)).map_or(logistic::Logistic.into(), Self::from)
    }

    pub fn parameters(self) -> Vec<(&'static str, f64)> {
        each!(self, loss => loss.parameters())
    }

    #[inline(always)]
    pub fn describe(self) -> Description {
        each!(self, loss => loss.describe())
    }

    #[inline(always)]
    pub fn outputs(self) -> usize {
        self.describe().outputs
    }

    #[inline(always)]
    pub fn has_constant_curvature(self) -> bool {
        self.describe().curvature == CurvatureKind::Constant
    }

    pub fn is_of_residual(self) -> bool {
        self.describe().is_of_residual
    }

    pub fn is_of_classes(self) -> bool {
        self.describe().targets == Targets::Classes
    }

    pub fn link(self) -> Link {
        self.describe().link
    }

    /// Refuses the first target outside the domain, among the rows that have weight.
    pub fn check_targets(self, y: &[f64], weights: Option<&[f64]>) -> Result<()> {
        let targets = self.describe().targets;
        if self.link() == Link::Identity || !y.iter().fold(false, |any, &target| any | targets.exclude(target)) {
            return Ok(());
        }
        let domain = if targets == Targets::Positive { "above 0" } else { "of 0 or more" };
        let row = (0..y.len()).find(|&row| targets.exclude(y[row]) && weights.is_none_or(|weights| weights[row] > 0.0));
        row.map_or(Ok(()), |row| Err(Error::BadTarget { row, value: y[row], loss: self.name(), domain }))
    }

    pub fn scale(self) -> Option<f64> {
        self.describe().scale
    }

    /// A loss that stands in for this one in the first pass, where every row must have the same curvature at zero.
    pub fn for_survey(self) -> Self {
        if self.is_of_classes() { self } else { Self::SQUARED }
    }

    pub fn lacks_scale(self) -> bool {
        self.scale() == Some(f64::INFINITY)
    }

    pub fn with_scale(self, scale: f64) -> Self {
        each!(self, loss => loss.with_scale(scale).into())
    }

    #[inline(always)]
    pub fn at(self, target: f64, margin: f64) -> Term {
        each!(self, loss => loss.at(target, margin))
    }

    /// One row's loss. Its slope for each margin goes into `slopes`.
    #[inline(always)]
    pub fn at_row(self, target: f64, margins: &[f64], slopes: &mut [f64], scratch: &mut Terms) -> f64 {
        if let [margin] = margins {
            let term = self.at(target, *margin);
            slopes[0] = term.slope;
            return term.value;
        }
        self.at_rows(&[target], margins, scratch);
        slopes.copy_from_slice(&scratch.slopes);
        scratch.values[0]
    }

    /// `margins` is laid out like [`Terms::slopes`]. Inlined, every loss would be compiled again for each caller.
    #[inline(never)]
    pub fn at_rows(self, targets: &[f64], margins: &[f64], out: &mut Terms) {
        out.values.resize(targets.len(), 0.0);
        out.slopes.resize(margins.len(), 0.0);
        out.curvatures.resize(margins.len(), 0.0);
        dispatch!(_ => each!(self, loss => loss.at_rows(targets, margins, out)));
    }

    pub fn straighten(
        self,
        targets: &[f64],
        margins: &mut [f64],
        moves: &[f64],
        terms: &mut Terms,
        misled: &mut [bool],
    ) {
        each!(self, loss => loss.straighten(targets, margins, moves, terms, misled))
    }

    #[inline(always)]
    pub fn steady_curvature(self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        each!(self, loss => loss.steady_curvature(target, margin, slope, curvature))
    }
}
