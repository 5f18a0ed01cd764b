//! Steps under L1 or bounds, which must be able to land exactly on a zero or a bound.
//!
//! Each goes to the minimum of the penalty plus a quadratic model of the loss (proximal Newton), over the parameters that
//! are in use or eager to be. [`active_set`] finds that minimum. Wide least squares in memory needs no passes for it
//! ([`wide`]), sparse rows under other losses need no matrix ([`by_sweeps`]), and where no model is affordable or fine
//! enough, the step keeps to a [`face`].

mod active_set;
mod by_sweeps;
mod certificate;
mod columns;
mod face;
mod factor;
mod gram_path;
mod line;
mod local_model;
mod screen;
mod small_steps;
mod wide;

pub use columns::block_in_memory;
pub use gram_path::GramPath;
pub use wide::Wide;

use super::auto::lbfgs::Lbfgs;
use super::auto::svrg::SmallSteps;
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::cost;
use crate::dataset::Point;
use crate::gap::Evidence;
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::pass::Detail;
use by_sweeps::SparseColumns;
use face::{Face, FaceHessians};
use line::Line;
use local_model::{LocalModel, Parameter};

/// A step knows no `tol`. Once the right coefficients are in use, this gap costs no more than any other.
const WIDE_GAP: f64 = 1e-12;

#[derive(Default)]
pub struct ProximalNewton {
    /// What least squares can use again.
    wide: Option<Box<Wide>>,
    model: Option<Box<LocalModel>>,
    face_hessians: FaceHessians,
    sparse_columns: Option<SparseColumns>,
    has_given_up_sweeps: bool,
    has_tried_wide: bool,
    epochs_without_model: usize,
    /// Whether the last line came from a model, and whether the next should not.
    was_modelled: bool,
    wants_face_step: bool,
    /// Lines in a row that led to no lower point.
    failures: usize,
}

impl ProximalNewton {
    pub fn note_outcome(&mut self, found_lower: bool) {
        self.failures = if found_lower { 0 } else { self.failures + 1 };
        if !found_lower && self.sparse_columns.take().is_some() {
            (self.has_given_up_sweeps, self.failures) = (true, 1);
        }
        self.wants_face_step |= self.was_modelled && !found_lower;
    }

    /// After a failure, whether a line of the other kind is still to be tried.
    pub fn has_another_way(&self) -> bool {
        self.failures == 1
    }

    /// What the last factor says of a least-squares `point`. Where columns are nearly dependent, that is far more than the
    /// preconditioner can.
    pub fn evidence(&self, objective: &Objective, hessian: &Hessian, point: &Point) -> Option<Evidence> {
        let of_model = || self.model.as_ref().filter(|_| objective.has_constant_curvature())?.working_set();
        let (set, columns) = self.wide.as_ref().map(|wide| wide.working_set()).or_else(of_model)?;
        Some(certificate::at_point(set, columns, objective, hessian, point))
    }

