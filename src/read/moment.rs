//! A cell as seconds: a date since 1970, a time since midnight, or a duration.

use jiff::SignedDuration;
use jiff::civil::Date;
use jiff::fmt::strtime::BrokenDownTime;

const DAY: f64 = 86_400.0;
const EPOCH: Date = Date::constant(1970, 1, 1);

/// `pattern` is as for `strptime`. If it has no hour, a clock and an offset may follow the date.
pub fn date(cell: &str, pattern: &str) -> Option<f64> {
    let (mut parts, end) = BrokenDownTime::parse_prefix(pattern, cell).ok()?;
    let rest = cell.get(end..)?;
    if let Some(moment) = parts.timestamp() {
        return rest.is_empty().then(|| moment.as_duration().as_secs_f64());
    }
    // %Y takes the 24 of 01/02/24 for a year in antiquity, and %y the 3 of the version 1.2.3 for 2003.
    let has_short_year = pattern.ends_with("%y") && !cell.as_bytes()[end.checked_sub(2)?].is_ascii_digit();
    if has_short_year || parts.year().is_some_and(|year| year < 1000) {
        return None;
    }
    let day = parts.to_date().ok().or_else(|| {
        parts.day().is_none().then_some(())?;
        parts.set_month(parts.month().or(Some(1))).ok()?;
        parts.set_day(Some(1)).ok()?;
        parts.to_date().ok()
    })?;
    let midnight = day.duration_since(EPOCH).as_secs() as f64;
    let (seconds, rest) = match (parts.hour(), rest) {
        (Some(_), _) => (time_of_day(&parts)?, rest),
        (None, "") => (0.0, ""),
        (None, _) => clock(rest.strip_prefix(['T', 't', ' ', ','])?.trim_start(), ':')?,
    };
    let ahead = match parts.offset() {
        Some(given) => rest.is_empty().then(|| f64::from(given.seconds()))?,
        None => offset(rest.trim_start())?,
    };
    Some(midnight - ahead + seconds)
}

/// `18:30`, `6:30:00.5 PM` or `18.30.00`.
pub fn time(cell: &str) -> Option<f64> {
    let mark = if cell.contains(':') { ':' } else { '.' };
    let (seconds, rest) = clock(cell, mark)?;
    (rest.is_empty() && (mark == ':' || cell.matches('.').count() == 2)).then_some(seconds)
}

/// `26:00:00`, or as Python and pandas write it: `1 day, 2:00:00`, `-1 days +22:00:00`, `3 days`. Or in ISO 8601.
pub fn duration(cell: &str) -> Option<f64> {
    if cell.trim_start_matches('-').starts_with('P') {
        return iso_duration(cell);
    }
    let (days, rest) = match cell.split_once(" day") {
        Some((days, rest)) => (days.parse::<i32>().ok()?, rest.trim_start_matches(['s', ',', ' ', '+'])),
        None => (0, cell),
    };
    if rest.is_empty() {
        return (!cell.is_empty()).then_some(f64::from(days) * DAY);
    }
    // Without seconds, 25:30 may be hours or minutes.
    let (hours, seconds, after) = hours_and_seconds(rest, ':').filter(|_| rest.matches(':').count() == 2)?;
    after.is_empty().then_some(f64::from(days) * DAY + f64::from(hours) * 3600.0 + seconds)
}

/// As polars writes it, `-PT105S` or `P0D`, or pandas, `P-1DT20H30M0S`. A code such as `P1D` may well be a level.
fn iso_duration(cell: &str) -> Option<f64> {
    let seconds = |text: &str| Some(text.parse::<SignedDuration>().ok().filter(|_| text.ends_with('S'))?.as_secs_f64());
    match cell.strip_prefix('P').and_then(|rest| rest.split_once("DT")) {
        Some((days, clock)) => Some(f64::from(days.parse::<i32>().ok()?) * DAY + seconds(&format!("PT{clock}"))?),
        None if cell == "P0D" => Some(0.0),
        None => seconds(cell),
    }
}

fn time_of_day(parts: &BrokenDownTime) -> Option<f64> {
    Some(parts.to_time().ok()?.duration_since(jiff::civil::Time::midnight()).as_secs_f64())
}

/// The time of day that `text` starts with, and the rest.
fn clock(text: &str, mark: char) -> Option<(f64, &str)> {
    let (hours, seconds, rest) = hours_and_seconds(text, mark)?;
    let (hours, rest) = match rest.trim_start().split_at_checked(2) {
        Some(("AM" | "am", rest)) => ((1..=12).contains(&hours).then_some(hours % 12)?, rest),
        Some(("PM" | "pm", rest)) => ((1..=12).contains(&hours).then_some(hours % 12 + 12)?, rest),
        _ => (hours, rest),
    };
    (hours < 24 || (hours == 24 && seconds == 0.0)).then_some((f64::from(hours) * 3600.0 + seconds, rest))
}

/// Of `H:MM`, `H:MM:SS` or `H:MM:SS.fff`: the hours, the seconds past them, and the rest of the text.
fn hours_and_seconds(text: &str, mark: char) -> Option<(u32, f64, &str)> {
    let (hours, rest) = digits(text);
    let (minutes, rest) = digits(rest.strip_prefix(mark)?);
    let (hours, minutes) = (hours.parse().ok()?, f64::from(sixtieths(minutes)?));
    let Some(after) = rest.strip_prefix(mark) else {
        return Some((hours, minutes * 60.0, rest));
    };
    let (seconds, rest) = digits(after);
    let rest = rest.strip_prefix('.').map_or(rest, |fraction| digits(fraction).1);
    sixtieths(seconds)?;
    Some((hours, minutes * 60.0 + after[..after.len() - rest.len()].parse::<f64>().ok()?, rest))
}

/// Seconds ahead of UTC. Abbreviations are refused: BST is both British and Bangladeshi.
fn offset(text: &str) -> Option<f64> {
    let text = ["Z", "z", "UTC", "GMT"].iter().find_map(|utc| text.strip_prefix(utc)).unwrap_or(text);
    if text.is_empty() {
        return Some(0.0);
    }
    let (clock, sign) = (text.strip_prefix(['+', '-'])?, if text.starts_with('-') { -1.0 } else { 1.0 });
    let (hours, minutes) = match clock.split_once(':') {
        Some(parts) => parts,
        None if clock.len() == 4 => clock.split_at_checked(2)?,
        None => (clock, "00"),
    };
    let hours = hours.parse::<u8>().ok().filter(|&count| count < 24 && !hours.starts_with('+'))?;
    Some(sign * (f64::from(hours) * 3600.0 + f64::from(sixtieths(minutes)?) * 60.0))
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Two digits, or a score of 3:1 and the version 1.2.3 would be times.
fn sixtieths(text: &str) -> Option<u8> {
    text.parse().ok().filter(|&count| count < 60 && text.len() == 2 && !text.starts_with('+'))
}
