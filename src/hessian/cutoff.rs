//! When a combination of standardised columns counts as exact collinearity.
//!
//! Rounding gives every collinearity a little spread, and a fit to that would have huge coefficients that mean nothing.
//! Yet two timestamps can differ by as little. So a direction near the rounding is left out, unless it proves to explain
//! the targets: then the fit goes on at the finest resolution.

use crate::base::simd;

#[derive(Clone, Copy, PartialEq)]
pub enum Resolution {
    Usual,
    /// All that `f64` can tell from nothing.
    Finest,
}

impl Resolution {
    /// Whatever the columns' own rounding. Usually there is room for columns that were computed from larger numbers, or
    /// written with twelve digits. At the finest, only for the arithmetic of a pass.
    pub fn least_spread(self) -> f64 {
        if self == Self::Usual { 1e-11 } else { 5e-14 }
    }

    /// For columns of this `size` beside their spread, signed like their mean, whose values have this relative `rounding`.
    pub fn cutoff(self, columns: impl Iterator<Item = (f64, f64)>) -> Cutoff {
        // Usually a value has been through several roundings. At the finest, a float32 is taken to mean what it says.
        let noise =
            |(size, rounding): (f64, f64)| size * if self == Self::Usual { 4.0 * rounding } else { f64::EPSILON };
        Cutoff { least_spread: self.least_spread(), noise: columns.map(noise).collect() }
    }
}

pub struct Cutoff {
    least_spread: f64,
    /// For each column, the most spread that its rounding could give, with the sign of its mean. Empty for none.
    noise: Vec<f64>,
}

impl Cutoff {
    /// The spread under which `direction` is collinear.
    pub fn along(&self, direction: &[f64]) -> f64 {
        // Each value has rounding of its own, and may share some with its row, as when that was divided by its sum.
        let own: f64 = self.noise.iter().zip(direction).map(|(noise, weight)| (noise * weight).powi(2)).sum();
        let noise = own.sqrt() + simd::dot(&self.noise, direction).abs();
        noise.max(self.least_spread * simd::dot(direction, direction).sqrt())
    }

    /// The weakest curvature, beside a diagonal of 1, that plain Cholesky is trusted with.
    pub fn least_curvature(&self) -> f64 {
        /// The Gram matrix still has five digits of such a direction.
        const TRUSTED: f64 = 1e-10;
        /// Times the most that the columns' rounding could give a direction.
        const CLEAR_OF_NOISE: f64 = 600.0;
        TRUSTED.max(CLEAR_OF_NOISE * simd::dot(&self.noise, &self.noise))
    }
}
