//! Least squares for several targets. Their Hessian is the same, so the first target's fit factorises it for all, and the
//! others take Newton steps by it together, in passes that they share. Each is judged by its own gap.

use std::sync::Arc;

use super::{Ending, Fitted};
use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::data::Centre;
use crate::dataset::{Dataset, Point, WORKABLE, move_to_mean_target};
use crate::gap::Verdict;
use crate::hessian::Hessian;
use crate::objective::Objective;
use crate::pass::{Detail, EvaluateTargets, Origin};
use crate::problem::Problem;
use crate::settings::{Method, Settings};

/// A target whose predicted gain falls more slowly than this needs the line search of a fit of its own.
const SLOWEST_FALL: f64 = 0.25;
/// A mean that holds all but this share of the mean square has cost six digits of the variance.
const FAR_FROM_ZERO: f64 = 1e-6;

struct Target {
    place: usize,
    origin: Arc<Origin>,
    baseline_loss: f64,
    point: Point,
    loss_curve: Vec<f64>,
    last_gain: f64,
}

enum Next {
    /// The coefficients, and their gap.
    Finish(Theta, f64),
    Try(Theta),
    GiveUp,
}

/// Turns `fitted`, the fit of the first target, into that of each other one, and shows it to `finish`. Any that
/// is not shown needs a fit of its own.
pub fn share_fit(mut fitted: Fitted, settings: &Settings, mut finish: impl FnMut(usize, &Fitted)) -> Result<()> {
    let (Some(tol), Some((hessian, _))) = (settings.tol, &fitted.solution.carryover.local) else { return Ok(()) };
    let Problem { loss, penalty, .. } = &fitted.problem;
    if settings.method != Method::Batch
        || !loss.has_constant_curvature()
        || penalty.has_l1()
        || penalty.has_bounds()
        || hessian.detail() == Detail::Diagonal
    {
        return Ok(());
    }
    let (mut trials, mut targets) = survey(&fitted.data, &fitted.problem, hessian)?;
    loop {
        let mut unfinished = vec![];
        for mut target in targets {
            let Fitted { data, problem, solution } = &mut fitted;
            let (hessian, point) = solution.carryover.local.as_mut().expect("it was there above");
            (data.origin, data.baseline_loss) = (target.origin.clone(), target.baseline_loss);
            match target.next(&Objective::new(data, problem.clone()), hessian, tol) {
                Next::Finish(theta, gap) => {
                    (*point, solution.theta) = (target.point, target.origin.to_user_units(&theta));
                    (solution.loss_curve, solution.gap, solution.ending) =
                        (target.loss_curve, Some(gap), Ending::Converged);
                    finish(target.place, &fitted);
                }
                Next::Try(theta) if target.loss_curve.len() < settings.max_iter => {
                    trials.theta.padded_mut(target.place).copy_from_slice(theta.padded(0));
                    unfinished.push(target);
                }
                Next::Try(_) | Next::GiveUp => {}
            }
        }
        if unfinished.is_empty() {
            return Ok(());
        }
        let point_of = evaluate(&fitted.data, &fitted.problem, &trials)?;
        targets = unfinished.into_iter().map(|target| Target { point: point_of(target.place), ..target }).collect();
    }
}

/// Each target at its mean. One that `f64` cannot hold is left for its own fit to refuse.
fn survey(data: &Dataset, problem: &Problem, hessian: &Hessian) -> Result<(EvaluateTargets, Vec<Target>)> {
    let count = data.shape.targets;
    let (centre, theta) = (data.origin.centre.clone(), Theta::zeros(count, data.shape.columns));
    let mut trials = EvaluateTargets { centre, target_centre: Centre::origin(), theta };
    let mut points: Vec<Point> = (0..count).map(evaluate(data, problem, &trials)?).collect();
    let mean = |point: &Point| -point.gradient.intercept(0);
    if points.iter().any(|point| 0.5 * mean(point).powi(2) > (1.0 - FAR_FROM_ZERO) * point.value) {
        trials.target_centre = Centre::new(&points.iter().map(mean).collect::<Vec<_>>());
        points = (0..count).map(evaluate(data, problem, &trials)?).collect();
    }
    let is_workable = |point: &Point| WORKABLE.contains(&point.value) && simd::sum(point.gradient.values()).is_finite();
    let target = |(place, mut point): (usize, Point)| {
        move_to_mean_target(&mut point, &hessian.part(0).mean);
        let origin = Arc::new(Origin { centre: trials.centre.clone(), target: trials.target_centre.at(place) });
        Target { place, origin, baseline_loss: point.value, point, loss_curve: vec![], last_gain: f64::INFINITY }
    };
    let targets = points.into_iter().enumerate().skip(1).filter(|(_, point)| is_workable(point)).map(target).collect();
    Ok((trials, targets))
}

/// Runs the pass, and returns how to get one target's point from it.
fn evaluate<'a>(
    data: &Dataset,
    problem: &'a Problem,
    trials: &'a EvaluateTargets,
) -> Result<impl Fn(usize) -> Point + 'a> {
    let (sums, weight) = (data.run(trials)?, data.shape.weight);
    Ok(move |place| {
        let (theta, mut gradient) = (trials.theta.output(place), sums.gradient.output(place));
        gradient.scale(1.0 / weight);
        *gradient.intercept_mut(0) *= f64::from(problem.fit_intercept);
        problem.penalty.add_gradient(&theta, &mut gradient);
        Point {
            value: sums.losses[place] / weight + problem.penalty.value(&theta),
            theta,
            gradient,
            quadratics: vec![],
        }
    })
}

impl Target {
    fn next(&mut self, objective: &Objective, hessian: &Hessian, tol: f64) -> Next {
        let (point, is_first) = (&self.point, self.loss_curve.is_empty());
        self.loss_curve.push(point.value);
        let (evidence, step) = (hessian.evidence(objective, point), hessian.solve(&point.gradient));
        let (gap, stepped) = (evidence.gap(tol), point.theta.plus(-1.0, &step));
        let faint_gain = hessian.faint_gain(&point.gradient);
        if gap.verdict != Verdict::Short {
            let is_real = |gain| evidence.is_beyond_chance(gain, objective.data.shape.freedom(), tol);
            // An exact step removes the rounding of the last one, and can only help.
            let last = if hessian.plan().curvature.is_exact() { stepped } else { point.theta.clone() };
            return if faint_gain.is_some_and(is_real) { Next::GiveUp } else { Next::Finish(last, gap.bound) };
        }
        if let Some(gap) =
            (is_first && faint_gain.is_none()).then(|| hessian.gap_after(objective, point, &step, tol)).flatten()
        {
            return Next::Finish(stepped, gap);
        }
        let last_gain = std::mem::replace(&mut self.last_gain, evidence.newton_gain);
        if evidence.newton_gain < SLOWEST_FALL * last_gain { Next::Try(stepped) } else { Next::GiveUp }
    }
}
