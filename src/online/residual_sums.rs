//! A least-squares stream's sums in the form that a fit leaves its own, for prediction intervals.

use super::{OutputSummary, Stream, Summary};
use crate::base::simd;
use crate::base::theta::Theta;

impl Stream {
    /// The leader's sums about `theta`, without the columns' non-zeros. `None` if some columns are outside the matrix.
    pub fn residual_sums(&self, theta: &Theta) -> Option<Summary> {
        /// Residuals come of cancelling sums, and their squares are not known to less than this share of those.
        const ROUNDING: f64 = 4.0 * f64::EPSILON;
        if !self.tail.is_empty() {
            return None;
        }
        let (memory, columns) = (&self.memories[self.leader], self.layout.matrix.clone());
        let (output, used) = (&memory.outputs[0], columns.len());
        let (mut sums, mut change) = (output.head.sums.clone(), simd::zeros(output.head.sums.width()));
        change.iter_mut().zip(&columns).for_each(|(change, &column)| *change = -theta.coef(0)[column as usize]);
        let cancelled: f64 = (0..used).map(|j| change[j] * change[j] * sums.at(j, j)).sum();
        sums.shift_targets(&change);
        let mut own = OutputSummary {
            mass: sums.mass,
            mean: (0..=used).map(|j| sums.mean[j] + sums.mean_rest[j]).collect(),
            squares: (0..=used).map(|j| sums.at(j, j)).collect(),
            downhill: (0..used).map(|j| sums.at(j, used)).collect(),
            products: (0..used).flat_map(|j| &sums.column(j)[1..used - j]).copied().collect(),
        };
        own.mean[used] += output.own_intercept - theta.intercept(0);
        own.squares[used] = own.squares[used].max(ROUNDING * cancelled);
        Some(Summary { columns, nonzeros: vec![], faded_weight: memory.weight, outputs: vec![own] })
    }
}
