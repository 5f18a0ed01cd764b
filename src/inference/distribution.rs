//! The distribution of an estimate's error over its standard error.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// From here Student's is as near the normal distribution, about 1e-7, as rounding lets its own formula come.
const AS_GOOD_AS_NORMAL: f64 = 1e7;

/// Student's, with so many degrees of freedom. Infinitely many give the normal distribution, and none give NaN.
#[derive(Clone, Copy)]
pub struct Student(pub f64);

impl Student {
    /// The chance of a statistic at least this far from zero.
    pub fn p_value(self, statistic: f64) -> f64 {
        match StudentsT::new(0.0, 1.0, self.0) {
            Ok(_) if statistic.is_nan() => f64::NAN,
            Ok(_) if self.0 >= AS_GOOD_AS_NORMAL => 2.0 * Normal::standard().sf(statistic.abs()),
            Ok(student) => 2.0 * student.sf(statistic.abs()),
            Err(_) => f64::NAN,
        }
    }

    /// How far from zero the statistic stays with probability `level`. The crate's own inverse never returns for some
    /// arguments, so this halves the range of the positive floats, which are ordered like their bits.
    pub fn critical_value(self, level: f64) -> f64 {
        let (mut inside, mut outside) = (0, f64::INFINITY.to_bits());
        while outside - inside > 1 {
            let middle = u64::midpoint(inside, outside);
            match self.p_value(f64::from_bits(middle)) {
                chance if chance.is_nan() => return chance,
                chance if chance > 1.0 - level => inside = middle,
                _ => outside = middle,
            }
        }
        f64::from_bits(outside)
    }
}
