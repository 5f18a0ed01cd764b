//! `L D L'` of a stream's products plus a ridge. A row changes it in `columns^2` steps, where a new one takes `columns^3`.

use super::cells::Line;
use super::sums::Sums;
use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer, Cpu, LANES, Select, SimdBase, SimdFloat, Tail, dispatch};
use crate::linalg::cholesky::{self, Diagonal};
use crate::linalg::{MatMut, MatRef};

/// A column whose ridge is zero is held: it is left out, and no step moves it.
#[derive(Clone)]
pub struct Factor {
    /// `L` by padded columns, with zeros on and above the diagonal.
    pub lower: Buffer,
    pub pivots: Vec<f64>,
    /// The ridge that the factors include.
    pub ridge: Vec<f64>,
}

/// How a factor's ridge compares with the one that is wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Same,
    /// Near enough that [`Factor::solve`] soon corrects for it.
    Near,
    Far,
}

impl Factor {
    /// With every column held.
    pub fn zeros(size: usize) -> Self {
        Self { lower: simd::zeros(size * simd::padded(size)), pivots: vec![0.0; size], ridge: vec![0.0; size] }
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.pivots.len()
    }

    #[inline(always)]
    fn stride(&self) -> usize {
        simd::padded(self.size().max(1))
    }

    #[inline(always)]
    fn matrix(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice_with_stride(&self.lower, self.size(), self.size(), self.stride())
    }

    /// The factor of [`Sums::select`], if that keeps every column and their order. The new ones are held.
    pub fn with_new_columns(&self, sources: &[Option<usize>]) -> Self {
        let mut factor = Self::zeros(sources.len());
        let stride = factor.stride();
        for (j, (old, column)) in sources.iter().zip(factor.lower.chunks_exact_mut(stride)).enumerate() {
            let Some(old) = *old else { continue };
            (factor.pivots[j], factor.ridge[j]) = (self.pivots[old], self.ridge[old]);
            let entries = &self.lower[old * self.stride()..];
            column[j..].iter_mut().zip(&sources[j..]).for_each(|(out, i)| *out = i.map_or(0.0, |i| entries[i]));
        }
        factor
    }

    /// Holds every column, so that the next [`Self::follow`] starts afresh.
    pub fn discard(&mut self) {
        self.ridge.fill(f64::MAX);
    }

    #[inline(always)]
    pub fn fade(&mut self, retention: f64) {
        if retention < 1.0 {
            self.pivots.iter_mut().for_each(|pivot| *pivot *= retention);
            self.ridge.iter_mut().for_each(|ridge| *ridge *= retention);
        }
    }

    #[inline(always)]
    pub fn compare(&self, wanted: &[f64]) -> Fit {
        let (mut is_same, mut is_near) = (true, true);
        for (&have, &want) in self.ridge.iter().zip(wanted) {
            is_same &= (want - have).abs() <= ROUNDING * have;
            is_near &= !has_drifted(have, want);
        }
        if is_same {
            Fit::Same
        } else if is_near {
            Fit::Near
        } else {
            Fit::Far
        }
    }

    /// Brings the ridge near `wanted`, in the factor of `retention * sums`.
    pub fn follow(&mut self, sums: &Sums, retention: f64, wanted: &[f64], team: &Team) -> Result<()> {
        let stale: Vec<usize> = (0..self.size()).filter(|&j| has_drifted(self.ridge[j], wanted[j])).collect();
        // Ridge can be added like a row, but not taken away; and a held column's products are not in the factor.
        let can_grow = |&j: &usize| {
            wanted[j] > self.ridge[j] && (self.ridge[j] > 0.0 || sums.column(j)[0] <= ROUNDING * wanted[j])
        };
        if stale.len() > 1 + self.size() / 16 || !stale.iter().all(can_grow) {
            return self.factorise(sums, retention, wanted, team);
        }
        let (mut row, mut gains) = (vec![0.0; self.stride()], vec![0.0; self.stride()]);
        for j in stale {
            row.fill(0.0);
            row[j] = 1.0;
            let more = wanted[j] - std::mem::replace(&mut self.ridge[j], wanted[j]);
            dispatch!(cpu => self.add_row(cpu, more, &mut row, &mut gains));
        }
        Ok(())
    }

