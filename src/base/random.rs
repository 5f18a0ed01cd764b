//! Randomness as a pure function of a seed and a position, so that any thread can compute any part of it.

use std::ops::Range;

/// The SplitMix64 output for `position` in the stream of `seed`.
#[inline(always)]
pub fn hash(seed: u64, position: u64) -> u64 {
    let mut bits = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// A shuffle of `0..len` that is never stored: a keyed bijection of the next power of two, repeated on any value that
/// lands outside.
pub struct Permutation {
    len: u64,
    bits: u32,
    keys: [u64; 4],
}

impl Permutation {
    pub fn new(len: usize, seed: u64) -> Self {
        // Very few bits mix badly.
        let bits = len.next_power_of_two().ilog2().max(6);
        Self { len: len as u64, bits, keys: std::array::from_fn(|round| hash(seed, round as u64)) }
    }

    #[inline(always)]
    fn scramble(&self, mut value: u64) -> u64 {
        for key in self.keys {
            value = value.wrapping_mul(key | 1).wrapping_add(key >> 32) & (u64::MAX >> (64 - self.bits));
            value ^= value >> (self.bits / 2);
        }
        value
    }

    /// Replaces `rows` with the values at `positions`.
    pub fn fill(&self, positions: Range<usize>, rows: &mut Vec<usize>) {
        rows.clear();
        rows.extend(positions);
        // Rounds over a shrinking list avoid a branch that the CPU would mispredict on every other row.
        let mut outside: Vec<usize> = (0..rows.len()).collect();
        while !outside.is_empty() {
            let mut left = 0;
            for i in 0..outside.len() {
                let slot = outside[i];
                let value = self.scramble(rows[slot] as u64);
                (rows[slot], outside[left]) = (value as usize, slot);
                left += usize::from(value >= self.len);
            }
            outside.truncate(left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffled(len: usize, seed: u64) -> Vec<usize> {
        let mut rows = vec![];
        Permutation::new(len, seed).fill(0..len, &mut rows);
        rows
    }

    #[test]
    fn every_row_comes_once() {
        for len in [1, 2, 63, 64, 65, 1000, 4097] {
            let mut rows = shuffled(len, 3);
            rows.sort_unstable();
            assert!(rows.into_iter().eq(0..len));
        }
    }

    #[test]
    fn every_order_of_four_rows_is_about_equally_likely() {
        let mut counts = std::collections::HashMap::new();
        for seed in 0..24_000 {
            *counts.entry(shuffled(4, seed)).or_insert(0) += 1;
        }
        assert_eq!(counts.len(), 24);
        assert!(counts.values().all(|count| (850..1150).contains(count)), "{counts:?}");
    }
}
