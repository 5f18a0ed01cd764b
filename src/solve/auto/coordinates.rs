//! How small steps meet the preconditioner: by coordinates in which the rows are white, or once for each batch.

use crate::base::error::Result;
use crate::base::simd;
use crate::base::theta::Theta;
use crate::cost::LARGE_BATCH;
use crate::data::{Block, Centre, Packed, Pick, Reading};
use crate::hessian::Preconditioner;
use crate::linalg::{self, Mat, MatMut};
use crate::objective::Objective;
use crate::settings::Method;

/// A column whose squared mean is this many times its variance is nine tenths non-zero, so centring it fills few cells.
const NEARLY_ALWAYS: f64 = 9.0;

/// A move `u` in these coordinates is a move `B u` of the coefficients, and a row is `B' (x - shift)`.
pub struct Coordinates<'a> {
    pub part: &'a Preconditioner,
    /// The curvature of the intercept.
    pub mass: f64,
    shift: Vec<f64>,
    axes: Axes,
    /// If only some coefficients move.
    moving: Option<Moving>,
}

struct Moving {
    columns: Vec<u32>,
    /// Each column's place among those, or `u32::MAX`.
    places: Vec<u32>,
}

enum Axes {
    /// `B` is diagonal, and sparse rows stay sparse.
    Scaled { factors: Vec<f64>, centre: Centre },
    /// `B'`, and `-B' shift`, padded.
    Rotated { basis_by_row: Mat<f64>, intercepts: Vec<f64> },
    /// `B` is the identity, and every step is multiplied by the inverse preconditioner.
    Plain,
}

impl Axes {
    fn rotated(basis: &Mat<f64>, root_mass: f64, shift: &[f64]) -> Self {
        let basis_by_row = basis.transpose() * root_mass;
        let mut intercepts = vec![0.0; simd::padded(basis_by_row.nrows())];
        simd::add_scaled(&mut intercepts, -1.0, &linalg::times(basis_by_row.as_ref(), shift));
        Self::Rotated { intercepts, basis_by_row }
    }
}

impl<'a> Coordinates<'a> {
    pub fn new(objective: &Objective, part: &'a Preconditioner, method: Method) -> Result<Self> {
        let (root_mass, mut shift) = (part.mass.sqrt(), part.mean.clone());
        let axes = match part.basis.as_ref().filter(|basis| basis.rank() > 0) {
            Some(_) if matches!(method, Method::Minibatch { size: LARGE_BATCH.. }) => {
                shift.fill(0.0);
                Axes::Plain
            }
            Some(basis) => Axes::rotated(basis.matrix(objective.data.team)?, root_mass, &shift),
            None => {
                for j in (0..shift.len()).filter(|_| objective.data.shape.sparse) {
                    shift[j] *= f64::from(part.mass * shift[j] * shift[j] > NEARLY_ALWAYS * part.diagonal[j]);
                }
                let centre: Vec<f64> =
                    shift.iter().enumerate().map(|(j, shift)| objective.data.origin.centre.at(j) + shift).collect();
                Axes::Scaled {
                    factors: part.scale.iter().map(|scale| scale * root_mass).collect(),
                    centre: Centre::new(&centre),
                }
            }
        };
        Ok(Self { part, mass: part.mass, shift, axes, moving: None })
    }

    /// For steps that move only these `columns`, which have this `mean` and are white under an upper triangular `basis`.
    pub fn of_columns(part: &'a Preconditioner, mass: f64, mean: Vec<f64>, columns: Vec<u32>, basis: Mat<f64>) -> Self {
        // Rows need a column, even if only the intercept moves.
        let (columns, basis) = if columns.is_empty() { (vec![0], Mat::zeros(1, 1)) } else { (columns, basis) };
        let mut places = vec![u32::MAX; mean.len()];
        columns.iter().enumerate().for_each(|(place, &j)| places[j as usize] = place as u32);
        let axes = Axes::rotated(&basis, mass.sqrt(), &Vec::from_iter(columns.iter().map(|&j| mean[j as usize])));
        Self { part, mass, shift: mean, axes, moving: Some(Moving { columns, places }) }
    }

