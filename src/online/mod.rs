//! The learner behind `partial_fit` with `learning_rate="auto"`. It keeps sums and no rows.
//!
//! Each row is remembered as a [`parabola`] in its margin, and the model is the minimum of those parabolas, the penalty
//! and a prior whose strength the rows choose by their [`evidence`]. The busiest [`columns`] share a matrix, the [`head`],
//! in which that minimum is exact. Any others form the [`tail`], with two sums each. A [`memory`] holds all this for one
//! half-life.
//!
//! [`row`] learns one row. [`bulk`] and [`newton`] learn many by matrix products, and [`review`] sees to the prior.

mod archive;
mod bulk;
mod cells;
mod chosen;
mod columns;
mod evidence;
mod factor;
mod head;
mod log_link;
mod memory;
mod newton;
mod opening;
mod parabola;
mod quantile;
mod residual_sums;
mod restrictions;
mod review;
mod row;
mod rows;
mod state;
mod summary;
mod sums;
mod tail;
mod tally;
mod targets;
mod wild_rows;

pub use archive::{Archive, misfit};
pub use columns::widest_matrix;
pub use rows::{check_block, for_each_tile, is_ordinary};
pub use summary::{OutputSummary, Summary, archive_nonzeros};
pub use tally::{Tally, age, remembered_rows, retention};

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::base::simd::{self, Buffer};
use crate::base::theta::Theta;
use crate::data::{Block, Pick};
use crate::problem::loss::Loss;
use crate::problem::scale::{Nonzeros, effective_weight};
use crate::settings::Settings;
use cells::{Cells, Line, Scaling};
use chosen::Chosen;
use columns::Layout;
use memory::Memory;
use restrictions::Restrictions;
use review::Prior;
use tail::Tail;
use targets::{LabelOrder, ResidualScale};

/// What `half_life="auto"` runs side by side. Between two of them, the nearer loses only a few percent.
const HALF_LIVES: [f64; 5] = [f64::INFINITY, 4096.0, 512.0, 64.0, 8.0];

#[derive(Clone)]
pub struct Stream {
    layout: Layout,
    /// Of the matrix's columns.
    cells: Vec<Cells<Line>>,
    tail: Tail,
    memories: Vec<Memory>,
    /// The memory whose coefficients are the model's.
    leader: usize,
    /// What the priors were last chosen for. `None` until the stream has been given settings.
    prior: Option<Prior>,
    /// Whether the model's coefficients have been assigned since the last row.
    is_edited: bool,
    /// The recent mean squared length of a row's part in the tail, on the unit-free scale.
    tail_length: f64,
    labels: LabelOrder,
    residuals: ResidualScale,
    pub chosen: Arc<Chosen>,
    spare: Spare,
}

/// Working space, kept between calls only to save making it for every row. A copy starts without.
#[derive(Default)]
struct Spare {
    scratch: Option<Box<Scratch>>,
    restrictions: Option<Box<Restrictions>>,
}

impl Clone for Spare {
    fn clone(&self) -> Self {
        Self::default()
    }
}

struct Scratch {
    /// The loaded row: its values in the matrix's columns, and its columns of the tail.
    row: Buffer,
    active: tail::Active,
    is_tail_active: bool,
    entries: Vec<(u32, f64)>,
    in_tail: Vec<(u32, f64)>,
    /// The squared scales of the matrix's columns: as they are now, and as a memory's prior takes them.
    live_units: Buffer,
    units: Buffer,
    /// For each output.
    heads: Vec<head::Scratch>,
    shares: Vec<tail::Share>,
    predicted: Vec<f64>,
    margins: Vec<f64>,
    variances: Vec<f64>,
    parabolas: parabola::Parabolas,
    losses: [f64; HALF_LIVES.len()],
    /// Of the last parabola learned, at its new margin.
    slope: f64,
}

