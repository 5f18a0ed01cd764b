//! The columns outside the matrix. Each keeps two sums, `h` and `r`, as if it were the only column:
//!
//! ```text
//! p = 1 / (h + ridge)      w = p r
//! h += o x^2               r += o x (error + w x)      where o = 1 / (variance of the error - p x^2)
//! ```
//!
//! So what the other columns are unsure of counts as noise. A row costs only its non-zeros.

use super::cells::{Cells, Line, Scaling};
use super::restrictions::Restrictions;
use crate::base::simd::{self, Cpu, LANES, Lanes, Select, SimdBase, SimdFloat, SimdMask, exp, load, splat};
use crate::base::theta::Theta;
use crate::problem::penalty::{Kinks, UNBOUNDED};
use crate::problem::scale::WILD;

/// A column that is this seldom zero moves about its mean, so that a timestamp does not act as a second intercept.
const NEARLY_ALWAYS: f64 = 0.9;

#[derive(Clone, Default)]
pub struct Tail {
    pub columns: Vec<u32>,
    pub cells: Vec<Cells>,
    /// For each column, one for each output of each memory.
    pub beliefs: Vec<Belief>,
}

/// What is known of one coefficient, or with `T` a line, of eight.
#[derive(Clone, Copy, Default)]
pub struct Belief<T = f64> {
    /// `h` and `r`, as they were when the memory's clock read `stamp`.
    pub precision: T,
    pub pull: T,
    pub stamp: T,
    pub coef: T,
    /// What the prior holds the coefficient to.
    pub anchor: T,
    /// The prior's part of the ridge when `coef` was set, or zero if it has had none.
    pub prior: T,
}

impl Tail {
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn push(&mut self, column: u32, cells: Cells, beliefs: impl Iterator<Item = Belief>) {
        self.columns.push(column);
        self.cells.push(cells);
        self.beliefs.extend(beliefs);
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: usize, parts: usize) {
        simd::prefetch(self.columns.as_ptr().wrapping_add(slot));
        simd::prefetch_run(self.cells.as_ptr().wrapping_add(slot), 1);
        simd::prefetch_run(self.beliefs.as_ptr().wrapping_add(slot * parts), parts);
    }
}

/// Some of the tail's columns, laid side by side for vector code. Their state is here until it is put back.
#[derive(Default)]
pub struct Active {
    slots: Vec<u32>,
    lines: Vec<Columns>,
    /// One part after another, each with its `p`.
    beliefs: Vec<(Belief<Line>, Line)>,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Columns {
    cells: Cells<Line>,
    values: Line,
    /// A coefficient moves about this value.
    centre: Line,
    /// The squared scale. Where it is zero, the column takes no part.
    units: Line,
    l1: Line,
    l2: Line,
    /// Set only under restrictions.
    bounds: [Line; 2],
    /// Where this is 1, `l1` is for each unit of the scale, or `l2` of its square.
    follow_scale: [Line; 2],
}

/// What holds one part's coefficients back, and how far its memory has faded.
#[derive(Clone, Copy)]
pub struct Holding {
    pub strength: f64,
    /// Of the remembered rows, if there are restrictions.
    pub weight: Option<f64>,
    /// The logarithm of what is left of the very first row.
    pub clock: f64,
}

/// How many times weaker than usual the tail's prior is. Its sums are too rough to give evidence, so the live errors
/// decide: they are regressed on the part of each margin that the prior holds back.
#[derive(Clone, Copy)]
pub struct Boldness {
    pub factor: f64,
    /// Sums since the last review, of that part times the error and times itself.
    pub with_errors: f64,
    pub squares: f64,
}

impl Default for Boldness {
    fn default() -> Self {
        Self { factor: 1.0, with_errors: 0.0, squares: 0.0 }
    }
}

impl Boldness {
    #[inline(always)]
    pub fn observe(&mut self, held: f64, error: f64, error_variance: f64) {
        self.with_errors += held * error / error_variance;
        self.squares += held * held / error_variance;
    }

