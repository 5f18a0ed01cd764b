//! What a model keeps of its cross-validation, for `path_`.

use std::sync::Arc;

use super::walk::Stop;
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::online::{Archive, misfit};

/// Each list but `columns` has an entry for each strength.
#[derive(Clone, Default)]
pub struct Path {
    pub strength: Vec<f64>,
    pub cv_loss: Vec<f64>,
    pub cv_error: Vec<f64>,
    /// The largest of the fits at a strength.
    pub gap: Vec<f64>,
    /// The declared columns whose coefficient is not always zero.
    pub columns: Vec<u32>,
    /// Of the fit of all rows: by strength, by output, and for each of those columns.
    pub coef: Vec<f64>,
    pub intercept: Vec<f64>,
}

impl Path {
    pub(super) fn new(stops: &[Stop], data: &Dataset) -> Self {
        let mut is_used = vec![false; data.shape.columns];
        stops.iter().flat_map(|stop| &stop.coef).for_each(|&(_, j, _)| is_used[j as usize] = true);
        let (used, mut places) = (Vec::from_iter((0..is_used.len()).filter(|&j| is_used[j])), vec![0; is_used.len()]);
        used.iter().enumerate().for_each(|(place, &j)| places[j] = place);
        let outputs = stops[0].intercepts.len();
        let mut coef = vec![0.0; stops.len() * outputs * used.len()];
        for (number, stop) in stops.iter().enumerate() {
            for &(k, j, value) in &stop.coef {
                coef[(number * outputs + k as usize) * used.len() + places[j as usize]] = value;
            }
        }
        let each = |field: fn(&Stop) -> f64| stops.iter().map(field).collect();
        Self {
            strength: each(|stop| stop.strength),
            cv_loss: each(|stop| stop.cv_loss),
            cv_error: each(|stop| stop.cv_error),
            gap: each(|stop| stop.gap.min(f64::MAX)),
            columns: used.iter().map(|&j| data.declared_column(j) as u32).collect(),
            coef,
            intercept: stops.iter().flat_map(|stop| &stop.intercepts).copied().collect(),
        }
    }

    pub fn arrays(&self) -> [(&'static str, Vec<f64>); 7] {
        let Self { strength, cv_loss, cv_error, gap, columns, coef, intercept } = self.clone();
        let columns = columns.into_iter().map(f64::from).collect();
        [
            ("strength", strength),
            ("cv_loss", cv_loss),
            ("cv_error", cv_error),
            ("gap", gap),
            ("columns", columns),
            ("coef", coef),
            ("intercept", intercept),
        ]
    }

    /// Writes the path if there is one, or reads it if the archive has one.
    pub fn archive(path: &mut Option<Arc<Self>>, archive: &mut Archive, outputs: usize, columns: usize) -> Result<()> {
        if path.is_none() && archive.len_of("path_strength") == 0 {
            return Ok(());
        }
        let path = Arc::make_mut(path.get_or_insert_default());
        archive.list("path_strength", &mut path.strength)?;
        archive.rising_columns("path_columns", &mut path.columns, columns)?;
        for (name, values, width) in [
            ("path_cv_loss", &mut path.cv_loss, 1),
            ("path_cv_error", &mut path.cv_error, 1),
            ("path_gap", &mut path.gap, 1),
            ("path_coef", &mut path.coef, outputs * path.columns.len()),
            ("path_intercept", &mut path.intercept, outputs),
        ] {
            archive.list(name, values)?;
            if Some(values.len()) != path.strength.len().checked_mul(width) {
                return Err(misfit(name));
            }
        }
        Ok(())
    }
}
