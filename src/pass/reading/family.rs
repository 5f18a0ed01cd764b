//! The distribution of `y` that a loss is the likelihood of. A loss's own curvature only has to steer, so it may be raised
//! or capped: standard errors take theirs from here.

use serde::{Deserialize, Serialize};

use crate::base::simd::exp;
use crate::problem::loss::{Link, Loss};

/// A greater power of `e` overflows.
const LARGEST_EXPONENT: f64 = 709.0;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Family {
    Normal,
    Binomial,
    Poisson,
    /// A log link, and a variance in proportion to the mean to this power.
    Tweedie(f64),
}

impl Family {
    /// `None` for a loss that is no such likelihood.
    pub fn of(loss: Loss) -> Option<Self> {
        match loss.link() {
            // Tweedie's loss of power 1 is the same function, but leaves the dispersion open.
            Link::Log { .. } if loss.name() == "poisson" => Some(Self::Poisson),
            Link::Log { power } => Some(Self::Tweedie(power)),
            _ if loss.is_of_classes() => (loss.outputs() == 1).then_some(Self::Binomial),
            _ => loss.has_constant_curvature().then_some(Self::Normal),
        }
    }

    /// Whether the mean alone says what the variance is.
    pub fn has_unit_dispersion(self) -> bool {
        matches!(self, Self::Binomial | Self::Poisson)
    }

    /// Whether a row with this target is fitted best by an infinite margin.
    pub fn is_at_edge(self, target: f64) -> bool {
        self == Self::Binomial || (self != Self::Normal && target == 0.0)
    }

    /// The second derivative of the loss, averaged over the targets that the margin predicts.
    #[inline(always)]
    pub fn expected_curvature(self, margin: f64) -> f64 {
        match self {
            Self::Normal => 1.0,
            Self::Binomial => {
                let odds = exp(-margin.abs());
                odds / ((1.0 + odds) * (1.0 + odds))
            }
            Self::Poisson => exp(margin.min(LARGEST_EXPONENT)),
            Self::Tweedie(power) => exp(((2.0 - power) * margin).min(LARGEST_EXPONENT)),
        }
    }

    /// The second derivative at the row's own target is the expected one plus this times the slope.
    pub fn curvature_per_slope(self) -> f64 {
        if let Self::Tweedie(power) = self { 1.0 - power } else { 0.0 }
    }
}
