//! The program cache, which finds compiled code by the structure of a pending graph.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::ambient;
use crate::base::{Device, Error, Lazy, Recent, Result, Site, lock_process};
use crate::graph::{Graph, Origin, Snapshot};
use crate::runtime::{Executable, Met, Planner, Planning, backend, count_program};

/// The most operations in one program. A training step of a large model has some ten thousand.
const MOST_OPERATIONS: usize = 1 << 19;

/// One line of source that compiles this many programs gets a warning.
const SUSPICIOUS_COMPILES: usize = 32;

/// The programs of one device, each at one set of sizes. They weigh as much as they have steps. One that has been
/// forgotten is cheap to make again, while the device has its code.
type Programs = Recent<Graph, Arc<dyn Executable>, 256, { 1 << 17 }>;

#[derive(Default)]
struct Cache {
    /// By device, and by the id of the planner that they were compiled under, or 0.
    programs: FxHashMap<(Device, u64), Programs>,
    /// For each line that ends a graph, how many it has had compiled, and the latest of them.
    history: FxHashMap<(Site, Device), (usize, Graph)>,
}

static CACHE: Lazy<Mutex<Cache>> = Lazy::new(Mutex::default);

pub(super) fn planner() -> Option<Arc<Planner>> {
    ambient::with(|ambient| ambient.planner.clone())
}

/// Runs `body`, whose programs are compiled afresh, with plans as `planning` says. It also returns their kernels.
pub fn with_planning<T>(
    planning: Planning,
    body: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<Met>)> {
    let planner = Arc::new(Planner::new(planning));
    let result = ambient::scoped(|ambient| &mut ambient.planner, Some(planner.clone()), body);
    // Any program may have a kernel that is now tuned.
    let is_stale = |id| id == planner.id || matches!(planner.planning, Planning::Tuned);
    let stale =
        Vec::from_iter(lock_process(&CACHE).programs.extract_if(|&(_, id), _| is_stale(id)));
    for ((device, _), _) in stale {
        backend(device)?.forget(&is_stale);
    }
    Ok((result?, planner.met()))
}

pub(super) fn find(device: Device, snapshot: &Snapshot) -> Result<Arc<dyn Executable>> {
    let (graph, planner) = (&snapshot.graph, planner());
    let key = (device, planner.as_ref().map_or(0, |planner| planner.id));
    if let Some(program) =
        lock_process(&CACHE).programs.get_mut(&key).and_then(|all| all.get(graph))
    {
        return Ok(program);
    }
    let Origin { operator, site } = snapshot.origin(graph.steps.len() - 1);
    let operations = graph.operations();
    if operations > MOST_OPERATIONS {
        let message = format!(
            "{operations} operations are pending behind this, and the most is {MOST_OPERATIONS}; loop with `scan`"
        );
        return Err(Error::invalid_at(operator, message, site));
    }
    let (program, is_new) = backend(device)?.compile(graph, planner.as_deref())?;
    if is_new {
        count_program();
    }
    let mut cache = lock_process(&CACHE);
    cache.programs.entry(key).or_default().insert(graph.clone(), program.clone(), operations);
    if is_new
        && device != Device::Reference
        && planner.is_none()
        && let Some(change) = cache.record(site, device, graph)
    {
        eprintln!(
            "optask: warning: the computation that ends at {site} has been compiled {SUSPICIOUS_COMPILES} times. \
             This time, {change}. The shapes of parameters and integer arguments are part of a program, and so is \
             the power of two above each other size. Float arguments and `#[arg(dynamic)]` integers are not."
        );
    }
    Ok(program)
}

impl Cache {
    /// Counts a compilation, and says what changed when it is time to warn.
    fn record(&mut self, site: Site, device: Device, graph: &Graph) -> Option<String> {
        let (count, latest) = self.history.entry((site, device)).or_default();
        *count += 1;
        let keep = if *count + 1 == SUSPICIOUS_COMPILES { graph.clone() } else { Graph::default() };
        let before = std::mem::replace(latest, keep);
        (*count == SUSPICIOUS_COMPILES).then(|| difference(&before, graph))
    }
}

fn difference(before: &Graph, after: &Graph) -> String {
    for (old, new) in before.steps.iter().zip(&after.steps) {
        let name = new.operation.name;
        if old.operation.name != name {
            return format!("{name} stands where {} did", old.operation.name);
        }
        let types = old
            .operands
            .iter()
            .zip(&new.operands)
            .map(|(&old, &new)| (before.type_of(old), after.type_of(new)));
        if let Some((old, new)) = types.into_iter().find(|(old, new)| old != new) {
            return format!("{name} was given {new} in place of {old}");
        }
        if old.operation != new.operation {
            return format!("an integer or bool argument of {name} changed");
        }
    }
    match before.steps.len() == after.steps.len() {
        true => "the tensors that it shares, keeps or returns changed".to_owned(),
        false => {
            format!("it has {} operations in place of {}", after.steps.len(), before.steps.len())
        }
    }
}