    /// `noise` is the variance of a target of unit weight.
    pub fn review(&mut self, noise: f64) {
        /// The inverse variance of the change, before any rows are seen.
        const DOUBT: f64 = 24.0;
        const LARGEST_CHANGE: f64 = 2.0;
        /// Any bolder, and a step already all but fits its row.
        const RANGE: [f64; 2] = [1e-2, 16.0];
        let slope = self.with_errors / (self.squares + DOUBT * noise);
        let change = if slope.is_finite() { slope.exp().clamp(LARGEST_CHANGE.recip(), LARGEST_CHANGE) } else { 1.0 };
        *self = Self { factor: (self.factor * change).clamp(RANGE[0], RANGE[1]), ..Self::default() };
    }
}

/// The active columns' share in a row's margin.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// Before and after their coefficients were brought up to date, with the intercept as it was.
    pub predicted: f64,
    pub margin: f64,
    pub intercept_change: f64,
    pub variance: f64,
    /// The part of the margin that would grow in proportion if the prior were weaker.
    pub held: f64,
}

impl Active {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub fn take_out<C: Cpu>(
        &mut self,
        cpu: C,
        tail: &Tail,
        slots: impl Iterator<Item = u32>,
        restrictions: &Restrictions,
    ) {
        self.slots.extend(slots);
        let is_restricted = restrictions.are_any();
        let (count, parts) = (self.slots.len().div_ceil(LANES), tail.beliefs.len() / tail.len().max(1));
        self.lines.resize(count, Columns::default());
        self.beliefs.clear();
        self.beliefs.resize(count * parts, Default::default());
        for (line, (slots, own)) in self.slots.chunks(LANES).zip(&mut self.lines).enumerate() {
            own.cells = Cells::pack(cpu, slots.iter().map(|&slot| tail.cells[slot as usize]));
            (own.values, own.l1, own.l2) = Default::default();
            for (lane, &slot) in slots.iter().enumerate() {
                for (part, belief) in tail.beliefs[slot as usize * parts..][..parts].iter().enumerate() {
                    let (own, _) = &mut self.beliefs[part * count + line];
                    (own.precision[lane], own.pull[lane], own.stamp[lane]) =
                        (belief.precision, belief.pull, belief.stamp);
                    (own.coef[lane], own.anchor[lane], own.prior[lane]) = (belief.coef, belief.anchor, belief.prior);
                }
                if is_restricted {
                    let column = tail.columns[slot as usize];
                    let Kinks { l1, lower, upper } = restrictions.kinks(column, 1.0);
                    (own.l1[lane], own.l2[lane]) = (l1, restrictions.l2(column, 1.0));
                    [own.follow_scale[0][lane], own.follow_scale[1][lane]] =
                        restrictions.follow_scale(column).map(f64::from);
                    (own.bounds[0][lane], own.bounds[1][lane]) = (lower, upper);
                }
            }
        }
    }

    /// Also writes the coefficients of the memory `leader` into `theta`.
    #[inline(always)]
    pub fn put_back<C: Cpu>(&mut self, cpu: C, tail: &mut Tail, leader: usize, theta: &mut Theta) {
        let (count, parts, outputs) = (self.lines.len(), tail.beliefs.len() / tail.len().max(1), theta.outputs());
        for (line, (slots, own)) in self.slots.chunks(LANES).zip(&self.lines).enumerate() {
            for ((lane, &slot), cells) in slots.iter().enumerate().zip(own.cells.unpack(cpu)) {
                tail.cells[slot as usize] = cells;
                let beliefs = &mut tail.beliefs[slot as usize * parts..][..parts];
                for (part, belief) in beliefs.iter_mut().enumerate() {
                    let (own, _) = &self.beliefs[part * count + line];
                    (belief.precision, belief.pull) = (own.precision[lane], own.pull[lane]);
                    (belief.stamp, belief.coef, belief.prior) = (own.stamp[lane], own.coef[lane], own.prior[lane]);
                }
                let column = tail.columns[slot as usize] as usize;
                (0..outputs).for_each(|k| theta.coef_mut(k)[column] = beliefs[leader * outputs + k].coef);
            }
        }
        self.slots.clear();
        self.lines.clear();
    }

    /// One value for each active column.
    #[inline(always)]
    pub fn set_values<T>(&mut self, sources: &[T], value_of: impl Fn(&T) -> f64) {
        for (own, sources) in self.lines.iter_mut().zip(sources.chunks(LANES)) {
            own.values.iter_mut().zip(sources).for_each(|(value, source)| *value = value_of(source));
        }
    }

    #[inline(always)]
    pub fn count_nonzeros(&self) -> usize {
        self.lines.iter().map(|own| own.values.iter().filter(|&&value| value != 0.0).count()).sum()
    }

