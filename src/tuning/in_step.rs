//! A smooth loss of one margin. All training sets take their Newton steps together, so that one pass serves them all.
//!
//! A matrix costs several such passes, so it is kept from one strength to the next, and shared: each set adds up its parts'
//! curvature at the fit of all rows. The pass also finds the least share `k` that any row has kept of the curvature in the
//! matrix. The true Hessian is then at least `k` times the matrix, and the gap's slack grows by `1 / k`.

use super::moments::{Grouped, Moments, half_square};
use super::study::{Fits, Fitter, Null, Study};
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::pass::{Candidate, Curvature, Evaluate, Trial};
use crate::problem::penalty::Penalty;
use crate::solve::GramPath;

/// Passes for one strength, after which the rows are taken to be too wild for this way.
const MOST_ROUNDS: usize = 60;
/// A matrix is measured again once it would take this many more passes to reach `tol` with it.
const PASSES_PER_MATRIX: f64 = 2.5;
/// A step must gain this share of what it promised.
const SUFFICIENT: f64 = 1e-4;
/// The share of the objective that a pass may get wrong.
const ROUNDING: f64 = 1e-13;

pub struct InStep<'a> {
    study: &'a Study<'a>,
    curvature: Curvature,
    /// Whether the parts are few enough to keep a matrix for each.
    may_share: bool,
    sets: Vec<Walker>,
}

/// One training set's descent.
struct Walker {
    /// Relative to the origin. The loss and its gradient are means, without the penalty.
    theta: Theta,
    loss: f64,
    gradient: Theta,
    held_out: f64,
    model: Option<Model>,
    /// The share `k` at `theta`, or zero if it is unknown.
    kept_curvature: f64,
    /// The shared curvature has proved too far from its own.
    needs_own_matrix: bool,
    /// The next step, what it promises, and how much of it to try.
    step: Theta,
    gain: f64,
    length: f64,
    /// What the step before it promised.
    last_gain: f64,
    gap: f64,
    is_done: bool,
}

/// The loss's curvature at some point.
struct Model {
    at: Theta,
    moments: Moments,
    solver: GramPath,
}

impl<'a> InStep<'a> {
    /// `curvature` asks for an exact matrix.
    pub fn new(study: &'a Study<'a>, curvature: Curvature, may_share: bool) -> Result<Self> {
        let nearest_zero = |j| study.problem.penalty.kinks(j).clamp(0.0);
        let level = if study.problem.fit_intercept { study.level } else { 0.0 };
        let start = Theta::new(&Vec::from_iter((0..study.data.shape.columns).map(nearest_zero)), &[level]);
        let walker = |_| Walker {
            theta: start.clone(),
            loss: f64::INFINITY,
            gradient: start.zeros_like(),
            held_out: 0.0,
            model: None,
            kept_curvature: 0.0,
            needs_own_matrix: false,
            step: start.zeros_like(),
            gain: 0.0,
            length: 1.0,
            last_gain: f64::INFINITY,
            gap: f64::INFINITY,
            is_done: false,
        };
        let mut all = Self { study, curvature, may_share, sets: study.sets.iter().map(walker).collect() };
        all.measure(&Vec::from_iter(0..study.sets.len()))?;
        all.try_steps(&Penalty::NONE)?;
        Ok(all)
    }

    fn whole(&self) -> &Walker {
        self.sets.last().expect("the whole comes last")
    }

    fn descend(&mut self, penalty: &Penalty) -> Result<()> {
        let (study, mut was_shared) = (self.study, false);
        self.sets.iter_mut().for_each(|set| (set.is_done, set.gain, set.length) = (false, f64::INFINITY, 1.0));
        for _ in 0..MOST_ROUNDS {
            self.plan_steps(penalty)?;
            let slow = Vec::from_iter((0..self.sets.len()).filter(|&set| self.sets[set].is_slow(study.tol())));
            if was_shared && !slow.contains(&(self.sets.len() - 1)) {
                slow.iter().for_each(|&set| self.sets[set].needs_own_matrix = true);
            }
            was_shared = !slow.is_empty() && self.measure(&slow)?;
            if !slow.is_empty() {
                self.plan_steps(penalty)?;
            }
            if self.sets.iter().all(|set| set.is_done) {
                break;
            }
            self.try_steps(penalty)?;
        }
        // A fit that could not be confirmed has no gap.
        self.sets.iter_mut().filter(|set| !set.is_done).for_each(|set| set.gap = f64::INFINITY);
        Ok(())
    }

