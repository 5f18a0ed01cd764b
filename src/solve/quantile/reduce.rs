//! Ends a tall fit on the rows near it, in memory. The others are summed into two, which gives a problem that lies below the
//! whole one. If no row has changed sides at its optimum, that is the whole one's too, with the same gap.

use super::path::Path;
use super::program::{Estimate, Program};
use super::search::Search;
use crate::base::error::Result;
use crate::data::{Block, Matrix};
use crate::dataset::Dataset;
use crate::hessian::Plan;
use crate::pass::{Copied, Curvature, Detail, MeasureShape, Source, SplitRows};

/// The most values to copy: 64 MB.
const MOST_VALUES: usize = 1 << 23;
/// Steps on the copy must cost no more than this share of steps on all rows.
const LARGEST_SHARE: f64 = 0.125;
/// The band holds at least this many rows for each coefficient, and some more.
const ROWS_PER_COLUMN: usize = 16;
const FEWEST_ROWS: usize = 256;
/// The band is this many times the last step's usual move, and this many widths. Later steps add up to less.
const MOVES: f64 = 4.0;
const WIDTHS: f64 = 4.0;
/// How many times more rows than expected may prove to be near.
const SURPRISE: usize = 3;
/// Each round takes in the rows that the last one's optimum had on the wrong side.
const MOST_ROUNDS: usize = 4;
const MOST_STEPS: usize = 100;

/// The pass that finds the near rows, once the `path` has settled enough for them to be few.
pub fn split(program: &Program, data: &Dataset, path: &Path) -> Option<SplitRows> {
    let (shape, step) = (&data.shape, path.next.as_ref().filter(|step| step.is_good())?);
    // The copy would not know a column's rounding, and would fit it.
    if program.gram.faint_gain(&step.direction).is_some() {
        return None;
    }
    // The mean curvature is about the density of the errors at zero, or more by its lag.
    let density = path.hessian.part(0).mass;
    let rows_per_band = 2.0 * density * shape.counted_rows as f64;
    let band = (MOVES * step.length * (step.decrement / density).sqrt())
        .max(WIDTHS * path.smoothing.width)
        .max((FEWEST_ROWS + ROWS_PER_COLUMN * shape.columns) as f64 / rows_per_band);
    let affordable = ((LARGEST_SHARE * shape.work) as usize).min(MOST_VALUES / SURPRISE) / (shape.columns + 4);
    (band * rows_per_band <= affordable as f64).then(|| SplitRows {
        origin: data.origin.clone(),
        theta: path.theta.clone(),
        step: step.direction.zeros_like().plus(step.length, &step.direction),
        band,
        tried: vec![],
        most_rows: SURPRISE * affordable,
    })
}

/// The optimum of all the rows, if that of the near ones proves to be it.
pub fn finish(program: &Program, data: &Dataset, path: &Path, mut split: SplitRows) -> Result<Option<Estimate>> {
    let mut near = data.run(&split)?;
    for _ in 0..MOST_ROUNDS {
        let count = near.count;
        let Some(rows) = near.with_means(&data.origin) else { break };
        let smoothing = path.smoothing;
        let plan = Plan { curvature: Curvature::new(Detail::Exact), ..path.hessian.plan().clone() };
        let start = Path::new(program, plan, split.theta.plus(1.0, &split.step), smoothing);
        let Some(optimum) = solve(program, data, &rows, start)? else { break };
        split.tried.push(optimum.theta.clone());
        near = data.run(&split)?;
        if near.count == count {
            return Ok(Some(optimum));
        }
    }
    Ok(None)
}

fn solve(program: &Program, whole: &Dataset, rows: &Copied, start: Path) -> Result<Option<Estimate>> {
    let x = Matrix::row_major(&rows.x, whole.shape.columns)?;
    let block = Block::new(&x, &rows.y, Some(&rows.weights))?;
    let mut data = Dataset::new(Source::Memory(&block), whole.team, &MeasureShape::default())?;
    (data.origin, data.variance) = (whole.origin.clone(), whole.variance.clone());
    let mut search = Search::new(program, &data, start, None)?;
    for _ in 0..MOST_STEPS {
        data.team.checkpoint()?;
        search.step(program, &data, None)?;
        if search.is_over(program) {
            break;
        }
    }
    Ok(search.is_close(program).then_some(search.best))
}
