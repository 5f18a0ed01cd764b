//! CSV and its relatives. A plain number is parsed where it lies, and that finds the end of its cell too.

use std::borrow::Cow;

use memchr::{memchr, memchr3, memrchr2};

use super::batch::{Batch, Taken, Use};
use super::format::{Format, is_blank};
use super::number::Notation;
use super::{Cause, Fault, count_line_ends, split_line, window};

#[derive(Clone, Debug, PartialEq)]
pub enum Separator {
    /// Not empty, and with no quote or line end in it.
    Exactly(String),
    /// Any run of spaces and tabs.
    Spaces,
}

impl Separator {
    /// Its first byte, if that is enough to tell it by.
    fn byte(&self) -> Option<u8> {
        match self {
            Self::Exactly(text) => (text.len() == 1).then(|| text.as_bytes()[0]),
            Self::Spaces => Some(b' '),
        }
    }

    /// Whether `byte` can stand round a cell without being part of it or ending it.
    fn is_padding(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && !matches!(self, Self::Exactly(text) if text.as_bytes()[0] == byte)
    }

    /// Whether the quote after `before` opens a cell. Elsewhere, as in `5" disk`, it is just a character.
    fn opens_cell(&self, before: &[u8]) -> bool {
        let padding = before.iter().rev().take_while(|&&byte| self.is_padding(byte)).count();
        let before = &before[..before.len() - padding];
        matches!(before.last(), None | Some(b'\n' | b'\r'))
            || match self {
                Self::Exactly(text) => before.ends_with(text.as_bytes()),
                Self::Spaces => padding > 0,
            }
    }

    /// Where the quote that opens before `from` closes. `""` is a quote; so is R's `\"` between spaces.
    fn closing_quote(&self, bytes: &[u8], mut from: usize) -> Option<usize> {
        loop {
            let quote = from + memchr(b'"', &bytes[from..])?;
            if *self == Self::Spaces && bytes[quote - 1] == b'\\' {
                from = quote + 1;
            } else if bytes.get(quote + 1) == Some(&b'"') {
                from = quote + 2;
            } else {
                return Some(quote);
            }
        }
    }
}

/// The length of the whole rows in `bytes`, which starts with a row and has more to follow. With no `separator`,
/// every line is a row.
pub fn whole_rows(bytes: &[u8], separator: Option<&Separator>) -> usize {
    // The LF that belongs to a last CR may be still to come.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let last_end = |from: usize, to: usize| memrchr2(b'\n', b'\r', &bytes[from..to]).map(|end| from + end + 1);
    let (mut end, mut from) = (0, 0);
    while let Some((separator, quote)) = separator.and_then(|it| Some((it, from + memchr(b'"', &bytes[from..])?))) {
        end = last_end(from, quote).unwrap_or(end);
        from = quote + 1;
        if separator.opens_cell(&bytes[..quote]) {
            match separator.closing_quote(bytes, from) {
                Some(closing) => from = closing + 1,
                None => return end,
            }
        }
    }
    last_end(from, bytes.len()).unwrap_or(end)
}

/// How a plain cell at one place is read where it lies.
#[derive(Clone, Copy)]
enum Shortcut {
    Number { column: usize, decimal: u8 },
    Text { column: usize },
    None,
}

#[inline(never)]
fn any_float(bytes: &[u8], decimal: u8) -> Option<(f64, usize)> {
    let parsed = (decimal == b'.').then(|| fast_float2::parse_partial::<f64, _>(bytes).ok());
    parsed.flatten().filter(|(value, _)| value.is_finite())
}

