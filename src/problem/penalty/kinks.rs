//! The part of one coefficient's penalty that is not smooth: `l1 |w|`, and infinity outside its bounds.

use super::soft_threshold;

#[derive(Clone, Copy, PartialEq)]
pub struct Kinks {
    pub l1: f64,
    pub lower: f64,
    pub upper: f64,
}

/// The way from one kink to the next, along which L1 is a straight line.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub lower: f64,
    pub upper: f64,
    /// Of L1.
    pub slope: f64,
}

impl Kinks {
    pub const NONE: Self = Self { l1: 0.0, lower: f64::NEG_INFINITY, upper: f64::INFINITY };

    #[inline(always)]
    pub fn clamp(self, coefficient: f64) -> f64 {
        if coefficient < self.lower {
            self.lower
        } else if coefficient > self.upper {
            self.upper
        } else {
            coefficient
        }
    }

    /// What they make of a coefficient in a step of `rate`.
    #[inline(always)]
    pub fn prox(self, coefficient: f64, rate: f64) -> f64 {
        self.clamp(soft_threshold(coefficient, rate * self.l1))
    }

    #[inline(always)]
    pub fn is_at(self, coefficient: f64) -> bool {
        coefficient <= self.lower || coefficient >= self.upper || (coefficient == 0.0 && self.l1 > 0.0)
    }

    /// How fast the objective falls as the coefficient goes down, and as it goes up.
    #[inline(always)]
    fn descents(self, coefficient: f64, smooth_slope: f64) -> (f64, f64) {
        let down = smooth_slope + if coefficient > 0.0 { self.l1 } else { -self.l1 };
        let up = -smooth_slope + if coefficient < 0.0 { self.l1 } else { -self.l1 };
        let if_open = |is_open: bool, descent: f64| if is_open { descent } else { f64::NEG_INFINITY };
        (if_open(coefficient > self.lower, down), if_open(coefficient < self.upper, up))
    }

    /// How fast it falls the better way. At a kink that holds the coefficient, this is minus the slope to spare.
    #[inline(always)]
    pub fn eagerness(self, coefficient: f64, smooth_slope: f64) -> f64 {
        let (down, up) = self.descents(coefficient, smooth_slope);
        if down > up { down } else { up }
    }

    /// The slope of the whole objective: zero where a kink holds the coefficient.
    #[inline(always)]
    pub fn least_subgradient(self, coefficient: f64, smooth_slope: f64) -> f64 {
        match self.descents(coefficient, smooth_slope) {
            (down, up) if down <= 0.0 && up <= 0.0 => 0.0,
            (down, _) if down > 0.0 => down,
            (_, up) => -up,
        }
    }

    /// The one that the coefficient is on, or from a kink, the one downhill.
    pub fn stretch(self, coefficient: f64, smooth_slope: f64) -> Stretch {
        let Self { l1, lower, upper } = self;
        let (down, up) = self.descents(coefficient, smooth_slope);
        if l1 == 0.0 {
            Stretch { lower, upper, slope: 0.0 }
        } else if coefficient > 0.0 || (coefficient == 0.0 && up > down) {
            Stretch { lower: lower.max(0.0), upper, slope: l1 }
        } else {
            Stretch { lower, upper: upper.min(0.0), slope: -l1 }
        }
    }
}

impl Stretch {
    pub fn is_point(self) -> bool {
        self.lower == self.upper
    }

    /// The end that a move of this sign leads to.
    pub fn end(self, direction: f64) -> f64 {
        if direction > 0.0 { self.upper } else { self.lower }
    }

    pub fn clamp(self, coefficient: f64) -> f64 {
        coefficient.max(self.lower).min(self.upper)
    }
}