impl Scratch {
    fn new(stream: &Stream) -> Self {
        let (width, outputs) = (stream.memories[0].units.len(), stream.memories[0].outputs.len());
        Self {
            row: simd::zeros(width),
            active: Default::default(),
            is_tail_active: false,
            entries: vec![],
            in_tail: vec![],
            live_units: simd::zeros(width),
            units: simd::zeros(width),
            heads: vec![head::Scratch::new(width); outputs],
            shares: vec![Default::default(); outputs],
            predicted: vec![0.0; outputs],
            margins: vec![0.0; outputs],
            variances: vec![0.0; outputs],
            parabolas: Default::default(),
            losses: Default::default(),
            slope: 0.0,
        }
    }
}

/// The model that a call changes, and the settings that it does so under.
pub struct Call<'a> {
    pub theta: &'a mut Theta,
    pub tally: &'a mut Tally,
    pub settings: &'a Settings,
    pub team: &'a Team<'a>,
    /// If the rows are weighted to balance the classes: each class's total weight before them, and with them.
    pub class_totals: Option<[&'a [f64]; 2]>,
}

/// A stream during a call.
struct Update<'a> {
    stream: &'a mut Stream,
    scratch: &'a mut Scratch,
    theta: &'a mut Theta,
    tally: &'a mut Tally,
    settings: &'a Settings,
    team: &'a Team<'a>,
    /// With its scale.
    loss: Loss,
    restrictions: &'a Restrictions,
}

impl Stream {
    pub fn new(loss: Loss) -> Self {
        let classes = if loss.is_of_classes() { loss.outputs().max(2) } else { 0 };
        Self {
            layout: Layout::default(),
            cells: vec![],
            tail: Tail::default(),
            memories: vec![Memory::new(loss.outputs(), 0)],
            leader: 0,
            prior: None,
            is_edited: false,
            tail_length: 0.0,
            labels: LabelOrder { counts: vec![0.0; classes], ..LabelOrder::default() },
            residuals: ResidualScale::default(),
            chosen: Arc::default(),
            spare: Spare::default(),
        }
    }

    pub fn columns_in_use(&self) -> usize {
        self.layout.len()
    }

    /// Of the memory that is the model. Infinite if it forgets nothing.
    pub fn half_life(&self) -> f64 {
        self.memories[self.leader].half_life
    }

    /// Of the rows, as the model remembers them.
    pub fn faded_weight(&self) -> f64 {
        self.memories[self.leader].weight
    }

    /// The `stated` loss, with the scale of the residuals if it has none of its own.
    pub fn loss(&self, stated: Loss) -> Loss {
        if stated.lacks_scale() && self.residuals.size > 0.0 { stated.with_scale(self.residuals.size) } else { stated }
    }

    /// The statistics of each column in use, among rows of weight `total`.
    pub fn nonzeros(&self, total: f64) -> impl Iterator<Item = (u32, Nonzeros)> {
        let in_matrix = self.layout.matrix.iter().enumerate().map(|(slot, &column)| (column, self.cells_at(slot)));
        let in_tail = self.tail.columns.iter().copied().zip(self.tail.cells.iter().copied());
        in_matrix.chain(in_tail).map(move |(column, cells)| (column, cells.nonzeros(total)))
    }

    /// The next call takes up the model's coefficients as they then are.
    pub fn note_edit(&mut self) {
        self.is_edited = true;
    }

    /// What learning `block` one row at a time would cost, and what copying the stream would.
    pub fn work_to_learn_and_copy(&self, block: &Block, settings: &Settings) -> (f64, f64) {
        let outputs = self.memories[0].outputs.len();
        // New columns may come, and a first call is all new columns.
        let coming = if self.layout.matrix.is_empty() { block.x.entries() } else { block.x.rows() };
        let widest = block.x.columns().min(widest_matrix(outputs));
        let in_matrix =
            if self.tail.is_empty() { widest.min(self.layout.matrix.len() + coming) } else { self.layout.matrix.len() };
        let parts = (outputs * if settings.auto_half_life { HALF_LIVES.len() } else { 1 }) as f64;
        let of_matrix = block.x.rows() as f64 * (in_matrix as f64 + 16.0).powi(2);
        let of_tail = if block.x.columns() > widest { 30.0 * block.x.work() } else { 0.0 };
        (parts * (of_matrix + of_tail), 30.0 * (parts + 2.0) * self.tail.len() as f64)
    }

