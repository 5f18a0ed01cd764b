//! Margins of rows that are stored by column, without turning them into rows first.

use std::array::from_fn;
use std::ops::Range;

use super::{Pick, Values};
use crate::base::simd::{self, Buffer, Cpu, LANES, SimdBase, SimdFloat, dispatch};

/// Memory serves several streams faster than one.
const STREAMS: usize = 4;

/// Working space.
pub struct ColumnSums {
    /// For each lane of a row's vectors, the sum of the columns that would fall into it.
    lanes: Buffer,
    widened: Buffer,
}

impl Default for ColumnSums {
    fn default() -> Self {
        Self { lanes: simd::zeros(0), widened: simd::zeros(0) }
    }
}

impl ColumnSums {
    /// Adds in the order of [`Tile::margins`](super::Tile::margins), so a row gets the same bits in either layout.
    pub fn margins(&mut self, columns: &[Values], rows: Range<usize>, coef: &[f64], intercept: f64, out: &mut [f64]) {
        let (height, used, last_line) =
            (simd::padded(rows.len()), columns.len().min(LANES), simd::padded(columns.len()) - LANES);
        // The lanes that no column falls into share one run of zeros.
        self.lanes.resize((used + 1).min(LANES) * height, 0.0);
        self.lanes[used * height..].fill(0.0);
        for (lane, sums) in self.lanes.chunks_exact_mut(height).take(used).enumerate() {
            let in_last_line = Some(last_line + lane).filter(|&j| j < columns.len());
            let order: Vec<usize> = in_last_line.into_iter().chain((lane..last_line).step_by(LANES)).collect();
            dispatch!(cpu => for (number, group) in order.chunks(STREAMS).enumerate() {
                let streams = read(columns, group, rows.clone(), &mut self.widened);
                add(cpu, streams, from_fn(|i| group.get(i).map_or(0.0, |&j| coef[j])), number > 0, sums);
            });
        }
        let lanes: [_; LANES] = from_fn(|lane| simd::lines(&self.lanes[lane.min(used) * height..][..height]));
        dispatch!(cpu => for (line, out) in out.chunks_mut(LANES).enumerate() {
            let mut s = [simd::splat(cpu, 0.0); LANES];
            for lane in 0..LANES {
                s[lane] = simd::load(cpu, &lanes[lane][line]);
            }
            let total = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7])) + intercept;
            match out.try_into() {
                Ok(out) => total.store_array(out),
                Err(_) => out.copy_from_slice(&total.as_slice()[..out.len()]),
            }
        });
    }
}

/// The `rows` of a group of columns in whole vectors, borrowed where they can be. A short group repeats its first.
#[inline(always)]
fn read<'a>(
    columns: &[Values<'a>],
    group: &[usize],
    rows: Range<usize>,
    scratch: &'a mut Buffer,
) -> [&'a [f64]; STREAMS] {
    let height = simd::padded(rows.len());
    let borrow = |j: usize| {
        if let Values::F64(values) = columns[j] { values.get(rows.start..rows.start + height) } else { None }
    };
    if group.iter().any(|&j| borrow(j).is_none()) {
        scratch.resize(STREAMS * height, 0.0);
    }
    let (mut streams, mut spare): ([&[f64]; STREAMS], _) = ([&[]; STREAMS], scratch.chunks_exact_mut(height));
    for (stream, &j) in streams.iter_mut().zip(group) {
        *stream = if let Some(values) = borrow(j) {
            values
        } else {
            let widened = spare.next().expect("there is room for every stream");
            columns[j].read(&Pick::Run(rows.clone()), widened);
            widened
        };
    }
    let first = streams[0];
    streams[group.len()..].fill(first);
    streams
}

/// Sets `sums` to the streams times their coefficients, or with `keep`, adds those to it.
#[inline(always)]
fn add<C: Cpu>(cpu: C, streams: [&[f64]; STREAMS], coef: [f64; STREAMS], keep: bool, sums: &mut [f64]) {
    const AHEAD: usize = 24;
    let sums = simd::lines_mut(sums);
    let streams = streams.map(|stream| &simd::lines(stream)[..sums.len()]);
    for (line, out) in sums.iter_mut().enumerate() {
        let mut sum = if keep { simd::load(cpu, out) } else { simd::splat(cpu, 0.0) };
        for i in 0..STREAMS {
            simd::prefetch(streams[i].as_ptr().wrapping_add(line + AHEAD));
            sum = simd::load(cpu, &streams[i][line]).mul_add(coef[i], sum);
        }
        sum.store_array(out);
    }
}
