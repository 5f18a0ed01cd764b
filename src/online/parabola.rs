//! A stream cannot come back to a row, so it remembers the row's loss as a parabola in each margin. For the squared
//! loss that is exact. For the others all depends on where the parabola is taken, and how steep it is made.

use super::log_link;
use super::quantile::{furthest, kink_variance};
use crate::problem::loss::{Link, Loss, Terms};

/// A row whose margin has more variance than this lies far from all before it, as one with a fill value does. At face
/// value it would pin a coefficient for good, so it is weakened until its variance is [`TAMED_VARIANCE`].
const WILD_VARIANCE: f64 = 1000.0;
const TAMED_VARIANCE: f64 = 2.5;

/// `mass / 2 * (change of the margin - residual)^2`.
#[derive(Clone, Copy, Default)]
pub struct Parabola {
    pub mass: f64,
    pub residual: f64,
}

/// A row as the model sees it, with an entry for each output.
pub struct Prediction<'a> {
    pub target: f64,
    pub weight: f64,
    pub margins: &'a [f64],
    /// Infinite for a stream's first row.
    pub variances: &'a [f64],
}

/// What the stream so far says about the loss.
#[derive(Clone, Copy)]
pub struct Shaping {
    pub loss: Loss,
    /// The weight that counts as one observation.
    pub unit_weight: f64,
    /// For a loss of the residual: how large residuals usually are.
    pub usual_residual: f64,
    /// For classes: whether they come in long runs.
    pub is_sorted: bool,
    /// For a log link: whether there has yet to be a positive target.
    pub has_only_zeros: bool,
    pub is_wide: bool,
}

#[derive(Default)]
pub struct Parabolas {
    pub found: Vec<Parabola>,
    terms: Terms,
    start: Vec<f64>,
    direction: Vec<f64>,
    margins: Vec<f64>,
}

impl Shaping {
    /// For a loss of the residual.
    fn curvature_at(&self, error: f64) -> f64 {
        let term = self.loss.at(0.0, error);
        // A quantile's curvature errs low, to suit heavy tails. In a wide stream the noise of such long steps would feed on
        // itself, and this factor brings it to the density of normal errors.
        let factor = kink_variance(self.loss).filter(|_| self.is_wide).map_or(1.0, |variance| variance.cbrt().recip());
        factor * self.loss.steady_curvature(0.0, error, term.slope, term.curvature)
    }

    pub fn usual_curvature(&self) -> f64 {
        self.curvature_at(self.usual_residual)
    }

    /// The curvature to remember a row by.
    #[inline(always)]
    pub fn curvature(&self, target: f64, margin: f64, slope: f64, curvature: f64) -> f64 {
        if self.loss.link() != Link::Identity {
            return log_link::expected_curvature(self.loss.link(), margin);
        }
        let own = self.loss.steady_curvature(target, margin, slope, curvature);
        if self.is_sorted { own.max(bounding_curvature(slope.abs())) } else { own }
    }
}

/// Jaakkola and Jordan's curvature at a probability `p`, whose parabola lies above the log loss at every margin. A run
/// of one class is soon predicted with certainty, and by its own curvature it would be forgotten when the next begins.
fn bounding_curvature(p: f64) -> f64 {
    /// Nearer a half than this, the quotient is all rounding.
    const EVEN: f64 = 1e-4;
    let p = p.min(1.0 - p).max(f64::EPSILON);
    if 0.5 - p < EVEN { 0.25 } else { (0.5 - p) / ((1.0 - p) / p).ln() }
}

impl Parabolas {
    /// The row's loss.
    #[inline(always)]
    pub fn score(&mut self, loss: Loss, target: f64, margins: &[f64]) -> f64 {
        if let [margin] = margins {
            return loss.at(target, *margin).value;
        }
        loss.at_rows(&[target], margins, &mut self.terms);
        self.terms.values[0]
    }

    #[inline(always)]
    pub fn find(&mut self, shaping: &Shaping, row: &Prediction) {
        self.found.clear();
        if shaping.loss.has_constant_curvature() {
            let slope = shaping.loss.at(row.target, row.margins[0]).slope;
            self.found.push(Parabola { mass: row.weight, residual: -slope });
        } else if shaping.loss.is_of_residual() {
            self.found.push(of_residual(shaping, row));
        } else if shaping.loss.link() != Link::Identity {
            self.found.push(log_link::parabola(shaping, row));
        } else {
            self.find_ahead(shaping, row);
        }
    }

