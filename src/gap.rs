//! How far a point is from the optimum, and whether that is close enough.
//!
//! ```text
//! f - f*  <=  plain gain + min(slack * g' P^-1 g / 2,  what the penalty alone allows),  and at most f
//! gap      =  (f - f*) / (f* + floor)
//! ```
//!
//! `slack` is all that the preconditioner `P` may have wrong, and `floor` stands in where an exact fit has `f* = 0`.
//! Nothing here watches the loss level off or the steps get small: both happen far from the optimum too.

use crate::problem::penalty::Kinks;

/// Without a matrix or a penalty to say otherwise, any direction may be this much flatter than the diagonal suggests.
const FLATTEST: f64 = 1e-14;
/// A diagonal cannot vouch for a gradient at rounding, once that rounding could hide this share of the baseline in the
/// flattest direction.
const HIDDEN_SHARE: f64 = 1e-8;
/// The floor is this many times the rounding, so that an exact fit can come within a quarter of the default `tol`.
const FLOOR_PER_ROUNDING: f64 = 4e8;
/// As shares of the baseline: residuals of ten digits less than the targets are an exact fit, and of 4.5 fewer never are.
const LOWEST_FLOOR: f64 = 1e-20;
const HIGHEST_FLOOR: f64 = 1e-9;

/// What is known at a point, in the units of the objective.
#[derive(Clone, Copy)]
pub struct Evidence {
    /// `f`.
    pub value: f64,
    /// What can be gained in ways that `P` does not describe, such as by moves that change only the penalty.
    pub plain_gain: f64,
    /// `g' P^-1 g / 2`, and how many times too low that can be.
    pub newton_gain: f64,
    pub slack: f64,
    /// The most that can be gained if only the penalty curves, or [`FLATTEST`].
    pub cautious_gain: f64,
    /// The squared rounding in a residual. No solver can see below it.
    pub rounding: f64,
    /// The loss of a model with no coefficients.
    pub baseline: f64,
    /// The residual past which the loss is straight, if there is one.
    pub scale: Option<f64>,
    pub is_diagonal: bool,
    /// Whether `P` has rounded a tiny ridge penalty to none.
    pub ignores_ridge: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Converged,
    /// The gradient is only rounding, but a better preconditioner might find a flat direction under it.
    DownToRounding,
    Short,
}

#[derive(Clone, Copy)]
pub struct Gap {
    /// The most that `(f - f*) / f*` can be.
    pub bound: f64,
    /// The same without `f* >= 0`, so that it keeps falling while the fit is still far off.
    pub uncapped: f64,
    pub verdict: Verdict,
}

/// How the objective falls along one coefficient.
#[derive(Clone, Copy)]
pub struct Slope {
    /// How fast. Not above zero if a kink holds the coefficient.
    pub descent: f64,
    /// One over the root of the curvature.
    pub scale: f64,
    pub l1: f64,
    pub l2: f64,
    /// How far it can go before a bound.
    pub room: f64,
}

impl Slope {
    #[inline(always)]
    pub fn new(kinks: Kinks, coefficient: f64, smooth_slope: f64, l2: f64, scale: f64) -> Self {
        let (down, up) = (coefficient - kinks.lower, kinks.upper - coefficient);
        let room = match kinks.least_subgradient(coefficient, smooth_slope) {
            0.0 => down.max(up),
            slope if slope > 0.0 => down,
            _ => up,
        };
        Self { descent: kinks.eagerness(coefficient, smooth_slope), scale, l1: kinks.l1, l2, room }
    }
}

/// The most that can be gained from some slopes, however their columns correlate. By convexity
/// `f - f* <= slope . (w - w*)`, and each coefficient's part in that is limited by its ridge, its bounds or L1.
pub struct CautiousGain {
    /// `sum_j l1_j |w_j - w*_j|` is at most this.
    reach: f64,
    flattest: f64,
    separate: f64,
    /// The largest slope for each unit of `l1`, among those that only L1 limits.
    steepest: f64,
    /// What would be gained if no columns correlated.
    pub by_diagonal: f64,
}

