//! What a fit knows of its rows, and the stream that carries on from it.

use super::archive::{Archive, misfit};
use super::cells::Cells;
use super::columns::{Layout, pack, widest_matrix};
use super::head::Head;
use super::memory::Memory;
use super::quantile::kink_variance;
use super::sums::Sums;
use super::tail::Belief;
use super::{Stream, Tally, Update};
use crate::base::error::Result;
use crate::base::theta::Theta;
use crate::problem::loss::{Link, Loss};
use crate::problem::scale::Nonzeros;

#[derive(Clone, Default)]
pub struct Summary {
    /// The columns in use, in rising order. Every other vector of columns follows this one.
    pub columns: Vec<u32>,
    /// Without forgetting.
    pub nonzeros: Vec<Nonzeros>,
    /// The rows' weight after forgetting, as the outputs' sums are.
    pub faded_weight: f64,
    pub outputs: Vec<OutputSummary>,
}

/// The rows' parabolas in one margin, about the model's coefficients. A row's residual is how far its parabola's lowest
/// point lies from its margin.
#[derive(Clone, Default)]
pub struct OutputSummary {
    pub mass: f64,
    /// Of each column, and last of the residuals. Zero without an intercept.
    pub mean: Vec<f64>,
    /// The centred sums of squares of each column, and last of the residuals.
    pub squares: Vec<f64>,
    /// Each column's centred products with the residuals: minus the gradient of the loss.
    pub downhill: Vec<f64>,
    /// Each column's centred products with the later ones, or nothing if only the diagonal is known.
    pub products: Vec<f64>,
}

pub fn archive_nonzeros(columns: &mut [Nonzeros], archive: &mut Archive) -> Result<()> {
    archive.array("nonzero_weight", columns.iter_mut().map(|column| &mut column.weight))?;
    archive.array("nonzero_mean", columns.iter_mut().map(|column| &mut column.mean))?;
    archive.array("nonzero_variance", columns.iter_mut().map(|column| &mut column.variance))
}

impl Summary {
    /// Writes the summary of a model of this shape, or reads one into an empty summary.
    pub fn archive(&mut self, archive: &mut Archive, outputs: usize, columns: usize) -> Result<()> {
        archive.rising_columns("used_columns", &mut self.columns, columns)?;
        let used = self.columns.len();
        archive.expect("mean", outputs as f64 * (used + 1) as f64)?;
        if let Archive::Reading(_) = archive {
            let pairs = archive.len_of("products") / outputs;
            if pairs != 0 && (used > widest_matrix(outputs) || pairs != used * used.saturating_sub(1) / 2) {
                return Err(misfit("products"));
            }
            let (mean, downhill, products) = (vec![0.0; used + 1], vec![0.0; used], vec![0.0; pairs]);
            self.outputs = vec![OutputSummary { mass: 0.0, squares: mean.clone(), mean, downhill, products }; outputs];
            self.nonzeros = vec![Nonzeros::default(); used];
        }
        archive_nonzeros(&mut self.nonzeros, archive)?;
        archive.counts([("faded_weight", &mut self.faded_weight)])?;
        self.outputs.iter_mut().try_for_each(|OutputSummary { mass, mean, squares, downhill, products }| {
            archive.counts([("mass", mass)])?;
            let arrays = [("mean", mean), ("squares", squares), ("downhill", downhill), ("products", products)];
            arrays.into_iter().try_for_each(|(name, values)| archive.array(name, values))
        })
    }

    /// The stream's prior is chosen at its first call.
    pub fn stream(&self, loss: Loss, theta: &Theta, tally: &Tally) -> Stream {
        let Some(variance) = kink_variance(loss) else {
            let size = loss.scale().filter(|scale| scale.is_finite());
            return self.stream_with(size.unwrap_or(f64::from(loss.link() != Link::Identity)), loss, theta, tally);
        };
        // A quantile's fit has summed its rows as least squares does. Their curvature is the density of the errors.
        let mut steep = self.clone();
        let own = &mut steep.outputs[0];
        let twice_the_loss = own.squares.pop().unwrap_or(0.0);
        let size = twice_the_loss / self.faded_weight / variance.sqrt();
        let curvature = if size > 0.0 { loss.steady_curvature(0.0, size, 0.0, 0.0) } else { 1.0 };
        own.squares.iter_mut().chain(&mut own.products).chain([&mut own.mass]).for_each(|sum| *sum *= curvature);
        own.squares.push(self.faded_weight * variance / curvature);
        steep.stream_with(size, loss, theta, tally)
    }

