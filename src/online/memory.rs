//! What the matrix step knows of the rows so far, and how one more row or a whole block joins them.

use super::factor::Factor;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, Cpu, SimdBase, SimdFloat, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Centre, Pick, Reading, Scratch};
use crate::pass::{Curvature, Detail, Evaluate, Origin, Source, Trial};
use crate::problem::loss::Loss;

/// What one output remembers of the rows, each weighted by its curvature. The vectors are padded.
#[derive(Clone)]
pub struct Memory {
    pub totals: Totals,
    /// The mean row is `latest + offset`. As an offset it decays to exactly zero when a column falls silent.
    pub latest: Buffer,
    pub offset: Buffer,
    /// Each column's sum of squared deviations, without forgetting.
    pub spread: Buffer,
    /// What the prior holds the coefficients to: zero, the last fit, or what the user assigned.
    pub anchor: Buffer,
    /// Minus the gradient of the remembered loss. After a solve, the penalty and the prior balance it.
    pub pull: Buffer,
    /// The centred curvature matrix.
    pub factor: Factor,
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Totals {
    /// The sum of the curvatures, with and without forgetting.
    pub mass: f64,
    pub lifetime_mass: f64,
    /// The margin of the mean row.
    pub level: f64,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub share: f64,
    pub coupling: f64,
    pub residual: f64,
    pub retention: f64,
}

impl Memory {
    pub fn mean_dot(&self, coef: &[f64]) -> f64 {
        simd::dot(&self.latest, coef) + simd::dot(&self.offset, coef)
    }

    /// Also leaves the row's `deviation` from the mean.
    #[inline(always)]
    pub fn margin<C: Cpu>(&self, cpu: C, x: &[f64], coef: &[f64], deviation: &mut [f64]) -> f64 {
        let [x, latest, offset, coef] =
            [simd::lines(x), simd::lines(&self.latest), simd::lines(&self.offset), simd::lines(coef)];
        let mut sum = simd::splat(cpu, 0.0);
        for (line, out) in simd::lines_mut(deviation).iter_mut().enumerate() {
            let deviation =
                (simd::load(cpu, &x[line]) - simd::load(cpu, &latest[line])) - simd::load(cpu, &offset[line]);
            deviation.store_array(out);
            sum = deviation.mul_add(simd::load(cpu, &coef[line]), sum);
        }
        self.totals.level + sum.reduce_sum()
    }

    #[inline(always)]
    pub fn remember<C: Cpu>(&mut self, cpu: C, x: &[f64], deviation: &[f64], step: Step, moves_mean: bool) {
        let [latest, offset, spread, pull] =
            [&mut self.latest, &mut self.offset, &mut self.spread, &mut self.pull].map(|v| simd::lines_mut(v));
        for (line, (x, deviation)) in simd::lines(x).iter().zip(simd::lines(deviation)).enumerate() {
            let deviation = simd::load(cpu, deviation);
            let coupled = deviation * step.coupling;
            coupled.mul_add(deviation, simd::load(cpu, &spread[line])).store_array(&mut spread[line]);
            coupled.mul_add(step.residual, simd::load(cpu, &pull[line]) * step.retention).store_array(&mut pull[line]);
            if moves_mean {
                latest[line] = *x;
                (deviation * (step.share - 1.0)).store_array(&mut offset[line]);
            }
        }
    }

    /// Takes in a block under the squared loss, from the sums of one pass. It has the effect of [`Self::remember`] on
    /// each row, if nothing is forgotten. Returns the rows' loss under `coef`.
    pub fn merge(&mut self, block: &Block, coef: &[f64], moves_mean: bool, team: &Team) -> Result<f64> {
        let (columns, added) = (block.x.columns(), block.total_weight);
        // The heaviest row is never so far from the others that their spread is lost beside it.
        let (mut centre, mut apart, mut target) = (simd::zeros(coef.len()), simd::zeros(coef.len()), 0.0);
        if moves_mean {
            let heaviest = block.weights.map_or(block.y.len() - 1, |weights| {
                (0..weights.len()).fold(0, |best, row| if weights[row] >= weights[best] { row } else { best })
            });
            let (origin, mut scratch, rows) = (Centre::origin(), Scratch::default(), [heaviest]);
            let tile = block.x.tile(Pick::Listed(&rows), Reading::linear(&origin), &mut scratch)?;
            dispatch!(cpu => tile.write_row(cpu, 0, &mut centre));
            target = block.y[heaviest];
        }
        // The pass measures residuals from that row's, which is this.
        let missed = target - dispatch!(cpu => self.margin(cpu, &centre, coef, &mut apart));
        let origin = Origin { centre: Centre::new(&centre[..columns]), target }.into();
        let trial = Trial::new(Loss::SQUARED, origin, Theta::new(&coef[..columns], &[0.0]));
        let pass = Evaluate { trial, curvature: Some(Curvature::new(Detail::Exact)), count_nonzeros: false };
        let sums = Source::Memory(block).run(&pass, team)?;

        let (known, moments, residual) = (self.totals.mass, &sums.quadratics[0], -sums.gradient.intercept(0));
        let share = if moves_mean { added / (known + added) } else { 0.0 };
        // The block's mean, from its centre and from the old mean.
        let mean: Vec<f64> = moments.first.iter().map(|sum| if moves_mean { sum / added } else { 0.0 }).collect();
        simd::add_scaled(&mut apart, 1.0, &mean);
        self.factor.expand(team)?;
        for (j, column) in self.factor.plain_columns().into_iter().enumerate() {
            let (own, between) = (added * mean[j], known * share * apart[j]);
            let entries = column.iter_mut().zip(moments.matrix.column(j)).zip(&mean[j..]).zip(&apart[j..]);
            entries.for_each(|(((out, sum), mean), apart)| *out += (sum - own * mean) + between * apart);
            self.spread[j] += (moments.second[j] - own * mean[j]).max(0.0) + between * apart[j];
            self.offset[j] = mean[j] - (1.0 - share) * apart[j];
            self.pull[j] += (1.0 - share) * apart[j] * (residual + added * missed)
                - (sums.gradient.coef(0)[j] + mean[j] * residual);
        }
        self.latest = centre;
        self.totals.level += share * (simd::dot(&apart, coef) + residual / added + missed);
        (self.totals.mass, self.totals.lifetime_mass) = (known + added, self.totals.lifetime_mass + added);
        Ok((sums.loss + missed * (residual + 0.5 * added * missed)).max(0.0))
    }
}