    pub fn line<'a>(
        &mut self,
        objective: &'a Objective,
        hessian: &'a Hessian,
        point: &'a Point,
        lbfgs: &Lbfgs,
        small_steps: Option<SmallSteps>,
    ) -> Result<Line<'a>> {
        let (from, face) = (&point.theta, || Face::new(objective, hessian, point));
        self.was_modelled = false;
        if small_steps.is_none() && !std::mem::replace(&mut self.has_tried_wide, true) {
            self.wide = Wide::new(objective, hessian, from)?.map(Box::new);
        }
        if let Some(mut wide) = self.wide.take() {
            let (fits, to) = (wide.solve(objective, WIDE_GAP)?.is_some(), wide.theta());
            self.wide = fits.then_some(wide);
            if fits || to.coef(0) != from.coef(0) {
                return Ok(Line::Straight { from, to });
            }
        }
        if std::mem::take(&mut self.wants_face_step) || hessian.detail() == Detail::Levels {
            return match hessian.detail() {
                Detail::Diagonal => face().by_diagonal(lbfgs, small_steps),
                _ => face().by_matrix(&mut self.face_hessians, lbfgs, small_steps),
            };
        }
        let (parameters, needed) = parameters_that_matter(objective, hessian, point);
        if small_steps.is_none()
            && let Some(to) = self.by_sweeps(objective, hessian, point, &parameters)?
        {
            return Ok(Line::Straight { from, to });
        }
        let Some(model) = self.model(objective, hessian, point, parameters, needed)? else {
            return face().by_diagonal(lbfgs, small_steps);
        };
        let (to, is_in_doubt) = model.minimise(objective, hessian, point, lbfgs, small_steps)?;
        // The preconditioner measures faint directions from the rows, so it takes turns with a model that is in doubt.
        (self.was_modelled, self.wants_face_step) = (true, is_in_doubt && hessian.detail() != Detail::Diagonal);
        Ok(Line::Straight { from, to })
    }

    /// `None` if the fit is of another kind, a matrix is cheaper, or sweeps have proved too slow.
    fn by_sweeps(
        &mut self,
        objective: &Objective,
        hessian: &Hessian,
        point: &Point,
        parameters: &[Parameter],
    ) -> Result<Option<Theta>> {
        if self.has_given_up_sweeps || !SparseColumns::suit(objective, hessian) {
            return Ok(None);
        }
        let (shape, mut columns) = (&objective.data.shape, Vec::from_iter(parameters.iter().map(|at| at.column)));
        columns.sort_unstable();
        let is_cheaper = |entries| cost::sweeps_beat_a_matrix(columns.len(), entries, shape.rows, shape.work);
        if self.sparse_columns.is_none() && is_cheaper(shape.entries) {
            self.sparse_columns = SparseColumns::new(objective.data)?;
        }
        let Some(sparse) = self.sparse_columns.as_ref().filter(|sparse| is_cheaper(sparse.entries(&columns))) else {
            return Ok(None);
        };
        let (to, is_near) = sparse.step(objective, point, &columns)?;
        if !is_near {
            (self.sparse_columns, self.has_given_up_sweeps) = (None, true);
        }
        Ok(Some(to))
    }

    /// `None` while the `parameters` that matter are too many for a matrix. The first so many are `needed`.
    fn model(
        &mut self,
        objective: &Objective,
        hessian: &Hessian,
        point: &Point,
        parameters: Vec<Parameter>,
        needed: usize,
    ) -> Result<Option<&mut LocalModel>> {
        self.model.take_if(|model| !(objective.has_constant_curvature() && model.covers(&parameters[..needed])));
        let (size, work) = (parameters.len(), objective.data.shape.work);
        let is_paid_for = hessian.part(0).quadratic.is_some() && size <= hessian.part(0).scale.len();
        if self.model.is_none()
            && (is_paid_for || cost::working_set_is_affordable(size, work, self.epochs_without_model))
        {
            self.model = LocalModel::measure(objective, hessian, &point.theta, parameters)?.map(Box::new);
        }
        self.epochs_without_model += usize::from(self.model.is_none());
        Ok(self.model.as_deref_mut())
    }
}

/// The coefficients that no kink holds, then those most eager to leave one; and how many are of the first kind or do want to leave.
fn parameters_that_matter(objective: &Objective, hessian: &Hessian, point: &Point) -> (Vec<Parameter>, usize) {
    let mut ranked = vec![];
    for output in 0..point.theta.outputs() {
        let (part, coef) = (hessian.part(output), point.theta.coef(output));
        let smooth = part.centred(&point.gradient, output);
        for (column, &scale) in part.scale.iter().enumerate().filter(|(_, scale)| **scale > 0.0) {
            let (kinks, w) = (objective.problem.penalty.kinks(column), coef[column]);
            let eagerness = if kinks.is_at(w) { kinks.eagerness(w, smooth[column]) * scale } else { f64::INFINITY };
            ranked.push((eagerness, Parameter { output, column }));
        }
    }
    let count = |least: f64| ranked.iter().filter(|(eagerness, _)| *eagerness >= least).count();
    let (in_use, wanting, has_matrix) =
        (count(f64::INFINITY), count(f64::MIN_POSITIVE), hessian.part(0).quadratic.is_some());
    let is_whole = has_matrix && objective.has_constant_curvature();
    let size = if is_whole { ranked.len() } else { cost::working_set(ranked.len(), in_use, wanting, has_matrix) };
    let most_eager_first = |a: &(f64, Parameter), b: &(f64, Parameter)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if size < ranked.len() {
        ranked.select_nth_unstable_by(size, most_eager_first);
        ranked.truncate(size);
    }
    if size <= cost::LARGEST_WORKING_SET {
        ranked.sort_by(most_eager_first);
    }
    (ranked.into_iter().map(|(_, parameter)| parameter).collect(), wanting.min(size))
}

/// Whether a coefficient that is not at a kink would be, after a step along it alone.
pub fn has_near_zeros(objective: &Objective, hessian: &Hessian, point: &Point) -> bool {
    let penalty = &objective.problem.penalty;
    let of_output = |theta: &Theta, k: usize| {
        let (part, coef) = (hessian.part(k), theta.coef(k));
        part.centred(&point.gradient, k).into_iter().zip(&part.scale).enumerate().any(|(j, (slope, scale))| {
            let (kinks, rate) = (penalty.kinks(j), scale * scale);
            !kinks.is_at(coef[j]) && kinks.is_at(kinks.prox(coef[j] - rate * slope, rate))
        })
    };
    penalty.has_kinks() && (0..point.theta.outputs()).any(|k| of_output(&point.theta, k))
}
