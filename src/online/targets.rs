//! What a stream watches in its targets: whether classes come in runs, and how large residuals usually are.

use crate::problem::loss::DELTA_PER_MEDIAN;

/// Of a target. Smaller differences are rounding.
const ROUNDING: f64 = 1e-12;

/// Counts how often the label goes back to a class seen before, and how often it would by chance.
#[derive(Clone, Default)]
pub struct LabelOrder {
    pub counts: Vec<f64>,
    pub last: f64,
    pub returns: f64,
    pub by_chance: f64,
}

impl LabelOrder {
    /// Labels that change less than this share as often as by chance are sorted.
    const SELDOM: f64 = 0.1;

    pub fn is_sorted(&self) -> bool {
        self.returns < Self::SELDOM * self.by_chance
    }

    /// Whether `labels` hold several classes, each in runs, and no class is still to come in a run of its own.
    pub fn ends_runs(&self, labels: impl Iterator<Item = f64>) -> bool {
        let mut order = Self { counts: vec![0.0; self.counts.len()], ..Self::default() };
        let rows = labels.enumerate().map(|(row, label)| order.count(label, row as f64)).count() as f64;
        let has_every_class = order.counts.iter().zip(&self.counts).all(|(new, old)| new + old > 0.0);
        order.is_sorted() && !order.counts.contains(&rows) && has_every_class
    }

    #[inline(always)]
    fn count(&mut self, label: f64, earlier_rows: f64) {
        let Some(count) = self.counts.get_mut(label as usize) else { return };
        self.returns += f64::from(label != self.last && *count > 0.0);
        self.by_chance += 1.0 - (*count + 0.5) / (earlier_rows + 1.0);
        (self.last, *count) = (label, *count + 1.0);
    }

    /// A rare class looks like sorted labels until it has come and gone, and the rows until then were given too much
    /// curvature. So when the labels stop looking sorted, this returns the most that a row can really have had.
    #[inline(always)]
    pub fn observe(&mut self, label: f64) -> Option<f64> {
        let (was_sorted, rows) = (self.is_sorted(), self.counts.iter().sum());
        self.count(label, rows);
        let chance_of_same = || self.counts.iter().map(|count| (count / (rows + 1.0)).powi(2)).sum::<f64>();
        (was_sorted && !self.is_sorted()).then(|| (1.0 - chance_of_same()) / self.counts.len() as f64)
    }
}

/// 1.345 robust standard deviations of the recent residuals, by small steps towards their median size.
#[derive(Clone, Default)]
pub struct ResidualScale {
    /// Zero until there has been a residual. Under a log link it is 1 from the first positive target on.
    pub size: f64,
    /// The size when the sums were last faded.
    pub reference: f64,
    /// Boyer and Moore's vote for a target that most rows share.
    pub commonest: f64,
    pub lead: f64,
    /// How many rows have been left out as wild.
    pub left_out: f64,
    /// The targets from the first residual on, until [`Self::check_start`] is done with them. Under a log link, the
    /// logarithms of the first positive targets.
    pub first_targets: Vec<f64>,
}

impl ResidualScale {
    /// Whether a row is to be left out. Among few rows, a wild target would pass for evidence that the prior should give
    /// way and fit it, however little the row weighed.
    #[inline(always)]
    pub fn is_wild(&self, residual: f64, rows: f64) -> bool {
        /// The limit grows with the rows, as the evidence against a weak prior does.
        const SIZES_PER_ROW: f64 = 4.0;
        /// Huge residuals that keep coming are a real effect, so each one widens the limit by this factor.
        const WIDENING: f64 = 4.0;
        let limit = SIZES_PER_ROW * rows * self.size;
        residual.abs() > limit && limit > 0.0 && residual.abs() > limit * WIDENING.powf(self.left_out)
    }

    /// The first residual sets the size, and nothing could tell whether it came of a wild target. If the next targets
    /// show that it did, this takes the size from their spread and returns their level.
    pub fn check_start(&mut self, target: f64, is_first: bool, is_centred: bool) -> Option<f64> {
        /// Fewer targets may lie close by chance, and more are not needed to outvote the wild ones.
        const TARGETS: [usize; 2] = [5, 16];
        /// A size within this many spreads falls soon enough by itself.
        const FAR: f64 = 64.0;
        if self.size == 0.0 || (self.first_targets.is_empty() && !is_first) {
            return None;
        }
        self.first_targets.push(target);
        if self.first_targets.len() < TARGETS[0] {
            return None;
        }
        let is_last = self.first_targets.len() >= TARGETS[1];
        let targets = if is_last { std::mem::take(&mut self.first_targets) } else { self.first_targets.clone() };
        let level = if is_centred { lower_median(targets.clone())? } else { 0.0 };
        let distances = targets.iter().map(|target| (target - level).abs());
        let size = DELTA_PER_MEDIAN * lower_median(distances.filter(|&own| own > ROUNDING * level.abs()).collect())?;
        (self.size > FAR * size).then(|| {
            (self.size, self.reference, self.left_out) = (size, size, 0.0);
            level
        })
    }

    /// Returns the share of the sums to keep, if earlier rows prove to have been weighed on too coarse a scale, as all
    /// are after a wild first target. `stated` is the loss's own scale, unless it takes this one.
    pub fn observe(&mut self, target: f64, residual: f64, stated: Option<f64>, rows: f64) -> Option<f64> {
        /// `e^0.05`: from any start, the size is right within a few hundred rows, and then stays within a fifth.
        const STEP: f64 = 1.051_271_096_376_024;
        const SHARP_FALL: f64 = 0.25;
        /// A constant fits a majority's rows exactly, and their residuals would take the size to zero.
        const CLEAR_LEAD: f64 = 4.0;
        self.left_out += f64::from(self.is_wild(residual, rows));
        self.commonest = if self.lead == 0.0 { target } else { self.commonest };
        self.lead += if target == self.commonest { 1.0 } else { -1.0 };
        let size = DELTA_PER_MEDIAN * residual.abs();
        if (target == self.commonest && self.lead > CLEAR_LEAD) || size <= ROUNDING * target.abs() {
            return None;
        }
        if self.size == 0.0 {
            (self.size, self.reference) = (size, size);
            return None;
        }
        self.size *= if size > self.size { STEP } else { STEP.recip() };
        (self.reference > stated.unwrap_or(0.0) && self.size < SHARP_FALL * self.reference)
            .then(|| self.size / std::mem::replace(&mut self.reference, self.size))
    }
}

pub fn lower_median(mut values: Vec<f64>) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Whether `targets` only rise or only fall.
pub fn are_sorted(targets: impl Iterator<Item = f64> + Clone) -> bool {
    targets.clone().is_sorted() != targets.is_sorted_by(|a, b| a >= b)
}
