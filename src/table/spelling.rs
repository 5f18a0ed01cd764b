//! A level is text. Whatever type or file a value comes from, it is given one spelling.

use std::borrow::Cow;

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::Kind;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// One spelling for what programs write differently: `3` and `3.0`, `True` and `TRUE`, `é` and `e` with an accent, and
/// the forms of a timestamp in ISO 8601.
pub fn spell(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    if !text.is_ascii() {
        return if is_nfc(text) { text.into() } else { text.nfc().collect() };
    }
    if let [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', ..] = text.as_bytes()
        && let Some(seconds) = iso_seconds(Kind::Date, text)
    {
        return spell_quantity(Kind::Date, seconds).into();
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
    let moment = || EPOCH.checked_add(SignedDuration::from_micros((value * 1e6).round() as i64)).ok();
    match (kind, matches!(kind, Kind::Date | Kind::Time).then(moment).flatten()) {
        (Kind::Time, Some(moment)) => moment.time().to_string(),
        (_, Some(moment)) if moment.time() == Time::midnight() => moment.date().to_string(),
        (_, Some(moment)) => format!("{} {}", moment.date(), moment.time()),
        (_, None) => spell_number(value),
    }
}

/// A float32 of 0.1 is `0.1`, even after it has been widened, as it is on its way into a record.
fn spell_number(value: f64) -> String {
    /// Any decimal of this many digits survives a float32.
    const DIGITS: usize = f32::DIGITS as usize;
    /// A float32 that takes over this many digits to write exactly is hardly what anyone typed.
    const MOST_TYPED: usize = 12;
    let narrow = value as f32;
    let is_long = || format!("{value:.*e}", MOST_TYPED - 1).parse() != Ok(value);
    let is_short = || format!("{narrow:.*e}", DIGITS - 1).parse() == Ok(narrow);
    // Adding zero makes -0 into 0.
    if value.fract() != 0.0 && f64::from(narrow) == value && (is_short() || is_long()) {
        narrow.to_string()
    } else {
        (value + 0.0).to_string()
    }
}

/// Whether a level is what files write for a gap. It stays a level, but says nothing of what its column holds.
pub fn is_marker(level: &str) -> bool {
    const MARKERS: [&str; 12] = ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "NaT", "NULL", "\\N", "?", "-", "."];
    MARKERS.iter().any(|marker| level.eq_ignore_ascii_case(marker))
}

/// The seconds of a date or time in ISO 8601, which is how JSON holds them. With no offset it is in UTC.
pub fn iso_seconds(kind: Kind, text: &str) -> Option<f64> {
    let since = match kind {
        Kind::Date => {
            let pieces = Pieces::parse(text).ok()?;
            let ahead = pieces.to_numeric_offset().map(|offset| offset.seconds());
            let ahead = ahead.or(pieces.time_zone_annotation().is_none().then_some(0))?;
            let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            local.duration_since(EPOCH) - SignedDuration::from_secs(ahead.into())
        }
        Kind::Time => text.parse::<Time>().ok().filter(|_| text.contains(':'))?.duration_since(Time::midnight()),
        Kind::Number | Kind::Category => return None,
    };
    Some(since.as_secs_f64())
}
