//! `ln(sum_k e^h_k) - h_y`, with one margin for each class.

use serde::{Deserialize, Serialize};

use super::logistic::{Logistic, visible};
use super::{CurvatureKind, Description, LossFunction, Parameters, Term, Terms};
use crate::base::simd::exp;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Softmax {
    classes: usize,
}

impl LossFunction for Softmax {
    const NAME: &str = "softmax";

    fn new(parameters: Parameters) -> Option<Self> {
        Some(Self { classes: parameters("classes")? as usize }).filter(|loss| loss.classes > 2)
    }

    fn parameters(self) -> Vec<(&'static str, f64)> {
        vec![("classes", self.classes as f64)]
    }

    #[inline(always)]
    fn describe(self) -> Description {
        // Classes that are confused with each other move together more freely than each does alone.
        let (curvature, slack) = (CurvatureKind::Approximate, 1e3);
        // Two margins can move apart.
        let steady_move = 0.5 * Description::OF_CLASSES.steady_move;
        Description {
            outputs: self.classes,
            curvature,
            slack,
            steady_move,
            is_shift_invariant: true,
            ..Description::OF_CLASSES
        }
    }

    /// One class against all the others.
    #[inline(always)]
    fn at(self, target: f64, margin: f64) -> Term {
        Logistic.at(target, margin)
    }

    /// The curvature is the diagonal of the Hessian, `p (1 - p)`.
    #[inline(always)]
    fn at_rows(self, targets: &[f64], margins: &[f64], out: &mut Terms) {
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

    /// A class that moves far against a row's own is struck from that row.
    fn straighten(self, targets: &[f64], margins: &mut [f64], moves: &[f64], terms: &mut Terms, misled: &mut [bool]) {
        let (rows, steady_move) = (targets.len(), 2.0 * self.describe().steady_move);
        for (at, (margin, moved)) in margins.iter_mut().zip(moves).enumerate() {
            let own_move = moves.get(targets[at % rows] as usize * rows + at % rows);
            if own_move.is_some_and(|own_move| (own_move - moved).abs() > steady_move) && terms.slopes[at] != 0.0 {
                (*margin, misled[at % rows]) = (f64::MIN, true);
            }
        }
        if misled.contains(&true) {
            self.at_rows(targets, margins, terms);
        }
    }

    #[inline(always)]
    fn steady_curvature(self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        Logistic.steady_curvature(target, margin, slope, curvature)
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
            powers[i] = if is_top { 1.0 } else { exp(margins[i] - tops[i]) };
            others[i] += if is_top { 0.0 } else { powers[i] };
            ties[i] += if is_top { 1.0 } else { 0.0 };
        }
    }
    others.iter_mut().zip(ties).for_each(|(others, ties)| *others += *ties);
}

/// Writes each row's probability of every class, or its logarithm, row by row. `margins` holds one output for each
/// class, so two classes have a first output of zeros.
#[inline(always)]
pub fn probabilities(margins: &[f64], rows: usize, logarithm: bool, scratch: &mut Terms, out: &mut [f64]) {
    let classes = margins.len() / rows;
    scratch.values.resize(rows, 0.0);
    scratch.slopes.resize(margins.len(), 0.0);
    exponentiate(margins, rows, scratch);
    for (i, out) in out.chunks_exact_mut(classes).enumerate() {
        if logarithm {
            let log_total = scratch.others[i].ln_1p();
            (0..classes).for_each(|k| out[k] = (margins[k * rows + i] - scratch.tops[i]).max(f64::MIN) - log_total);
        } else {
            let share = 1.0 / (1.0 + scratch.others[i]);
            (0..classes).for_each(|k| out[k] = scratch.slopes[k * rows + i] * share);
        }
    }
}
