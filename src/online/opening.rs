//! What a call sees to before its first row: changed settings, the classes' weights, and the order of its rows.

use super::memory::Memory;
use super::targets::are_sorted;
use super::{HALF_LIVES, Update, counted_rows};
use crate::base::random::Permutation;
use crate::data::Block;

impl Update<'_> {
    /// Follows any change of the half-life, or of what sets the prior.
    pub(super) fn adopt_settings(&mut self) {
        let has_rows = self.tally.rows > 0.0;
        if self.stream.prior.is_none() && has_rows {
            self.shrink_fitted_tail();
        }
        let (prior, stream, stated) =
            (self.prior(), &mut *self.stream, [self.settings.half_life.unwrap_or(f64::INFINITY)]);
        let half_lives = if self.settings.auto_half_life { &HALF_LIVES[..] } else { &stated };
        let has_half_lives = stream.memories.iter().map(|memory| &memory.half_life).eq(half_lives);
        if has_half_lives && stream.prior == Some(prior) {
            return;
        }
        if !has_half_lives {
            let (parts, outputs, leader) = (stream.parts(), self.theta.outputs(), std::mem::take(&mut stream.leader));
            let of_leader =
                stream.tail.beliefs.chunks_exact(parts).map(|beliefs| &beliefs[leader * outputs..][..outputs]);
            stream.tail.beliefs =
                of_leader.flat_map(|own| std::iter::repeat_n(own, half_lives.len())).flatten().copied().collect();
            stream.memories =
                half_lives.iter().map(|&half_life| stream.memories[leader].with_half_life(half_life)).collect();
        }
        // The coefficients follow with the first row, which is still scored by the old ones.
        for index in (0..half_lives.len()).rev().filter(|_| has_rows) {
            self.review(index);
            self.stream.memories[index].renew_prior(self.tally.rows);
        }
        self.stream.prior = Some(prior);
    }

    /// Past rows cannot be weighed again. But for the log loss, a class whose weight grows by some factor is a class whose
    /// intercept grows by the logarithm of that. This does not hold for rows that are sorted by class.
    pub(super) fn follow_class_weights(&mut self, [before, after]: [&[f64]; 2]) {
        if !self.settings.fit_intercept || self.tally.rows == 0.0 || self.stream.labels.is_sorted() {
            return;
        }
        // A class that is still to come counts as one row.
        let one_row = before.iter().sum::<f64>() / self.tally.rows;
        let growth = |class: usize| (before[class].max(one_row) / after[class].max(one_row)).ln();
        for memory in &mut self.stream.memories {
            match &mut memory.outputs[..] {
                [only] => only.own_intercept += growth(1) - growth(0),
                all => all.iter_mut().enumerate().for_each(|(class, own)| own.own_intercept += growth(class)),
            }
        }
        self.stream.publish_matrix(self.theta);
    }

    /// A shuffle of the rows with weight, if they are sorted by target and outnumber all before them. With forgetting
    /// their order is meant, and to exact sums it is nothing.
    pub(super) fn mixed_order(&self, block: &Block, grows_wide: bool) -> Option<Vec<usize>> {
        let (classes, forgets) = (self.stream.labels.counts.len(), self.stream.memories.iter().any(Memory::forgets));
        let is_large = !forgets && block.counted_rows as f64 >= self.tally.rows.max(32.0);
        let is_exact = self.loss.has_constant_curvature() && self.stream.tail.is_empty() && !grows_wide;
        let targets = counted_rows(block).map(|row| block.y[row]);
        let is_sorted = || if classes > 0 { self.stream.labels.ends_runs(targets) } else { are_sorted(targets) };
        (is_large && !is_exact && is_sorted()).then(|| {
            let (rows, mut order): (Vec<usize>, _) = (counted_rows(block).collect(), vec![]);
            Permutation::new(rows.len(), 0).fill(0..rows.len(), &mut order);
            order.into_iter().map(|place| rows[place]).collect()
        })
    }
}
