//! A model as named values and arrays, for the model file and for pickle. `docs/model-file.md` describes each, and a
//! change here is a change of that format.

use super::{Learner, Model, Strengths, handover, textbook};
use crate::base::error::{Error, Result};
use crate::base::theta::{Theta, check_model_size};
use crate::online::{Archive, Stream, Summary, Tally, archive_nonzeros};
use crate::problem::loss::Loss;
use crate::problem::penalty::Strength;
use crate::problem::scale::Nonzeros;
use crate::tuning::Path;

/// Up to twice this, an `f64` counts by ones.
const MOST_ROWS: f64 = (1u64 << 52) as f64;

/// All that a model holds. `A` is an array of `f64`.
pub struct Saved<A> {
    pub learner: String,
    pub columns: usize,
    pub loss: String,
    pub loss_parameters: Vec<(String, f64)>,
    /// `None` is `"auto"`. Zero if each column has its own.
    pub l2: Option<f64>,
    pub verdict: Option<(f64, bool)>,
    pub arrays: Vec<(String, A)>,
}

impl Model {
    pub fn save(mut self) -> Result<Saved<Vec<f64>>> {
        let mut archive = Archive::Writing(vec![]);
        self.archive(&mut archive)?;
        let learner = match self.learner {
            Learner::Textbook { .. } => "textbook",
            Learner::Fitted(_) => "fitted",
            Learner::Stream(_) => "stream",
            Learner::Targets(_) => return Err(Error::Invalid("each target's model is saved by itself".into())),
        };
        Ok(Saved {
            learner: learner.into(),
            columns: self.theta.columns(),
            loss: self.loss.name().into(),
            loss_parameters: self.loss.parameters().into_iter().map(|(name, value)| (name.into(), value)).collect(),
            l2: self.strengths.l2.map(|l2| if let Strength::Uniform(l2) = l2 { l2 } else { 0.0 }),
            verdict: self.report.verdict,
            arrays: archive.finish()?,
        })
    }

    pub fn restore(saved: Saved<&[f64]>) -> Result<Self> {
        let Saved { learner, columns, loss, loss_parameters, l2, verdict, arrays } = saved;
        let parameter = |wanted: &str| loss_parameters.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
        let (loss, mut archive) = (Loss::named(&loss, &parameter)?, Archive::Reading(arrays));
        archive.expect("intercept", loss.outputs() as f64)?;
        check_model_size(loss.outputs(), columns, 2.0)?;
        let learner = match learner.as_str() {
            "textbook" => Learner::Textbook {
                nonzeros: vec![Nonzeros::default(); archive.len_of("nonzero_weight").min(columns)],
                moments: None,
            },
            "fitted" => Learner::Fitted(handover::lazy(Summary::default)),
            "stream" => Learner::Stream(Box::new(Stream::new(loss))),
            _ => return Err(Error::Invalid(format!("there is no learner named {learner:.50?}"))),
        };
        let strengths = Strengths { l1: Strength::ZERO, l2: l2.map(Strength::Uniform), offset: None };
        let mut model = Self::of(loss, Theta::zeros(loss.outputs(), columns), strengths, learner);
        model.report.verdict = verdict;
        model.archive(&mut archive)?;
        archive.finish().map(|_| model)
    }

    fn archive(&mut self, archive: &mut Archive) -> Result<()> {
        let (outputs, columns) = (self.theta.outputs(), self.theta.columns());
        // The sign of a zero is kept too.
        let is_listed = |&column: &u32| (0..outputs).any(|k| self.theta.coef(k)[column as usize].to_bits() != 0);
        let mut listed: Vec<u32> = (0..columns as u32).filter(is_listed).collect();
        archive.rising_columns("coef_columns", &mut listed, columns)?;
        for k in 0..outputs {
            let mut coef: Vec<f64> = listed.iter().map(|&column| self.theta.coef(k)[column as usize]).collect();
            archive.array("coef", &mut coef)?;
            listed.iter().zip(coef).for_each(|(&column, coef)| self.theta.coef_mut(k)[column as usize] = coef);
            archive.values([("intercept", self.theta.intercept_mut(k))])?;
        }
        let Tally { rows, weight, squared_weight, streamed_loss, streamed_weight, updates, usual_loss } =
            &mut self.tally;
        archive.counts([("rows", &mut *rows)])?;
        if rows.fract() != 0.0 || *rows > MOST_ROWS {
            return Err(Error::Invalid("it is damaged: its count of rows is out of range".into()));
        }
        archive.counts([
            ("weight", weight),
            ("squared_weight", squared_weight),
            ("streamed_weight", streamed_weight),
            ("updates", updates),
        ])?;
        archive.values([("streamed_loss", streamed_loss), ("usual_loss", usual_loss)])?;
        archive.array("class_totals", [])?;
        self.class_totals.iter_mut().try_for_each(|total| archive.counts([("class_totals", total)]))?;
        let mut loss_curve = self.report.loss_curve.to_vec();
        archive.list("loss_curve", &mut loss_curve)?;
        self.report.loss_curve = loss_curve.into();
        Path::archive(&mut self.report.path, archive, outputs, columns)?;
        self.strengths.archive(archive, columns)?;
        match &mut self.learner {
            Learner::Textbook { nonzeros, moments } => {
                archive_nonzeros(nonzeros, archive)?;
                textbook::archive_moments(moments, &self.theta, archive)
            }
            Learner::Targets(_) => Ok(()),
            Learner::Stream(stream) => stream.archive(archive, columns),
            Learner::Fitted(lazy) => {
                let mut summary = Summary::clone(lazy);
                summary.archive(archive, outputs, columns)?;
                *lazy = handover::lazy(|| summary);
                Ok(())
            }
        }
    }
}
