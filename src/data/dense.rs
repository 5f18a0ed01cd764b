//! Dense storage, and how its rows get into a tile.

use super::values::{Number, typed};
use super::{DenseTile, Pick, Reading, Scratch, Values};
use crate::base::error::{Error, Result};
use crate::base::simd::{self, Cpu, LANES, SimdBase, Tail, dispatch};

pub enum Dense<'a> {
    /// C order. Row `i` starts at `i * stride`.
    Rows { values: Values<'a>, stride: usize },
    /// Fortran order, or a data frame whose columns differ in type.
    Columns(Vec<Values<'a>>),
}

impl Dense<'_> {
    pub(super) fn check_shape(&self, rows: usize, columns: usize) -> Result<()> {
        let fits = match self {
            Self::Rows { values, stride } => rows == 0 || values.count() >= (rows - 1) * stride + columns,
            Self::Columns(list) => list.len() == columns && list.iter().all(|column| column.count() == rows),
        };
        fits.then_some(()).ok_or_else(|| Error::Invalid(format!("X does not hold {rows} rows of {columns} values")))
    }

    pub(super) fn tile<'t>(
        &'t self,
        pick: Pick,
        columns: usize,
        reading: Reading<'t>,
        scratch: &'t mut Scratch,
    ) -> DenseTile<'t> {
        let (rows, width, centre) = (pick.count(), simd::padded(columns), reading.centre.values());
        if let (Self::Rows { values: Values::F64(values), stride }, Pick::Run(run), false) =
            (self, &pick, reading.packed)
            && let Some(rest) = values.get(run.start * stride..)
            && let Some(borrowed) = DenseTile::new(rest, *stride, rows, columns, centre)
        {
            return borrowed;
        }
        // Columns are turned eight rows at a time.
        let needed = scratch.dense(width * if let Self::Rows { .. } = self { rows } else { simd::padded(rows) }).len();
        let out = &mut scratch.values[..needed];
        match self {
            Self::Rows { values, stride } => {
                typed!(*values, values => dispatch!(cpu => copy_rows(cpu, values, *stride, columns, &pick, out)));
            }
            Self::Columns(list) => dispatch!(cpu => transpose_columns(cpu, list, &pick, &mut scratch.strip, out)),
        }
        DenseTile::packed(out, rows, columns, centre)
    }
}

#[inline(always)]
fn copy_rows<C: Cpu, T: Number>(cpu: C, values: &[T], stride: usize, columns: usize, pick: &Pick, out: &mut [f64]) {
    /// Bytes of later rows to have on their way from memory.
    const IN_FLIGHT: usize = 4096;
    let (rows, width, tail) = (pick.count(), simd::padded(columns), Tail::of(cpu, columns));
    let ahead = (IN_FLIGHT / (columns * size_of::<T>())).clamp(1, 48);
    for (position, out) in out.chunks_exact_mut(width).take(rows).enumerate() {
        let start = pick.row(position) * stride;
        let later = match pick {
            Pick::Run(_) => start + ahead * stride,
            Pick::Listed(listed) => listed[(position + ahead).min(rows - 1)] * stride,
        };
        let later = values.as_ptr().wrapping_add(later);
        let Some(row) = values.get(start..start + width) else {
            // The array ends inside this row's last vector.
            out.fill(0.0);
            out.iter_mut().zip(&values[start..][..columns]).for_each(|(out, value)| *out = value.widen());
            continue;
        };
        let (row, out, last) = (row.as_chunks().0, simd::lines_mut(out), width / LANES - 1);
        for line in 0..last {
            simd::prefetch(later.wrapping_add(line * LANES));
            T::load(cpu, &row[line]).store_array(&mut out[line]);
        }
        simd::prefetch(later.wrapping_add(last * LANES));
        simd::prefetch(later.wrapping_add(columns - 1));
        tail.keep(T::load(cpu, &row[last])).store_array(&mut out[last]);
    }
}

/// Widens eight columns at a time into `strip`, and turns them in squares of eight by eight.
#[inline(always)]
fn transpose_columns<C: Cpu>(cpu: C, columns: &[Values], pick: &Pick, strip: &mut Vec<f64>, out: &mut [f64]) {
    let (height, lines_per_row) = (simd::padded(pick.count()), columns.len().div_ceil(LANES));
    strip.resize(LANES * height, 0.0);
    let out = simd::lines_mut(out);
    for line in 0..lines_per_row {
        for (lane, staged) in strip.chunks_exact_mut(height.max(1)).enumerate() {
            let j = line * LANES + lane;
            let Some(column) = columns.get(j) else {
                staged.fill(0.0);
                continue;
            };
            if let Pick::Run(run) = pick {
                // A few columns on, or past the last one, the first columns of the next run.
                let later = j + LANES.min(columns.len());
                match columns.get(later) {
                    Some(column) => column.prefetch(run.start, run.len()),
                    None => columns[later - columns.len()].prefetch(run.end, run.len()),
                }
            }
            column.read(pick, staged);
        }
        let staged = simd::lines(strip);
        for group in 0..height / LANES {
            let mut square = [simd::splat(cpu, 0.0); LANES];
            for lane in 0..LANES {
                square[lane] = simd::load(cpu, &staged[lane * (height / LANES) + group]);
            }
            for (i, row) in simd::transpose(square).into_iter().enumerate() {
                row.store_array(&mut out[(group * LANES + i) * lines_per_row + line]);
            }
        }
    }
}
