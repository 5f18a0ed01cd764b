//! A stream as named arrays. `docs/model-file.md` describes each, and a change here is a change of that format.

use std::sync::Arc;

use super::archive::{Archive, misfit};
use super::cells::Cells;
use super::columns::{Layout, pack, widest_matrix};
use super::head::Head;
use super::memory::{Memory, Output};
use super::quantile::Errors;
use super::review::Prior;
use super::tail::Belief;
use super::targets::{LabelOrder, ResidualScale};
use super::{HALF_LIVES, Stream, retention};
use crate::base::error::Result;
use crate::base::simd;

const CELLS: [&str; 8] =
    ["origin", "tame_weight", "tame_sum", "tame_squares", "wild_weight", "wild_sum", "wild_squares", "log_sum"];

type Field = fn(&mut Belief) -> &mut f64;
const BELIEFS: [(&str, Field); 6] = [
    ("tail_precision", |belief| &mut belief.precision),
    ("tail_pull", |belief| &mut belief.pull),
    ("tail_stamp", |belief| &mut belief.stamp),
    ("tail_coef", |belief| &mut belief.coef),
    ("tail_anchor", |belief| &mut belief.anchor),
    ("tail_prior", |belief| &mut belief.prior),
];

impl Stream {
    /// Writes the stream of a model of so many `columns`, or reads one into a new stream.
    pub fn archive(&mut self, archive: &mut Archive, columns: usize) -> Result<()> {
        archive.rising_columns("matrix_columns", &mut self.layout.matrix, columns)?;
        archive.columns("tail_columns", &mut self.tail.columns, columns)?;
        if let Archive::Reading(_) = archive {
            self.make_room(archive)?;
        }
        let (in_matrix, in_tail) = (self.layout.matrix.len(), self.tail.cells.iter().copied());
        let mut cells: Vec<[f64; 8]> =
            (0..in_matrix).map(|slot| self.cells_at(slot)).chain(in_tail).map(Cells::to_array).collect();
        for (field, name) in CELLS.into_iter().enumerate() {
            archive.array(name, cells.iter_mut().map(|column| &mut column[field]))?;
        }
        let mut cells: Vec<Cells> = cells.into_iter().map(Cells::from_array).collect();
        self.tail.cells = cells.split_off(in_matrix);
        self.cells = pack(cells);
        for (name, field) in BELIEFS {
            archive.array(name, self.tail.beliefs.iter_mut().map(field))?;
        }
        let has_drift =
            archive.len_of("level_drift") > 0 || self.memories.iter().any(|memory| memory.level_drift != 0.0);
        self.memories.iter_mut().try_for_each(|memory| memory.archive(archive, has_drift))?;
        let has_errors = archive.len_of("error_surplus") > 0
            || self.memories.iter().any(|memory| memory.outputs[0].errors != Errors::default());
        for memory in self.memories.iter_mut().filter(|_| has_errors) {
            let Errors { surplus, centre } = &mut memory.outputs[0].errors;
            archive.values([("error_surplus", surplus), ("error_centre", centre)])?;
        }

        self.leader = archive.number("leader", self.leader, self.memories.len())?;
        let code = self.prior.map_or(4, |prior| usize::from(prior.by_evidence) + 2 * usize::from(prior.by_auto_l2));
        let code = archive.number("prior", code, 5)?;
        self.prior = (code < 4).then_some(Prior { by_evidence: code & 1 != 0, by_auto_l2: code & 2 != 0 });
        Arc::make_mut(&mut self.chosen).archive(archive, columns)?;
        archive.flag("is_edited", &mut self.is_edited)?;
        let LabelOrder { counts, last, returns, by_chance } = &mut self.labels;
        let ResidualScale { size, reference, commonest, lead, left_out, first_targets } = &mut self.residuals;
        archive.array("label_counts", counts)?;
        archive.list("first_targets", first_targets)?;
        archive.values([("last_label", last), ("commonest_target", commonest), ("commonest_lead", lead)])?;
        archive.counts([
            ("tail_length", &mut self.tail_length),
            ("label_returns", returns),
            ("label_returns_by_chance", by_chance),
            ("residual_size", size),
            ("residual_reference", reference),
            ("rows_left_out", left_out),
        ])
    }