    pub fn factorise(&mut self, sums: &Sums, retention: f64, ridge: &[f64], team: &Team) -> Result<()> {
        let (size, stride) = (self.size(), self.stride());
        let held: Vec<usize> = (0..size).filter(|&j| ridge[j] == 0.0).collect();
        // A ridge below the rounding of the diagonal would not show. If rounding wins anyway, a larger share ends it.
        for least_share in [1e-13, 1e-11, 1e-8, 1e-4, 1.0, size as f64] {
            dispatch!(_ => for (j, column) in self.lower.chunks_exact_mut(stride).enumerate() {
                let factor = if ridge[j] > 0.0 { retention } else { 0.0 };
                column[j..size].iter_mut().zip(sums.column(j)).for_each(|(out, sum)| *out = factor * sum);
                let diagonal = column[j].max(0.0);
                held.iter().for_each(|&i| column[i] = 0.0);
                column[j] = if ridge[j] > 0.0 { diagonal + ridge[j].max(least_share * diagonal) } else { 1.0 };
            });
            let matrix = MatMut::from_column_major_slice_with_stride_mut(&mut self.lower, size, size, stride);
            if cholesky::factorise(matrix, team)? {
                break;
            }
        }
        dispatch!(_ => for (j, column) in self.lower.chunks_exact_mut(stride).enumerate() {
            let (root, per_root) = (column[j], column[j].recip());
            self.pivots[j] = if ridge[j] > 0.0 { root * root } else { 0.0 };
            column[..=j].fill(0.0);
            column[j..].iter_mut().for_each(|value| *value = if value.abs() > FORGOTTEN { *value * per_root } else { 0.0 });
        });
        self.ridge.copy_from_slice(&ridge[..size]);
        Ok(())
    }

    /// Copies `row` to `out`, which is padded, with zeros for the held columns.
    #[inline(always)]
    pub fn free_part(&self, row: &[f64], out: &mut [f64]) {
        for ((out, &value), &ridge) in out.iter_mut().zip(row).zip(&self.ridge) {
            *out = if ridge > 0.0 { value } else { 0.0 };
        }
        out[self.size()..].fill(0.0);
    }

    /// `row' (L D L')^-1 row`. The row is used up.
    #[inline(always)]
    pub fn inverse_form(&self, row: &mut [f64]) -> f64 {
        cholesky::solve_forward(self.matrix(), Diagonal::Ones, &mut row[..self.size()]);
        self.energy(row)
    }

    #[inline(always)]
    fn energy(&self, values: &[f64]) -> f64 {
        let mut sums = [0.0; LANES];
        for (values, pivots) in values.chunks(LANES).zip(self.pivots.chunks(LANES)) {
            for ((sum, &value), &pivot) in sums.iter_mut().zip(values).zip(pivots) {
                *sum += value * per_pivot(value, pivot);
            }
        }
        sums.iter().sum()
    }

    /// Adds `weight * row row'` by square-root-free Givens rotations. `row` is padded, and used up. What is left in
    /// `gains` is half-way to the row's step: see [`Self::finish_step`].
    #[inline(always)]
    pub fn add_row<C: Cpu>(&mut self, cpu: C, weight: f64, row: &mut [f64], gains: &mut [f64]) {
        let (count, row) = (self.stride() / LANES, simd::lines_mut(row));
        let bands = simd::lines_mut(&mut self.lower).chunks_mut(LANES * count).zip(self.pivots.chunks_mut(LANES));
        let mut variance = weight.recip();
        for (first, ((band, pivots), gains)) in bands.zip(simd::lines_mut(gains)).enumerate() {
            // Only the last band has fewer than eight columns, and nothing lies below it.
            let (mut corner, mut own_pivots) = ([[0.0; LANES]; LANES], [0.0; LANES]);
            for k in (0..LANES).filter(|&k| k < pivots.len()) {
                (corner[k], own_pivots[k]) = (band[k * count + first], pivots[k]);
            }
            let mut entries = row[first];
            for k in 0..LANES {
                for i in k + 1..LANES {
                    entries[i] -= corner[k][i] * entries[k];
                }
            }
            let kept;
            (kept, *gains) = rotations(cpu, &entries, &mut own_pivots, &mut variance);
            let mut x = simd::load(cpu, &row[first]);
            for k in (0..LANES).filter(|&k| k < pivots.len()) {
                // The lanes up to the diagonal are finished with.
                let (l, rest) = (simd::load(cpu, &corner[k]), Tail::of(cpu, k + 1).clear(x));
                rest.mul_add(gains[k], l * kept[k]).store_array(&mut band[k * count + first]);
                x = l.mul_add(-entries[k], x);
            }
            pivots.iter_mut().zip(own_pivots).for_each(|(pivot, new)| *pivot = new);
            let gains = *gains;
            for line in first + 1..count {
                let mut x = simd::load(cpu, &row[line]);
                for k in 0..LANES {
                    let old = &mut band[k * count + line];
                    let l = simd::load(cpu, old);
                    x.mul_add(gains[k], l * kept[k]).store_array(old);
                    x = l.mul_add(-entries[k], x);
                }
                x.store_array(&mut row[line]);
            }
        }
    }

