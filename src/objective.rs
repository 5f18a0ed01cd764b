//! The function that every solver minimises: a source of rows, a loss and a penalty.

use std::sync::Arc;

use crate::base::error::{Error, Result, has_room};
use crate::base::parallel::Team;
use crate::base::theta::Theta;
use crate::data::Centre;
use crate::pass::{Curvature, Evaluate, MeasureShape, Moments, Origin, Shape, Source, Trial};
use crate::problem::loss::Loss;
use crate::problem::penalty::{Nonzeros, Penalty, Ridge};
use crate::settings::Settings;

pub struct Objective<'a> {
    pub source: Source<'a>,
    pub team: &'a Team<'a>,
    pub shape: Shape,
    pub loss: Loss,
    pub penalty: Penalty,
    pub origin: Arc<Origin>,
    pub fit_intercept: bool,
    /// Filled by the survey, if `l2="auto"` or a wide `partial_fit` will need them.
    pub nonzeros: Vec<Nonzeros>,
}

/// The objective at `theta`, which is relative to the objective's origin.
pub struct Point {
    pub theta: Theta,
    pub value: f64,
    /// Of everything but the L1 penalty.
    pub gradient: Theta,
    /// Sums over the rows, if they were asked for.
    pub moments: Vec<Moments>,
    pub nonzero_weight: Vec<f64>,
}

/// Refuses a model whose vectors cannot fit. `vectors` is how many of its size the caller will hold.
pub fn check_model_size(outputs: usize, columns: usize, vectors: f64) -> Result<()> {
    const MOST_COEFFICIENTS: f64 = (1 << 28) as f64;
    let coefficients = outputs as f64 * columns as f64;
    let size = format!("a model of {outputs} x {columns} coefficients");
    if coefficients > MOST_COEFFICIENTS {
        return Err(Error::TooLarge(format!("{size} is past the limit of {MOST_COEFFICIENTS}")));
    }
    if !has_room(vectors * coefficients) {
        let gigabytes = vectors * coefficients * 8e-9;
        return Err(Error::TooLarge(format!("{size} needs about {gigabytes:.1} GB of memory, which is not available")));
    }
    Ok(())
}

impl<'a> Objective<'a> {
    /// With `centred`, and an intercept to absorb the shift, the origin is a typical row.
    pub fn new(source: Source<'a>, team: &'a Team<'a>, settings: &Settings, centred: bool) -> Result<Self> {
        let shape = source.run(&MeasureShape { with_sample: centred }, team)?;
        if shape.counted_rows == 0 {
            return Err(Error::Invalid("every sample_weight is zero, so there are no rows to fit".into()));
        }
        if !(1e-100..1e100).contains(&shape.weight) {
            let weight = shape.weight;
            return Err(Error::Invalid(format!(
                "sample_weight adds up to {weight:e}: rescale it to between 1e-100 and 1e100"
            )));
        }
        check_model_size(settings.loss.outputs(), shape.columns, if centred { 40.0 } else { 8.0 })?;
        let origin =
            if centred && settings.fit_intercept { typical_origin(&shape, settings.loss) } else { Origin::zero() };
        let penalty = Penalty { l1: settings.l1, ridge: Ridge::Uniform(settings.l2.unwrap_or(0.0)) };
        let (loss, fit_intercept) = (settings.loss, settings.fit_intercept);
        Ok(Self { source, team, shape, loss, penalty, origin: Arc::new(origin), fit_intercept, nonzeros: vec![] })
    }

    pub fn zero(&self) -> Theta {
        Theta::zeros(self.loss.outputs(), self.shape.columns)
    }

    pub fn trial(&self, theta: Theta) -> Trial {
        Trial { loss: self.loss, origin: self.origin.clone(), theta }
    }

    /// Whether the curvature is the same everywhere.
    pub fn has_constant_curvature(&self) -> bool {
        self.loss == Loss::HalfSquared
    }

    pub fn evaluate(&self, theta: Theta, curvature: Option<Curvature>) -> Result<Point> {
        self.run(Evaluate { trial: self.trial(theta), curvature, count_nonzeros: false })
    }

    pub fn run(&self, pass: Evaluate) -> Result<Point> {
        let sums = self.source.run(&pass, self.team)?;
        let (theta, mut gradient) = (pass.trial.theta, sums.gradient);
        gradient.scale(1.0 / self.shape.weight);
        self.penalty.add_gradient(&theta, &mut gradient);
        if !self.fit_intercept {
            (0..theta.outputs()).for_each(|k| *gradient.intercept_mut(k) = 0.0);
        }
        let value = sums.loss / self.shape.weight + self.penalty.value(&theta);
        Ok(Point { theta, value, gradient, moments: sums.moments, nonzero_weight: sums.nonzero_weight })
    }
}

fn typical_origin(shape: &Shape, loss: Loss) -> Origin {
    let mut centre = vec![0.0; shape.columns];
    for typical in &shape.sample.columns {
        // Centring sparse rows means copying them, so it is kept for columns that would lose digits without it.
        let is_far_out = typical.deviation > 0.0 && typical.median.abs() > 100.0 * typical.deviation;
        if !shape.sparse || is_far_out {
            centre[typical.column] = typical.median;
        }
    }
    Origin { centre: Centre::new(&centre), target: if loss.is_regression() { shape.sample.median_target } else { 0.0 } }
}
