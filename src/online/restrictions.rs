//! The penalties, the bounds and the offset that a stream is under. They are worked out when the settings change, so
//! that a row does not cost the column count.

use std::sync::Arc;

use super::Stream;
use super::chosen::Chosen;
use super::columns::{Layout, Place};
use super::head::Head;
use crate::base::theta::Theta;
use crate::problem::penalty::{Bounds, Kinks, Penalty, Strength};
use crate::settings::Settings;

pub struct Restrictions {
    stated: Settings,
    /// `l2="auto"` is no part of it, but of the prior.
    penalty: Penalty,
    /// The strengths of a [`Chosen`] penalty, and whether it has measured each column up to the last that it has.
    chosen: [f64; 2],
    is_measured: Vec<bool>,
    pub has_l2: bool,
    /// Whether a coefficient can come to rest where the loss still slopes: at zero under `l1`, or at a bound.
    pub has_kinks: bool,
    /// The columns whose bounds are equal. They add to the margin and are not learned.
    pub held: Vec<u32>,
    /// How many of the model's columns have been brought within their bounds.
    confined: usize,
}

impl Restrictions {
    pub fn new(settings: &Settings, chosen: &Chosen) -> Self {
        let mut is_measured = vec![false; chosen.measured.last().map_or(0, |&last| last as usize + 1)];
        chosen.measured.iter().for_each(|&column| is_measured[column as usize] = true);
        let penalty = Penalty::new(settings.l1.clone(), settings.l2.clone().unwrap_or(Strength::ZERO));
        Self {
            stated: settings.clone(),
            has_l2: penalty.has_l2(),
            has_kinks: penalty.has_l1() || settings.bounds.as_ref().is_some_and(Bounds::has_kinks),
            penalty: penalty.within(settings.bounds.clone()),
            chosen: chosen.strengths,
            is_measured,
            held: vec![],
            confined: 0,
        }
    }

    /// Whether they are those of `settings`. Arrays are compared by their address.
    pub fn are_of(&self, settings: &Settings) -> bool {
        let is_same = |a: Option<&Strength>, b: Option<&Strength>| match (a, b) {
            (Some(Strength::PerColumn(a)), Some(Strength::PerColumn(b))) => Arc::ptr_eq(a, b),
            _ => a == b,
        };
        let has_bounds = match (&self.stated.bounds, &settings.bounds) {
            (Some(Bounds::PerColumn(a)), Some(Bounds::PerColumn(b))) => Arc::ptr_eq(a, b),
            (a, b) => a == b,
        };
        has_bounds
            && self.stated.chooses == settings.chooses
            && self.stated.offset == settings.offset
            && is_same(Some(&self.stated.l1), Some(&settings.l1))
            && is_same(self.stated.l2.as_ref(), settings.l2.as_ref())
    }

    /// Whether anything holds back the coefficients that are learned.
    pub fn apply(&self) -> bool {
        self.has_kinks || self.has_l2
    }

    pub fn are_any(&self) -> bool {
        self.apply() || !self.held.is_empty()
    }

    /// Whether a column's `l1` is for each unit of its scale, and its `l2` for each unit of the square.
    #[inline(always)]
    pub fn follow_scale(&self, column: u32) -> [bool; 2] {
        self.chosen.map(|strength| strength > 0.0 && self.is_measured.get(column as usize) != Some(&true))
    }

    /// For a column whose squared scale is `unit`.
    #[inline(always)]
    pub fn l2(&self, column: u32, unit: f64) -> f64 {
        if self.follow_scale(column)[1] { self.chosen[1] * unit } else { self.penalty.l2(column as usize) }
    }

    #[inline(always)]
    pub fn kinks(&self, column: u32, unit: f64) -> Kinks {
        let stated = self.penalty.kinks(column as usize);
        match self.follow_scale(column)[0] {
            _ if self.stated.offset == Some(column as usize) => Kinks { l1: 0.0, lower: 1.0, upper: 1.0 },
            true => Kinks { l1: self.chosen[0] * unit.sqrt(), ..stated },
            false => stated,
        }
    }

    /// Brings the columns that it has not yet seen within their bounds. Returns whether those were all of them.
    pub fn confine_new_columns(&mut self, theta: &mut Theta) -> bool {
        let new = std::mem::replace(&mut self.confined, theta.columns())..theta.columns();
        if self.stated.bounds.is_none() && self.stated.offset.is_none() {
            return false;
        }
        for column in new.clone() {
            let kinks = self.kinks(column as u32, 0.0);
            self.held.extend((kinks.lower == kinks.upper).then_some(column as u32));
            for k in 0..theta.outputs() {
                theta.coef_mut(k)[column] = kinks.clamp(theta.coef(k)[column]);
            }
        }
        new.start == 0
    }
}

impl Stream {
    /// Brings what is known of the columns in use within bounds that may be new. Under old ones it changes nothing.
    pub(super) fn confine(&mut self, restrictions: &Restrictions, total_weight: f64, fit_intercept: bool) {
        let parts = self.parts();
        for memory in &mut self.memories {
            self.layout.clear_held(restrictions, &mut memory.units);
        }
        for (part, output) in self.memories.iter_mut().flat_map(|memory| &mut memory.outputs).enumerate() {
            let Head { coef, anchor, is_settled, .. } = &mut output.head;
            for (slot, &column) in self.layout.matrix.iter().enumerate() {
                let within = restrictions.kinks(column, 0.0).clamp(coef[slot]);
                *is_settled &= within == std::mem::replace(&mut coef[slot], within);
                anchor[slot] = restrictions.kinks(column, 0.0).clamp(anchor[slot]);
            }
            let beliefs = self.tail.beliefs.iter_mut().skip(part).step_by(parts);
            for ((&column, cells), belief) in self.tail.columns.iter().zip(&self.tail.cells).zip(beliefs) {
                let (old, within) = (belief.coef, restrictions.kinks(column, 0.0).clamp(belief.coef));
                (belief.coef, belief.anchor) = (within, restrictions.kinks(column, 0.0).clamp(belief.anchor));
                if within != old && fit_intercept {
                    let mean = cells.nonzeros(total_weight).mean * cells.activity() / total_weight;
                    output.own_intercept += (old - within) * mean;
                }
            }
        }
    }
}

impl Layout {
    /// Gives the matrix's held columns a scale of zero, which keeps them out of every step.
    #[inline(always)]
    pub fn clear_held(&self, restrictions: &Restrictions, units: &mut [f64]) {
        for &column in &restrictions.held {
            if let Some(Place::Matrix(slot)) = self.find(column) {
                units[usize::from(slot)] = 0.0;
            }
        }
    }
}