    /// Takes a classifier's parabolas at the margins that the row will have once it is learned.
    fn find_ahead(&mut self, shaping: &Shaping, row: &Prediction) {
        let least_variance = row.variances.iter().copied().fold(f64::INFINITY, f64::min) * shaping.unit_weight;
        let is_wild = least_variance > WILD_VARIANCE && least_variance.is_finite();
        // Shrinking the whole row keeps the side of the boundary that it is on.
        let shrink = if is_wild { (TAMED_VARIANCE / least_variance).sqrt() } else { 1.0 };
        self.start.clear();
        self.start.extend(row.margins.iter().map(|margin| shrink * margin));
        self.look_ahead(shaping.loss, row, shrink);
        for (k, (&margin, start)) in self.margins.iter().zip(&self.start).enumerate() {
            let slope = self.terms.slopes[k];
            let curvature = shaping.curvature(row.target, margin, slope, self.terms.curvatures[k]);
            let mass = row.weight * curvature * shrink * shrink;
            self.found.push(Parabola { mass, residual: (margin - start - slope / curvature) / shrink });
        }
    }

    /// Solves `margins = start - variance * weight * slope(margins)` along the first step's direction, by Newton's
    /// method within a bracket. Leaves the loss's terms there.
    fn look_ahead(&mut self, loss: Loss, row: &Prediction, shrink: f64) {
        /// A parabola taken this near its place is as good as one taken there.
        const NEAR: f64 = 0.05;
        /// No margin is the logarithm of anything larger.
        const LONGEST_MOVE: f64 = 50.0;
        const MOST_STEPS: usize = 40;
        let Self { terms, start, direction, margins, .. } = self;
        let reach =
            |k: usize| if row.variances[k].is_finite() { row.variances[k] * shrink * shrink * row.weight } else { 0.0 };
        margins.clone_from(start);
        evaluate(loss, row.target, margins, terms);
        direction.clear();
        direction.extend((0..start.len()).map(|k| -reach(k) * terms.slopes[k]));
        let largest = |values: &[f64]| values.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
        let span = largest(direction);
        let (mut low, mut length, mut high) = (0.0, 0.0, ((2.0 * largest(start) + LONGEST_MOVE) / span).min(1.0));
        for _ in 0..MOST_STEPS {
            let (mut slope, mut curvature) = (0.0, 0.0);
            for (k, &change) in direction.iter().enumerate().filter(|(_, change)| **change != 0.0) {
                slope += change * (terms.slopes[k] + length * change / reach(k));
                curvature += change * change * (terms.curvatures[k] + reach(k).recip());
            }
            *(if slope < 0.0 { &mut low } else { &mut high }) = length;
            let newton = length - slope / curvature;
            let next = if low < newton && newton < high { newton } else { 0.5 * (low + high) };
            if (next - length).abs() * span < NEAR || !span.is_finite() {
                break;
            }
            length = next;
            (0..start.len()).for_each(|k| margins[k] = start[k] + length * direction[k]);
            evaluate(loss, row.target, margins, terms);
        }
    }
}

/// One row's slopes and curvatures.
#[inline(always)]
fn evaluate(loss: Loss, target: f64, margins: &[f64], terms: &mut Terms) {
    match (margins, &mut terms.slopes[..], &mut terms.curvatures[..]) {
        ([margin], [slope], [curvature]) => {
            let term = loss.at(target, *margin);
            (*slope, *curvature) = (term.slope, term.curvature);
        }
        _ => loss.at_rows(&[target], margins, terms),
    }
}

/// Reweighted least squares. No row is made steeper than one at the usual distance: with a narrow kink, a row that
/// landed on it by chance would outweigh hundreds.
fn of_residual(shaping: &Shaping, row: &Prediction) -> Parabola {
    let error = row.margins[0] - row.target;
    let (distance, is_kinked) = (error.abs().max(shaping.usual_residual), kink_variance(shaping.loss).is_some());
    let curvature = if distance == 0.0 { 1.0 } else { shaping.curvature_at(distance.copysign(error)) };
    let usual = if shaping.usual_residual > 0.0 { shaping.usual_curvature() } else { curvature };
    let mass = row.weight * curvature * damping(row.weight * usual, row.variances[0]);
    let residual = -shaping.loss.at(0.0, error).slope / curvature;
    let furthest = if is_kinked { furthest(error, mass, row.variances[0]) } else { f64::INFINITY };
    Parabola { mass, residual: residual.abs().min(furthest).copysign(residual) }
}

/// The share of its `mass` that a row keeps.
pub fn damping(mass: f64, variance: f64) -> f64 {
    let leverage = mass * variance;
    if leverage > WILD_VARIANCE && leverage.is_finite() { TAMED_VARIANCE / leverage } else { 1.0 }
}
