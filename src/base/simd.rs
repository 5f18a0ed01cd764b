//! Vector primitives and CPU dispatch. No other file names the SIMD crate or an intrinsic.
//!
//! Kernels are written once, over [`Lanes`] of eight `f64`, and [`dispatch!`] compiles them for each instruction set.
//! Whatever a kernel calls must be `#[inline(always)]`, or it is compiled for the baseline CPU.

use aligned_vec::{AVec, ConstAlign};
use fearless_simd::{ExtractToken, Level, SimdFrom, SimdNarrow, SimdSplit, f32x16, f64x8, mask64x8, u64x8};

pub use fearless_simd::{Select, Simd as Cpu, SimdBase, SimdFloat, SimdMask};

pub const LANES: usize = 8;
pub type Lanes<C> = f64x8<C>;
pub type Words<C> = u64x8<C>;
/// Values that start on a cache line, so that no vector straddles two.
pub type Buffer = AVec<f64, ConstAlign<64>>;

/// Runs `$kernel` with `$cpu` bound to the best instruction set that this CPU has.
macro_rules! dispatch {
    ($cpu:pat => $kernel:expr) => {
        $crate::base::simd::dispatch_at!($crate::base::simd::level(), $cpu => $kernel)
    };
}
pub(crate) use {dispatch, fearless_simd::dispatch as dispatch_at};

#[inline(always)]
pub fn level() -> Level {
    #[cfg(test)]
    if let Some(level) = tests::FORCED_LEVEL.get() {
        return level;
    }
    Level::new()
}

/// Whether [`Lanes`] are one register, of which there are then 32.
#[inline(always)]
pub fn has_wide_registers<C: Cpu>() -> bool {
    C::f64s::LEN == LANES
}

/// A precision to multiply in. Its vectors are as large as [`Lanes`].
pub trait Real: fearless_simd::SimdFloatElement + bytemuck::Pod + Send + Sync {
    const LANES: usize = size_of::<[f64; LANES]>() / size_of::<Self>();
    type Vector<C: Cpu>: SimdFloat<C, Element = Self>;

    /// Single precision takes values up to 1.
    fn store<C: Cpu>(lanes: Lanes<C>, out: &mut [Self; LANES]);
}

impl Real for f64 {
    type Vector<C: Cpu> = Lanes<C>;

    #[inline(always)]
    fn store<C: Cpu>(lanes: Lanes<C>, out: &mut [Self; LANES]) {
        lanes.store_array(out);
    }
}

impl Real for f32 {
    type Vector<C: Cpu> = f32x16<C>;

    #[inline(always)]
    fn store<C: Cpu>(lanes: Lanes<C>, out: &mut [Self; LANES]) {
        // Values under 1e-17 round to zero, since their products would be subnormal, and slow.
        let (low, high) = ((lanes + 0.125) - 0.125).split();
        low.narrow(high).store_array(out);
    }
}

pub fn zeros(len: usize) -> Buffer {
    let mut buffer = Buffer::with_capacity(64, len);
    buffer.resize(len, 0.0);
    buffer
}

/// `len` rounded up to whole vectors.
#[inline(always)]
pub fn padded(len: usize) -> usize {
    len.next_multiple_of(LANES)
}

#[inline(always)]
pub fn lines(values: &[f64]) -> &[[f64; LANES]] {
    values.as_chunks().0
}

#[inline(always)]
pub fn lines_mut(values: &mut [f64]) -> &mut [[f64; LANES]] {
    values.as_chunks_mut().0
}

#[inline(always)]
pub fn load<C: Cpu>(cpu: C, line: &[f64; LANES]) -> Lanes<C> {
    Lanes::load_array_ref(cpu, line)
}

#[inline(always)]
pub fn splat<C: Cpu>(cpu: C, value: f64) -> Lanes<C> {
    Lanes::splat(cpu, value)
}

/// The lanes of a row's last vector that belong to the row.
#[derive(Clone, Copy)]
pub struct Tail<C: Cpu>(mask64x8<C>, Lanes<C>);

impl<C: Cpu> Tail<C> {
    #[inline(always)]
    pub fn of(cpu: C, len: usize) -> Self {
        Self(mask64x8::from_bitmask(cpu, 0xff >> (padded(len) - len)), splat(cpu, 0.0))
    }

