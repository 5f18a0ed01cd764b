//! Text files as columns, for the `gdrs` command.
//!
//! Python opens a file, judges its layout from the first rows, and hands over UTF-8 in chunks of whole rows. Reading
//! a chunk changes nothing, so chunks are read on all cores.
//!
//! | Module | Job |
//! |---|---|
//! | [`number`], [`moment`] | One cell as a number, or as seconds |
//! | `window` | The same, faster, for short plain cells |
//! | [`format`] | How a column is written, and what marks a missing cell |
//! | [`batch`] | The columns of some rows, with the cells that gave no value |
//! | [`delimited`], [`json_lines`] | Rows into a batch |
//! | [`libsvm`] | Sparse rows |
//! | [`write`] | Predictions as lines of text |

pub mod batch;
pub mod delimited;
pub mod format;
pub mod json_lines;
pub mod libsvm;
pub mod moment;
pub mod number;
mod window;
pub mod write;

use memchr::{memchr_iter, memmem};

/// What ends the reading of a file. `line` counts from 0, in the chunk.
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub line: usize,
    pub cause: Cause,
}

#[derive(Debug, PartialEq)]
pub enum Cause {
    NotUtf8,
    OpenQuote,
    AfterQuote,
    TooFewCells { found: usize, wanted: usize },
    ExtraCell(String),
    Malformed(String),
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cause = match self {
            Self::NotUtf8 => return f.write_str("it is not UTF-8. Give --encoding, such as cp1252, gbk or utf-16"),
            Self::Malformed(why) => return f.write_str(why),
            Self::OpenQuote => "a quote opens and is never closed".into(),
            Self::AfterQuote => "a quoted cell does not end at a separator".into(),
            Self::TooFewCells { found, wanted } => {
                format!("the row has fewer cells than the others, {found} of {wanted}")
            }
            Self::ExtraCell(cell) => format!("the row has an extra cell, '{}'", clipped(cell)),
        };
        write!(f, "{cause}. Mend it, or check --separator")
    }
}

/// As much of a cell as a message needs.
fn clipped(cell: &str) -> &str {
    cell.char_indices().nth(80).map_or(cell, |(end, _)| &cell[..end])
}

pub fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes)
        .map_err(|error| Fault { line: count_line_ends(&bytes[..error.valid_up_to()]), cause: Cause::NotUtf8 })
}

/// A line ends in LF, CRLF or CR.
fn count_line_ends(bytes: &[u8]) -> usize {
    let returns = memchr_iter(b'\r', bytes).count();
    let pairs = if returns == 0 { 0 } else { memmem::find_iter(bytes, b"\r\n").count() };
    memchr_iter(b'\n', bytes).count() + returns - pairs
}

/// The first line of `text`, and what follows its end.
fn split_line(text: &str) -> (&str, &str) {
    match memchr::memchr2(b'\n', b'\r', text.as_bytes()) {
        None => (text, ""),
        Some(end) => (&text[..end], &text[end + 1 + usize::from(text[end..].starts_with("\r\n"))..]),
    }
}
