//! The function that every solver minimises: a problem on a set of rows.

use std::sync::{Arc, Mutex};

use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::dataset::{Dataset, Point};
use crate::pass::{Curvature, Evaluate, Trial};
use crate::problem::Problem;
use crate::problem::loss::Loss;

#[derive(Clone)]
pub struct Objective<'a> {
    pub data: &'a Dataset<'a>,
    pub problem: Problem,
    /// See [`Self::straightened`].
    steps: Vec<Theta>,
    anchor: Option<Arc<Anchor>>,
}

struct Anchor {
    theta: Theta,
    drift: Mutex<Option<f64>>,
}

impl<'a> Objective<'a> {
    pub fn new(data: &'a Dataset<'a>, problem: Problem) -> Self {
        Self { data, problem, steps: vec![], anchor: None }
    }

    pub fn with_loss(&self, loss: Loss) -> Self {
        Self::new(self.data, Problem { loss, ..self.problem.clone() })
    }

    /// A function that lies below this one, and is straight wherever `step` would take a row off its curvature.
    pub fn straightened(&self, step: Theta) -> Self {
        let mut lower = self.clone();
        lower.steps.push(step);
        lower
    }

    /// The same function, whose passes also measure the [`Self::drift`] from `anchor`.
    pub fn anchored(&self, anchor: Option<Theta>) -> Self {
        Self { anchor: anchor.map(|theta| Arc::new(Anchor { theta, drift: Mutex::new(None) })), ..self.clone() }
    }

    /// The furthest that any margin has been from its value at the anchor, over all the points evaluated.
    pub fn drift(&self) -> Option<f64> {
        *self.anchor.as_ref()?.drift.lock().expect("nothing panics while it is held")
    }

    pub fn zero(&self) -> Theta {
        Theta::zeros(self.problem.loss.outputs(), self.data.shape.columns)
    }

    pub fn trial(&self, theta: Theta) -> Trial {
        Trial { steps: self.steps.clone(), ..Trial::new(self.problem.loss, self.data.origin.clone(), theta) }
    }

    /// Whether the objective, apart from L1, is a parabola.
    pub fn has_constant_curvature(&self) -> bool {
        self.problem.loss.has_constant_curvature()
    }

    pub fn evaluate(&self, theta: Theta, curvature: Option<Curvature>) -> Result<Point> {
        let fit_intercept = self.problem.fit_intercept;
        let pass = Evaluate { trial: self.trial(theta), curvature, count_nonzeros: false };
        Ok(self.penalised(match &self.anchor {
            Some(anchor) => {
                let (point, drift) = self.data.evaluate_since(pass, &anchor.theta, fit_intercept)?;
                let furthest = &mut *anchor.drift.lock().expect("nothing panics while it is held");
                *furthest = Some(drift.max(furthest.unwrap_or(0.0)));
                point
            }
            None => self.data.evaluate(pass, fit_intercept)?.0,
        }))
    }

    /// The objective at a point of the mean loss.
    pub fn penalised(&self, mut point: Point) -> Point {
        point.value += self.problem.penalty.value(&point.theta);
        self.problem.penalty.add_gradient(&point.theta, &mut point.gradient);
        point
    }
}