    /// Zeroes the other lanes, whatever they hold.
    #[inline(always)]
    pub fn keep(self, lanes: Lanes<C>) -> Lanes<C> {
        self.0.select(lanes, self.1)
    }

    /// Zeroes these lanes, and keeps the others.
    #[inline(always)]
    pub fn clear(self, lanes: Lanes<C>) -> Lanes<C> {
        self.0.select(self.1, lanes)
    }
}

/// A bit for each lane that is not zero.
#[inline(always)]
pub fn nonzero_lanes<C: Cpu>(cpu: C, lanes: Lanes<C>) -> u64 {
    lanes.simd_eq(splat(cpu, 0.0)).to_bitmask() ^ 0xff
}

/// A bit for each of the bytes that is from `low` to `high`. Every CPU has registers of this width.
#[inline(always)]
pub fn bytes_between(bytes: &[u8; 16], low: u8, high: u8) -> u32 {
    dispatch_at!(Level::baseline(), cpu => {
        (fearless_simd::u8x16::simd_from(cpu, *bytes) - low).simd_le(high - low).to_bitmask() as u32
    })
}

/// The totals of four vectors, in a third of the shuffles that four separate totals take.
#[inline(always)]
pub fn totals<C: Cpu, V: SimdBase<C>>([a, b, c, d]: [V; 4]) -> [V::Element; 4] {
    #[inline(always)]
    fn add_neighbours<C: Cpu, V: SimdBase<C>>(left: V, right: V) -> V {
        left.unzip_low(right) + left.unzip_high(right)
    }
    const { assert!(V::LEN == LANES) };
    let halves = add_neighbours(add_neighbours(a, b), add_neighbours(c, d));
    let totals = add_neighbours(halves, halves);
    [totals[0], totals[1], totals[2], totals[3]]
}

#[inline(always)]
pub fn transpose<C: Cpu>(mut square: [Lanes<C>; LANES]) -> [Lanes<C>; LANES] {
    for _ in 0..LANES.ilog2() {
        let before = square;
        for i in 0..LANES / 2 {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + LANES / 2]);
        }
    }
    square
}

/// Sorts each lane's values, by exchanging neighbours.
#[inline(always)]
pub fn sort_lanes<C: Cpu, const N: usize>(values: &mut [Lanes<C>; N]) {
    for _ in 0..N.div_ceil(2) {
        for first in [0, 1] {
            for pair in 0..(N - first) / 2 {
                let i = first + 2 * pair;
                (values[i], values[i + 1]) = (values[i].min(values[i + 1]), values[i].max(values[i + 1]));
            }
        }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unused_unsafe)]
    // SAFETY: a prefetch is a hint. It reads nothing and cannot fault, at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks for every cache line of `len` values from `start`.
#[inline(always)]
pub fn prefetch_run<T>(start: *const T, len: usize) {
    let (mut address, end) = (start.cast::<u8>().map_addr(|a| a & !63), start.wrapping_add(len).cast::<u8>());
    while address < end {
        prefetch(address);
        address = address.wrapping_add(64);
    }
}

/// `a . b`, over the length of the shorter.
#[inline(always)]
pub fn dot_on<C: Cpu>(cpu: C, a: &[f64], b: &[f64]) -> f64 {
    let len = a.len().min(b.len());
    let ((a_lines, a_rest), (b_lines, b_rest)) = (a[..len].as_chunks(), b[..len].as_chunks());
    let ((a_fours, a_lines), (b_fours, b_lines)) = (a_lines.as_chunks::<4>(), b_lines.as_chunks::<4>());
    let mut sums = [splat(cpu, 0.0); 4];
    for (a, b) in a_fours.iter().zip(b_fours) {
        for i in 0..4 {
            sums[i] = load(cpu, &a[i]).mul_add(load(cpu, &b[i]), sums[i]);
        }
    }
    for (a, b) in a_lines.iter().zip(b_lines) {
        sums[0] = load(cpu, a).mul_add(load(cpu, b), sums[0]);
    }
    let mut sum = ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum();
    for (a, b) in a_rest.iter().zip(b_rest) {
        sum += a * b;
    }
    sum
}