pub struct Cursor<'a> {
    text: &'a str,
    separator: &'a Separator,
    at: usize,
    line: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, separator: &'a Separator) -> Self {
        Self { text, separator, at: 0, line: 0 }
    }

    pub fn taken(&self) -> Taken {
        Taken { bytes: self.at, lines: self.line }
    }

    /// The cells of the next row, up to `most_cells` of them.
    pub fn row(&mut self, most_cells: usize) -> Result<Option<Vec<Cow<'a, str>>>, Fault> {
        if self.at == self.text.len() {
            return Ok(None);
        }
        let (mut cells, mut has_more) = (vec![], true);
        while has_more && cells.len() < most_cells {
            cells.push(self.cell()?);
            has_more = self.pass_separator()?;
        }
        Ok(Some(cells))
    }

    /// Reads rows until the text ends or `batch` is full. Gives the first cell of the last row that has any text.
    pub fn fill(&mut self, batch: &mut Batch) -> Result<Cow<'a, str>, Fault> {
        let uses = &batch.plan().uses[..];
        let wanted = uses.iter().rposition(|usage| !matches!(usage, Use::Spare)).map_or(0, |last| last + 1);
        let shortcuts = self.shortcuts(uses);
        let mut last_row = self.text.len();
        while self.at < self.text.len() && !batch.is_full() {
            let line = self.line;
            if let Some(empty) = self.pass_empty_line() {
                // In a table of one column, a blank line is how some programs write a missing cell.
                if uses.len() == 1 || empty.chars().any(|c| !c.is_whitespace() || self.is_separator(c)) {
                    batch.add_empty_row(line);
                }
                continue;
            }
            last_row = self.at;
            let found = self.fill_row(batch, &shortcuts)?;
            if found < wanted {
                return Err(Fault { line, cause: Cause::TooFewCells { found, wanted } });
            }
            batch.end_row(line);
        }
        Self { at: last_row, ..*self }.cell()
    }

    fn shortcuts(&self, uses: &[Use]) -> Vec<Shortcut> {
        let is_outside_numbers = |byte: u8| !(byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
        let shortcut = |usage: &Use| match (usage, self.separator.byte()) {
            (&Use::Quantity(column, Format::Number(Notation { decimal, ref unit, .. })), Some(byte))
                if unit.is_empty() && byte != decimal && is_outside_numbers(byte) =>
            {
                Shortcut::Number { column, decimal }
            }
            (&Use::Text(column), Some(_)) if *self.separator != Separator::Spaces => Shortcut::Text { column },
            _ => Shortcut::None,
        };
        uses.iter().map(shortcut).collect()
    }

    /// Gives the number of cells in the row.
    fn fill_row(&mut self, batch: &mut Batch, shortcuts: &[Shortcut]) -> Result<usize, Fault> {
        let mut place = 0;
        loop {
            let (taken, is_past_cell) = self.take_shortcuts(batch, shortcuts.get(place..).unwrap_or_default());
            place += taken;
            if !is_past_cell {
                let (usage, cell) = (batch.plan().uses.get(place).unwrap_or(&Use::Spare), self.cell()?);
                if matches!(usage, Use::Spare) && !is_blank(&cell) {
                    return Err(self.fault(Cause::ExtraCell(cell.into())));
                }
                batch.put(usage, &cell);
                place += 1;
            }
            if !self.pass_separator()? {
                return Ok(place);
            }
        }
    }

    /// Reads plain cells for as long as they come. Gives their number, and whether it has stopped at the end of the
    /// last and not at the start of another.
    #[inline(never)]
    fn take_shortcuts(&mut self, batch: &mut Batch, shortcuts: &[Shortcut]) -> (usize, bool) {
        let (bytes, markers, mut at) = (self.text.as_bytes(), &batch.plan().markers, self.at);
        let (separator, is_spaced) = (self.separator.byte().unwrap_or(b'\n'), *self.separator == Separator::Spaces);
        let byte_at = |at: usize| bytes.get(at).copied().unwrap_or(b'\n');
        for (taken, shortcut) in shortcuts.iter().enumerate() {
            let (rest, short) = (&bytes[at..], window::cell_len(&bytes[at..], separator));
            let ends_cell = |len: usize| byte_at(at + len) == separator || matches!(byte_at(at + len), b'\n' | b'\r');
            let len = match *shortcut {
                Shortcut::Number { column, decimal } => short
                    .and_then(|len| Some((window::decimal(bytes, at..at + len, decimal)?, len)))
                    .or_else(|| any_float(rest, decimal))
                    .filter(|&(value, len)| ends_cell(len) && !markers.has_value(value))
                    .inspect(|&(value, _)| batch.put_number(column, value))
                    .map(|(_, len)| len),
                Shortcut::Text { column } if !matches!(byte_at(at), b'"' | b' ' | b'\t') => {
                    let len = short.filter(|&len| ends_cell(len)).unwrap_or_else(|| unquoted_len(rest, &[separator]));
                    batch.put_text(column, bytes, at..at + len);
                    Some(len)
                }
                _ => None,
            };
            let Some(len) = len else {
                self.at = at;
                return (taken, false);
            };
            at += len;
            if byte_at(at) != separator || is_spaced {
                self.at = at;
                return (taken + 1, true);
            }
            at += 1;
        }
        self.at = at;
        (shortcuts.len(), false)
    }

    /// Passes the next line and gives it, if all its cells are blank.
    fn pass_empty_line(&mut self) -> Option<&'a str> {
        let rest = &self.text[self.at..];
        if rest.as_bytes()[0].is_ascii_alphanumeric() | rest.starts_with('-')
            && self.separator.byte() != Some(rest.as_bytes()[0])
        {
            return None;
        }
        let mut ahead = Self { ..*self };
        while is_blank(&ahead.cell().ok()?) {
            if !ahead.pass_separator().ok()? {
                (self.at, self.line) = (ahead.at, ahead.line);
                return Some(split_line(rest).0);
            }
        }
        None
    }

    fn is_separator(&self, c: char) -> bool {
        matches!(self.separator, Separator::Exactly(text) if text.starts_with(c))
    }

    /// Stops at what ends the cell.
    #[inline(always)]
    fn cell(&mut self) -> Result<Cow<'a, str>, Fault> {
        self.pass_padding();
        let (start, rest) = (self.at, &self.text.as_bytes()[self.at..]);
        if rest.first() == Some(&b'"') {
            return self.quoted_cell();
        }
        self.at += match self.separator {
            Separator::Exactly(text) => unquoted_len(rest, text.as_bytes()),
            Separator::Spaces => rest.iter().take_while(|byte| !matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count(),
        };
        Ok(self.text[start..self.at].into())
    }

    fn quoted_cell(&mut self) -> Result<Cow<'a, str>, Fault> {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        let end = self.separator.closing_quote(bytes, start).ok_or_else(|| self.fault(Cause::OpenQuote))?;
        let cell = &self.text[start..end];
        self.at = end + 1;
        if memchr3(b'"', b'\n', b'\r', cell.as_bytes()).is_none() {
            return Ok(cell.into());
        }
        self.line += count_line_ends(cell.as_bytes());
        let cell = if *self.separator == Separator::Spaces { &cell.replace("\\\"", "\"\"") } else { cell };
        Ok(cell.replace("\"\"", "\"").into())
    }

    /// Passes what ends a cell, and says whether the row has another.
    fn pass_separator(&mut self) -> Result<bool, Fault> {
        let padding = self.pass_padding();
        let rest = &self.text.as_bytes()[self.at..];
        match (rest.first(), self.separator) {
            (None, _) => Ok(false),
            (Some(b'\n' | b'\r'), _) => {
                self.at += 1 + usize::from(rest.starts_with(b"\r\n"));
                self.line += 1;
                Ok(false)
            }
            (_, Separator::Exactly(text)) if rest.starts_with(text.as_bytes()) => {
                self.at += text.len();
                Ok(true)
            }
            (_, Separator::Spaces) if padding > 0 => Ok(true),
            _ => Err(self.fault(Cause::AfterQuote)),
        }
    }

    #[inline(always)]
    fn pass_padding(&mut self) -> usize {
        let rest = &self.text.as_bytes()[self.at..];
        let padding = rest.iter().take_while(|&&byte| self.separator.is_padding(byte)).count();
        self.at += padding;
        padding
    }

    fn fault(&self, cause: Cause) -> Fault {
        Fault { line: self.line, cause }
    }
}

