//! Losses. A target and a margin `h(x)` go in; a value, a slope and a curvature come out. None of them sees `X`.

use serde::{Deserialize, Serialize};

use crate::base::simd::{exp_of_negative, ln_1p_of_fraction};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Loss {
    /// `(h - y)^2 / 2`.
    HalfSquared,
    /// Half the square up to `|h - y| = delta`, and a straight line beyond.
    Huber { delta: f64 },
    /// `ln(1 + e^h) - y h`, for `y` of 0 or 1.
    Logistic,
    /// `ln(sum_k e^h_k) - h_y`, with one margin for each class.
    Softmax { classes: usize },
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

/// A confident row has no curvature, even if it is wrong and has a slope of 1. The preconditioner must still see it.
#[inline(always)]
fn visible(curvature: f64, slope: f64) -> f64 {
    curvature.max(1e-4 * slope.abs()).max(1e-100)
}

#[inline(always)]
pub fn half_squared(target: f64, margin: f64) -> Term {
    let error = margin - target;
    Term { value: 0.5 * error * error, slope: error, curvature: 1.0 }
}

#[inline(always)]
fn huber(delta: f64, target: f64, margin: f64) -> Term {
    /// Of the curvature `delta / |error|` that reweighted least squares gives an outlier. Newton's method gives none.
    const OUTLIER_SHARE: f64 = 0.1;
    let error = margin - target;
    let slope = error.max(-delta).min(delta);
    let curvature = if error.abs() <= delta { 1.0 } else { OUTLIER_SHARE * delta / error.abs() };
    Term { value: slope * (error - 0.5 * slope), slope, curvature }
}

#[inline(always)]
fn logistic(target: f64, margin: f64) -> Term {
    let sign = 1.0 - 2.0 * target;
    let (wrongness, odds) = (sign * margin, exp_of_negative(-margin.abs()));
    let likelier = 1.0 / (1.0 + odds);
    let wrong = if wrongness > 0.0 { likelier } else { odds * likelier };
    Term {
        value: wrongness.max(0.0) + ln_1p_of_fraction(odds),
        slope: sign * wrong,
        curvature: visible(odds * likelier * likelier, wrong),
    }
}

impl Loss {
    pub fn for_classes(classes: usize) -> Self {
        if classes == 2 { Self::Logistic } else { Self::Softmax { classes } }
    }

    /// How many margins a row has.
    #[inline(always)]
    pub fn outputs(self) -> usize {
        match self {
            Self::Softmax { classes } => classes,
            _ => 1,
        }
    }

    /// Whether the loss depends on `h - y` alone, so that the targets can be centred.
    pub fn is_regression(self) -> bool {
        matches!(self, Self::HalfSquared | Self::Huber { .. })
    }

    /// One row's loss. Its slope for each margin goes into `slopes`.
    #[inline(always)]
    pub fn at_row(self, target: f64, margins: &[f64], slopes: &mut [f64], room: &mut Terms) -> f64 {
        let local = match self {
            Self::HalfSquared => half_squared(target, margins[0]),
            Self::Huber { delta } => huber(delta, target, margins[0]),
            Self::Logistic => logistic(target, margins[0]),
            Self::Softmax { .. } => {
                self.at_rows(&[target], margins, room);
                slopes.copy_from_slice(&room.slopes);
                return room.values[0];
            }
        };
        slopes[0] = local.slope;
        local.value
    }

    /// A curvature for a Newton step on one row, which has no line search to catch it: enough that the step does not
    /// go far past the row's target.
    #[inline(always)]
    pub fn steady_curvature(self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        match self {
            Self::HalfSquared => 1.0,
            Self::Huber { delta } => (delta / (margin - target).abs()).min(1.0),
            Self::Logistic | Self::Softmax { .. } => curvature.max(slope.abs() / (margin.abs() + 4.0)).max(1e-12),
        }
    }

    /// `margins` is laid out like [`Terms::slopes`].
    #[inline(always)]
    pub fn at_rows(self, targets: &[f64], margins: &[f64], out: &mut Terms) {
        out.values.resize(targets.len(), 0.0);
        out.slopes.resize(margins.len(), 0.0);
        out.curvatures.resize(margins.len(), 0.0);
        macro_rules! each_row {
            ($loss:ident $(, $parameter:expr)?) => {{
                let outs = out.values.iter_mut().zip(&mut out.slopes).zip(&mut out.curvatures);
                for (((value, slope), curvature), (&target, &margin)) in outs.zip(targets.iter().zip(margins)) {
                    let local = $loss($($parameter,)? target, margin);
                    (*value, *slope, *curvature) = (local.value, local.slope, local.curvature);
                }
            }};
        }
        match self {
            Self::HalfSquared => each_row!(half_squared),
            Self::Huber { delta } => each_row!(huber, delta),
            Self::Logistic => each_row!(logistic),
            Self::Softmax { .. } => softmax(targets, margins, out),
        }
    }
}

/// Leaves each margin's `e^(h - top)` in `out.slopes`. The top class's 1 is kept out of `out.others`, because it would
/// swamp their digits.
#[inline(always)]
fn exponentiate(margins: &[f64], rows: usize, out: &mut Terms) {
    out.tops.clear();
    out.tops.resize(rows, f64::NEG_INFINITY);
    out.others.clear();
    out.others.resize(rows, 0.0);
    let (tops, others, ties) = (&mut out.tops[..rows], &mut out.others[..rows], &mut out.values[..rows]);
    ties.fill(-1.0);
    for margins in margins.chunks_exact(rows) {
        tops.iter_mut().zip(margins).for_each(|(top, &margin)| *top = if margin > *top { margin } else { *top });
    }
    for (margins, powers) in margins.chunks_exact(rows).zip(out.slopes.chunks_exact_mut(rows)) {
        for i in 0..rows {
            let is_top = margins[i] == tops[i];
            powers[i] = if is_top { 1.0 } else { exp_of_negative(margins[i] - tops[i]) };
            others[i] += if is_top { 0.0 } else { powers[i] };
            ties[i] += if is_top { 1.0 } else { 0.0 };
        }
    }
    others.iter_mut().zip(ties).for_each(|(others, ties)| *others += *ties);
}

/// The curvature is the diagonal of the Hessian, `p (1 - p)`.
#[inline(always)]
fn softmax(targets: &[f64], margins: &[f64], out: &mut Terms) {
    let rows = targets.len();
    exponentiate(margins, rows, out);
    let (tops, others) = (&out.tops[..rows], &out.others[..rows]);
    for i in 0..rows {
        let own_margin = margins.get(targets[i] as usize * rows + i).unwrap_or(&f64::NAN);
        out.values[i] = others[i].ln_1p() + (tops[i] - own_margin);
    }
    let classes = out.slopes.chunks_exact_mut(rows).zip(out.curvatures.chunks_exact_mut(rows));
    for (class, (slopes, curvatures)) in classes.enumerate() {
        for i in 0..rows {
            let (power, share) = (slopes[i], 1.0 / (1.0 + others[i]));
            let (chance, against) = (power * share, (others[i] + (1.0 - power)) * share);
            slopes[i] = if targets[i] == class as f64 { -against } else { chance };
            curvatures[i] = visible(chance * against, slopes[i]);
        }
    }
}

/// Writes each row's probability of every class, or its logarithm, row by row. `margins` holds one output for each
/// class, so two classes have a first output of zeros.
#[inline(always)]
pub fn probabilities(margins: &[f64], rows: usize, logarithm: bool, room: &mut Terms, out: &mut [f64]) {
    let classes = margins.len() / rows;
    room.values.resize(rows, 0.0);
    room.slopes.resize(margins.len(), 0.0);
    exponentiate(margins, rows, room);
    for (i, out) in out.chunks_exact_mut(classes).enumerate() {
        if logarithm {
            let log_total = room.others[i].ln_1p();
            (0..classes).for_each(|k| out[k] = (margins[k * rows + i] - room.tops[i]).max(f64::MIN) - log_total);
        } else {
            let share = 1.0 / (1.0 + room.others[i]);
            (0..classes).for_each(|k| out[k] = room.slopes[k * rows + i] * share);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOSSES: [Loss; 4] =
        [Loss::HalfSquared, Loss::Huber { delta: 1.5 }, Loss::Logistic, Loss::Softmax { classes: 3 }];

    fn at(loss: Loss, target: f64, margins: &[f64]) -> Terms {
        let mut out = Terms::default();
        loss.at_rows(&[target], &margins[..loss.outputs()], &mut out);
        out
    }

    #[test]
    fn slopes_and_curvatures_match_finite_differences() {
        let step = 1e-5;
        for (loss, target) in LOSSES.into_iter().flat_map(|loss| [(loss, 0.0), (loss, 1.0)]) {
            for margins in [[0.3, -1.0, 2.0], [-4.0, 0.5, 0.5], [0.0, 0.0, 0.0], [6.0, 1.0, -2.0]] {
                for k in 0..loss.outputs() {
                    let moved =
                        |by: f64| at(loss, target, &[0, 1, 2].map(|j| margins[j] + if j == k { by } else { 0.0 }));
                    let (below, here, above) = (moved(-step), moved(0.0), moved(step));
                    assert!(((above.values[0] - below.values[0]) / (2.0 * step) - here.slopes[k]).abs() < 1e-8);
                    let second = (above.slopes[k] - below.slopes[k]) / (2.0 * step);
                    let is_outlier = matches!(loss, Loss::Huber { .. }) && second == 0.0;
                    assert!((second - here.curvatures[k]).abs() < if is_outlier { 0.1 } else { 1e-8 }, "{loss:?}");
                }
            }
        }
    }

    #[test]
    fn extreme_margins_stay_finite_and_keep_their_digits() {
        for loss in LOSSES {
            for margin in [-1e150, -800.0, 800.0, 1e150] {
                let out = at(loss, 1.0, &[margin, -margin, 0.0]);
                assert!(out.values.iter().chain(&out.slopes).chain(&out.curvatures).all(|v| v.is_finite()), "{loss:?}");
            }
        }
        let tiny = (-50f64).exp();
        assert!((at(Loss::Logistic, 1.0, &[50.0]).values[0] / tiny - 1.0).abs() < 1e-14);
        assert!((at(LOSSES[3], 0.0, &[50.0, 0.0, 0.0]).slopes[0] / (-2.0 * tiny) - 1.0).abs() < 1e-14);
    }

    #[test]
    fn known_values() {
        let values = LOSSES.map(|loss| at(loss, 1.0, &[0.0; 3]).values[0]);
        for (found, expected) in values.into_iter().zip([0.5, 0.5, 2f64.ln(), 3f64.ln()]) {
            assert!((found - expected).abs() < 1e-15);
        }
        assert_eq!(at(LOSSES[1], 0.0, &[4.0]).values[0], 1.5 * (4.0 - 0.75));
    }
}