/// `sum += factor * x`, over the length of the shorter.
#[inline(always)]
pub fn add_scaled_on<C: Cpu>(cpu: C, sum: &mut [f64], factor: f64, x: &[f64]) {
    let len = sum.len().min(x.len());
    let ((sum_lines, sum_rest), (x_lines, x_rest)) = (sum[..len].as_chunks_mut(), x[..len].as_chunks());
    for (sum, x) in sum_lines.iter_mut().zip(x_lines) {
        load(cpu, x).mul_add(factor, load(cpu, sum)).store_array(sum);
    }
    for (sum, x) in sum_rest.iter_mut().zip(x_rest) {
        *sum += factor * x;
    }
}

#[inline(always)]
pub fn sum_on<C: Cpu>(cpu: C, values: &[f64]) -> f64 {
    let (lines, rest) = values.as_chunks();
    let mut sum = splat(cpu, 0.0);
    for line in lines {
        sum += load(cpu, line);
    }
    rest.iter().fold(sum.reduce_sum(), |sum, value| sum + value)
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    dispatch!(cpu => dot_on(cpu, a, b))
}

pub fn add_scaled(sum: &mut [f64], factor: f64, x: &[f64]) {
    dispatch!(cpu => add_scaled_on(cpu, sum, factor, x));
}

/// Makes each row of `out` a copy of `row`, which is padded.
pub fn fill_rows(out: &mut [f64], row: &[f64]) {
    dispatch!(cpu => for out in out.chunks_exact_mut(row.len()) {
        lines_mut(out).iter_mut().zip(lines(row)).for_each(|(out, line)| load(cpu, line).store_array(out));
    });
}

pub fn sum(values: &[f64]) -> f64 {
    dispatch!(cpu => sum_on(cpu, values))
}

/// A polynomial, lowest power first, as four interleaved Horner chains that the CPU runs side by side.
#[inline(always)]
fn polynomial(coefficients: &[f64; 16], x: f64) -> f64 {
    let (square, c) = (x * x, coefficients);
    let fourth = square * square;
    let mut chains = [c[12], c[13], c[14], c[15]];
    for start in [8, 4, 0] {
        for i in 0..4 {
            chains[i] = chains[i] * fourth + c[start + i];
        }
    }
    (chains[0] + chains[1] * x) + (chains[2] + chains[3] * x) * square
}

/// `1 / k!` for sixteen `k`, from `first` on.
const fn inverse_factorials(first: usize) -> [f64; 16] {
    let (mut terms, mut term, mut k) = ([0.0; 16], 1.0, 0);
    while k < first + 16 {
        if k >= first {
            terms[k - first] = term;
        }
        k += 1;
        term /= k as f64;
    }
    terms
}

/// `e^x - 1 - x` for `|x| <= 0.7`, with all its digits.
#[inline(always)]
pub fn exp_over_tangent(x: f64) -> f64 {
    x * x * polynomial(&const { inverse_factorials(2) }, x)
}

/// `e^x` for `x <= 709`. Unlike `f64::exp` it has no branch or call, so a loop over it becomes vector code.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    const TAYLOR: [f64; 16] = inverse_factorials(0);
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    // ln 2 in two parts, the first short enough to multiply exactly.
    const LN_2: [f64; 2] = [0.693_359_375, -2.121_944_400_546_905_8e-4];
    let rounded = x * std::f64::consts::LOG2_E + ROUNDER;
    let doublings = rounded - ROUNDER;
    let remainder = x - doublings * LN_2[0] - doublings * LN_2[1];
    let power_of_two = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    if x < -708.0 { 0.0 } else { polynomial(&TAYLOR, remainder) * power_of_two }
}

/// `ln(1 + x)` for `0 <= x <= 1`, as `2 atanh(x / (2 + x))`. It vectorises like [`exp`].
#[inline(always)]
pub fn ln_1p_of_fraction(x: f64) -> f64 {
    const SERIES: [f64; 16] = {
        let (mut terms, mut i) = ([0.0; 16], 0);
        while i < 16 {
            terms[i] = 2.0 / (2 * i + 1) as f64;
            i += 1;
        }
        terms
    };
    let ratio = x / (2.0 + x);
    ratio * polynomial(&SERIES, ratio * ratio)
}

