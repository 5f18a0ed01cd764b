//! The function that every solver minimises: a problem on a set of rows.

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
}

impl<'a> Objective<'a> {
    pub fn new(data: &'a Dataset<'a>, problem: Problem) -> Self {
        Self { data, problem, steps: vec![] }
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
        let Problem { penalty, fit_intercept, .. } = &self.problem;
        let pass = Evaluate { trial: self.trial(theta), curvature, count_nonzeros: false };
        let (mut point, _) = self.data.evaluate(pass, *fit_intercept)?;
        point.value += penalty.value(&point.theta);
        penalty.add_gradient(&point.theta, &mut point.gradient);
        Ok(point)
    }
}