    /// The block has passed [`check_block`], and has rows with weight.
    pub fn learn(&mut self, block: &Block, call: Call) -> Result<()> {
        let (settings, widest) = (call.settings, widest_matrix(call.theta.outputs()));
        let columns =
            if self.layout.matrix.is_empty() { block.x.columns().min(widest) } else { self.layout.matrix.len() };
        // From these many rows, a new factor costs less than changing the old one for each.
        let rows = block.counted_rows.min(settings.half_life.map_or(usize::MAX, |rows| rows as usize));
        let is_many = match settings.loss {
            loss if loss.has_constant_curvature() => block.counted_rows >= 8 + columns / 8,
            // Its scale has to follow the residuals row by row.
            loss if loss.is_of_residual() => false,
            _ => rows >= 32 + columns / 4,
        };
        let is_bulk = is_many && !settings.auto_half_life;
        let new = match self.tail.is_empty() && (is_bulk || !settings.prior) {
            true => self.layout.new_columns(block, widest - self.columns_in_use())?,
            false => None,
        };
        if new.is_none() && !settings.prior {
            return Err(too_wide_for_no_prior(widest));
        }
        let grows_wide = is_bulk && new.is_none();
        self.update(call, |update| match new.filter(|_| is_bulk) {
            Some(new) => {
                update.admit(new);
                if settings.loss.has_constant_curvature() {
                    return update.learn_squares(block);
                }
                let order = update.mixed_order(block, false).unwrap_or_else(|| counted_rows(block).collect());
                update.learn_by_newton(block, &order)
            }
            None => match update.mixed_order(block, grows_wide) {
                Some(order) => update.learn_one_by_one(block, Pick::Listed(&order)),
                None => update.learn_one_by_one(block, Pick::Run(0..block.x.rows())),
            },
        })
    }

    /// The row [`is_ordinary`], and its columns are distinct.
    pub fn learn_row(&mut self, row: &[(u32, f64)], target: f64, weight: f64, call: Call) -> Result<()> {
        let widest = widest_matrix(call.theta.outputs());
        let new = row.iter().filter(|(column, value)| *value != 0.0 && self.layout.find(*column).is_none());
        if !call.settings.prior && self.columns_in_use() + new.count() > widest {
            return Err(too_wide_for_no_prior(widest));
        }
        self.update(call, |update| {
            update.load_entries(row);
            update.learn_loaded(target, weight)
        })
    }

    fn update(&mut self, call: Call, learn: impl FnOnce(&mut Update) -> Result<()>) -> Result<()> {
        let Call { theta, tally, settings, team, class_totals } = call;
        for which in (0..2).filter(|&which| !settings.chooses[which]) {
            if self.chosen.strengths[which] > 0.0 {
                Arc::make_mut(&mut self.chosen).strengths[which] = 0.0;
            }
        }
        let known = self.spare.restrictions.take().filter(|known| known.are_of(settings) && !self.is_edited);
        let mut restrictions = known.unwrap_or_else(|| Box::new(Restrictions::new(settings, &self.chosen)));
        let has_new_bounds = restrictions.confine_new_columns(theta);
        if self.is_edited {
            self.take_edits(theta, tally)?;
        }
        if has_new_bounds {
            self.confine(&restrictions, tally.weight, settings.fit_intercept);
        }
        let mut scratch = self.spare.scratch.take().unwrap_or_else(|| Box::new(Scratch::new(self)));
        let (loss, stream) = (self.loss(settings.loss), &mut *self);
        let mut update =
            Update { stream, scratch: &mut scratch, theta, tally, settings, team, loss, restrictions: &restrictions };
        update.adopt_settings();
        class_totals.into_iter().for_each(|totals| update.follow_class_weights(totals));
        learn(&mut update)?;
        update.put_back();
        self.publish_matrix(theta);
        self.spare = Spare { scratch: Some(scratch), restrictions: Some(restrictions) };
        Ok(())
    }

