//! The columns of the row being learned, eight to a vector, and the arithmetic of [`super::adaptive`]'s step on them.

use super::Lesson;
use crate::base::simd::{self, Cpu, LANES, Lanes, Select, SimdBase, SimdFloat, SimdMask, exp_of_negative, load, splat};

/// A column that is this seldom zero is centred, so that a timestamp does not act as a second intercept.
const NEARLY_ALWAYS: f64 = 0.9;

type Line = [f64; LANES];

/// Eight columns. Where the row is zero, nothing about a column changes.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Columns {
    /// The count, mean and variance of the non-zeros so far.
    pub sightings: Line,
    pub mean: Line,
    pub variance: Line,
    /// The squared scale that the last step used, and that step's row.
    pub scale: Line,
    pub last_row: Line,
    /// The row's value, until [`Desk::sight`] takes `centre` out of it.
    pub deviation: Line,
    centre: Line,
    /// Zero for a column that takes no step.
    per_scale: Line,
    /// What is left of the evidence.
    retention: Line,
}

/// One output's part in eight columns, for each learner.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Weights {
    pub coef: [Line; 3],
    pub evidence: [Line; 3],
    rates: [Line; 3],
}

#[derive(Default)]
pub struct Desk {
    pub columns: Vec<Columns>,
    /// One output after another.
    pub weights: Vec<Weights>,
    /// The places of the coefficients that this row discredits, and what is left of each.
    distrusted: Vec<(usize, f64)>,
}

/// What a step needs to know of the whole row, for each learner.
pub struct Gains {
    /// The variance of the target about the margin, alone and with all that the coefficients are unsure of.
    pub noise: [f64; 3],
    pub uncertainty: [f64; 3],
    /// The residual and the ridge penalty, over that uncertainty.
    pub gain: [f64; 3],
    pub penalty: [f64; 3],
}

impl Desk {
    /// Becomes `columns` blank columns.
    pub fn clear(&mut self, outputs: usize, columns: usize) {
        self.columns.clear();
        self.columns.resize(columns.div_ceil(LANES), Columns::default());
        self.weights.clear();
        self.weights.resize(outputs * self.columns.len(), Weights::default());
    }

    #[inline(always)]
    fn of_output(&mut self, output: usize) -> impl Iterator<Item = (&Columns, &mut Weights)> {
        self.columns.iter().zip(&mut self.weights[output * self.columns.len()..])
    }

    /// Shows `visit` the values in columns that have had no other. Returns whether any has had fewer than three.
    #[inline(always)]
    pub fn find_new_columns<C: Cpu>(&self, cpu: C, mut visit: impl FnMut(f64)) -> bool {
        let mut any_young = false;
        for Columns { sightings, deviation: values, .. } in &self.columns {
            if (load(cpu, sightings).simd_lt(3.0) & !load(cpu, values).simd_eq(0.0)).any_true() {
                any_young = true;
                (0..LANES).filter(|&i| sightings[i] == 0.0 && values[i] != 0.0).for_each(|i| visit(values[i]));
            }
        }
        any_young
    }

    /// Takes the row, which is the stream's number `rows`, into the columns' statistics. Returns its squared length in
    /// scaled columns. A first value may be tiny by chance and would earn a huge coefficient, so a young column's scale
    /// is at least `usual_scale`.
    #[inline(always)]
    pub fn sight<C: Cpu>(&mut self, cpu: C, rows: f64, usual_scale: f64, lesson: &Lesson) -> f64 {
        let (zero, one, mut size) = (splat(cpu, 0.0), splat(cpu, 1.0), splat(cpu, 0.0));
        let centred_from = if lesson.settings.fit_intercept { NEARLY_ALWAYS * rows } else { f64::INFINITY };
        self.distrusted.clear();
        for (line, own) in self.columns.iter_mut().enumerate() {
            let (value, old_mean, old_scale) = (load(cpu, &own.deviation), load(cpu, &own.mean), load(cpu, &own.scale));
            let is_absent = value.simd_eq(zero);
            let sightings = load(cpu, &own.sightings) + is_absent.select(zero, one);
            let (share, change) = (is_absent.select(zero, sightings.recip()), value - old_mean);
            let mean = old_mean + share * change;
            let variance = (one - share) * (load(cpu, &own.variance) + share * change * change);

            let is_centred = sightings.simd_gt(centred_from);
            let share_of_zeros = (splat(cpu, rows) - sightings) * rows.recip();
            let share_of_zeros = share_of_zeros.simd_lt(1e-11).select(zero, share_of_zeros);
            let scale = variance + is_centred.select(share_of_zeros, one) * mean * mean;
            let is_young = sightings.simd_le(3.0) & scale.simd_gt(zero) & !value.simd_eq(one);
            let scale = is_young.select(scale.max(usual_scale), scale);
            let scale = (is_absent | scale.simd_lt(1e-280)).select(zero, scale);
            let per_scale = scale.simd_eq(zero).select(zero, scale.recip());
            let centre = (is_centred & !is_absent).select(mean, zero);
            size += (value - centre) * (value - centre) * per_scale;

            // A young coefficient was learned in steps to suit a scale that has now proved too small.
            let is_outgrown = sightings.simd_lt(30.0) & old_scale.simd_gt(zero) & scale.simd_gt(old_scale * 2.0);
            if is_outgrown.any_true() {
                let (trust, lanes) = ((old_scale * per_scale).sqrt().to_array(), is_outgrown.to_bitmask());
                self.distrusted
                    .extend((0..LANES).filter(|i| lanes >> i & 1 == 1).map(|i| (line * LANES + i, trust[i])));
            }
            let last_row = is_absent.select(load(cpu, &own.last_row), splat(cpu, rows));
            if let Some(half_life) = lesson.settings.half_life {
                let exponents = (load(cpu, &own.last_row) - last_row) * (std::f64::consts::LN_2 / half_life);
                for (retention, exponent) in own.retention.iter_mut().zip(exponents.to_array()) {
                    *retention = exp_of_negative(exponent);
                }
            }
            (own.sightings, own.mean, own.variance) = (*sightings, *mean, *variance);
            (own.scale, own.last_row) = (*is_absent.select(old_scale, scale), *last_row);
            (own.centre, own.deviation, own.per_scale) = (*centre, *(value - centre), *per_scale);
        }
        size.reduce_sum()
    }

