//! Takes kernels from statements to loaded code.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::patterns::Patterns;
use super::planner::heading;
use super::platform::Platform;
use super::settings;
use super::supply::Supply;
use crate::base::{Error, Result, lock_process, remembered, side_by_side};
use crate::lower::{Lowered, lower};
use crate::plan::{Features, Guide, Kernel, Machine, Plans, ProductLibrary, Schedule, schedule};
use crate::{emit, passes};

/// A kernel that is ready to launch.
pub struct Built<Code> {
    /// Its module has been through the passes.
    pub lowered: Lowered,
    pub code: Code,
}

/// `load` turns source into code.
pub fn build<Code>(
    schedule: &Schedule,
    machine: Machine,
    load: impl Fn(&Lowered, &str) -> Result<Code>,
) -> Result<Built<Code>> {
    // Every kernel has the same name, so that its source is the same in every program.
    let (debug, mut lowered) = (settings::debug_level()?, lower("kernel", schedule, machine)?);
    if debug >= 3 {
        eprint!("{}", lowered.module);
    }
    passes::lower(&mut lowered.module)?;
    let source = emit::source(&lowered.module);
    if debug >= 4 {
        eprint!("{source}");
    }
    Ok(Built { code: load(&lowered, &source)?, lowered })
}

type Loaded<Code> = FxHashMap<(Kernel, Guide, Platform, Features), Weak<Built<Code>>>;

/// The kernels that one device has loaded. Each lives as long as some program uses it.
pub struct Kernels<Code> {
    platform: Platform,
    library: Option<&'static dyn ProductLibrary>,
    avoided: Mutex<Features>,
    supplies: OnceLock<Vec<Supply>>,
    loaded: Mutex<Loaded<Code>>,
    pub patterns: Patterns<Arc<Built<Code>>>,
}

impl<Code: Send + Sync> Kernels<Code> {
    pub fn new(platform: Platform, library: Option<&'static dyn ProductLibrary>) -> Self {
        Self {
            platform,
            library,
            avoided: Mutex::default(),
            supplies: OnceLock::new(),
            loaded: Mutex::default(),
            patterns: Patterns::default(),
        }
    }

    /// The device itself. With no compiler, its kernels may be planned for another.
    pub fn machine(&self) -> Machine {
        self.platform.machine(self.library).avoiding(self.avoided())
    }

    /// What new plans do without.
    pub fn avoided(&self) -> Features {
        *lock_process(&self.avoided)
    }

    pub fn avoid(&self, features: Features) {
        let mut avoided = lock_process(&self.avoided);
        *avoided = *avoided | features;
    }

    /// Where its code can come from, best first. There is at least one.
    pub fn supplies(&self) -> &[Supply] {
        remembered(&self.supplies, || Supply::all(self.platform, self.library)).as_slice()
    }

    /// Plans `kernels` for `machine`, which is that of `supply` or has fewer features, and builds them side by side, each with its guide.
    pub fn compile(
        &self,
        kernels: &[Kernel],
        guides: Vec<Guide>,
        (supply, machine): (&Supply, Machine),
        load: impl Fn(&Lowered, &str) -> Result<Code> + Sync,
    ) -> Result<Vec<Arc<Built<Code>>>> {
        lock_process(&self.loaded).retain(|_, built| built.strong_count() > 0);
        let compile = |(kernel, guide)| {
            let key = (kernel, guide, supply.platform, machine.avoided());
            if let Some(built) = lock_process(&self.loaded).get(&key).and_then(Weak::upgrade) {
                return Ok(built);
            }
            let schedule = schedule(&key.0, machine, &key.1)?;
            if settings::debug_level()? >= 2 {
                eprint!("{}", Plans(vec![(key.0.signature(), schedule.plan.clone())]));
            }
            // Its shapes are the likeliest reason for a folder to lack it.
            let named = |error| match supply.builds() {
                Ok(false) => Error::Compile(format!(
                    "for {}, {error}",
                    heading(&key.0, |it| key.0.formula.show_type(it))
                )),
                _ => error,
            };
            let built = Arc::new(build(&schedule, machine, &load).map_err(named)?);
            lock_process(&self.loaded).insert(key, Arc::downgrade(&built));
            Ok(built)
        };
        // After a failure, the kernels that are left are not worth the wait.
        let failure = OnceLock::new();
        let attempt = |(position, key)| {
            let built = failure.get().is_none().then(|| compile(key))?;
            Some((position, built.map_err(|it| failure.set(it)).ok()?))
        };
        // The largest start first, so that none is left to end alone.
        let mut keys = Vec::from_iter(kernels.iter().cloned().zip(guides).enumerate());
        keys.sort_by_key(|(_, (kernel, _))| Reverse(kernel.formula.statements.len()));
        let built = BTreeMap::from_iter(
            side_by_side(keys.into_iter(), None, attempt).into_iter().flatten(),
        );
        failure.into_inner().map_or_else(|| Ok(built.into_values().collect()), Err)
    }
}
