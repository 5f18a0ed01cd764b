//! Where the rows are: in memory, in blocks that are read anew for each pass, or on other machines.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Additive, Pass, over_block};
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::data::{Block, Selection};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub trait Blocks {
    /// Shows every block to `visit`, the same rows each time.
    fn for_each(&self, visit: &mut (dyn FnMut(&Block) -> Result<()> + Send)) -> Result<()>;
}

pub trait Workers {
    /// Has each partition [`answer`] the request, and combines what they say with [`add_answers`].
    fn ask(&self, request: Vec<u8>) -> Result<Vec<u8>>;
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Memory(&'a Block<'a>),
    Blocks(&'a (dyn Blocks + Sync)),
    Workers(&'a (dyn Workers + Sync)),
    /// Some columns of one of the above.
    Selected(&'a Source<'a>, &'a Selection),
}

impl Source<'_> {
    pub fn run<P: Pass>(self, pass: &P, team: &Team) -> Result<P::Sums> {
        let mut total = None;
        let (whole, selected) = match self {
            Self::Selected(whole, selection) => (*whole, Some(&selection.columns)),
            _ => (self, None),
        };
        if let Self::Workers(workers) = whole {
            total = decode(&workers.ask(encode(&(P::TAG, VERSION, selected, pass)))?)?;
        } else {
            self.for_each_block(&mut |block| {
                over_block(pass, block, team)?.into_iter().for_each(|sums| sums.add_to(&mut total));
                Ok(())
            })?;
        }
        total.ok_or_else(|| Error::Invalid("there are no rows to fit".into()))
    }

    pub fn for_each_block(self, visit: &mut (dyn FnMut(&Block) -> Result<()> + Send)) -> Result<()> {
        match self {
            Self::Selected(whole, selection) => {
                whole.for_each_block(&mut |block| block.with_columns(Some(selection), &mut *visit))
            }
            Self::Memory(block) => visit(block),
            Self::Blocks(blocks) => {
                let mut earlier_rows = 0;
                blocks.for_each(&mut |block| {
                    visit(block).map_err(|error| error.after_rows(earlier_rows))?;
                    earlier_rows += block.x.rows();
                    Ok(())
                })
            }
            Self::Workers(_) => Err(Error::Invalid("rows on other machines need method=\"batch\"".into())),
        }
    }
}

/// Evaluates `$body` with `$P` naming the pass whose tag is `$tag`.
macro_rules! with_pass {
    ($tag:expr, $P:ident => $body:expr) => {
        with_pass!($tag, $P => $body,
            MeasureShape Evaluate EvaluateTargets Probe ResidualSizes RowNorms Spreads Trimmed CountMisled Coupling BestLevel
            WithMoments WithDrift Draw
            EvaluateApart WeighClasses TryModels
            Line SplitRows
            Information ClassRanges Leads Ties
        )
    };
    ($tag:expr, $P:ident => $body:expr, $($pass:ident)*) => {
        match $tag {
            $(super::$pass::TAG => {
                type $P = super::$pass;
                $body
            })*
            _ => Err(version_mismatch()),
        }
    };
}

/// A worker's side of a pass: the sums of one partition.
pub fn answer(request: &[u8], block: &Block, team: &Team) -> Result<Vec<u8>> {
    let ((tag, VERSION), pass) = postcard::take_from_bytes::<(u8, &str)>(request).map_err(|_| version_mismatch())?
    else {
        return Err(version_mismatch());
    };
    let (selected, pass) = postcard::take_from_bytes::<Option<Vec<usize>>>(pass).map_err(|_| version_mismatch())?;
    let selection = selected.map(|columns| Selection::new(columns, block.x.columns()));
    block.with_columns(
        selection.as_ref(),
        |block| with_pass!(tag, P => Ok(encode(&over_block(&decode::<P>(pass)?, block, team)?))),
    )
}

/// Adds answers to the request that starts with the byte `tag`.
pub fn add_answers(tag: u8, answers: &[&[u8]]) -> Result<Vec<u8>> {
    with_pass!(tag, P => {
        let mut total = None;
        for answer in answers {
            decode::<Option<<P as Pass>::Sums>>(answer)?.into_iter().for_each(|sums| sums.add_to(&mut total));
        }
        Ok(encode(&total))
    })
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("plain data always serialises")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| version_mismatch())
}

fn version_mismatch() -> Error {
    Error::Invalid("a worker's message is unreadable: install the same version of gdrs on every machine".into())
}