    fn plan_steps(&mut self, penalty: &Penalty) -> Result<()> {
        let study = self.study;
        let work = self.sets.len() as f64 * crate::cost::factorising(study.data.shape.columns as f64) / 4.0;
        let plan = |set: &mut Walker, team: &Team| {
            if set.is_done || set.length < 1.0 { Ok(()) } else { set.plan(penalty, study, team) }
        };
        super::each_on_a_thread(&mut self.sets, work, study.data.team, plan).map(drop)
    }

    /// Gives the `slow` sets a new matrix. Returns whether it was the shared one, which all who can use it then get.
    fn measure(&mut self, slow: &[usize]) -> Result<bool> {
        let (study, whole) = (self.study, self.sets.len() - 1);
        let shares = |set: &Walker| self.may_share && !set.needs_own_matrix;
        let (sharing, own): (Vec<usize>, Vec<usize>) = slow.iter().partition(|&&set| shares(&self.sets[set]));
        let mut requests =
            Vec::from_iter(own.iter().map(|&set| (set, vec![set], Grouped::for_split(&study.sets[set].split, false))));
        if !sharing.is_empty() {
            let users = (0..=whole).filter(|&set| shares(&self.sets[set])).collect();
            requests.push((whole, users, Grouped::singly(&study.parts)));
        }
        for (source, users, groups) in requests {
            let at = self.sets[source].theta.clone();
            let trial = Trial::new(study.problem.loss, study.data.origin.clone(), at.clone());
            let pass = Evaluate { trial, curvature: Some(self.curvature.clone()), count_nonzeros: false };
            let (grouped, _) = Grouped::measure(study.data, pass, &study.parts, groups)?;
            for user in users {
                let (set, walker) = (&study.sets[user], &mut self.sets[user]);
                let moments = Moments::new(
                    &grouped.total(&set.split.training),
                    set.weight,
                    study.data,
                    study.problem.fit_intercept,
                );
                let solver = GramPath::new(moments.gram.clone(), &vec![0.0; at.columns()], 0.0);
                walker.model = Some(Model { at: at.clone(), moments, solver });
                (walker.kept_curvature, walker.length, walker.gain) = (f64::from(user == source), 1.0, f64::INFINITY);
            }
        }
        Ok(!sharing.is_empty())
    }

    /// One pass, which tries the step of every set that is not done.
    fn try_steps(&mut self, penalty: &Penalty) -> Result<()> {
        let (study, moving) = (self.study, Vec::from_iter((0..self.sets.len()).filter(|&set| !self.sets[set].is_done)));
        let trials = Vec::from_iter(moving.iter().map(|&set| self.sets[set].trial(penalty)));
        let candidates = moving.iter().zip(&trials).map(|(&set, theta)| Candidate {
            theta,
            split: &study.sets[set].split,
            reference: self.sets[set].model.as_ref().map(|model| &model.at),
        });
        let scores = study.try_models(study.problem.loss, &Vec::from_iter(candidates))?;
        for (lane, (set, theta)) in moving.into_iter().zip(trials).enumerate() {
            let (walker, set) = (&mut self.sets[set], &study.sets[set]);
            let (loss, before) = (scores.training[lane] / set.weight, walker.loss + penalty.value(&walker.theta));
            if loss + penalty.value(&theta) + SUFFICIENT * walker.length * walker.gain <= (1.0 + ROUNDING) * before {
                walker.gradient = scores.gradient(lane);
                walker.gradient.scale(set.weight.recip());
                (walker.theta, walker.loss, walker.held_out) =
                    (theta, loss, scores.held_out[lane] / set.held_out_weight);
                (walker.kept_curvature, walker.length) = (scores.kept_curvature[lane], 1.0);
            } else {
                walker.length /= 4.0;
            }
        }
        Ok(())
    }
}