    /// `size` is that of [`ResidualScale`](super::targets::ResidualScale).
    fn stream_with(&self, size: f64, loss: Loss, theta: &Theta, tally: &Tally) -> Stream {
        let mut stream = Stream::new(loss);
        let (is_narrow, used) = (self.columns.len() <= widest_matrix(loss.outputs()), self.columns.len());
        let rows = (tally.rows * self.faded_weight / tally.weight).max(1.0);
        let mut memory =
            Memory { rows, weight: self.faded_weight, ..Memory::new(loss.outputs(), if is_narrow { used } else { 0 }) };
        for (k, (output, own)) in memory.outputs.iter_mut().zip(&self.outputs).enumerate() {
            let coef = self.columns.iter().map(|&column| theta.coef(k)[column as usize]);
            if is_narrow {
                output.head = own.head(coef);
            } else {
                output.head.sums.mass = own.mass;
                output.head.sums.column_mut(0)[0] = own.squares[used];
            }
            output.own_intercept = theta.intercept(k);
            output.masses = own.mass / rows;
            output.squared_slopes = output.masses * own.squares[used] / rows;
        }
        let cells = self.nonzeros.iter().copied().map(Cells::of).collect();
        if is_narrow {
            (stream.layout, stream.cells) = (Layout::new(self.columns.clone(), &[]), pack(cells));
        } else {
            stream.layout = Layout::new(vec![], &self.columns);
            (stream.tail.columns, stream.tail.cells) = (self.columns.clone(), cells);
            let beliefs_at = |(place, &column): (usize, &u32)| {
                self.outputs.iter().enumerate().map(move |(k, own)| {
                    let (precision, coef) = (own.squares[place], theta.coef(k)[column as usize]);
                    Belief { precision, pull: precision * coef + own.downhill[place], coef, ..Belief::default() }
                })
            };
            stream.tail.beliefs = self.columns.iter().enumerate().flat_map(beliefs_at).collect();
            stream.tail_length = self.nonzeros.iter().map(|column| column.weight / tally.weight).sum();
        }
        stream.memories = vec![memory];
        // A fit takes its rows in no order.
        (stream.labels.returns, stream.labels.by_chance) = (0.5 * tally.rows, 0.5 * tally.rows);
        (stream.residuals.size, stream.residuals.reference) = (size, size);
        stream
    }
}

impl Update<'_> {
    /// A wide regression with no penalty has fitted the noise in its rare columns, and the tail's prior only holds back
    /// later steps. So this applies the likeliest ridge once, as if the columns were uncorrelated.
    pub(super) fn shrink_fitted_tail(&mut self) {
        let (scaling, Stream { tail, memories, .. }) = (self.scaling(), &mut *self.stream);
        let degrees_of_freedom = memories[0].rows - tail.len() as f64 - f64::from(scaling.fit_intercept);
        let is_penalised = self.restrictions.apply() || self.settings.l2.is_none();
        if tail.is_empty() || is_penalised || !self.loss.is_of_residual() || degrees_of_freedom < 1.0 {
            return;
        }
        let output = &mut memories[0].outputs[0];
        let sums = &output.head.sums;
        let columns = || tail.cells.iter().map(|cells| cells.nonzeros(scaling.total));
        let estimates: Vec<(f64, f64)> = (columns().map(|column| scaling.unit(column)).zip(&tail.beliefs))
            .filter(|(unit, belief)| *unit > 0.0 && belief.precision > 0.0)
            .map(|(unit, belief)| (belief.precision / unit, (belief.coef - belief.anchor) * unit.sqrt()))
            .collect();
        let strength = likeliest_strength(&estimates, sums.column(sums.columns())[0] / degrees_of_freedom, sums.mass);
        for (column, belief) in columns().zip(&mut tail.beliefs).filter(|(_, belief)| belief.precision > 0.0) {
            let ridge = strength * scaling.unit(column);
            let change = (belief.anchor - belief.coef) * (ridge / (belief.precision + ridge));
            (belief.coef, belief.pull) = (belief.coef + change, belief.pull + belief.precision * change);
            output.own_intercept -=
                f64::from(scaling.fit_intercept) * change * column.mean * column.weight / scaling.total;
        }
        self.stream.publish_tail(self.theta);
    }
}

/// The ridge, up to `strongest`, under which independent estimates are likeliest, by MacKay's iteration. Each estimate
/// is a precision, in units of the `noise` variance, and a value.
fn likeliest_strength(estimates: &[(f64, f64)], noise: f64, strongest: f64) -> f64 {
    /// It rises from zero, so stopping early only shrinks less.
    const ROUNDS: usize = 16;
    (0..ROUNDS).fold(0.0, |strength, _| {
        let (determined, squares) = estimates.iter().fold((0.0, 0.0), |(determined, squares), (precision, value)| {
            let kept = precision / (precision + strength);
            (determined + kept, squares + (kept * value).powi(2))
        });
        if squares > 0.0 { (noise * determined / squares).clamp(0.0, strongest) } else { strength }
    })
}

impl OutputSummary {
    fn head(&self, coef: impl Iterator<Item = f64>) -> Head {
        let (used, mut products) = (self.downhill.len(), self.products.iter());
        let mut head = Head::new(Sums::zeros(used));
        head.sums.mass = self.mass;
        head.sums.mean[..=used].copy_from_slice(&self.mean);
        for j in 0..=used {
            let column = head.sums.column_mut(j);
            column[0] = self.squares[j];
            if let [_, others @ .., target] = column {
                others.iter_mut().zip(&mut products).for_each(|(out, product)| *out = *product);
                *target = self.downhill[j];
            }
        }
        head.coef.iter_mut().zip(coef).for_each(|(out, coef)| *out = coef);
        head.sums.shift_targets(&head.coef);
        head
    }
}
