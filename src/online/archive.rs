//! Named arrays of `f64`, for the model file and for pickle. One description of a state both writes and reads it.

use crate::base::error::{Error, Result};

pub enum Archive<'a> {
    Writing(Vec<(String, Vec<f64>)>),
    /// What is left of each array.
    Reading(Vec<(String, &'a [f64])>),
}

pub fn misfit(name: &str) -> Error {
    Error::Invalid(format!("the array {name:?} does not fit the model"))
}

impl Archive<'_> {
    /// How many values are left to read in an array.
    pub fn len_of(&self, name: &str) -> usize {
        let Self::Reading(arrays) = self else { return 0 };
        arrays.iter().find(|(own, _)| own == name).map_or(0, |(_, values)| values.len())
    }

    /// Appends `values` to an array, or fills them from it.
    pub fn array<'v>(&mut self, name: &str, values: impl IntoIterator<Item = &'v mut f64>) -> Result<()> {
        match self {
            Self::Writing(arrays) => {
                let place = arrays.iter().position(|(own, _)| own == name).unwrap_or(arrays.len());
                arrays.extend((place == arrays.len()).then(|| (name.into(), vec![])));
                arrays[place].1.extend(values.into_iter().map(|value| *value));
                Ok(())
            }
            Self::Reading(arrays) => {
                let (_, left) = arrays.iter_mut().find(|(own, _)| own == name).ok_or_else(|| misfit(name))?;
                values.into_iter().try_for_each(|value| {
                    *value = *left.split_off_first().filter(|next| next.is_finite()).ok_or_else(|| misfit(name))?;
                    Ok(())
                })
            }
        }
    }

    pub fn values<const N: usize>(&mut self, values: [(&str, &mut f64); N]) -> Result<()> {
        values.into_iter().try_for_each(|(name, value)| self.array(name, [value]))
    }

    /// Values that cannot be negative.
    pub fn counts<const N: usize>(&mut self, values: [(&str, &mut f64); N]) -> Result<()> {
        values.into_iter().try_for_each(|(name, value)| {
            self.array(name, [&mut *value])?;
            if *value >= 0.0 {
                Ok(())
            } else {
                Err(Error::Invalid("it is damaged: a count or a weight is out of range".into()))
            }
        })
    }

    /// A whole number below `limit`.
    pub fn number(&mut self, name: &str, number: usize, limit: usize) -> Result<usize> {
        let mut value = number as f64;
        self.array(name, [&mut value])?;
        if value == value as usize as f64 && (value as usize) < limit { Ok(value as usize) } else { Err(misfit(name)) }
    }

    pub fn flag(&mut self, name: &str, flag: &mut bool) -> Result<()> {
        self.number(name, usize::from(*flag), 2).map(|number| *flag = number == 1)
    }

    /// A whole array.
    pub fn list(&mut self, name: &str, values: &mut Vec<f64>) -> Result<()> {
        if let Self::Reading(_) = self {
            values.resize(self.len_of(name), 0.0);
        }
        self.array(name, values)
    }

    /// A whole array of column numbers below `limit`.
    pub fn columns(&mut self, name: &str, columns: &mut Vec<u32>, limit: usize) -> Result<()> {
        let mut values: Vec<f64> = columns.iter().copied().map(f64::from).collect();
        self.list(name, &mut values)?;
        *columns = values.iter().map(|&value| value as u32).collect();
        let is_valid = |(&column, &value): (&u32, &f64)| f64::from(column) == value && (column as usize) < limit;
        if columns.iter().zip(&values).all(is_valid) { Ok(()) } else { Err(misfit(name)) }
    }

    /// The same, in rising order.
    pub fn rising_columns(&mut self, name: &str, columns: &mut Vec<u32>, limit: usize) -> Result<()> {
        self.columns(name, columns, limit)?;
        if columns.is_sorted_by(|a, b| a < b) { Ok(()) } else { Err(misfit(name)) }
    }

    /// Refuses an array that is shorter than `len` before anything is allocated for it.
    pub fn expect(&self, name: &str, len: f64) -> Result<()> {
        if matches!(self, Self::Reading(_)) && (self.len_of(name) as f64) < len { Err(misfit(name)) } else { Ok(()) }
    }

    /// The arrays written. After reading, it is an error that anything is left.
    pub fn finish(self) -> Result<Vec<(String, Vec<f64>)>> {
        match self {
            Self::Writing(arrays) => Ok(arrays),
            Self::Reading(arrays) => {
                arrays.iter().find(|(_, left)| !left.is_empty()).map_or(Ok(vec![]), |(name, _)| Err(misfit(name)))
            }
        }
    }
}