    /// Turns the `gains` of the row just added into `weight * (L D L')^-1 row`.
    #[inline(always)]
    pub fn finish_step(&self, gains: &mut [f64]) {
        cholesky::solve_backward(self.matrix(), Diagonal::Ones, &mut gains[..self.size()]);
    }

    /// Adds `(products + ridge)^-1 residual` to `solution`. The factors may hold a slightly different ridge, so this
    /// goes in rounds. The residual is zero in the held columns, and is used up.
    pub fn solve(&self, ridge: &[f64], residual: &mut [f64], solution: &mut [f64]) {
        /// Each round leaves at most [`DRIFT`] of the error.
        const MOST_ROUNDS: usize = 12;
        /// Of the loss that there was to gain.
        const TOLERANCE: f64 = 1e-12;
        let (residual, mut first_energy) = (&mut residual[..self.size()], None);
        dispatch!(_ => for _ in 0..MOST_ROUNDS {
            let energy = self.inverse_form(residual);
            if energy <= TOLERANCE * *first_energy.get_or_insert(energy) {
                break;
            }
            residual.iter_mut().zip(&self.pivots).for_each(|(value, &pivot)| *value = per_pivot(*value, pivot));
            self.finish_step(residual);
            solution.iter_mut().zip(&*residual).for_each(|(sum, step)| *sum += step);
            residual.iter_mut().zip(&self.ridge).zip(ridge).for_each(|((step, have), want)| *step *= have - want);
            if residual.iter().all(|&value| value == 0.0) {
                break;
            }
        });
    }
}

/// Two ridges that were faded in different ways differ by less than this share.
const ROUNDING: f64 = 1e-9;
/// Past this share, a new factor is cheaper than correcting every solve.
const DRIFT: f64 = 0.2;
/// Long-forgotten correlations go to zero before they become subnormal, which is slow on many CPUs.
const FORGOTTEN: f64 = 1e-200;

/// Eight rotations at once: the share of each column that is kept, and the share of the row that it gains. `variance` is
/// one over the weight that the row has left. Unlike the weight, it grows by a sum, so no division waits for another.
#[inline(always)]
fn rotations<C: Cpu>(cpu: C, entries: &Line, pivots: &mut Line, variance: &mut f64) -> (Line, Line) {
    /// A held column takes all of the row's weight. This stands for infinity, and can still be summed.
    const ALL: f64 = 1e300;
    let (zero, entries, old) = (simd::splat(cpu, 0.0), simd::load(cpu, entries), simd::load(cpu, pivots));
    let is_idle = entries.simd_eq(zero);
    let (added, mut before) = (*is_idle.select(zero, (entries / old * entries).min(ALL)), [0.0; LANES]);
    for k in 0..LANES {
        (before[k], *variance) = (*variance, *variance + added[k]);
    }
    let weighted = entries / simd::load(cpu, &before);
    let new = weighted.mul_add(entries, old);
    let (is_idle, inverse) = (is_idle | new.simd_eq(zero), new.recip());
    *pivots = *new;
    (*is_idle.select(simd::splat(cpu, 1.0), old * inverse), *is_idle.select(zero, weighted * inverse))
}

#[inline(always)]
fn has_drifted(have: f64, want: f64) -> bool {
    (want - have).abs() > DRIFT * have
}

#[inline(always)]
fn per_pivot(value: f64, pivot: f64) -> f64 {
    if pivot > 0.0 { value / pivot } else { 0.0 }
}
