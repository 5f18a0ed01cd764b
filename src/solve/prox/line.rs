//! Where a line search under kinks may look. Every point is within the bounds, and one at a kink is exactly there.

use crate::base::theta::Theta;
use crate::hessian::Hessian;
use crate::problem::penalty::Stretch;

pub enum Line<'a> {
    Straight {
        from: &'a Theta,
        to: Theta,
    },
    /// Each coefficient stops at the end of its stretch, and the intercept makes up for that.
    Bent {
        from: &'a Theta,
        direction: Theta,
        /// Output by output.
        stretches: Vec<Stretch>,
        /// A length worth a try before any shorter one. Zero for none.
        landmark: f64,
        hessian: &'a Hessian,
    },
}

impl Line<'_> {
    pub fn at(&self, length: f64) -> Theta {
        /// A search shortens its step by less than this, so it cannot pass over the landmark.
        const CATCHMENT: f64 = 32.0;
        match self {
            Self::Straight { to, .. } if length == 1.0 => to.clone(),
            Self::Straight { from, to } => from.plus(length, &to.plus(-1.0, from)),
            Self::Bent { from, direction, stretches, landmark, hessian } => {
                let mut theta = from.plus(length.max(landmark.min(CATCHMENT * length)), direction);
                for (k, stretches) in stretches.chunks_exact(from.columns()).enumerate() {
                    let mut untaken = 0.0;
                    for ((w, stretch), mean) in theta.coef_mut(k).iter_mut().zip(stretches).zip(&hessian.part(k).mean) {
                        untaken += (*w - stretch.clamp(*w)) * mean;
                        *w = stretch.clamp(*w);
                    }
                    *theta.intercept_mut(k) += untaken;
                }
                theta
            }
        }
    }
}
