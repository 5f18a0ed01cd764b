//! Sparse rows as LIBSVM and SVMlight write them: `label index:value index:value # comment`.

use super::batch::{Batch, Taken};
use super::{Cause, Fault, clipped, split_line};

/// Room for the widest of the LIBSVM data sets. One stray index past it would ask for gigabytes of coefficients.
pub const MOST_FEATURES: u32 = 60_000_000;

/// Compressed rows, with the indices as the file has them.
#[derive(Default)]
pub struct Sparse {
    pub values: Vec<f64>,
    pub indices: Vec<i32>,
    pub starts: Vec<i64>,
}

/// Reads rows until the text ends or `labels`, a batch of one place, is full. An absent label is a missing cell.
pub fn fill(text: &str, labels: &mut Batch, rows: &mut Sparse) -> Result<Taken, Fault> {
    rows.starts.push(0);
    let (mut rest, mut line) = (text, 0);
    while !rest.is_empty() && !labels.is_full() {
        let record;
        (record, rest) = split_line(rest);
        let record = record.split_once('#').map_or(record, |(record, _comment)| record);
        let mut words = record.split_ascii_whitespace().peekable();
        if words.peek().is_some() {
            let label = words.next_if(|word| !word.contains(':')).unwrap_or("");
            // As a class too, +1 is 1.
            labels.put(&labels.plan().uses[0], label.strip_prefix('+').unwrap_or(label));
            words.next_if(|word| word.starts_with("qid:"));
            rows.push(words).map_err(|why| Fault { line, cause: Cause::Malformed(why) })?;
            labels.end_row(line);
        }
        line += 1;
    }
    Ok(Taken { bytes: text.len() - rest.len(), lines: line })
}

impl Sparse {
    fn push<'a>(&mut self, words: impl Iterator<Item = &'a str>) -> Result<(), String> {
        let start = self.indices.len();
        for word in words {
            let (index, value) = entry(word)
                .ok_or_else(|| format!("'{}' is not an index, a colon and a finite number", clipped(word)))?;
            if index > u64::from(MOST_FEATURES) {
                return Err(format!("the index {index} is past the limit of {MOST_FEATURES}"));
            }
            self.indices.push(index as i32);
            self.values.push(value);
        }
        if !self.indices[start..].is_sorted_by(|a, b| a < b) {
            let mut row: Vec<_> = self.indices.drain(start..).zip(self.values.drain(start..)).collect();
            row.sort_by_key(|&(index, _)| index);
            if let Some(pair) = row.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                return Err(format!("the index {} occurs twice", pair[0].0));
            }
            self.indices.extend(row.iter().map(|&(index, _)| index));
            self.values.extend(row.iter().map(|&(_, value)| value));
        }
        self.starts.push(self.indices.len() as i64);
        Ok(())
    }
}

fn entry(word: &str) -> Option<(u64, f64)> {
    let (index, value) = word.split_at_checked(word.bytes().position(|byte| byte == b':')?)?;
    let value = fast_float2::parse(&value[1..]).ok().filter(|value: &f64| value.is_finite())?;
    Some((index.parse().ok()?, value))
}