/// The bytes before the first separator or line end.
fn unquoted_len(bytes: &[u8], separator: &[u8]) -> usize {
    let mut from = 0;
    while let Some(found) = memchr3(separator[0], b'\n', b'\r', &bytes[from..]).map(|at| from + at) {
        if bytes[found] != separator[0] || bytes[found..].starts_with(separator) {
            return found;
        }
        from = found + 1;
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::batch::Plan;

    #[test]
    fn plain_cells_need_nothing_but_shortcuts() {
        for (text, separator, decimal) in
            [("a b,-1.5,1.25e-30\n", ",", b'.'), ("a long level, with a comma;-1,5;2\n", ";", b',')]
        {
            let (text, separator) = (text.repeat(2), Separator::Exactly(separator.into()));
            let mut plan = Plan::default();
            plan.push_text();
            for _ in 0..2 {
                plan.push_quantity(Format::Number(Notation { decimal, grouped: false, unit: String::new() }));
            }
            let (mut cursor, mut batch) = (Cursor::new(&text, &separator), Batch::new(&plan, &text, 1));
            let shortcuts = cursor.shortcuts(&plan.uses);
            assert_eq!(cursor.take_shortcuts(&mut batch, &shortcuts), (3, true));
            assert_eq!(batch.numbers[0], -1.5);
        }
    }
}
