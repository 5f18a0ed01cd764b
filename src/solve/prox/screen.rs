//! A rough copy of dense rows, a quarter of their size, that tells quickly which columns cannot matter.
//!
//! Each column has unit length and each value keeps the top 16 bits of a float32. By Cauchy and Schwarz, a column's product
//! with a vector of unit length is then within [`Screen::error`] of the true one.

use std::ops::Range;

use crate::base::error::Result;
use crate::base::parallel::Team;
use crate::base::simd::{self, dispatch};
use crate::data::runs;

/// A strip is twice this many columns, whose sums stay in registers down the rows of a slab.
const HALF_STRIP: usize = 64;
const SLAB_ROWS: usize = 32;
const TOP_HALF: u32 = 0xffff_0000;

/// One row of a strip. Each word holds a column of its first half below one of its second.
type Words = [u32; HALF_STRIP];

pub struct Screen {
    strips: usize,
    /// Slab by slab, and in each, strip by strip.
    words: Vec<u32>,
}

impl Screen {
    /// `read` shows its visitor some of the rows in order. They are multiplied by `scale`, which gives columns of unit length.
    pub fn new(
        rows: usize,
        scale: &[f64],
        team: &Team,
        read: impl Fn(Range<usize>, &mut dyn FnMut(&[f64])) + Sync,
    ) -> Result<Self> {
        let strips = scale.len().div_ceil(2 * HALF_STRIP);
        let mut words = vec![0; rows.next_multiple_of(SLAB_ROWS) * strips * HALF_STRIP];
        let slabs = runs(0..rows, SLAB_ROWS).zip(words.as_chunks_mut().0.chunks_mut(strips * SLAB_ROWS));
        team.each(slabs, 2.0 * (rows * scale.len()) as f64, |(run, slab): (_, &mut [Words])| {
            let (mut rounded, mut i) = (vec![0; strips * 2 * HALF_STRIP], 0);
            read(run, &mut |row| {
                dispatch!(_ => {
                    for ((out, value), scale) in rounded.iter_mut().zip(row).zip(scale) {
                        *out = ((value * scale) as f32).to_bits().wrapping_add(0x8000) & TOP_HALF;
                    }
                    let halves = rounded.as_chunks::<HALF_STRIP>().0.chunks_exact(2);
                    for (strip, halves) in slab.chunks_exact_mut(SLAB_ROWS).zip(halves) {
                        (0..HALF_STRIP).for_each(|j| strip[i][j] = halves[0][j] >> 16 | halves[1][j]);
                    }
                });
                i += 1;
            });
        })?;
        Ok(Self { strips, words })
    }

    fn slabs(&self) -> impl ExactSizeIterator<Item = &[Words]> {
        self.words.as_chunks().0.chunks_exact(self.strips * SLAB_ROWS)
    }

    /// Half a unit in the eighth bit, and the rounding of the sums in float32.
    pub fn error(&self) -> f64 {
        1.0 / 256.0 + (SLAB_ROWS + self.slabs().len()) as f64 * f64::from(f32::EPSILON)
    }

    /// The cosine of each column's angle with `vector`, followed by padding.
    pub fn cosines(&self, vector: &[f64]) -> Vec<f32> {
        let per_length = simd::dot(vector, vector).sqrt().max(f64::MIN_POSITIVE).recip();
        let mut cosines = vec![0.0; self.strips * 2 * HALF_STRIP];
        dispatch!(_ => for (slab, part) in self.slabs().zip(vector.chunks(SLAB_ROWS)) {
            let mut factors = [0.0; SLAB_ROWS];
            factors.iter_mut().zip(part).for_each(|(factor, value)| *factor = (value * per_length) as f32);
            for (strip, out) in slab.chunks_exact(SLAB_ROWS).zip(cosines.chunks_exact_mut(2 * HALF_STRIP)) {
                let (mut first, mut second) = ([0.0; HALF_STRIP], [0.0; HALF_STRIP]);
                for (words, factor) in strip.iter().zip(factors) {
                    for j in 0..HALF_STRIP {
                        first[j] += factor * f32::from_bits(words[j] << 16);
                        second[j] += factor * f32::from_bits(words[j] & TOP_HALF);
                    }
                }
                for j in 0..HALF_STRIP {
                    out[j] += first[j];
                    out[HALF_STRIP + j] += second[j];
                }
            }
        });
        cosines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::hash;

    #[test]
    fn every_cosine_is_within_the_stated_error() {
        let cell = |i: usize, j: usize| (hash(i as u64, j as u64) as i64 as f64 * 1e-19).powi(5);
        let column = |j: usize| Vec::from_iter((0..70).map(|i| cell(i, j)));
        let scale: Vec<f64> = (0..300).map(|j| simd::dot(&column(j), &column(j)).sqrt().recip()).collect();
        let screen = Screen::new(70, &scale, &Team::alone(), |rows, visit| {
            rows.for_each(|i| visit(&Vec::from_iter((0..300).map(|j| cell(i, j)))));
        });
        let (screen, vector) = (screen.unwrap(), column(200));
        for (j, cosine) in screen.cosines(&vector).into_iter().enumerate().take(300) {
            let truth = simd::dot(&column(j), &vector) * scale[j] * scale[200];
            assert!((f64::from(cosine) - truth).abs() <= screen.error());
        }
    }
}
