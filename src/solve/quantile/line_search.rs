//! How far to go along a direction: to where the smoothed objective stops falling. One pass gives its slope at a ladder of lengths.
//!
//! That slope hardly sees a light row, which could be thrown so far from its kink that many steps would be spent on its return.
//! So the step also ends where it would if every row had at least the mean weight.

use crate::base::error::Result;
use crate::pass::AlongLine;

/// The lengths that one pass tries.
pub const LADDER: [f64; 6] = [0.125, 0.25, 0.5, 1.0, 2.0, 4.0];
/// From a ladder's first rung to its last, and one more.
const SPAN: f64 = 64.0;
const MOST_PASSES: usize = 8;

#[derive(Clone, Copy)]
struct Rung {
    length: f64,
    /// The true one, and that with the light rows made heavier.
    slopes: [f64; 2],
}

/// `first` is the loss on the [`LADDER`], and `measure` gives it on another. The slope at the start is minus the `decrement`.
pub fn length(
    decrement: f64,
    first: &AlongLine,
    measure: impl Fn(&[f64]) -> Result<AlongLine>,
    penalty_slope: impl Fn(f64) -> f64,
) -> Result<f64> {
    // The longest length that is known to lead downhill, and the shortest that is known not to.
    let (mut short, mut long) = (None::<Rung>, None::<Rung>);
    let (mut lengths, mut later) = (LADDER, None);
    for passes in 1..=MOST_PASSES {
        let line = later.as_ref().unwrap_or(first);
        for ((&length, of_loss), strain) in lengths.iter().zip(&line.slopes).zip(&line.strains) {
            let slope = of_loss + penalty_slope(length);
            let rung = Rung { length, slopes: [slope, slope + strain] };
            if !rung.slopes.iter().all(|&slope| slope < 0.0) {
                long = Some(rung);
                break;
            }
            short = Some(rung);
        }
        let factor = match (short, long) {
            _ if passes == MOST_PASSES || decrement <= 0.0 => break,
            (None, _) => SPAN.recip(),
            (Some(last), None) if last.slopes[0] < -0.5 * decrement => SPAN,
            _ => break,
        };
        lengths = lengths.map(|length| factor * length);
        later = Some(measure(&lengths)?);
    }
    let (Some(short), Some(long)) = (short, long) else { return Ok(short.map_or(0.0, |rung| rung.length)) };
    let rising = short.slopes.into_iter().zip(long.slopes).filter(|(_, above)| *above >= 0.0);
    let share = rising.map(|(below, above)| below / (below - above)).reduce(f64::min);
    Ok(short.length + (long.length - short.length) * share.unwrap_or(0.0))
}
