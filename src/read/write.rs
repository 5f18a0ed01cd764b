//! Predictions as lines of text.

/// A line for each of `rows` rows: its label if there are `labels`, then its `numbers`, each with the fewest digits
/// that read back exactly. NaN is an empty cell.
pub fn lines(rows: usize, labels: Option<&[&str]>, numbers: &[f64], separator: u8) -> Vec<u8> {
    let width = numbers.len().checked_div(rows).unwrap_or(0);
    let (mut text, mut digits) = (Vec::with_capacity(20 * (rows + numbers.len())), zmij::Buffer::new());
    for row in 0..rows {
        let start = text.len();
        if let Some(labels) = labels {
            text.extend_from_slice(labels[row].as_bytes());
            text.push(separator);
        }
        for &number in &numbers[row * width..][..width] {
            if !number.is_nan() {
                text.extend_from_slice(digits.format(number).as_bytes());
            }
            text.push(separator);
        }
        text.truncate(start.max(text.len().saturating_sub(1)));
        // Readers skip a blank line, which would shift the later rows.
        text.extend_from_slice(if text.len() == start { b"\"\"\n" } else { b"\n" });
    }
    text
}