impl CautiousGain {
    /// For a point where the objective has this `value`.
    pub fn new(value: f64) -> Self {
        Self { reach: 2.0 * value, flattest: FLATTEST, separate: 0.0, steepest: 0.0, by_diagonal: 0.0 }
    }

    /// The same, where a direction is known to have this share of the diagonal's curvature.
    pub fn with_weakest(self, curvature: f64) -> Self {
        Self { flattest: self.flattest.min(curvature), ..self }
    }

    #[inline(always)]
    pub fn add(&mut self, Slope { descent, scale, l1, l2, room }: Slope) {
        if descent <= 0.0 {
            return;
        }
        let gain = 0.5 * (descent * scale).powi(2);
        self.by_diagonal += gain;
        match (gain / (l2 * scale * scale).max(self.flattest)).min(descent * room) {
            own if own * l1 > descent * self.reach => self.steepest = self.steepest.max(descent / l1),
            own => self.separate += own,
        }
    }

    pub fn total(&self) -> f64 {
        self.separate + self.steepest * self.reach
    }
}

impl Evidence {
    pub fn gap(&self, tol: f64) -> Gap {
        if !(self.value.is_finite() && self.newton_gain.is_finite()) {
            return Gap { bound: f64::INFINITY, uncapped: f64::INFINITY, verdict: Verdict::Short };
        }
        let provable = (self.slack * self.newton_gain).min(self.cautious_gain).max(self.newton_gain);
        // Huge coefficients make much rounding, and are the very sign of a flat direction that a diagonal cannot see.
        let is_blind = self.is_diagonal && self.rounding > HIDDEN_SHARE * FLATTEST * self.baseline;
        let excess = if self.newton_gain <= self.rounding && !is_blind { self.newton_gain } else { provable };
        let (provable, excess) = (provable + self.plain_gain, excess + self.plain_gain);
        let bound = self.relative(excess.min(self.value));
        let verdict = match (bound <= tol, self.relative(provable.min(self.value)) <= tol) {
            (true, true) => Verdict::Converged,
            (true, false) => Verdict::DownToRounding,
            (false, _) => Verdict::Short,
        };
        Gap { bound, uncapped: self.relative(excess), verdict }
    }

    /// Whether `f` is so near zero that no curvature is needed to prove it.
    pub fn is_exact_fit(&self, tol: f64) -> bool {
        self.relative(self.value) <= tol
    }

    /// Whether a direction that would `gain` this much explains more of the targets than rounding noise would, by chance,
    /// with so many degrees of `freedom`.
    pub fn is_beyond_chance(&self, gain: f64, freedom: f64, tol: f64) -> bool {
        /// Four standard errors, which noise reaches once in 16,000 times. Few rows need more, as in Student's t.
        const SQUARED_T: f64 = 16.0;
        let least = SQUARED_T * (1.0 + 8.0 / freedom);
        self.relative(gain) > tol && gain > self.rounding && gain * freedom > least * (self.value - gain)
    }

