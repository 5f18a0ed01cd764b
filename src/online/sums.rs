//! The weighted mean and centred products of the rows `(x, target)`. A least-squares problem needs nothing else.

use crate::base::simd::{self, Buffer, Cpu, LANES, SimdBase, SimdFloat, Tail, dispatch, lines, lines_mut, load};
use crate::linalg::gram::Triangle;

/// The target is the last coordinate. Vectors are padded to [`Self::width`].
#[derive(Clone)]
pub struct Sums {
    columns: usize,
    pub mass: f64,
    /// Zero without an intercept. `mean_rest` is what rounding left out: a timestamp's mean moves by less than that.
    pub mean: Buffer,
    pub mean_rest: Buffer,
    /// A square by columns, of which the lower triangle counts.
    products: Buffer,
}

impl Sums {
    pub fn zeros(columns: usize) -> Self {
        let width = simd::padded(columns + 1);
        let (mean, products) = (simd::zeros(width), simd::zeros(width * width));
        Self { columns, mass: 0.0, mean_rest: mean.clone(), mean, products }
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.mean.len()
    }

    /// Column `j` of the products, from the diagonal down to the target.
    #[inline(always)]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.products[j * self.width()..][j..=self.columns]
    }

    #[inline(always)]
    pub fn column_mut(&mut self, j: usize) -> &mut [f64] {
        let width = self.width();
        &mut self.products[j * width..][j..=self.columns]
    }

    #[inline(always)]
    pub fn at(&self, i: usize, j: usize) -> f64 {
        self.products[i.min(j) * self.width() + i.max(j)]
    }

    /// The intercept that goes with `coef`.
    pub fn intercept(&self, coef: &[f64]) -> f64 {
        let of = |mean: &[f64]| mean[self.columns] - simd::dot(mean, coef);
        of(&self.mean) + of(&self.mean_rest)
    }

    /// Leaves `row - mean` in `deviation`, and returns the row's margin under `coef`, whose target entry is zero.
    #[inline(always)]
    pub fn margin<C: Cpu>(&self, cpu: C, row: &[f64], coef: &[f64], deviation: &mut [f64]) -> f64 {
        let mut sum = simd::splat(cpu, 0.0);
        let means = lines(&self.mean).iter().zip(lines(&self.mean_rest));
        for (((out, row), coef), (mean, rest)) in
            lines_mut(deviation).iter_mut().zip(lines(row)).zip(lines(coef)).zip(means)
        {
            let deviation = (load(cpu, row) - load(cpu, mean)) - load(cpu, rest);
            deviation.store_array(out);
            sum = deviation.mul_add(load(cpu, coef), sum);
        }
        self.mean[self.columns] + (self.mean_rest[self.columns] + sum.reduce_sum())
    }

    /// Welford's update: new rows of weight `mass` move the mean by their share, and this is the rest of their weight,
    /// which belongs to the products.
    #[inline(always)]
    pub fn coupling(&self, mass: f64, retention: f64, is_centred: bool) -> f64 {
        let earlier = retention * self.mass;
        if is_centred && mass > 0.0 { earlier * (mass / (earlier + mass)) } else { mass }
    }

    /// For new rows at `deviation` from the mean. Returns their [`Self::coupling`].
    #[inline(always)]
    fn move_mean<C: Cpu>(&mut self, cpu: C, deviation: &[f64], mass: f64, retention: f64, is_centred: bool) -> f64 {
        let coupling = self.coupling(mass, retention, is_centred);
        self.mass = retention * self.mass + mass;
        if !is_centred || self.mass == 0.0 {
            return coupling;
        }
        let share = mass / self.mass;
        let means = lines_mut(&mut self.mean).iter_mut().zip(lines_mut(&mut self.mean_rest));
        for ((mean, rest), deviation) in means.zip(lines(deviation)) {
            let (old, step) = (load(cpu, mean), load(cpu, deviation).mul_add(share, load(cpu, rest)));
            let new = old + step;
            new.store_array(mean);
            (step - (new - old)).store_array(rest);
        }
        coupling
    }

    /// Fades the sums and adds a row.
    #[inline(always)]
    pub fn add_row<C: Cpu>(&mut self, cpu: C, deviation: &[f64], mass: f64, retention: f64, is_centred: bool) {
        let (coupling, width) = (self.move_mean(cpu, deviation, mass, retention, is_centred), self.width());
        let (deviation, count) = (&lines(deviation)[..width / LANES], width / LANES);
        for (first, band) in lines_mut(&mut self.products).chunks_exact_mut(width).enumerate() {
            let factors = *(load(cpu, &deviation[first]) * coupling);
            for line in first..count {
                let values = load(cpu, &deviation[line]);
                for (k, factor) in factors.into_iter().enumerate() {
                    let out = &mut band[k * count + line];
                    load(cpu, out).mul_add(retention, values * factor).store_array(out);
                }
            }
        }
    }

    /// Fades the sums and adds many rows, given as the products of `(x - centre, target - centre, 1)`.
    pub fn add_products(&mut self, added: &Triangle, centre: &[f64], retention: f64, is_centred: bool) {
        let (ones, mut apart) = (self.columns + 1, simd::zeros(self.width()));
        let mass = added.column(ones)[0];
        let own_mean = |j: usize| if is_centred && mass > 0.0 { added.column(j)[ones - j] / mass } else { 0.0 };
        let mean: Vec<f64> = (0..ones).map(own_mean).collect();
        (0..ones).for_each(|j| apart[j] = ((centre[j] - self.mean[j]) - self.mean_rest[j]) + mean[j]);
        dispatch!(cpu => {
            let coupling = self.move_mean(cpu, &apart, mass, retention, is_centred);
            for j in 0..ones {
                let (within, between) = (mass * mean[j], coupling * apart[j]);
                let entries = self.column_mut(j).iter_mut().zip(added.column(j)).zip(&mean[j..]).zip(&apart[j..]);
                for (((out, sum), mean), apart) in entries {
                    *out = retention * *out + ((sum - within * mean) + between * apart);
                }
            }
        });
    }

    /// Moves the mean by `factor * direction`, along the plane that `coef` fits.
    #[inline(always)]
    pub fn slide(&mut self, factor: f64, direction: &[f64], coef: &[f64]) {
        let columns = self.columns;
        simd::add_scaled(&mut self.mean[..columns], factor, &direction[..columns]);
        self.mean[columns] += factor * simd::dot(&direction[..columns], &coef[..columns]);
    }

    pub fn fade(&mut self, retention: f64) {
        /// Long-forgotten products go to zero before they become subnormal, which is slow on many CPUs.
        const FORGOTTEN: f64 = 1e-290;
        self.mass *= retention;
        dispatch!(_ => for value in self.products.iter_mut().chain(self.mean_rest.iter_mut()) {
            *value = if value.abs() < FORGOTTEN { 0.0 } else { *value };
        });
        if retention != 1.0 {
            self.products.iter_mut().for_each(|value| *value *= retention);
        }
    }

    /// `out = products * vector`.
    pub fn multiply(&self, vector: &[f64], out: &mut [f64]) {
        out.fill(0.0);
        dispatch!(cpu => for (j, column) in self.products.chunks_exact(self.width()).enumerate().take(self.columns + 1) {
            let (first, mut sum, mut above) = (j / LANES, simd::splat(cpu, 0.0), Some(Tail::of(cpu, j + 1)));
            let rest = lines(column)[first..].iter().zip(&lines(vector)[first..]).zip(&mut lines_mut(out)[first..]);
            for ((entries, values), out) in rest {
                let entries = above.take().map_or(load(cpu, entries), |above| above.clear(load(cpu, entries)));
                sum = entries.mul_add(load(cpu, values), sum);
                entries.mul_add(vector[j], load(cpu, out)).store_array(out);
            }
            out[j] += sum.reduce_sum() + column[j] * vector[j];
        });
    }

    /// Becomes the sums of the same rows with `x . change` added to each target.
    pub fn shift_targets(&mut self, change: &[f64]) {
        let (target, mut moved) = (self.columns, simd::zeros(self.width()));
        self.multiply(change, &mut moved);
        self.column_mut(target)[0] += 2.0 * moved[target] + simd::dot(&moved, change);
        (0..target).for_each(|j| self.column_mut(j)[target - j] += moved[j]);
        self.mean[target] += simd::dot(&self.mean, change);
        self.mean_rest[target] += simd::dot(&self.mean_rest, change);
    }

    /// Forgets all about column `j`, and what the rows said of the others only through it. Its mean becomes `mean`.
    pub fn release(&mut self, j: usize, mean: f64) {
        let products: Vec<f64> = (0..=self.columns).map(|i| self.at(i, j)).collect();
        let (squares, moved) = (products[j], mean - self.mean[j]);
        for (i, product) in products.iter().enumerate() {
            simd::add_scaled(self.column_mut(i), -product / squares, &products[i..]);
            self.mean[i] += product / squares * moved;
        }
        (0..j).for_each(|i| self.column_mut(i)[j - i] = 0.0);
        self.column_mut(j).fill(0.0);
        (self.mean[j], self.mean_rest[j]) = (mean, 0.0);
    }

    /// The sums of other columns: each is one of these, or one that has been zero in every row.
    pub fn select(&self, sources: &[Option<usize>]) -> Self {
        let sources: Vec<_> = sources.iter().copied().chain([Some(self.columns)]).collect();
        let mut sums = Self { mass: self.mass, ..Self::zeros(sources.len() - 1) };
        for (j, old) in sources.iter().enumerate() {
            let Some(old) = *old else { continue };
            (sums.mean[j], sums.mean_rest[j]) = (self.mean[old], self.mean_rest[old]);
            for (out, other) in sums.column_mut(j).iter_mut().zip(&sources[j..]) {
                *out = other.map_or(0.0, |other| self.at(old, other));
            }
        }
        sums
    }
}