    /// Each learner's margin for one output, without the intercept.
    #[inline(always)]
    pub fn margins<C: Cpu>(&mut self, cpu: C, output: usize) -> [f64; 3] {
        let mut sums = [splat(cpu, 0.0); 3];
        for (columns, weights) in self.of_output(output) {
            let value = load(cpu, &columns.centre) + load(cpu, &columns.deviation);
            for l in 0..3 {
                sums[l] = load(cpu, &weights.coef[l]).mul_add(value, sums[l]);
            }
        }
        totals(sums)
    }

    pub fn has_distrusted(&self) -> bool {
        !self.distrusted.is_empty()
    }

    /// Shrinks one output's discredited coefficients about their centres. Returns how that moves each intercept.
    pub fn shrink_distrusted(&mut self, output: usize) -> [f64; 3] {
        let mut moves = [0.0; 3];
        for &(place, trust) in &self.distrusted {
            let (line, lane) = (place / LANES, place % LANES);
            for (coef, moved) in self.weights[output * self.columns.len() + line].coef.iter_mut().zip(&mut moves) {
                let change = (trust - 1.0) * coef[lane];
                coef[lane] += change;
                *moved -= change * self.columns[line].centre[lane];
            }
        }
        moves
    }

    /// Sets one output's rates, given each learner's prior for a column of unit scale. Returns `sum_j rate_j x_j^2`.
    #[inline(always)]
    pub fn set_rates<C: Cpu>(&mut self, cpu: C, output: usize, priors: [f64; 3], forgets: bool) -> [f64; 3] {
        let (mut sums, per_prior) = ([splat(cpu, 0.0); 3], priors.map(f64::recip));
        for (columns, weights) in self.of_output(output) {
            let deviation = load(cpu, &columns.deviation);
            for l in 0..3 {
                if forgets {
                    weights.evidence[l] = *(load(cpu, &weights.evidence[l]) * load(cpu, &columns.retention));
                }
                let rate = rate(load(cpu, &columns.per_scale) * per_prior[l], load(cpu, &weights.evidence[l]));
                sums[l] = rate.mul_add(deviation * deviation, sums[l]);
                weights.rates[l] = *rate;
            }
        }
        totals(sums)
    }

    /// Moves one output's coefficients, each about its column's centre. Returns how that moves each intercept.
    #[inline(always)]
    pub fn step<C: Cpu>(&mut self, cpu: C, output: usize, gains: &Gains, rows: f64) -> [f64; 3] {
        let mut moves = [splat(cpu, 0.0); 3];
        for (columns, weights) in self.of_output(output) {
            let deviation = load(cpu, &columns.deviation);
            let square = deviation * deviation;
            for l in 0..3 {
                let (rate, old) = (load(cpu, &weights.rates[l]), load(cpu, &weights.coef[l]));
                let mut new = (rate * gains.gain[l]).mul_add(deviation, old);
                if gains.penalty[l] > 0.0 {
                    // A column meets the penalty of all the rows that it sat out.
                    let sightings = load(cpu, &columns.sightings).max(1e-300);
                    new *= sightings / rate.mul_add(gains.penalty[l] * rows, sightings);
                }
                moves[l] = (old - new).mul_add(load(cpu, &columns.centre), moves[l]);
                // What the other columns are unsure of is noise to this one.
                let noise = (splat(cpu, gains.uncertainty[l]) - rate * square).max(gains.noise[l]);
                (weights.coef[l], weights.evidence[l]) = (*new, *(load(cpu, &weights.evidence[l]) + square / noise));
            }
        }
        totals(moves)
    }
}

#[inline(always)]
fn totals<C: Cpu>([a, b, c]: [Lanes<C>; 3]) -> [f64; 3] {
    let [a, b, c, _] = simd::totals([a, b, c, c]);
    [a, b, c]
}

/// A Kalman filter's rate would fall like `1 / evidence`. The diagonal overstates what correlated columns have taught,
/// so this falls more slowly, by the power 3/4.
#[inline(always)]
pub fn rate<C: Cpu>(per_prior: Lanes<C>, evidence: Lanes<C>) -> Lanes<C> {
    let root = simd::inverse_fourth_root(evidence.mul_add(per_prior, 1.0).min(1e200));
    (per_prior * root) * (root * root)
}
