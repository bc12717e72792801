//! Finds the code that serves a graph by its [pattern](Pattern), and has it made if there is none.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::unit::Code;
use crate::base::{Recent, Result, lock_process};
use crate::fuse::Fused;
use crate::sizes::{Formulas, Misfit, Pattern, Sizes};

/// What has come of a pattern.
enum Outcome<K> {
    Code(Arc<Code<K>>),
    TooWide(Arc<Misfit>),
}

impl<K> Clone for Outcome<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Code(code) => Self::Code(code.clone()),
            Self::TooWide(misfit) => Self::TooWide(misfit.clone()),
        }
    }
}

/// They weigh as much as they have steps.
type Outcomes<K> = Recent<Pattern, Outcome<K>, 256, { 1 << 20 }>;

/// Those of one device, by the id of the planner that they were compiled under, or 0.
pub struct Patterns<K>(Mutex<FxHashMap<u64, Outcomes<K>>>);

impl<K> Default for Patterns<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K> Patterns<K> {
    /// Leaves `sizes` at the pattern of the code, and also says whether it had to `compile`. No lock is held
    /// meanwhile.
    pub fn find(
        &self,
        planner: u64,
        sizes: &mut Sizes<'_>,
        compile: impl Fn(&Formulas<'_>) -> Result<(Fused, Vec<K>)>,
    ) -> Result<(Arc<Code<K>>, bool)> {
        loop {
            let pattern = sizes.pattern();
            let known = lock_process(&self.0).get_mut(&planner).and_then(|all| all.get(&pattern));
            let is_new = known.is_none();
            let outcome = match known {
                Some(known) => known,
                None => {
                    let new = match sizes.formulas(&pattern) {
                        Ok(formulas) => Outcome::Code(Arc::new(Code::new(&formulas, &compile)?)),
                        Err(misfit) => Outcome::TooWide(Arc::new(misfit)),
                    };
                    let steps = pattern.steps();
                    lock_process(&self.0).entry(planner).or_default().insert(
                        pattern,
                        new.clone(),
                        steps,
                    );
                    new
                }
            };
            match outcome {
                Outcome::Code(code) => return Ok((code, is_new)),
                Outcome::TooWide(misfit) => sizes.narrow(&misfit),
            }
        }
    }

    /// Forgets what the planners that are `stale` have had compiled.
    pub fn forget(&self, is_stale: &dyn Fn(u64) -> bool) {
        let stale = Vec::from_iter(lock_process(&self.0).extract_if(|&id, _| is_stale(id)));
        drop(stale);
    }
}