    /// How many coefficients move.
    pub fn width(&self) -> usize {
        self.moving.as_ref().map_or(self.shift.len(), |moving| moving.columns.len())
    }

    /// Whether the coordinates know of the correlations between columns.
    pub fn is_white(&self) -> bool {
        !matches!(self.axes, Axes::Scaled { .. })
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.axes, Axes::Plain)
    }

    /// How many values a row becomes, if it is rotated.
    pub fn rotated_width(&self) -> usize {
        if let Axes::Rotated { basis_by_row, .. } = &self.axes { basis_by_row.nrows() } else { 0 }
    }

    /// `B vector`, or with `transposed`, `B' vector`.
    fn apply(&self, vector: &[f64], transposed: bool) -> Vec<f64> {
        match &self.moving {
            None => self.apply_to_moving(vector, transposed),
            Some(Moving { columns, .. }) if transposed => {
                self.apply_to_moving(&Vec::from_iter(columns.iter().map(|&j| vector[j as usize])), true)
            }
            Some(Moving { columns, places }) => {
                let mut all = vec![0.0; places.len()];
                columns.iter().zip(self.apply_to_moving(vector, false)).for_each(|(&j, value)| all[j as usize] = value);
                all
            }
        }
    }

    fn apply_to_moving(&self, vector: &[f64], transposed: bool) -> Vec<f64> {
        match &self.axes {
            Axes::Scaled { factors, .. } => vector.iter().zip(factors).map(|(value, factor)| value * factor).collect(),
            Axes::Rotated { basis_by_row, .. } if transposed => linalg::times(basis_by_row.as_ref(), vector),
            Axes::Rotated { basis_by_row, .. } => linalg::times(basis_by_row.transpose(), vector),
            Axes::Plain => vector.to_vec(),
        }
    }

    /// The move in the coordinates that a gradient of the coefficients and the intercept calls for, at a rate of one.
    pub fn step_for(&self, mut of_coef: Vec<f64>, of_intercept: f64) -> Theta {
        simd::add_scaled(&mut of_coef, -of_intercept, &self.shift);
        let mut step = Theta::new(&self.apply(&of_coef, true), &[of_intercept]);
        if self.is_plain() {
            self.part.solve(&step.clone(), 0, &mut step);
        } else {
            step.scale(1.0 / self.mass);
        }
        step
    }

    /// A move in the coordinates, as one of the coefficients and the intercept.
    pub fn leave(&self, moved: &Theta) -> (Vec<f64>, f64) {
        let coef = self.apply(moved.coef(0), false);
        let intercept = moved.intercept(0) - simd::dot(&self.shift, &coef);
        (coef, intercept)
    }

    /// Fills `own` with the picked rows, unless the coordinates are plain. A rotation finds them, centred, in `raw`.
    pub fn express(
        &self,
        block: &Block,
        pick: &Pick,
        raw: &Packed,
        own: &mut Packed,
        (selected, scratch): &mut (Packed, Vec<f64>),
    ) -> Result<()> {
        match &self.axes {
            Axes::Scaled { factors, centre } => {
                own.fill(block.x, pick.clone(), Reading::linear(centre))?;
                own.map_cells(|j, value| value * factors[j]);
            }
            Axes::Rotated { basis_by_row, intercepts } => {
                let rows = own.dense_mut(pick.count(), basis_by_row.nrows());
                simd::fill_rows(rows, intercepts);
                let out = MatMut::from_column_major_slice_with_stride_mut(
                    rows,
                    basis_by_row.nrows(),
                    pick.count(),
                    intercepts.len(),
                );
                let is_triangular = self.part.basis.as_ref().is_some_and(|basis| basis.is_triangular());
                if let Some(Moving { columns, places }) = &self.moving {
                    selected.fill_selected(raw.tile(), columns, places);
                    selected.tile().project(basis_by_row.as_ref(), true, out, scratch);
                } else {
                    raw.tile().project(basis_by_row.as_ref(), is_triangular, out, scratch);
                }
            }
            Axes::Plain => {}
        }
        Ok(())
    }
}
