//! Short cells, read from 16 bytes at once. A loop over their characters would mispredict a branch or two in each.

use std::ops::Range;

use crate::base::simd::bytes_between;

const WIDTH: usize = 16;
/// For each place of the decimal mark.
const DIVISORS: [f64; WIDTH] = [1e0, 1e14, 1e13, 1e12, 1e11, 1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1e0];
/// For each place, the bytes from it on.
const FROM: [u128; WIDTH + 2] = {
    let (mut masks, mut place) = ([0; WIDTH + 2], 0);
    while place < WIDTH {
        masks[place] = u128::MAX << (8 * place);
        place += 1;
    }
    masks
};

const LOW_HALVES: u128 = u128::from_le_bytes([0x0f; WIDTH]);

/// The value of `bytes[cell]`, if it is like `-12.5`. It has at most 15 digits, so they and the power of ten are exact,
/// and their quotient is rounded once (Clinger 1990).
#[inline(always)]
pub fn decimal(bytes: &[u8], cell: Range<usize>, mark: u8) -> Option<f64> {
    let window: &[u8; WIDTH] = bytes.get(..cell.end)?.last_chunk()?;
    let start = WIDTH.checked_sub(cell.len()).filter(|start| (1..WIDTH).contains(start))?;
    let is_negative = window[start] == b'-';
    let start = start + usize::from(is_negative);
    let others = (bytes_between(window, b'0', b'9') ^ 0xffff) >> start << start;
    // With no mark this gives place 0, which is outside the cell.
    let (at, has_mark) = (others.trailing_zeros() as usize % WIDTH, others != 0);
    let is_sound = (others & others.wrapping_sub(1) == 0) & (!has_mark | (window[at] == mark));
    if !is_sound || start + usize::from(has_mark) == WIDTH {
        return None;
    }
    let digits = u128::from_le_bytes(*window) & LOW_HALVES & FROM[start];
    let joined = digits & FROM[at + 1] | (digits & !FROM[at]) << 8;
    let mantissa = eight_digits(joined as u64) * 100_000_000 + eight_digits((joined >> 64) as u64);
    let size = mantissa as i64 as f64 / DIVISORS[at];
    Some(f64::from_bits(size.to_bits() | u64::from(is_negative) << 63))
}

/// Joins neighbours into pairs, fours and an eight. The lowest byte is the leading digit.
#[inline(always)]
fn eight_digits(digits: u64) -> u64 {
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The bytes before the first `separator` or control character, such as a line end. `None` if there may be over 15.
#[inline(always)]
pub fn cell_len(bytes: &[u8], separator: u8) -> Option<usize> {
    let window = bytes.first_chunk()?;
    let ends = bytes_between(window, separator, separator) | bytes_between(window, 0, b' ' - 1);
    (ends != 0).then(|| ends.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::hash;

    fn read(cell: &str) -> Option<f64> {
        let text = format!("1.25,é-00000000000,{cell},1.25,é000000000000");
        assert_eq!(cell_len(&text.as_bytes()[20..], b','), Some(cell.len()).filter(|&len| len < WIDTH));
        decimal(text.as_bytes(), 20..20 + cell.len(), b'.')
    }

    #[test]
    fn every_short_decimal_is_read_exactly() {
        for seed in 0..20_000 {
            let mut cell = format!("{:020}", hash(1, seed))[5 + seed as usize % 15..].to_owned();
            if cell.len() < 15 && seed % 7 > 0 {
                cell.insert(hash(2, seed) as usize % (cell.len() + 1), '.');
            }
            if cell.len() < 15 && hash(3, seed) % 2 == 1 {
                cell.insert(0, '-');
            }
            assert_eq!(read(&cell).map(f64::to_bits), Some(cell.parse::<f64>().unwrap().to_bits()), "{cell}");
        }
        for cell in ["", "-", ".", "-.", "1.2.3", "1-2", "--1", "1e5", "1é", "1:", "1/", "1234567890123456"] {
            assert_eq!(read(cell), None, "{cell}");
        }
    }
}
