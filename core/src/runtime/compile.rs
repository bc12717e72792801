//! Takes kernels from statements to loaded code.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::settings;
use crate::base::{Result, lock_process, side_by_side};
use crate::lower::{Lowered, lower};
use crate::plan::{Guide, Kernel, Machine, Plans, Schedule, schedule};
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

type Loaded<Code> = FxHashMap<(Kernel, Guide), Weak<Built<Code>>>;

/// The kernels that one device has loaded. Each lives as long as some program uses it.
pub struct Kernels<Code> {
    machine: Machine,
    loaded: Mutex<Loaded<Code>>,
}

impl<Code: Send + Sync> Kernels<Code> {
    pub fn new(machine: Machine) -> Self {
        Self { machine, loaded: Mutex::default() }
    }

    pub fn machine(&self) -> Machine {
        self.machine
    }

    /// Plans and builds `kernels` side by side, each with its guide.
    pub fn compile(
        &self,
        kernels: &[Kernel],
        guides: Vec<Guide>,
        load: impl Fn(&Lowered, &str) -> Result<Code> + Sync,
    ) -> Result<Vec<Arc<Built<Code>>>> {
        lock_process(&self.loaded).retain(|_, built| built.strong_count() > 0);
        let compile = |key: (Kernel, Guide)| {
            if let Some(built) = lock_process(&self.loaded).get(&key).and_then(Weak::upgrade) {
                return Ok(built);
            }
            let schedule = schedule(&key.0, self.machine, &key.1)?;
            if settings::debug_level()? >= 2 {
                eprint!("{}", Plans(vec![(key.0.signature(), schedule.plan.clone())]));
            }
            let built = Arc::new(build(&schedule, self.machine, &load)?);
            lock_process(&self.loaded).insert(key, Arc::downgrade(&built));
            Ok(built)
        };
        // After a failure, the kernels that are left are not worth the wait.
        let failure = OnceLock::new();
        let attempt =
            |key| failure.get().is_none().then(|| compile(key))?.map_err(|it| failure.set(it)).ok();
        let built = side_by_side(kernels.iter().cloned().zip(guides), None, attempt);
        failure.into_inner().map_or_else(|| Ok(built.into_iter().flatten().collect()), Err)
    }
}