    /// Writes the leader's intercepts, and its coefficients for the matrix's columns.
    fn publish_matrix(&self, theta: &mut Theta) {
        for (k, output) in self.memories[self.leader].outputs.iter().enumerate() {
            let coef = theta.coef_mut(k);
            self.layout
                .matrix
                .iter()
                .zip(output.head.coef.iter())
                .for_each(|(&column, &own)| coef[column as usize] = own);
            *theta.intercept_mut(k) = output.intercept();
        }
    }

    fn publish_tail(&self, theta: &mut Theta) {
        let outputs = theta.outputs();
        for (&column, beliefs) in self.tail.columns.iter().zip(self.tail.beliefs.chunks_exact(self.parts())) {
            (0..outputs).for_each(|k| theta.coef_mut(k)[column as usize] = beliefs[self.leader * outputs + k].coef);
        }
    }

    /// Assigned coefficients inherit the weight of the rows learned: it is as if those rows' targets had been different
    /// by just that much. The prior moves with them.
    fn take_edits(&mut self, theta: &Theta, tally: &Tally) -> Result<()> {
        let is_too_large = |(column, own): (u32, Nonzeros)| {
            let size = own.mean.abs() + own.variance.sqrt();
            (0..theta.outputs()).any(|k| (theta.coef(k)[column as usize] * size).abs() > rows::LARGEST_MARGIN)
        };
        if self.nonzeros(tally.weight).any(is_too_large) {
            return Err(Error::Invalid("coef_ is too large to learn online (a prediction over 1e130)".into()));
        }
        let parts = self.parts();
        for (part, output) in self.memories.iter_mut().flat_map(|memory| &mut memory.outputs).enumerate() {
            let (k, head) = (part % theta.outputs(), &mut output.head);
            let mut change = simd::zeros(head.coef.len());
            for (slot, &column) in self.layout.matrix.iter().enumerate() {
                let new = theta.coef(k)[column as usize];
                change[slot] = new - std::mem::replace(&mut head.coef[slot], new);
                head.anchor[slot] += change[slot];
            }
            head.sums.shift_targets(&change);
            head.is_settled = false;
            for (&column, belief) in
                self.tail.columns.iter().zip(self.tail.beliefs.iter_mut().skip(part).step_by(parts))
            {
                let change = theta.coef(k)[column as usize] - belief.coef;
                (belief.coef, belief.anchor) = (theta.coef(k)[column as usize], belief.anchor + change);
                belief.pull += belief.precision * change;
            }
            output.own_intercept += theta.intercept(k) - output.intercept();
        }
        self.is_edited = false;
        Ok(())
    }
}

fn too_wide_for_no_prior(widest: usize) -> Error {
    Error::Invalid(format!(
        "partial_fit with prior=None is exact, which it can be for up to {widest} columns in use, and there are more: \
         use prior=\"auto\", or fit"
    ))
}

fn counted_rows(block: &Block) -> impl Iterator<Item = usize> + Clone {
    (0..block.y.len()).filter(|&row| block.weight(row) > 0.0)
}

impl Update<'_> {
    fn scaling(&self) -> Scaling {
        Scaling { total: self.tally.weight, fit_intercept: self.settings.fit_intercept }
    }

    /// The weight that counts as one observation.
    fn unit_weight(&self) -> f64 {
        self.tally.weight / effective_weight(self.tally.weight, self.tally.squared_weight)
    }
}
