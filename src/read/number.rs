//! A cell as a number: with either decimal mark, with thousands separators, as money or as a percentage.

/// Longer than any number that a program writes, but for the largest floats in full.
const LONGEST: usize = 400;
const MINUS: [char; 2] = ['-', '\u{2212}'];
/// Thousands separators that are never a decimal mark.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

#[derive(Clone, Debug, PartialEq)]
pub struct Notation {
    /// `.` or `,`.
    pub decimal: u8,
    /// Whether the other mark separates thousands even in `1,234`, where it could be a decimal mark gone astray.
    pub grouped: bool,
    /// What stands before or after every number: a currency, `%` or nothing.
    pub unit: String,
}

impl Notation {
    /// `cell` has no spaces round it.
    pub fn read(&self, cell: &str) -> Option<f64> {
        if self.unit.is_empty() {
            return self.signed(cell);
        }
        // Accountants write -5 as ($5) or $(5), and 0 as $-.
        let (negated, cell) = unwrap_sign(cell);
        let bare = cell.strip_prefix(&self.unit).or_else(|| cell.strip_suffix(&self.unit))?.trim();
        if bare == "-" && self.unit != "%" {
            return Some(0.0);
        }
        let (negative, digits) = if negated { (true, bare) } else { unwrap_sign(bare) };
        self.unsigned(digits).map(|size| if negative { -size } else { size })
    }

    fn signed(&self, cell: &str) -> Option<f64> {
        // Without decimals, (2) and 65- are as likely a footnote and an age group.
        let accounted = || cell.strip_suffix('-').or_else(|| cell.strip_prefix('(')?.strip_suffix(')'));
        match cell.strip_prefix(MINUS).or_else(|| accounted().filter(|size| size.contains(char::from(self.decimal)))) {
            Some(digits) => self.unsigned(digits).map(|size| -size),
            None => self.unsigned(cell.strip_prefix('+').unwrap_or(cell)),
        }
    }

    fn unsigned(&self, text: &str) -> Option<f64> {
        let mut plain = [0; LONGEST];
        let (mut len, rest) = self.whole_part(text, &mut plain)?;
        // An exponent rounds once, where a division by 100 would round twice.
        let is_percent = self.unit == "%";
        let exponent = if is_percent && !rest.contains(['e', 'E']) { "e-2" } else { "" };
        for byte in rest.bytes().chain(exponent.bytes()) {
            *plain.get_mut(len)? = match byte {
                _ if byte == self.decimal => b'.',
                b'0'..=b'9' | b'e' | b'E' => byte,
                b'+' | b'-' if len > 0 => byte,
                _ => return None,
            };
            len += 1;
        }
        let value: f64 = fast_float2::parse(&plain[..len]).ok()?;
        Some(if is_percent && exponent.is_empty() { value / 100.0 } else { value })
    }

    /// Copies the digits before the decimal mark. Gives their count, and the text after them.
    fn whole_part<'a>(&self, text: &'a str, digits: &mut [u8]) -> Option<(usize, &'a str)> {
        let split = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let other_mark = if self.decimal == b'.' { ',' } else { '.' };
        let (first, mut rest) = split(text);
        digits.get_mut(..first.len())?.copy_from_slice(first.as_bytes());
        let Some(separator) = rest.chars().next().filter(|&c| c == other_mark || SPACERS.contains(&c)) else {
            return Some((first.len(), rest));
        };
        let (mut len, mut group, mut groups) = (first.len(), first, 0);
        while let Some(after) = rest.strip_prefix(separator) {
            // In India the middle groups have two digits.
            if groups > 0 && !matches!(group.len(), 2 | 3) {
                return None;
            }
            (group, rest) = split(after);
            digits.get_mut(len..len + group.len())?.copy_from_slice(group.as_bytes());
            (len, groups) = (len + group.len(), groups + 1);
        }
        let is_sound = matches!(first.len(), 1..=3) && !first.starts_with('0') && group.len() == 3;
        let is_certain = separator != other_mark || groups > 1 || rest.as_bytes().first() == Some(&self.decimal);
        (is_sound && (is_certain || self.grouped)).then_some((len, rest))
    }
}

/// Whether `text` is negative, and `text` without its sign or its brackets.
fn unwrap_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix(MINUS).or_else(|| text.strip_prefix('(')?.strip_suffix(')')) {
        Some(rest) => (true, rest.trim()),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}
