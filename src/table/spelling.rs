//! A level is text. Whatever type or file a value comes from, it is given one spelling.

use std::borrow::Cow;

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::Kind;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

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
    let moment = || EPOCH.checked_add(SignedDuration::from_micros((value * 1e6).round() as i64)).ok();
    match (kind, matches!(kind, Kind::Date | Kind::Time).then(moment).flatten()) {
        (Kind::Time, Some(moment)) => moment.time().to_string(),
        (_, Some(moment)) if moment.time() == Time::midnight() => moment.date().to_string(),
        (_, Some(moment)) => format!("{} {}", moment.date(), moment.time()),
        // Adding zero makes -0 into 0.
        (_, None) => (value + 0.0).to_string(),
    }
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