/// `ln(x)` to within 2e-16, or its own rounding. Anything under 2e-308 gives about -709. It vectorises like [`exp`].
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    // A whole number in the low bits of this float is added to it.
    const HOLDER: f64 = (1u64 << 52) as f64;
    let doublings = f64::from_bits(x.abs().to_bits() >> 52 | HOLDER.to_bits()) - (HOLDER + 1023.0);
    let mantissa = f64::from_bits(x.to_bits() << 12 >> 12 | 1f64.to_bits());
    doublings * std::f64::consts::LN_2 + ln_1p_of_fraction(mantissa - 1.0)
}

/// `x^(-1/4)` to nine digits, for a normal `x`. Two square roots and a division would take three times as long.
#[inline(always)]
pub fn inverse_fourth_root<C: Cpu>(x: Lanes<C>) -> Lanes<C> {
    // A float's bits are nearly its logarithm, which gives the root to 3%. Newton's method does the rest.
    const FIVE_QUARTERS_OF_ONE: u64 = 0x4feb_0c0b_0000_0000;
    let mut root = Lanes::from_bits(Words::splat(x.token(), FIVE_QUARTERS_OF_ONE) - (x.to_bits() >> 2));
    for _ in 0..3 {
        let square = root * root;
        root *= (x * -0.25 * square).mul_add(square, 1.25);
    }
    root
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use std::cell::Cell;

    thread_local!(pub static FORCED_LEVEL: Cell<Option<Level>> = const { Cell::new(None) });

    /// Checks that `compute`, run on this thread, gives the scalar result at each level that the CPU has.
    pub fn assert_levels_agree(tolerance: f64, compute: impl Fn() -> Vec<f64>) {
        let best = Level::new();
        #[allow(unused_mut)]
        let mut levels = vec![best];
        #[cfg(target_arch = "x86_64")]
        levels.extend([best.as_sse2().map(Level::Sse2), best.as_avx2().map(Level::Avx2)].into_iter().flatten());
        FORCED_LEVEL.set(Some(Level::fallback()));
        let scalar = compute();
        assert!(!scalar.is_empty());
        for level in levels {
            FORCED_LEVEL.set(Some(level));
            let found = compute();
            assert_eq!(found.len(), scalar.len());
            for (found, expected) in found.iter().zip(&scalar) {
                assert!(
                    (found - expected).abs() <= tolerance * (1.0 + expected.abs()),
                    "{level:?}: {found} {expected}"
                );
            }
        }
        FORCED_LEVEL.set(None);
    }

    #[test]
    fn dot_is_exact_on_small_integers_of_every_length() {
        assert_levels_agree(0.0, || {
            let sums = (0..70).map(|len| {
                let values: Vec<f64> = (1..=len).map(f64::from).collect();
                assert_eq!(dot(&values, &values), f64::from(len * (len + 1) * (2 * len + 1) / 6));
                sum(&values)
            });
            sums.collect()
        });
    }

    #[test]
    fn the_inverse_fourth_root_has_nine_digits() {
        for x in (-2000..20_000).map(|i| (f64::from(i) * 0.023).exp()) {
            let root = dispatch!(cpu => inverse_fourth_root(splat(cpu, x))[0]);
            assert!((root * x.powf(0.25) - 1.0).abs() < 1e-9, "{x}");
        }
    }

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        for i in 0..20_000 {
            let x = -f64::from(i) * 0.0353;
            let power = x.exp();
            assert!((exp(x) / power - 1.0).abs() < 1e-15, "exp({x})");
            assert!((exp(-x) * power - 1.0).abs() < 1e-15, "exp(-{x})");
            assert!([power, power.recip()].iter().all(|&y| (ln(y) - y.ln()).abs() < 1e-15 * (1.0 - x)), "ln({power})");
            assert!((ln_1p_of_fraction(power) / power.ln_1p() - 1.0).abs() < 1e-15, "ln_1p({power})");
        }
        assert_eq!(exp(f64::NEG_INFINITY), 0.0);
    }
}
