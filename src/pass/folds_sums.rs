//! Sums that are kept apart for each part of the rows, so that those of any split follow by adding.

use serde::{Deserialize, Serialize};

use super::evaluate::Sums;
use super::{Additive, Evaluate, Parts, Pass, Shard, Sharding};
use crate::base::error::Result;
use crate::base::simd;
use crate::data::{Matrix, runs};
use crate::linalg::gram::SLAB_ROWS;

/// A pass with an exact matrix, over each group of parts on its own.
#[derive(Serialize, Deserialize)]
pub struct EvaluateApart {
    pub pass: Evaluate,
    pub parts: Parts,
    /// Each part's group, or `None` to leave it out.
    pub groups: Vec<Option<usize>>,
}

/// `None` for a group without rows.
#[derive(Serialize, Deserialize)]
pub struct ByGroup(pub Vec<Option<Sums>>);

impl Additive for ByGroup {
    fn add(&mut self, other: Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            other.into_iter().for_each(|sums| sums.add_to(own));
        }
    }
}

impl EvaluateApart {
    fn group_count(&self) -> usize {
        self.groups.iter().flatten().max().map_or(0, |last| last + 1)
    }
}

impl Pass for EvaluateApart {
    type Sums = ByGroup;
    const TAG: u8 = 40;

    fn sharding(&self, x: &Matrix) -> Sharding {
        let of_group = (x.columns() + 2).pow(2) / 2 + SLAB_ROWS * x.columns() / 4;
        Sharding::contiguous(x, self.pass.sharding(x).work, self.group_count().max(1) * of_group)
    }

    fn sum(&self, shard: &Shard) -> Result<ByGroup> {
        let (mut members, mut parts) = (vec![vec![]; self.group_count()], vec![]);
        for run in shard.runs() {
            self.parts.read(shard.block, run.clone(), &mut parts);
            for (row, &part) in run.zip(&parts) {
                self.groups[part as usize].into_iter().for_each(|group| members[group].push(row));
            }
        }
        let sum_of = |rows: &Vec<usize>| {
            shard.block.with_listed_rows(rows, |block| {
                self.pass.sum(&Shard {
                    block,
                    team: shard.team,
                    index: 0,
                    sharding: Sharding::contiguous(block.x, 0.0, 1),
                })
            })
        };
        members
            .iter()
            .map(|rows| (!rows.is_empty()).then(|| sum_of(rows)).transpose())
            .collect::<Result<_>>()
            .map(ByGroup)
    }
}

/// The weight of each class in each part. It reads none of `X`.
#[derive(Serialize, Deserialize)]
pub struct WeighClasses {
    pub parts: Parts,
    /// `None` if the targets are numbers. Their two classes are then zero and the rest.
    pub classes: Option<usize>,
}

/// One part after another.
#[derive(Serialize, Deserialize)]
pub struct ClassWeights(pub Vec<f64>);

impl Additive for ClassWeights {
    fn add(&mut self, other: Self) {
        simd::add_scaled(&mut self.0, 1.0, &other.0);
    }
}

impl Pass for WeighClasses {
    type Sums = ClassWeights;
    const TAG: u8 = 41;

    fn sharding(&self, x: &Matrix) -> Sharding {
        Sharding::contiguous(x, 0.0, 1)
    }

    fn sum(&self, shard: &Shard) -> Result<ClassWeights> {
        const RUN: usize = 4096;
        let (block, classes) = (shard.block, self.classes.unwrap_or(2));
        let (mut weights, mut parts) = (vec![0.0; self.parts.count() * classes], vec![]);
        for run in runs(0..block.x.rows(), RUN) {
            self.parts.read(block, run.clone(), &mut parts);
            for (row, &part) in run.zip(&parts) {
                let class =
                    if self.classes.is_some() { block.y[row] as usize } else { usize::from(block.y[row] != 0.0) };
                weights[part as usize * classes + class.min(classes - 1)] += block.weight(row);
            }
        }
        Ok(ClassWeights(weights))
    }
}
