//! The cures for zig-zagging. Each replaces the gradient `g` in
//!
//! ```text
//! theta := theta - rate * g
//! ```
//!
//! with a direction that remembers the gradients before it. The formulas and the constants are PyTorch's.

use crate::settings::Optimizer;

/// What a step keeps of the mean gradient and of its mean square.
const ADAM_BETAS: [f64; 2] = [0.9, 0.999];
const RMSPROP_ALPHA: f64 = 0.99;
/// Added to a root, so that a gradient of zero can be divided by it.
const EPSILON: f64 = 1e-8;
const ADAGRAD_EPSILON: f64 = 1e-10;

impl Optimizer {
    /// Takes one parameter's gradient into its moments. Returns the direction to step against, and the gain: the
    /// direction that a steady gradient of 1 would add. `unbias` is that of [`Self::unbias`].
    #[inline(always)]
    pub(super) fn direction(self, g: f64, first: &mut f64, second: &mut f64, unbias: [f64; 2]) -> (f64, f64) {
        match self {
            Self::Momentum(momentum) => {
                *first = momentum * *first + g;
                (*first, 1.0 / (1.0 - momentum))
            }
            Self::Nesterov(momentum) => {
                *first = momentum * *first + g;
                (g + momentum * *first, 1.0 / (1.0 - momentum))
            }
            Self::AdaGrad => {
                *second += g * g;
                let gain = 1.0 / (second.sqrt() + ADAGRAD_EPSILON);
                (gain * g, gain)
            }
            Self::RmsProp => {
                *second = RMSPROP_ALPHA * *second + (1.0 - RMSPROP_ALPHA) * g * g;
                let gain = 1.0 / (second.sqrt() + EPSILON);
                (gain * g, gain)
            }
            Self::Adam => {
                *first = ADAM_BETAS[0] * *first + (1.0 - ADAM_BETAS[0]) * g;
                *second = ADAM_BETAS[1] * *second + (1.0 - ADAM_BETAS[1]) * g * g;
                let gain = 1.0 / ((*second * unbias[1]).sqrt() + EPSILON);
                (gain * *first * unbias[0], gain)
            }
        }
    }

    /// Adam's moments start at zero. These factors make up for that in its `step`, counted from 1.
    #[inline(always)]
    pub(super) fn unbias(self, step: f64) -> [f64; 2] {
        /// Past this step, both powers are below rounding.
        const WARM: f64 = 40_000.0;
        if self == Self::Adam && step < WARM { ADAM_BETAS.map(|beta| 1.0 / (1.0 - beta.powf(step))) } else { [1.0; 2] }
    }

    /// What a step keeps of each moment.
    pub(super) fn retention(self) -> [f64; 2] {
        match self {
            Self::Momentum(momentum) | Self::Nesterov(momentum) => [momentum, 0.0],
            Self::AdaGrad => [0.0, 1.0],
            Self::RmsProp => [0.0, RMSPROP_ALPHA],
            Self::Adam => ADAM_BETAS,
        }
    }

    /// For an optimizer that divides by the gradient's size: how many times the rate its first step can be.
    pub(super) fn first_stride(self) -> Option<f64> {
        match self {
            Self::Momentum(_) | Self::Nesterov(_) => None,
            Self::AdaGrad | Self::Adam => Some(1.0),
            Self::RmsProp => Some((1.0 - RMSPROP_ALPHA).sqrt().recip()),
        }
    }

    /// The number of the optimizer in the model file.
    pub(super) fn code(self) -> usize {
        match self {
            Self::Momentum(_) | Self::Nesterov(_) => 0,
            Self::AdaGrad => 1,
            Self::RmsProp => 2,
            Self::Adam => 3,
        }
    }
}