    /// Gives a new stream the shape of the one being read.
    fn make_room(&mut self, archive: &Archive) -> Result<()> {
        let (memories, outputs) = (archive.len_of("half_life"), self.memories[0].outputs.len());
        let (in_matrix, in_tail, parts) = (self.layout.matrix.len(), self.tail.len(), memories * outputs);
        self.layout = Layout::new(std::mem::take(&mut self.layout.matrix), &self.tail.columns);
        let is_narrow = in_matrix + in_tail <= widest_matrix(outputs);
        if in_matrix > widest_matrix(outputs) || self.layout.len() != in_matrix + in_tail || is_narrow != (in_tail == 0)
        {
            return Err(misfit("tail_columns"));
        }
        if !(1..=HALF_LIVES.len()).contains(&memories) {
            return Err(misfit("half_life"));
        }
        archive.expect("products", parts as f64 * ((in_matrix + 1) * (in_matrix + 2) / 2) as f64)?;
        archive.expect("tail_coef", parts as f64 * in_tail as f64)?;
        self.memories = vec![Memory::new(outputs, in_matrix); memories];
        self.cells = pack(vec![Cells::default(); in_matrix]);
        (self.tail.cells, self.tail.beliefs) =
            (vec![Cells::default(); in_tail], vec![Belief::default(); parts * in_tail]);
        Ok(())
    }
}

impl Memory {
    fn archive(&mut self, archive: &mut Archive, has_drift: bool) -> Result<()> {
        let mut half_life = if self.half_life.is_finite() { self.half_life } else { 0.0 };
        archive.counts([
            ("half_life", &mut half_life),
            ("faded_rows", &mut self.rows),
            ("faded_weight", &mut self.weight),
            ("prior_share", &mut self.prior_share),
            ("next_review", &mut self.next_review),
            ("recent_loss", &mut self.recent_loss),
        ])?;
        self.half_life = if half_life > 0.0 { half_life } else { f64::INFINITY };
        self.retention = retention(self.half_life);
        archive.values([("clock", &mut self.clock)])?;
        if has_drift {
            archive.values([("level_drift", &mut self.level_drift)])?;
        }
        archive.array("units", &mut self.units[..self.outputs[0].head.sums.columns()])?;
        self.outputs.iter_mut().try_for_each(|output| output.archive(archive))
    }
}

impl Output {
    fn archive(&mut self, archive: &mut Archive) -> Result<()> {
        let Head { sums, factor, coef, anchor, strength, is_settled } = &mut self.head;
        let columns = sums.columns();
        archive
            .values([("own_intercept", &mut self.own_intercept), ("held_errors", &mut self.boldness.with_errors)])?;
        archive.counts([
            ("mass", &mut sums.mass),
            ("strength", strength),
            ("boldness", &mut self.boldness.factor),
            ("held_squares", &mut self.boldness.squares),
            ("recent_squared_slope", &mut self.squared_slopes),
            ("recent_mass", &mut self.masses),
        ])?;
        archive.flag("is_settled", is_settled)?;
        archive.array("mean", &mut sums.mean[..=columns])?;
        archive.array("mean_rest", &mut sums.mean_rest[..=columns])?;
        (0..=columns).try_for_each(|j| archive.array("products", sums.column_mut(j)))?;
        archive.array("matrix_coef", &mut coef[..columns])?;
        archive.array("matrix_anchor", &mut anchor[..columns])?;
        let lower = factor.lower.chunks_exact_mut(simd::padded(columns.max(1))).enumerate();
        archive.array("lower", lower.flat_map(|(j, column)| &mut column[j + 1..columns]))?;
        archive.array("pivots", &mut factor.pivots)?;
        archive.array("factored_ridge", &mut factor.ridge)
    }
}
