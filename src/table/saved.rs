//! A schema as plain data, for the model file and pickle. `docs/model-file.md` lists the fields.

use std::cell::OnceCell;

use foldhash::HashSet;

use super::feature::{Gap, Levels};
use super::{Feature, Kind, Origin, Schema, quoted, spell};
use crate::base::error::{Error, Result};

#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct SavedSchema {
    pub origin: String,
    pub weight: f64,
    pub features: Vec<SavedFeature>,
}

#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct SavedFeature {
    pub name: String,
    pub kind: Option<String>,
    pub number: Option<SavedColumn>,
    pub gap: Option<SavedColumn>,
    pub levels: Option<SavedLevels>,
}

/// A number's `mean` is that of its values. A gap's is what the number is taken to be.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct SavedColumn {
    pub column: u32,
    pub weight: f64,
    pub mean: Option<f64>,
}

#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct SavedLevels {
    pub names: Vec<String>,
    pub columns: Vec<u32>,
    pub weights: Vec<f64>,
}

impl Schema {
    pub fn save(&self) -> SavedSchema {
        SavedSchema {
            origin: self.origin.name().into(),
            weight: self.weight,
            features: self.features.iter().map(save).collect(),
        }
    }

    pub fn restore(saved: SavedSchema) -> Result<Self> {
        let damaged = |what: &str| Error::Invalid(format!("it is damaged: its schema is wrong about {what}"));
        let (mut schema, mut columns) =
            (Self::new(Origin::named(&saved.origin).ok_or_else(|| damaged("its origin"))?), vec![]);
        for feature in &saved.features {
            let feature = restore(feature).ok_or_else(|| damaged(&quoted(&feature.name)))?;
            columns.extend(feature.levels.iter().flat_map(|levels| &levels.columns));
            columns.extend(feature.column.into_iter().chain(feature.gap_column()));
            schema.push(feature);
        }
        columns.sort_unstable();
        (schema.width, schema.weight) = (columns.len() as u32, saved.weight);
        let is_sound = columns.into_iter().eq(0..schema.width) && is_weight(saved.weight);
        is_sound.then_some(schema).ok_or_else(|| damaged("the model's columns"))
    }
}

fn save(feature: &Feature) -> SavedFeature {
    let saved = |column, weight, mean: f64| SavedColumn { column, weight, mean: mean.is_finite().then_some(mean) };
    SavedFeature {
        name: feature.name.to_string(),
        kind: feature.kind.map(|kind| kind.name().into()),
        number: feature.column.map(|column| saved(column, feature.weight, feature.mean)),
        gap: feature.gap.map(|gap| saved(gap.column, gap.weight, gap.fill)),
        levels: feature.levels.as_ref().map(|levels| SavedLevels {
            names: levels.names.iter().map(|level| level.to_string()).collect(),
            columns: levels.columns.clone(),
            weights: levels.weights.clone(),
        }),
    }
}

fn restore(saved: &SavedFeature) -> Option<Feature> {
    let SavedFeature { name, kind, number, gap, levels } = saved;
    let kind = kind.as_ref().map_or(Some(None), |name| Kind::named(name).map(Some))?;
    let levels = levels.as_ref().map_or(Some(None), |levels| restore_levels(levels).map(Some))?;
    let is_sound = levels.is_some() == (kind == Some(Kind::Category))
        && number.is_some() == kind.is_some_and(|kind| kind != Kind::Category)
        && number.iter().chain(gap).all(|column| is_weight(column.weight));
    is_sound.then(|| Feature {
        name: name.as_str().into(),
        kind,
        column: number.map(|number| number.column),
        mean: number.map_or(0.0, |number| number.mean.unwrap_or(f64::NAN)),
        weight: number.map_or(0.0, |number| number.weight),
        gap: gap.map(|SavedColumn { column, weight, mean }| Gap { column, weight, fill: mean.unwrap_or(f64::NAN) }),
        levels,
    })
}

fn restore_levels(SavedLevels { names, columns, weights }: &SavedLevels) -> Option<Box<Levels>> {
    let (mut levels, saved) = (Levels::default(), OnceCell::<HashSet<&str>>::new());
    for ((name, &column), &weight) in names.iter().zip(columns).zip(weights) {
        // Format version 1 has timestamps as the file wrote them, perhaps one moment in two ways.
        let spelled = spell(name);
        let is_saved = || saved.get_or_init(|| names.iter().map(String::as_str).collect()).contains(&*spelled);
        let is_respelled = spelled != *name && !is_saved() && !levels.names.contains(&*spelled);
        levels.push(if is_respelled { spelled.into() } else { name.as_str().into() }, column, weight);
    }
    let is_sound = [levels.names.len(), columns.len(), weights.len()] == [names.len(); 3]
        && !names.is_empty()
        && weights.iter().copied().all(is_weight);
    is_sound.then(|| Box::new(levels))
}

fn is_weight(weight: f64) -> bool {
    (0.0..f64::INFINITY).contains(&weight)
}
