//! Margins of rows that are stored by column, without turning them into rows first.

use std::ops::Range;

use super::{Pick, Values};
use crate::simd::{self, Buffer, Cpu, LANES, SimdBase, SimdFloat, dispatch};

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
        self.lanes.resize(used * height, 0.0);
        dispatch!(cpu => {
                   for (lane, sums) in self.lanes.chunks_exact_mut(height).enumerate() {
                       let in_last_line = Some(last_line + lane).filter(|&j| j < columns.len());
                       let order: Vec<usize> = in_last_line.into_iter().chain((lane..last_line).step_by(LANES)).collect();
                       for (number, group) in order.chunks(STREAMS).enumerate() {
                           let streams = read(columns, group, rows.clone(), &mut self.widened);
        add(cpu, &streams[..group.len()], group.iter().map(|&j| coef[j]), number > 0, sums);
                       }
                   }
                   for (line, out) in out.chunks_mut(LANES).enumerate() {
                       let mut s = [simd::splat(cpu, 0.0); LANES];
                       for lane in (0..LANES).filter(|&lane| lane < used) {
                           s[lane] = simd::load(cpu, &simd::lines(&self.lanes)[lane * height / LANES + line]);
                       }
                       let total = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7])) + intercept;
                       match out.try_into() {
                           Ok(out) => total.store_array(out),
                           Err(_) => out.copy_from_slice(&total.as_slice()[..out.len()]),
                       }
                   }
               });
    }
}

/// The `rows` of a group of columns in whole vectors, borrowed where they can be.
#[inline(always)]
fn read<'a>(columns: &[Values<'a>], group: &[usize], rows: Range<usize>, room: &'a mut Buffer) -> [&'a [f64]; STREAMS] {
    let height = simd::padded(rows.len());
    let borrow = |j: usize| {
        if let Values::F64(values) = columns[j] { values.get(rows.start..rows.start + height) } else { None }
    };
    if group.iter().any(|&j| borrow(j).is_none()) {
        room.resize(STREAMS * height, 0.0);
    }
    let (mut streams, mut spare): ([&[f64]; STREAMS], _) = ([&[]; STREAMS], room.chunks_exact_mut(height));
    for (stream, &j) in streams.iter_mut().zip(group) {
        *stream = if let Some(values) = borrow(j) {
            values
        } else {
            let widened = spare.next().expect("there is room for every stream");
            columns[j].read(&Pick::Run(rows.clone()), widened);
            widened
        };
    }
    streams
}

/// Sets `sums` to the streams times their coefficients, or with `keep`, adds those to it.
#[inline(always)]
fn add<C: Cpu>(cpu: C, streams: &[&[f64]], coef: impl Iterator<Item = f64> + Clone, keep: bool, sums: &mut [f64]) {
    for (line, out) in simd::lines_mut(sums).iter_mut().enumerate() {
        let mut sum = if keep { simd::load(cpu, out) } else { simd::splat(cpu, 0.0) };
        for (stream, coef) in streams.iter().zip(coef.clone()) {
            sum = simd::load(cpu, &simd::lines(stream)[line]).mul_add(coef, sum);
        }
        sum.store_array(out);
    }
}
