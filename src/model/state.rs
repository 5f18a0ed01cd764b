//! A model as named values and arrays, for the model file and for pickle. `docs/model-file.md` describes each, and a
//! change here is a change of that format.

use super::{Learner, Model, Report};
use crate::base::error::{Error, Result};
use crate::online::{Field, Tally};
use crate::problem::loss::Loss;
use crate::problem::scale::Nonzeros;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Textbook,
    Newton,
    Adaptive,
}

const KINDS: [(&str, Kind); 3] = [("textbook", Kind::Textbook), ("newton", Kind::Newton), ("adaptive", Kind::Adaptive)];

/// All that a model holds. `A` is an array of `f64`.
pub struct Saved<A> {
    pub learner: String,
    pub columns: usize,
    pub loss: String,
    pub loss_parameters: Vec<(String, f64)>,
    /// `None` is `"auto"`.
    pub l2: Option<f64>,
    pub verdict: Option<(f64, bool)>,
    pub arrays: Vec<(String, A)>,
}

impl Model {
    fn kind(&self) -> Kind {
        match self.learner {
            Learner::Textbook(_) => Kind::Textbook,
            Learner::Newton(_) => Kind::Newton,
            Learner::Adaptive(_) => Kind::Adaptive,
        }
    }

    fn fields(&mut self) -> Vec<Field<'_>> {
        let mut fields = match &mut self.learner {
            Learner::Textbook(theta) => vec![Field::theta("theta", theta)],
            Learner::Newton(newton) => newton.fields(),
            Learner::Adaptive(adaptive) => adaptive.fields(),
        };
        let Tally {
            rows,
            weight,
            remembered_weight,
            squared_weight,
            streamed_loss,
            streamed_weight,
            updates,
            usual_loss,
        } = &mut self.tally;
        let scalars = [
            ("rows", rows),
            ("weight", weight),
            ("faded_weight", remembered_weight),
            ("squared_weight", squared_weight),
            ("streamed_loss", streamed_loss),
            ("streamed_weight", streamed_weight),
            ("updates", updates),
            ("usual_loss", usual_loss),
        ];
        fields.extend(scalars.map(|(name, value)| Field::scalar(name, value)));
        fields
    }

    pub fn save(mut self) -> Saved<Vec<f64>> {
        let mut arrays: Vec<(String, Vec<f64>)> = vec![];
        for field in self.fields() {
            let place = arrays.iter().position(|(name, _)| name == field.name).unwrap_or_else(|| {
                arrays.push((field.name.into(), vec![]));
                arrays.len() - 1
            });
            field.rows().for_each(|row| arrays[place].1.extend_from_slice(row));
        }
        for (name, value_of) in NONZEROS {
            arrays.push((name.into(), self.nonzeros.iter_mut().map(|column| *value_of(column)).collect()));
        }
        arrays.push(("loss_curve".into(), self.report.loss_curve.to_vec()));
        Saved {
            learner: KINDS.iter().find(|(_, kind)| *kind == self.kind()).expect("every kind has a name").0.into(),
            columns: self.theta().columns(),
            loss: self.loss.name().into(),
            loss_parameters: self.loss.parameters().into_iter().map(|(name, value)| (name.into(), value)).collect(),
            l2: self.l2,
            verdict: self.report.verdict,
            arrays,
        }
    }

    pub fn restore(saved: Saved<&[f64]>) -> Result<Self> {
        let Saved { learner, columns, loss, loss_parameters, l2, verdict, mut arrays } = saved;
        let parameter = |wanted: &str| loss_parameters.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
        let loss = Loss::named(&loss, &parameter)?;
        let length_of = |wanted| arrays.iter().find(|(name, _)| name == wanted).map_or(0, |(_, values)| values.len());
        // Checked before anything is allocated, so that a small file cannot ask for a large model.
        let is_backed = |kind: &Kind| {
            let matrix_rows = if *kind == Kind::Newton { length_of("lower") / columns } else { usize::MAX };
            length_of("theta").min(matrix_rows) / columns >= loss.outputs()
        };
        let kind =
            KINDS.iter().find(|(name, _)| *name == learner && columns > 0).map(|(_, kind)| *kind).filter(is_backed);
        let kind = kind.ok_or_else(|| Error::Invalid("the learner, its shape and its arrays do not agree".into()))?;
        let (mut model, epochs) = (
            Self::blank(kind, loss, columns, l2.is_none() || length_of("nonzero_weight") > 0, l2)?,
            length_of("loss_curve"),
        );

        let misfit = |name: &str| Error::Invalid(format!("the array {name:?} does not fit the model"));
        let mut take = |name: &str, len: usize| {
            let next = arrays.iter_mut().find(|(own, _)| own == name).and_then(|(_, values)| values.split_off(..len));
            next.filter(|next| next.iter().all(|value| value.is_finite())).ok_or_else(|| misfit(name))
        };
        for field in model.fields() {
            let name = field.name;
            field.rows().try_for_each(|row| take(name, row.len()).map(|next| row.copy_from_slice(next)))?;
        }
        for (name, value_of) in NONZEROS {
            let values = take(name, model.nonzeros.len())?;
            model.nonzeros.iter_mut().zip(values).for_each(|(column, value)| *value_of(column) = *value);
        }
        model.report = Report { loss_curve: take("loss_curve", epochs)?.into(), verdict, preconditioner: None };
        let Tally { rows, weight, remembered_weight, streamed_weight, updates, .. } = model.tally;
        if [rows, weight, remembered_weight, streamed_weight, updates].iter().any(|&count| count < 0.0) {
            return Err(Error::Invalid("it is damaged: a count or a weight is out of range".into()));
        }
        arrays.iter().find(|(_, left)| !left.is_empty()).map_or(Ok(model), |(name, _)| Err(misfit(name)))
    }
}

type Statistic = fn(&mut Nonzeros) -> &mut f64;
const NONZEROS: [(&str, Statistic); 3] = [
    ("nonzero_weight", |column| &mut column.weight),
    ("nonzero_mean", |column| &mut column.mean),
    ("nonzero_variance", |column| &mut column.variance),
];
