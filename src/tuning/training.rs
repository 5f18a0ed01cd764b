//! A split's training rows as a source of their own: the same rows, of which the others have no weight.

use super::study::TrainingSet;
use crate::base::error::{Error, Result};
use crate::base::parallel::Team;
use crate::data::Block;
use crate::pass::{self, Blocks, Parts, Source, Split, Workers};

/// Stands where a plain request has the version, and is followed by a split and that request.
const FOR_A_SPLIT: &str = "split";

struct Training<'a, S> {
    all: S,
    parts: &'a Parts,
    split: &'a Split,
}

/// Shows `visit` a source for each of the `sets`. `source` has all its columns.
pub fn with_training_sets<T>(
    source: Source,
    parts: &Parts,
    sets: &[TrainingSet],
    visit: impl FnOnce(&[Source]) -> Result<T>,
) -> Result<T> {
    fn each<'a, S: Copy>(all: S, parts: &'a Parts, sets: &'a [TrainingSet]) -> Vec<Training<'a, S>> {
        sets.iter().map(|set| Training { all, parts, split: &set.split }).collect()
    }
    match source {
        Source::Memory(block) => {
            let weights = Vec::from_iter(sets.iter().map(|set| set.split.training_weights(parts, block)));
            let blocks = weights.iter().map(|weights| Block::new(block.x, block.y, Some(weights)));
            visit(&Vec::from_iter(blocks.collect::<Result<Vec<_>>>()?.iter().map(Source::Memory)))
        }
        Source::Blocks(all) => visit(&Vec::from_iter(each(all, parts, sets).iter().map(|own| Source::Blocks(own)))),
        Source::Workers(all) => visit(&Vec::from_iter(each(all, parts, sets).iter().map(|own| Source::Workers(own)))),
        Source::Selected(..) => unreachable!("each dataset selects its columns itself"),
    }
}

fn with_training_rows<T>(
    block: &Block,
    parts: &Parts,
    split: &Split,
    visit: impl FnOnce(&Block) -> Result<T>,
) -> Result<T> {
    visit(&Block::new(block.x, block.y, Some(&split.training_weights(parts, block)))?.at_row(block.first_row))
}

impl Blocks for Training<'_, &(dyn Blocks + Sync)> {
    fn for_each(&self, visit: &mut (dyn FnMut(&Block) -> Result<()> + Send)) -> Result<()> {
        self.all.for_each(&mut |block| with_training_rows(block, self.parts, self.split, &mut *visit))
    }
}

impl Workers for Training<'_, &(dyn Workers + Sync)> {
    fn ask(&self, request: Vec<u8>) -> Result<Vec<u8>> {
        // The pass's tag stays in front, where whoever adds the answers looks for it.
        let heading = postcard::to_stdvec(&(request[0], FOR_A_SPLIT, self.parts, self.split));
        self.all.ask([heading.expect("plain data always serialises"), request].concat())
    }
}

/// [`pass::answer`], for a request that may be about a split's training rows.
pub fn answer(request: &[u8], block: &Block, team: &Team) -> Result<Vec<u8>> {
    let Ok(((_, FOR_A_SPLIT), rest)) = postcard::take_from_bytes::<(u8, &str)>(request) else {
        return pass::answer(request, block, team);
    };
    let ((parts, split), request) = postcard::take_from_bytes::<(Parts, Split)>(rest)
        .map_err(|_| Error::Invalid("a worker cannot read a split: install one version of gdrs everywhere".into()))?;
    with_training_rows(block, &parts, &split, |block| pass::answer(request, block, team))
}
