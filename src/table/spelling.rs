//! A level is text. Whatever type or file a value comes from, it is given one spelling.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::Kind;

/// One spelling for what programs write differently: `3` and `3.0`, `True` and `TRUE`, `é` and `e` with an accent.
pub fn spell(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    if !text.is_ascii() {
        return if is_nfc(text) { text.into() } else { text.nfc().collect() };
    }
    let flag = ["true", "false"].into_iter().find(|flag| text.eq_ignore_ascii_case(flag));
    let whole = [".0", ".00", ",0", ",00"].into_iter().find_map(|zeros| text.strip_suffix(zeros)).filter(|whole| {
        let digits = whole.strip_prefix('-').unwrap_or(whole);
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    });
    flag.or(whole).unwrap_or(text).into()
}

/// A number, or a date or time in seconds, as a level. Dates are as in ISO 8601, in UTC, with no time at midnight.
pub fn spell_quantity(kind: Kind, value: f64) -> String {
    const DAY: i64 = 86_400_000_000;
    let microseconds = (value * 1e6).round() as i64;
    let (day, time) = (microseconds.div_euclid(DAY), microseconds.rem_euclid(DAY));
    match kind {
        Kind::Date if time == 0 => calendar(day),
        Kind::Date => format!("{} {}", calendar(day), clock(time)),
        Kind::Time => clock(time),
        // Adding zero makes -0 into 0.
        Kind::Number | Kind::Category => (value + 0.0).to_string(),
    }
}

fn clock(microseconds: i64) -> String {
    let (seconds, fraction) = (microseconds / 1_000_000, microseconds % 1_000_000);
    let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:06}") };
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// The Gregorian date of a day, counted from 1970.
fn calendar(day: i64) -> String {
    let leap_years_before =
        |year: i64| (year - 1).div_euclid(4) - (year - 1).div_euclid(100) + (year - 1).div_euclid(400);
    let new_year = |year: i64| 365 * (year - 1970) + leap_years_before(year) - leap_years_before(1970);
    let mut year = 1971 + (day as f64 / 365.2425).floor() as i64;
    while new_year(year) > day {
        year -= 1;
    }
    let february = new_year(year + 1) - new_year(year) - 337;
    let (mut month, mut day) = (1, day - new_year(year));
    for length in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30] {
        if day < length {
            break;
        }
        (month, day) = (month + 1, day - length);
    }
    format!("{year:04}-{month:02}-{:02}", day + 1)
}