impl Fitter for InStep<'_> {
    fn null(&mut self, overwhelming: &Penalty) -> Result<Null> {
        self.descend(overwhelming)?;
        let Walker { theta, gradient, model, .. } = self.whole();
        let Moments { mass, mean, .. } = &model.as_ref().expect("each set begins with a model").moments;
        Ok(Null { theta: theta.clone(), gradient: Theta::new(&centred(gradient, mean), &[0.0]), curvature: *mass })
    }

    fn fit(&mut self, penalties: &[Penalty]) -> Result<Vec<Fits>> {
        let fit = |penalty| {
            self.descend(penalty)?;
            Ok(Fits {
                theta: self.study.data.origin.to_user_units(&self.whole().theta),
                training_loss: self.whole().loss,
                held_out: self.sets[..self.sets.len() - 1].iter().map(|set| set.held_out).collect(),
                gap: self.sets.iter().map(|set| set.gap).fold(0.0, f64::max),
            })
        };
        penalties.iter().map(fit).collect()
    }

    fn batch(&self) -> usize {
        1
    }

    fn least_loss(&mut self, faint: &Penalty) -> Result<f64> {
        let whole = self.sets.last_mut().expect("the whole comes last");
        whole.plan(faint, self.study, self.study.data.team)?;
        Ok(whole.loss - whole.gain)
    }
}

impl Walker {
    /// Finds the step to the minimum of the model plus the penalty, and by its gain whether `theta` is close enough already.
    fn plan(&mut self, penalty: &Penalty, study: &Study, team: &Team) -> Result<()> {
        let Model { moments: Moments { mass, mean, gram }, solver, .. } =
            self.model.as_mut().expect("each set begins with a model");
        let (from, slopes) = (self.theta.coef(0), centred(&self.gradient, mean));
        let to = solver.step(from, &slopes, penalty, team)?;
        let moves = Vec::from_iter(to.iter().zip(from).map(|(to, from)| to - from));
        let level_slope = if study.problem.fit_intercept { self.gradient.intercept(0) } else { 0.0 };
        let of_penalty = |j: usize| {
            penalty.l1(j) * (to[j].abs() - from[j].abs()) + 0.5 * penalty.l2(j) * (to[j] + from[j]) * moves[j]
        };
        let change = simd::dot(&slopes, &moves)
            + half_square(|j| &gram.col_as_slice(j)[j..], &moves)
            + (0..moves.len()).map(of_penalty).sum::<f64>();
        self.step = Theta::new(&moves, &[-level_slope / *mass - simd::dot(mean, &moves)]);
        self.last_gain =
            std::mem::replace(&mut self.gain, 0.5 * level_slope * level_slope / *mass + (-change).max(0.0));
        let (loss, value) = (study.problem.loss.describe(), self.loss + penalty.value(&self.theta));
        self.gap = study.gap(value, self.gain, loss.slack / self.kept_curvature.max(f64::MIN_POSITIVE), 0.0);
        let has_all_zeros = || to.iter().zip(from).all(|(&to, &from)| to != 0.0 || from == 0.0);
        // The slack holds only if the rows keep their curvature along the true Newton step, which may be `1 / k` times this.
        let is_steady = || study.data.reach(&self.step) <= loss.steady_move * self.kept_curvature;
        self.is_done = self.gap <= study.tol() && is_steady() && has_all_zeros();
        Ok(())
    }

    fn trial(&self, penalty: &Penalty) -> Theta {
        let mut theta = self.theta.plus(self.length, &self.step);
        // Adding a step may overshoot a bound in the last digit.
        theta.coef_mut(0).iter_mut().enumerate().for_each(|(j, coef)| *coef = penalty.kinks(j).clamp(*coef));
        theta
    }

    /// Whether a new matrix would bring it within `tol` sooner.
    fn is_slow(&self, tol: f64) -> bool {
        /// Each pass is to shrink the gain at least this many times, however near `tol` is.
        const LEAST_PACE: f64 = 10.0;
        let is_fresh = self.model.as_ref().is_some_and(|model| model.at == self.theta);
        if self.is_done || is_fresh {
            return false;
        }
        if self.length < 1.0 {
            return true;
        }
        let pace = self.last_gain / self.gain;
        let is_promising = pace >= LEAST_PACE && (self.gap / tol).ln() <= PASSES_PER_MATRIX * pace.ln();
        self.last_gain.is_finite() && !is_promising
    }
}

/// The coefficients' slopes once the intercept is free to follow them.
fn centred(gradient: &Theta, mean: &[f64]) -> Vec<f64> {
    let mut slopes = gradient.coef(0).to_vec();
    simd::add_scaled(&mut slopes, -gradient.intercept(0), mean);
    slopes
}
