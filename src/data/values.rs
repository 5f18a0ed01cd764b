//! A borrowed run of numbers of any type that is read in place. Everything is widened to `f64` on the way in.

use std::ops::Range;

use super::Pick;
use crate::base::simd::{self, Cpu, LANES, Lanes};

#[derive(Clone, Copy)]
pub enum Values<'a> {
    F64(&'a [f64]),
    /// `f64` at any address, which is how arrays arrive from the network.
    Unaligned(&'a [[u8; 8]]),
    F32(&'a [f32]),
    I64(&'a [i64]),
    I32(&'a [i32]),
    U8(&'a [u8]),
    Flags(&'a [Flag]),
}

/// NumPy's boolean, which is true for any byte but zero. Image masks, for one, store 255.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Flag(u8);

/// Evaluates `$body` with `$slice` bound to the typed slice.
macro_rules! typed {
    ($values:expr, $slice:ident => $body:expr) => {
        match $values {
            Values::F64($slice) => $body,
            Values::Unaligned($slice) => $body,
            Values::F32($slice) => $body,
            Values::I64($slice) => $body,
            Values::I32($slice) => $body,
            Values::U8($slice) => $body,
            Values::Flags($slice) => $body,
        }
    };
}
pub(super) use typed;

pub trait Number: Copy {
    fn widen(self) -> f64;

    #[inline(always)]
    fn load<C: Cpu>(cpu: C, line: &[Self; LANES]) -> Lanes<C> {
        let mut wide = [0.0; LANES];
        for lane in 0..LANES {
            wide[lane] = line[lane].widen();
        }
        simd::load(cpu, &wide)
    }
}

macro_rules! number {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn widen(self) -> f64 {
                self as f64
            }
        }
    )*};
}
number!(f64, f32, i64, i32, u8);

impl Number for [u8; 8] {
    #[inline(always)]
    fn widen(self) -> f64 {
        f64::from_ne_bytes(self)
    }
}

impl Number for Flag {
    #[inline(always)]
    fn widen(self) -> f64 {
        self.0.min(1).into()
    }
}

impl Values<'_> {
    pub fn count(self) -> usize {
        typed!(self, values => values.len())
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::F64(values) => Self::F64(&values[range]),
            Self::Unaligned(values) => Self::Unaligned(&values[range]),
            Self::F32(values) => Self::F32(&values[range]),
            Self::I64(values) => Self::I64(&values[range]),
            Self::I32(values) => Self::I32(&values[range]),
            Self::U8(values) => Self::U8(&values[range]),
            Self::Flags(values) => Self::Flags(&values[range]),
        }
    }

    /// Writes the picked values to the start of `out`.
    #[inline(always)]
    pub fn read(self, pick: &Pick, out: &mut [f64]) {
        typed!(self, values => match pick {
            Pick::Run(run) => out.iter_mut().zip(&values[run.clone()]).for_each(|(out, value)| *out = value.widen()),
            Pick::Listed(rows) => out.iter_mut().zip(*rows).for_each(|(out, &row)| *out = values[row].widen()),
        });
    }

    #[inline(always)]
    pub fn prefetch(self, start: usize, len: usize) {
        typed!(self, values => simd::prefetch_run(values.as_ptr().wrapping_add(start), len));
    }
}
