//! Refuses a gradient for which the ranks' parts and wholes do not add up to one model.

use std::collections::hash_map::DefaultHasher;
use std::hash::{Hash, Hasher};

use super::{Tensor, for_each_piece, loop_depth};
use crate::base::{Error, Result};
use crate::capture::is_dry_run;
use crate::graph::{Mistake, Origin, Spread, Tape};
use crate::ranks::{Item, Job};

/// For each variable of `tape`, whether it is this rank's part. `is_known_part` has the earlier answers.
pub(super) fn checked_parts(
    job: &'static Job,
    tape: &Tape<'_>,
    loss: &Tensor,
    is_known_part: &dyn Fn(usize) -> bool,
    name: &dyn Fn(usize) -> String,
) -> Result<Vec<bool>> {
    let uses = tape.uses();
    let own_loss =
        loss.0.mark().filter(|it| matches!(it.spread, Spread::Part | Spread::Replicated));
    let mistake = own_loss.map(|mark| Mistake::NotJoined(mark.cause));
    let mistake = mistake.or_else(|| uses.iter().find_map(|uses| uses.mistake));
    let outcome = mistake.map_or(Ok(()), |mistake| Err(explained(mistake)));
    if tape.communicates() && loop_depth() == 0 && !is_dry_run() {
        // A variable that only a rank's own work reads may still be whole. Only its values can tell.
        let is_in_doubt = |&at: &usize| {
            let is_cut = tape.variables()[at].mark().is_some_and(|it| it.spread == Spread::Part);
            uses[at].own.is_some() && !is_cut && !is_known_part(at)
        };
        let doubted = outcome.map(|()| Vec::from_iter((0..uses.len()).filter(is_in_doubt)));
        let (constant, varied): (Vec<_>, Vec<_>) =
            same_on_all_ranks(job, tape, doubted)?.into_iter().partition(|it| it.is_constant);
        let constant = Vec::from_iter(constant.iter().map(|it| it.variable));
        let whole = varied.first().and_then(|it| Some((it.variable, uses[it.variable].own?)));
        if let Some((variable, at)) = whole.or_else(|| tape.first_of_whole_work(&constant)) {
            let message = format!(
                "{} is the same on all ranks, but would get the gradient of one rank's work only. Pass it, or \
                 what is made of it, through `Replicate` before it meets anything that differs between \
                 ranks. If it is meant as a part, make it with `Repartition`, or from another seed on each rank",
                name(variable)
            );
            return Err(Error::invalid_at(at.operator, message, at.site));
        }
    } else {
        outcome?;
    }
    Ok(uses.iter().map(|uses| uses.own.is_some()).collect())
}

fn explained(mistake: Mistake) -> Error {
    let (Origin { operator, site }, message) = match mistake {
        Mistake::NotReplicated(at) => (
            at,
            "it is a rank's own work, and reads a tensor that is also taken as whole. If that tensor is whole, \
             pass it through `Replicate` first. If it is a part, its other uses need `Reduction` or `Combine`",
        ),
        Mistake::NotJoined(at) => (
            at,
            "the loss must be whole, but this hands a tensor to each rank's own work, which then reaches the \
             loss with no `Reduction` or `Combine`. Add the ranks' terms with `Reduction`, or split a batch \
             with `DataParallel`",
        ),
    };
    Error::invalid_at(operator, message, site)
}

struct Digest {
    variable: usize,
    hash: u64,
    /// Whether it repeats one number along its axes, as the parts of a new bias do too.
    is_constant: bool,
}

/// Meets the other ranks, and finds which of `variables` all of them hold with the same bits.
fn same_on_all_ranks(
    job: &'static Job,
    tape: &Tape<'_>,
    variables: Result<Vec<usize>>,
) -> Result<Vec<Digest>> {
    let digest = |variable: usize| {
        let tensor = Tensor(tape.variables()[variable].clone());
        let (mut hasher, mut first) = (DefaultHasher::new(), None);
        let (size, mut is_constant) = (tensor.dtype().size(), tensor.rank() > 0);
        (variable, &tensor.0.ty).hash(&mut hasher);
        for_each_piece(&tensor, |piece| {
            hasher.write(piece);
            let mut elements = piece.chunks(size);
            is_constant &= elements.all(|it| it == first.get_or_insert_with(|| it.to_vec()));
            Ok(())
        })?;
        Ok(Digest { variable, hash: hasher.finish(), is_constant })
    };
    let own = variables.and_then(|it| it.into_iter().map(digest).collect::<Result<Vec<_>>>());
    let bytes = own.as_ref().map(|own| own.iter().flat_map(|it| it.hash.to_le_bytes()).collect());
    let item = Item { what: "a gradient of a split model", caller: None };
    let all = job.session()?.share(item, bytes.map_err(Clone::clone))?;
    let mut own = own?;
    own.retain(|it| all.iter().all(|bytes| bytes.as_chunks().0.contains(&it.hash.to_le_bytes())));
    Ok(own)
}
