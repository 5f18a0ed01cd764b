//! Mini-batch gradient descent: one step for every few rows.
//!
//! ```text
//! theta := theta + rate * mean over the batch of (y - h(x)) * x
//! ```

use super::Schedule;
use super::coefficients::Coefficients;
use super::pipeline::Examples;
use crate::base::simd::{self, Cpu, dispatch};
use crate::base::theta::Theta;
use crate::data::Tile;
use crate::pass::weigh;
use crate::problem::loss::{Loss, Terms};

/// Turns a batch's gradient into the direction of its step, given also the batch's loss.
pub type Precondition<'a> = Box<dyn Fn(&mut Theta, f64) + Send + 'a>;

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
    compacted: Vec<f64>,
    is_touched: Vec<bool>,
}

impl<'a> Batch<'a> {
    pub fn new(size: usize, sum: bool, gradient: Theta, precondition: Option<Precondition<'a>>) -> Self {
        let (rows, loss, touched, has_dense_rows, margins, terms, compacted, is_touched) = Default::default();
        Self {
            size,
            sum,
            precondition,
            rows,
            loss,
            gradient,
            touched,
            has_dense_rows,
            margins,
            terms,
            compacted,
            is_touched,
        }
    }

    /// Returns the weighted sum of each row's loss just before its step.
    pub fn descend(
        &mut self,
        coefficients: &mut Coefficients,
        rows: Examples,
        loss: Loss,
        schedule: &mut Schedule,
    ) -> f64 {
        coefficients.prepare_for(rows.x);
        let (mut seen, mut start) = (0.0, 0);
        dispatch!(cpu => while start < rows.count() {
            let end = rows.count().min(start.saturating_add(self.size - self.rows));
            seen += self.add_gradients(cpu, coefficients, rows.slice(start..end), loss);
            if self.rows == self.size {
                self.step(coefficients, schedule);
            }
            start = end;
        });
        seen
    }

    /// The last batch of an epoch may be short, and divides by its own size.
    pub fn finish(&mut self, coefficients: &mut Coefficients, schedule: &mut Schedule) {
        if self.rows > 0 {
            self.step(coefficients, schedule);
        }
    }

    #[inline(always)]
    fn add_gradients<C: Cpu>(&mut self, cpu: C, coefficients: &mut Coefficients, rows: Examples, loss: Loss) -> f64 {
        self.margins.resize(loss.outputs() * rows.count(), 0.0);
        coefficients.predict(cpu, rows.x, &mut self.margins);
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
    fn step(&mut self, coefficients: &mut Coefficients, schedule: &mut Schedule) {
        let rows = std::mem::take(&mut self.rows) as f64;
        let rate = schedule.next_rate() * if self.sum { rows } else { 1.0 };
        let (factor, gradient) = (-rate / rows, &mut self.gradient);
        let loss = std::mem::take(&mut self.loss);
        if let Some(precondition) = &self.precondition {
            precondition(gradient, loss);
        }
        if std::mem::take(&mut self.has_dense_rows) || self.precondition.is_some() {
            coefficients.settle();
            coefficients
                .step_all(rate, (0..gradient.outputs()).map(|k| (factor, gradient.coef(k), gradient.intercept(k))));
            gradient.values_mut().fill(0.0);
        } else {
            // Only the touched columns are read and cleared, so a step does not cost the column count.
            self.compacted.clear();
            for k in 0..gradient.outputs() {
                let coef = gradient.coef_mut(k);
                self.compacted.extend(self.touched.iter().map(|&j| std::mem::take(&mut coef[j as usize])));
            }
            let count = self.touched.len();
            let push_of = |k: usize| (factor, &self.compacted[k * count..][..count], gradient.intercept(k));
            coefficients.step_some(rate, &self.touched, (0..gradient.outputs()).map(push_of));
            (0..gradient.outputs()).for_each(|k| *gradient.intercept_mut(k) = 0.0);
        }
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
