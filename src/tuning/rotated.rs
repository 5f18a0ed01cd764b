//! A ridge on more columns than rows. On the penalty's scale a rotation changes neither it nor the margins, and the rows can
//! be turned so that they fill no more columns than they are many. The path is fitted there, for any loss, and turned back.

use super::spectrum::{eigen, ridge_strength};
use super::study::{Fits, Fitter, Null, Study};
use super::way::{Search, Way};
use crate::base::error::Result;
use crate::base::simd::{self, dispatch};
use crate::base::theta::Theta;
use crate::data::{Block, Matrix, Reading, Scratch};
use crate::linalg::gram::gram_of;
use crate::linalg::{self, Mat, MatRef};
use crate::pass::{Folds, Origin, Source, TILE_VALUES, for_each_tile};
use crate::problem::penalty::{Penalty, Strength};
use crate::solve::open;

/// An eigenvalue under this share of the largest is rounding.
const ROUNDING: f64 = 1e-14;

pub struct Rotation {
    /// One over each column's scale, or zero if the column is constant.
    per_scale: Vec<f64>,
    /// The centred and scaled rows, each padded.
    scaled: Vec<f64>,
    /// The turned rows one after another, with their targets and weights.
    turned: Vec<f64>,
    y: Vec<f64>,
    weights: Vec<f64>,
    /// For each turned column, the combination of the scaled rows that it lies along.
    combinations: Mat<f64>,
}

/// A fitter of the turned rows, as one of the user's.
struct TurnedBack<'a> {
    rotation: &'a Rotation,
    study: &'a Study<'a>,
    fitter: &'a mut dyn Fitter,
}

impl Rotation {
    /// Whether no column is so much larger than its scale, as with a wild cell, that it would drown the others' digits.
    pub fn suits(study: &Study, scales: &[f64]) -> bool {
        const LARGEST_VARIANCE: f64 = 1e4;
        scales.iter().zip(&study.data.variance).all(|(scale, &variance)| variance <= LARGEST_VARIANCE * scale * scale)
    }

    /// Every column that varies has a scale above zero.
    pub fn new(study: &Study, scales: &[f64]) -> Result<Self> {
        let (data, rows, width) = (study.data, study.data.shape.rows, simd::padded(scales.len()));
        let per_scale =
            Vec::from_iter((0..scales.len()).map(|j| if data.variance[j] > 0.0 { scales[j].recip() } else { 0.0 }));
        let (mut scaled, mut y, mut weights) = (Vec::with_capacity(rows * width), vec![], vec![]);
        let (reading, team) = (Reading::distinct(&data.origin.centre), data.team);
        data.source().for_each_block(&mut |block| {
            let (all, tile_rows) = (0..block.x.rows(), block.x.rows_holding(TILE_VALUES));
            y.extend(block.y);
            weights.extend(all.clone().map(|row| block.weight(row)));
            for_each_tile(block.x, all, reading, tile_rows, &mut Scratch::default(), team, |run, tile| {
                dispatch!(cpu => for (i, row) in run.enumerate() {
                    let start = scaled.len();
                    scaled.resize(start + width, 0.0);
                    if block.weight(row) > 0.0 {
                        tile.write_row(cpu, i, &mut scaled[start..]);
                        scaled[start..].iter_mut().zip(&per_scale).for_each(|(value, per_scale)| *value *= per_scale);
                    }
                });
                Ok(())
            })
        })?;
        let (values, vectors) = eigen(gram_of(MatRef::from_column_major_slice(&scaled, width, rows), team)?, team)?;
        // They rise, and a matrix needs a column even if all are zero.
        let first = values.partition_point(|&value| value <= ROUNDING * values[rows - 1]).min(rows - 1);
        let roots = Vec::from_iter(values[first..].iter().map(|value| value.max(f64::MIN_POSITIVE).sqrt()));
        let of_row = |i: usize| Vec::from_iter((first..rows).map(|l| vectors[(i, l)] * values[l].sqrt()));
        let combinations = Mat::from_fn(rows, roots.len(), |i, l| vectors[(i, first + l)] / roots[l]);
        Ok(Self { per_scale, scaled, turned: (0..rows).flat_map(of_row).collect(), y, weights, combinations })
    }

    pub fn run<T>(&self, study: &Study, search: Search<T>) -> Result<T> {
        let x = Matrix::row_major(&self.turned, self.combinations.ncols())?;
        let block = Block::new(&x, &self.y, Some(&self.weights))?;
        let (source, settings) = (Source::Memory(&block), study.settings);
        let folds =
            Folds { parts: study.parts.clone(), splits: study.splits().iter().map(|set| set.split.clone()).collect() };
        let (way, data) = Way::new(source, open(source, study.data.team, settings)?, settings, &folds)?;
        let turned = Study::new(&data, settings, folds, way.part_weights(&data))?;
        let search =
            |fitter: &mut dyn Fitter, gives_up| search(&mut TurnedBack { rotation: self, study, fitter }, gives_up);
        way.run(source, &turned, &vec![1.0; data.shape.columns], &search)
    }

    fn turned(&self, penalty: &Penalty) -> Penalty {
        Penalty::new(Strength::ZERO, Strength::Uniform(ridge_strength(penalty, &self.per_scale)))
    }

    /// For the user's centred columns. Its intercepts are as they were.
    fn turned_back(&self, theta: &Theta) -> Theta {
        let scaled = MatRef::from_column_major_slice(&self.scaled, simd::padded(self.per_scale.len()), self.y.len());
        let of_output = |k: usize| {
            let coef = linalg::times(scaled, &linalg::times(self.combinations.as_ref(), theta.coef(k)));
            coef.into_iter().zip(&self.per_scale).map(|(coef, per_scale)| coef * per_scale)
        };
        Theta::new(&Vec::from_iter((0..theta.outputs()).flat_map(of_output)), &theta.intercepts())
    }
}

impl Fitter for TurnedBack<'_> {
    fn null(&mut self, overwhelming: &Penalty) -> Result<Null> {
        self.fitter.null(&self.rotation.turned(overwhelming))
    }

    fn fit(&mut self, penalties: &[Penalty]) -> Result<Vec<Fits>> {
        let turned = Vec::from_iter(penalties.iter().map(|penalty| self.rotation.turned(penalty)));
        // The turned rows keep their targets as they are.
        let origin = Origin { centre: self.study.data.origin.centre.clone(), target: 0.0 };
        let back = |fits: Fits| Fits { theta: origin.to_user_units(&self.rotation.turned_back(&fits.theta)), ..fits };
        Ok(self.fitter.fit(&turned)?.into_iter().map(back).collect())
    }

    fn batch(&self) -> usize {
        self.fitter.batch()
    }

    fn least_loss(&mut self, faint: &Penalty) -> Result<f64> {
        self.fitter.least_loss(&self.rotation.turned(faint))
    }
}