    /// `excess` as a share of the optimum.
    fn relative(&self, excess: f64) -> f64 {
        let (mut optimum, mut baseline) = ((self.value - self.plain_gain - self.newton_gain).max(0.0), self.baseline);
        if let Some(scale) = self.scale {
            // Far outliers make the objective large, and must not make the test lax.
            (optimum, baseline) = (optimum.min(scale * scale), baseline.min(scale * (2.0 * baseline).sqrt()));
        }
        let lowest = if self.ignores_ridge { HIGHEST_FLOOR } else { LOWEST_FLOOR };
        let floor = (FLOOR_PER_ROUNDING * self.rounding).max(lowest * baseline).min(HIGHEST_FLOOR * baseline);
        match excess / (optimum + floor) {
            _ if excess == 0.0 => 0.0,
            ratio if ratio.is_nan() => f64::INFINITY,
            ratio => ratio.min(f64::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOL: f64 = 1e-8;
    /// An exact matrix, a billionth above an optimum of 1.
    const NEAR: Evidence = Evidence {
        value: 1.0 + 1e-9,
        plain_gain: 0.0,
        newton_gain: 1e-9,
        slack: 1.0,
        cautious_gain: f64::INFINITY,
        rounding: 1e-30,
        baseline: 10.0,
        scale: None,
        is_diagonal: false,
        ignores_ridge: false,
    };
    const DIAGONAL: Evidence = Evidence { slack: f64::INFINITY, is_diagonal: true, ..NEAR };

    fn assert_gap(evidence: Evidence, bound: f64, verdict: Verdict) {
        let gap = evidence.gap(TOL);
        assert!(gap.bound == bound || (gap.bound / bound - 1.0).abs() < 1e-6, "{} is not {bound}", gap.bound);
        assert_eq!(gap.verdict, verdict);
    }

    #[test]
    fn the_gap_is_the_newton_gain_times_its_slack() {
        assert_gap(NEAR, 1e-9, Verdict::Converged);
        assert_gap(Evidence { slack: 100.0, ..NEAR }, 1e-7, Verdict::Short);
    }

    #[test]
    fn a_gain_that_the_preconditioner_cannot_see_counts_in_full() {
        assert_gap(Evidence { value: 1.1, plain_gain: 0.1, ..NEAR }, 0.1, Verdict::Short);
    }

    #[test]
    fn a_faint_direction_must_gain_more_than_noise_would() {
        assert!(!NEAR.is_beyond_chance(5e-3, 1000.0, TOL));
        assert!(NEAR.is_beyond_chance(5e-2, 1000.0, TOL));
        assert!(!NEAR.is_beyond_chance(0.9, 2.0, TOL));
        assert!(!NEAR.is_beyond_chance(5e-2, 1000.0, 0.1));
    }

    #[test]
    fn a_penalty_bounds_what_a_diagonal_cannot() {
        assert_gap(DIAGONAL, 1.0, Verdict::Short);
        assert_gap(Evidence { cautious_gain: 5e-9, ..DIAGONAL }, 5e-9, Verdict::Converged);
        assert_gap(Evidence { cautious_gain: 1e-12, ..DIAGONAL }, 1e-9, Verdict::Converged);
    }

    #[test]
    fn a_gradient_at_rounding_is_believed_only_while_nothing_can_hide_under_it() {
        assert_gap(Evidence { newton_gain: 1e-31, ..DIAGONAL }, 1e-31, Verdict::DownToRounding);
        assert_gap(Evidence { newton_gain: 1e-31, rounding: 1e-15, ..DIAGONAL }, 1.0, Verdict::Short);
    }

    #[test]
    fn an_exact_fit_is_judged_against_a_floor() {
        let exact = Evidence { value: 1e-30, newton_gain: 1e-30, rounding: 0.0, ..NEAR };
        assert_gap(exact, 1e-11, Verdict::Converged);
        assert_gap(Evidence { value: 1e-8, newton_gain: 1e-8, rounding: 1.0, ..NEAR }, 1.0, Verdict::Short);
        assert_gap(Evidence { value: 0.0, newton_gain: 0.0, baseline: 0.0, ..exact }, 0.0, Verdict::Converged);
    }

    #[test]
    fn far_outliers_do_not_loosen_the_test() {
        let with_outliers = Evidence { value: 1e9, newton_gain: 1e-3, ..NEAR };
        assert_gap(with_outliers, 1e-12, Verdict::Converged);
        assert_gap(Evidence { scale: Some(1.0), ..with_outliers }, 1e-3, Verdict::Short);
    }

    #[test]
    fn overflow_is_never_convergence() {
        for broken in [f64::NAN, f64::INFINITY] {
            assert_gap(Evidence { value: broken, ..NEAR }, f64::INFINITY, Verdict::Short);
            assert_gap(Evidence { newton_gain: broken, ..NEAR }, f64::INFINITY, Verdict::Short);
        }
    }
}
