//! Turns a column of text into codes, which is most of the time that reading a table takes.

use std::ops::Range;
use std::sync::Mutex;

use foldhash::HashMap;

use super::MOST_LEVELS;
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;

/// The code of a null.
pub const NULL: u32 = u32::MAX;
/// The longest text that fits a `u128` beside its length.
const SHORT: usize = 15;
/// Rows in a thread's turn: their codes stay in its cache until they are renumbered.
const PIECE: usize = 1 << 14;
/// What a cell costs, in values read from memory.
const CELL_WORK: f64 = 10.0;

/// Numbers distinct texts in order of first appearance.
#[derive(Default)]
pub struct Coder {
    /// Most levels are short, and are hashed and compared as one number.
    short: HashMap<u128, u32>,
    long: HashMap<Box<[u8]>, u32>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Coder {
    #[inline(always)]
    pub fn code(&mut self, text: &[u8]) -> u32 {
        let known = if text.len() <= SHORT { self.short.get(&packed(text)) } else { self.long.get(text) };
        known.copied().unwrap_or_else(|| self.add(text))
    }

    /// The code of `buffer[span]`. Reading on past its end and masking takes no branch on its length.
    #[inline(always)]
    pub fn code_within(&mut self, buffer: &[u8], span: Range<usize>) -> u32 {
        let len = span.end.wrapping_sub(span.start);
        match buffer.get(span.start..).and_then(<[u8]>::first_chunk) {
            Some(&window) if len <= SHORT => self.code_short(u128::from_le_bytes(window), len),
            _ => self.code(&buffer[span]),
        }
    }

    /// The code of the first `len` bytes of `window`, which is little-endian. `len` is at most 15.
    #[inline(always)]
    pub fn code_short(&mut self, window: u128, len: usize) -> u32 {
        let key = window & ((1 << (8 * len)) - 1) | (len as u128) << (8 * SHORT);
        self.short.get(&key).copied().unwrap_or_else(|| self.add(&key.to_le_bytes()[..len]))
    }

    #[inline(never)]
    fn add(&mut self, text: &[u8]) -> u32 {
        let code = self.ends.len() as u32;
        if text.len() <= SHORT {
            self.short.insert(packed(text), code);
        } else {
            self.long.insert(text.into(), code);
        }
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
        code
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// In the order of their codes.
    pub fn texts(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|code| self.text(code))
    }

    fn text(&self, code: usize) -> &[u8] {
        &self.bytes[code.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[code]]
    }

    pub fn check_size(&self) -> Result<()> {
        // The message is completed by whoever knows the column's name.
        let refusal = || Error::TooLarge(format!("has over {MOST_LEVELS} different values, the limit for a category"));
        (self.len() <= MOST_LEVELS).then_some(()).ok_or_else(refusal)
    }

    /// Codes a column on all cores, as one coder would. `code_rows` writes the codes of the rows from a given one on.
    pub fn of_column(
        codes: &mut [u32],
        team: &Team,
        code_rows: impl Fn(&mut Self, usize, &mut [u32]) + Sync,
    ) -> Result<Self> {
        let (mut all, threads) = (Self::default(), team.claim_threads(CELL_WORK * codes.len() as f64));
        if threads < 2 {
            for (number, piece) in codes.chunks_mut(PIECE).enumerate() {
                code_rows(&mut all, number * PIECE, piece);
                all.check_size().and_then(|()| team.checkpoint())?;
            }
            return Ok(all);
        }
        let pieces: Vec<_> = codes.chunks_mut(PIECE).map(Mutex::new).collect();
        let all = Mutex::new(all);
        let prepare = |own: &mut Share, number: usize| {
            own.piece = number;
            code_rows(&mut own.coder, number * PIECE, &mut pieces[number].lock().expect("one user"));
            own.coder.check_size()?;
            all.try_lock().map_or(Ok(()), |all| all.check_size())
        };
        team.pipeline(pieces.len(), threads, prepare, |own| {
            let mut all = all.lock().expect("pieces take turns");
            for code in own.renumbered.len()..own.coder.len() {
                own.renumbered.push(all.code(own.coder.text(code)));
            }
            for code in pieces[own.piece].lock().expect("one user").iter_mut() {
                *code = own.renumbered.get(*code as usize).copied().unwrap_or(NULL);
            }
        })?;
        let all = all.into_inner().expect("the threads are done");
        all.check_size().map(|()| all)
    }
}

/// One thread's codes, and what each is in the whole column.
#[derive(Default)]
struct Share {
    coder: Coder,
    renumbered: Vec<u32>,
    piece: usize,
}

/// A short text and its length as one number, from loads that may overlap.
#[inline(always)]
fn packed(text: &[u8]) -> u128 {
    let len = text.len();
    let bytes = if let (Some(&first), Some(&last)) = (text.first_chunk(), text.last_chunk()) {
        u128::from(u64::from_le_bytes(first)) | u128::from(u64::from_le_bytes(last)) << (8 * (len - 8))
    } else if let (Some(&first), Some(&last)) = (text.first_chunk(), text.last_chunk()) {
        (u64::from(u32::from_le_bytes(first)) | u64::from(u32::from_le_bytes(last)) << (8 * (len - 4))).into()
    } else {
        text.iter().rev().fold(0, |bytes: u32, &byte| bytes << 8 | u32::from(byte)).into()
    };
    bytes | (len as u128) << (8 * SHORT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::hash;

    #[test]
    fn a_text_has_one_code_however_it_is_read() {
        let (buffer, mut coder) = (b"\0\0abcdefghijklmnopqrstuvwxyz\0", Coder::default());
        for start in 0..buffer.len() {
            for end in start..=buffer.len() {
                let code = coder.code(&buffer[start..end]);
                assert_eq!(coder.code_within(buffer, start..end), code);
                assert_eq!(coder.text(code as usize), &buffer[start..end]);
            }
        }
    }

    #[test]
    fn threads_give_the_codes_of_one() {
        let on = |threads| {
            let mut codes = vec![0; 5 * PIECE + 3];
            let coder = Coder::of_column(&mut codes, &Team::new(Some(threads), &|| Ok(())), |coder, first, codes| {
                for (row, code) in (first as u64..).zip(codes) {
                    *code = if row % 7 == 0 { NULL } else { coder.code(&(hash(0, row) % 30_000).to_le_bytes()) };
                }
            });
            (codes, coder.unwrap().bytes)
        };
        assert_eq!(on(1), on(3));
    }
}