    /// Counts the row's cells. Returns its squared length on the unit-free scale.
    #[inline(always)]
    pub fn observe<C: Cpu>(&mut self, cpu: C, weight: f64, scaling: Scaling, mean_weight: f64) -> f64 {
        let (zero, mut length) = (splat(cpu, 0.0), splat(cpu, 0.0));
        let centred_from = if scaling.fit_intercept { NEARLY_ALWAYS * scaling.total } else { f64::INFINITY };
        for own in &mut self.lines {
            own.cells.add(cpu, [(&own.values, weight)].into_iter());
            let (values, (units, means)) =
                (load(cpu, &own.values), cautious_units(cpu, &own.cells, scaling, mean_weight));
            let units = values.simd_eq(zero).select(zero, units);
            let centre = own.cells.activities(cpu).simd_gt(centred_from).select(means, zero);
            length += units.simd_gt(zero).select((values - centre) * (values - centre) / units, zero).min(WILD * WILD);
            (own.units, own.centre) = (*units, *centre);
        }
        length.reduce_sum()
    }

    /// Makes every column take part, about its mean over all rows, with no row.
    #[inline(always)]
    pub fn observe_none<C: Cpu>(&mut self, cpu: C, scaling: Scaling, mean_weight: f64) {
        let per_weight = f64::from(scaling.fit_intercept) / scaling.total;
        for own in &mut self.lines {
            let (units, means) = cautious_units(cpu, &own.cells, scaling, mean_weight);
            (own.units, own.centre) = (*units, *(means * own.cells.activities(cpu) * per_weight));
        }
    }

    /// Brings one part's coefficients up to date with the penalty and the forgetting.
    ///
    /// Correlated columns have shared out their signal between them, and would all overshoot at once if a weaker prior
    /// let each grow. So a change of the prior only changes later steps, unless it shows a scale to have been too small.
    #[inline(always)]
    pub fn meet<C: Cpu>(&mut self, cpu: C, part: usize, holding: Holding) -> Share {
        const OUTGROWN: f64 = 1.5;
        let [mut predicted, mut margin, mut intercept_change, mut variance, mut held] = [splat(cpu, 0.0); 5];
        for (own, (belief, variances)) in self.lines.iter().zip(&mut self.beliefs[part * self.lines.len()..]) {
            if holding.clock != 0.0 {
                for lane in 0..LANES {
                    let left = exp(holding.clock - belief.stamp[lane]);
                    (belief.precision[lane], belief.pull[lane]) =
                        (left * belief.precision[lane], left * belief.pull[lane]);
                }
                belief.stamp = [holding.clock; LANES];
            }
            let (values, centre, old) = (load(cpu, &own.values), load(cpu, &own.centre), load(cpu, &belief.coef));
            let (prior, old_prior) = (load(cpu, &own.units) * holding.strength, load(cpu, &belief.prior));
            let (takes_part, from_anchor) = (prior.simd_gt(0.0), old - load(cpu, &belief.anchor));
            let is_outgrown = old_prior.simd_gt(0.0) & prior.simd_gt(old_prior * OUTGROWN);
            let change = (takes_part & !is_outgrown).select(prior - old_prior, splat(cpu, 0.0));
            belief.pull = *change.mul_add(from_anchor, load(cpu, &belief.pull));
            belief.prior = *takes_part.select(prior, old_prior);
            // A scale that collapses was a wild cell's, which came too early to be known and has pinned the coefficient.
            let was_wild = takes_part & (prior * (WILD * WILD)).simd_lt(old_prior);
            if was_wild.any_true() {
                belief.precision = *was_wild.select(splat(cpu, 0.0), load(cpu, &belief.precision));
                belief.pull = *was_wild.select(prior * from_anchor, load(cpu, &belief.pull));
            }
            let (new, p) = own.update_coef(cpu, belief, holding);
            let deviation = values - centre;
            predicted = old.mul_add(values, predicted);
            margin = (new - old).mul_add(deviation, margin);
            intercept_change = (old - new).mul_add(centre, intercept_change);
            variance = (p * deviation).mul_add(deviation, variance);
            held = (p * prior * from_anchor).mul_add(deviation, held);
            *variances = *p;
        }
        let [predicted, change, intercept_change, variance] =
            simd::totals([predicted, margin, intercept_change, variance]);
        Share { predicted, margin: predicted + change, intercept_change, variance, held: held.reduce_sum() }
    }

