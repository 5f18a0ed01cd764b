//! Mini-batch gradient descent: one step for every few rows.
//!
//! ```text
//! theta := theta + rate * mean over the batch of (y - h(x)) * x
//! ```

use super::Schedule;
use super::pipeline::Examples;
use crate::base::simd::{self, Cpu, dispatch};
use crate::base::theta::Theta;
use crate::data::Tile;
use crate::pass::weigh;
use crate::problem::loss::{Loss, Terms};

/// Turns a batch's gradient into the direction of its step, given also the batch's loss.
pub type Precondition<'a> = Box<dyn Fn(&mut Theta, f64) + Send + 'a>;

/// The parameters under the plain rule, or under an optimizer.
pub trait Parameters {
    /// To be called before a tile's rows are predicted or stepped on.
    fn prepare_for(&mut self, tile: Tile);
    /// The margins of all rows for the first output, then for the next.
    fn predict<C: Cpu>(&mut self, cpu: C, tile: Tile, margins: &mut [f64]);
    /// Leaves the gradient at zero.
    fn step(&mut self, step: Step);
    /// As they now stand.
    fn theta(&mut self) -> &Theta;
}

/// A step along `count` times the mean gradient of a batch.
pub struct Step<'a> {
    pub rate: f64,
    pub rows: f64,
    pub count: f64,
    /// The sum over the rows.
    pub gradient: &'a mut Theta,
    /// If the rows are sparse, their columns. Only those are read and cleared, so a step does not cost the column count.
    pub touched: Option<&'a [u32]>,
}

/// The batch in progress. Rows arrive in chunks of any size, so a batch may span several.
pub struct Batch<'a> {
    size: usize,
    /// Whether to step along the sum of the gradients, and not their mean.
    sum: bool,
    precondition: Option<Precondition<'a>>,
    rows: usize,
    loss: f64,
    gradient: Theta,
    /// The columns that its sparse rows touch.
    touched: Vec<u32>,
    has_dense_rows: bool,
    margins: Vec<f64>,
    terms: Terms,
    is_touched: Vec<bool>,
}

impl<'a> Batch<'a> {
    pub fn new(size: usize, sum: bool, gradient: Theta, precondition: Option<Precondition<'a>>) -> Self {
        let (rows, loss, touched, has_dense_rows, margins, terms, is_touched) = Default::default();
        Self { size, sum, precondition, rows, loss, gradient, touched, has_dense_rows, margins, terms, is_touched }
    }

    /// Returns the weighted sum of each row's loss just before its step.
    pub fn descend(
        &mut self,
        parameters: &mut impl Parameters,
        rows: Examples,
        loss: Loss,
        schedule: &mut Schedule,
    ) -> f64 {
        parameters.prepare_for(rows.x);
        let (mut seen, mut start) = (0.0, 0);
        dispatch!(cpu => while start < rows.count() {
            let end = rows.count().min(start.saturating_add(self.size - self.rows));
            seen += self.add_gradients(cpu, parameters, rows.slice(start..end), loss);
            if self.rows == self.size {
                self.step(parameters, schedule);
            }
            start = end;
        });
        seen
    }

    /// The last batch of an epoch may be short, and divides by its own size.
    pub fn finish(&mut self, parameters: &mut impl Parameters, schedule: &mut Schedule) {
        if self.rows > 0 {
            self.step(parameters, schedule);
        }
    }

    #[inline(always)]
    fn add_gradients<C: Cpu>(&mut self, cpu: C, parameters: &mut impl Parameters, rows: Examples, loss: Loss) -> f64 {
        self.margins.resize(loss.outputs() * rows.count(), 0.0);
        parameters.predict(cpu, rows.x, &mut self.margins);
        loss.at_rows(rows.targets, &self.margins, &mut self.terms);
        weigh(&mut self.terms, rows.weights);
        for (k, slopes) in self.terms.slopes.chunks_exact(rows.count()).enumerate() {
            rows.x.add_gradient(cpu, slopes, &mut self.gradient, k);
        }
        match rows.x {
            Tile::Dense(_) => self.has_dense_rows = true,
            Tile::Sparse(x) => self.note_touched(x.indices()),
        }
        self.rows += rows.count();
        let loss = simd::sum_on(cpu, &self.terms.values);
        self.loss += loss;
        loss
    }

    #[inline(always)]
    fn step(&mut self, parameters: &mut impl Parameters, schedule: &mut Schedule) {
        let (rows, loss) = (std::mem::take(&mut self.rows) as f64, std::mem::take(&mut self.loss));
        if let Some(precondition) = &self.precondition {
            precondition(&mut self.gradient, loss);
        }
        let is_dense = std::mem::take(&mut self.has_dense_rows) || self.precondition.is_some();
        parameters.step(Step {
            rate: schedule.next_rate(),
            rows,
            count: if self.sum { rows } else { 1.0 },
            gradient: &mut self.gradient,
            touched: (!is_dense).then_some(&self.touched),
        });
        self.touched.drain(..).for_each(|j| self.is_touched[j as usize] = false);
    }

    fn note_touched(&mut self, columns: &[u32]) {
        self.is_touched.resize(self.gradient.columns(), false);
        let mut count = self.touched.len();
        self.touched.resize(count + columns.len(), 0);
        for &j in columns {
            // Writing first and counting after avoids a branch that cannot be predicted.
            self.touched[count] = j;
            count += usize::from(!std::mem::replace(&mut self.is_touched[j as usize], true));
        }
        self.touched.truncate(count);
    }
}
