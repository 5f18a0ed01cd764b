//! Counting rows, and ageing them.

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The rows learned, and the sums of their weights and of the squares of those, without forgetting.
    pub rows: f64,
    pub weight: f64,
    pub squared_weight: f64,
    /// The weighted loss of the streamed rows before they were learned, and their weight, after forgetting.
    pub streamed_loss: f64,
    pub streamed_weight: f64,
    /// For the textbook rule: the updates so far, and the loss by which to recognise a blow-up.
    pub updates: f64,
    pub usual_loss: f64,
}

impl Tally {
    pub fn online_loss(&self) -> Option<f64> {
        (self.streamed_weight > 0.0).then(|| self.streamed_loss / self.streamed_weight)
    }

    #[inline(always)]
    pub fn count(&mut self, rows: usize, weight: f64, squared_weight: f64) {
        (self.rows, self.weight) = (self.rows + rows as f64, self.weight + weight);
        self.squared_weight += squared_weight;
    }

    #[inline(always)]
    pub fn record_loss(&mut self, weighted_loss: f64, weight: f64, retention: f64) {
        self.streamed_loss = retention * self.streamed_loss + weighted_loss;
        self.streamed_weight = retention * self.streamed_weight + weight;
    }
}

/// What is left of a row's weight after one more row.
pub fn retention(half_life: f64) -> f64 {
    (-half_life.recip()).exp2()
}

/// What `rows` rows count for at their end, when each ages those before it.
pub fn remembered_rows(rows: f64, retention: f64) -> f64 {
    if retention < 1.0 { (1.0 - retention.powf(rows)) / (1.0 - retention) } else { rows }
}

/// Multiplies `weights` by what is left of each at the end of the data, which is `later_rows` rows further on.
/// Weightless rows do not count towards age.
pub fn age(weights: &mut [f64], half_life: f64, later_rows: usize) {
    // The oldest rows keep a trace of weight, and so still count as rows.
    const MOST_HALVINGS: f64 = 300.0;
    for (age, weight) in weights.iter_mut().rev().filter(|weight| **weight > 0.0).enumerate() {
        *weight *= (-((age + later_rows) as f64 / half_life).min(MOST_HALVINGS)).exp2();
    }
}