    /// Learns the row just met. Its error has the variance `total`, of which `noise` is the target's own. Returns how
    /// that moves the intercept.
    #[inline(always)]
    pub fn step<C: Cpu>(&mut self, cpu: C, part: usize, holding: Holding, error: f64, [noise, total]: [f64; 2]) -> f64 {
        let (zero, mut intercept_change) = (splat(cpu, 0.0), splat(cpu, 0.0));
        for (own, (belief, variances)) in self.lines.iter().zip(&mut self.beliefs[part * self.lines.len()..]) {
            let (centre, old) = (load(cpu, &own.centre), load(cpu, &belief.coef));
            let deviation = load(cpu, &own.units).simd_gt(zero).select(load(cpu, &own.values) - centre, zero);
            let others = (splat(cpu, total) - load(cpu, variances) * deviation * deviation).max(noise);
            let weighted = deviation / others;
            // Correlated columns have taught less than `h` says, so past the prior it grows by the power 4/5.
            let prior_share = (load(cpu, variances) * load(cpu, &belief.prior)).max(f64::EPSILON);
            let root = simd::inverse_fourth_root(prior_share);
            let gained = (weighted * deviation) * ((prior_share * root) * (root * root));
            // But by enough that the step does not overshoot its own row, as a wild cell's would.
            let gained = gained.max(weighted * deviation - load(cpu, &belief.precision) - load(cpu, &belief.prior));
            belief.precision = *(load(cpu, &belief.precision) + gained);
            belief.pull = *weighted.mul_add(error, gained.mul_add(old, load(cpu, &belief.pull)));
            intercept_change = (old - own.update_coef(cpu, belief, holding).0).mul_add(centre, intercept_change);
        }
        intercept_change.reduce_sum()
    }
}

impl Columns {
    /// Sets `w = p r`, and returns both `w` and `p`.
    #[inline(always)]
    fn update_coef<C: Cpu>(&self, cpu: C, belief: &mut Belief<Line>, holding: Holding) -> (Lanes<C>, Lanes<C>) {
        let (zero, prior) = (splat(cpu, 0.0), load(cpu, &self.units) * holding.strength);
        let mut precision = load(cpu, &belief.precision) + prior;
        let mut pull = prior.mul_add(load(cpu, &belief.anchor), load(cpu, &belief.pull));
        let (mut takes_part, [mut lower, mut upper]) =
            (prior.simd_gt(f64::MIN_POSITIVE), [zero + UNBOUNDED[0], zero + UNBOUNDED[1]]);
        if let Some(weight) = holding.weight {
            (lower, upper) = (load(cpu, &self.bounds[0]), load(cpu, &self.bounds[1]));
            takes_part &= lower.simd_lt(upper);
            let (units, one) = (load(cpu, &self.units), splat(cpu, 1.0));
            let threshold =
                load(cpu, &self.l1) * load(cpu, &self.follow_scale[0]).simd_gt(zero).select(units.sqrt(), one) * weight;
            precision = (load(cpu, &self.l2) * load(cpu, &self.follow_scale[1]).simd_gt(zero).select(units, one))
                .mul_add(weight, precision);
            pull -= pull.max(-threshold).min(threshold);
        }
        let variance = takes_part.select(precision.recip(), zero);
        let coef = takes_part.select((variance * pull).max(lower).min(upper), load(cpu, &belief.coef));
        belief.coef = *coef;
        (coef, variance)
    }
}

/// The squared scales and the means of the non-zeros. A column's first values may be tiny by chance and would earn a
/// huge coefficient, so its scale starts larger, unless it is an indicator.
#[inline(always)]
fn cautious_units<C: Cpu>(cpu: C, cells: &Cells<Line>, scaling: Scaling, mean_weight: f64) -> (Lanes<C>, Lanes<C>) {
    /// The squared scale is doubled when there are this many values.
    const FEW: f64 = 3.0;
    let (units, means) = cells.units_and_means(cpu, scaling);
    let (units, means) = (load(cpu, &units), load(cpu, &means));
    let doubt = splat(cpu, FEW * mean_weight) / cells.activities(cpu).max(mean_weight);
    (means.simd_eq(1.0).select(units, (doubt * doubt).mul_add(units, units)), means)
}
