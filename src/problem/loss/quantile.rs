//! The pinball loss: a prediction costs `quantile` for each unit that it is too low, and `1 - quantile` for each too high.

use serde::{Deserialize, Serialize};

use super::{CurvatureKind, Description, LossFunction, Parameters, Term};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pinball(pub Kink);

impl LossFunction for Pinball {
    const NAME: &str = "quantile";

    fn new(parameters: Parameters) -> Option<Self> {
        parameters("quantile").filter(|quantile| 0.0 < *quantile && *quantile < 1.0).map(Self::of)
    }

    fn parameters(self) -> Vec<(&'static str, f64)> {
        vec![("quantile", self.quantile())]
    }

    #[inline(always)]
    fn describe(self) -> Description {
        let (curvature, quantile) = (CurvatureKind::Approximate, Some(self.quantile()));
        Description { curvature, quantile, slack: f64::INFINITY, steady_move: 0.0, ..Description::OF_RESIDUAL }
    }

    /// The value is never smoothed, so a pass gives the true objective beside the slope that steers.
    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        let (Self(kink), error) = (self, margin - target);
        let (slope, curvature) = if kink.smoothing.width > 0.0 {
            (kink.slope(error), kink.curvature(error))
        } else {
            (if error == 0.0 { 0.0 } else { kink.sharp_slope(error) }, 0.0)
        };
        Term { value: kink.value(error), slope, curvature }
    }

    /// Newton's step for a quantile divides by the density of the errors there. For an error of the usual size this is a
    /// little under that density, whether the tails are normal, exponential or heavy.
    #[inline(always)]
    fn steady_curvature(self, target: f64, margin: f64, _: f64, _: f64) -> f64 {
        let spread = (self.quantile() * (1.0 - self.quantile())).sqrt();
        spread * spread.sqrt() / (margin - target).abs().max(f64::MIN_POSITIVE.sqrt())
    }
}

impl Pinball {
    pub fn of(quantile: f64) -> Self {
        Self(Kink { slopes: [-quantile, 1.0 - quantile], smoothing: Smoothing::default() })
    }

    #[inline(always)]
    fn quantile(self) -> f64 {
        -self.0.slopes[0]
    }
}

/// Two straight lines that meet at zero, `max(u e)` over the slopes `u` from `lower` to `upper`. A logarithmic barrier on `u`
/// rounds the corner:
///
/// ```text
/// max over u of  u e + width * (upper - lower) * (ln(upper - u) + ln(u - lower))
/// ```
///
/// The best `u` is the smoothed slope. It is a function of `e` alone, so an interior-point method need keep nothing for a row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kink {
    pub slopes: [f64; 2],
    pub smoothing: Smoothing,
}

/// In the units of the error. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Smoothing {
    pub width: f64,
    /// An earlier, larger width, whose slopes stand in for the dual variables of a primal-dual step. By the true curvature,
    /// a step after a sharpening would take rows far across their kinks.
    pub lagging_width: f64,
}

impl Smoothing {
    pub fn times(self, factor: f64) -> Self {
        Self { width: factor * self.width, lagging_width: factor * self.lagging_width }
    }
}

/// The barrier writes an error as the difference of two positive parts. Returns the larger, and then the smaller.
#[inline(always)]
fn parts(error: f64, width: f64) -> [f64; 2] {
    let half = 0.5 * error.abs();
    let root = (half * half + width * width).sqrt();
    [width + (root + half), width + (root - half)]
}

impl Kink {
    #[inline(always)]
    pub fn range(self) -> f64 {
        self.slopes[1] - self.slopes[0]
    }

    #[inline(always)]
    pub fn sharp_slope(self, error: f64) -> f64 {
        if error > 0.0 { self.slopes[1] } else { self.slopes[0] }
    }

    #[inline(always)]
    pub fn value(self, error: f64) -> f64 {
        self.sharp_slope(error) * error
    }

    /// How much the value grows by a `change`, with the digits that a huge error would take from a subtraction.
    #[inline(always)]
    pub fn rise(self, error: f64, change: f64) -> f64 {
        let slope = self.sharp_slope(error + change);
        slope * change + (slope - self.sharp_slope(error)) * error
    }

    #[inline(always)]
    pub fn slope(self, error: f64) -> f64 {
        self.slope_with(error, self.room(error))
    }

    #[inline(always)]
    pub fn curvature(self, error: f64) -> f64 {
        let Smoothing { width, lagging_width } = self.smoothing;
        let (own, lagging) = (parts(error, width), parts(error, lagging_width));
        self.range() * lagging_width / (own[0] * lagging[0] + own[1] * lagging[1])
    }

    /// How far the smoothed slope is from the sharp one. Far from the kink, this has digits that the slope has not.
    #[inline(always)]
    fn room(self, error: f64) -> f64 {
        self.range() * self.smoothing.width / parts(error, self.smoothing.width)[0]
    }

    /// The room that a Newton step predicts after a `change` of the error.
    #[inline(always)]
    pub fn room_after(self, error: f64, change: f64) -> f64 {
        self.room(error) - self.curvature(error) * if error > 0.0 { change } else { -change }
    }

    #[inline(always)]
    pub fn slope_with(self, error: f64, room: f64) -> f64 {
        self.sharp_slope(error) + if error > 0.0 { -room } else { room }
    }

    /// By what share the slope with this `room` is steeper than either line. Negative if it lies between them.
    #[inline(always)]
    pub fn overshoot(self, error: f64, room: f64) -> f64 {
        let own = self.sharp_slope(error).abs();
        if room < 0.0 { -room / own } else { (room - self.range()) / (self.range() - own) }
    }
}
