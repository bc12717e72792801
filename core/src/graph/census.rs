//! Finds the pending values that a thread holds, and the memory that only their history keeps alive.
//!
//! A value knows what it is made from, but not what is made from it. So each thread lists its applications.
//! One that ends leaves its list to the next thread that takes a census.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::value::address;
use super::{Application, Backlog, Value};
use crate::base::{Data, TensorId, lock_process};

#[derive(Default)]
struct Register {
    /// Oldest first, so producers come first.
    applications: Vec<Weak<Application>>,
    /// How many of them were there at the last census of the recent ones.
    counted: usize,
    /// How many applications all its censuses have looked at.
    looked_at: usize,
    /// When the outermost gradient call that the thread is in began.
    call: Option<u64>,
    /// The most gradient calls that the work behind a new application has passed through.
    most_calls: u16,
}

impl Register {
    fn forget_the_dead(&mut self) {
        let is_alive = |application: &Weak<Application>| application.strong_count() > 0;
        self.counted = self.applications[..self.counted].iter().filter(|it| is_alive(it)).count();
        self.applications.retain(is_alive);
    }

    /// Takes over the applications of the threads that have ended.
    fn inherit(&mut self) {
        let mut left = std::mem::take(&mut *lock_process(&LEFT_BEHIND));
        if !left.is_empty() {
            self.applications.append(&mut left);
            self.applications.sort_by_cached_key(|it| it.upgrade().and_then(|it| it.age()));
            self.counted = 0;
        }
    }
}

impl Drop for Register {
    fn drop(&mut self) {
        self.forget_the_dead();
        let mut left = lock_process(&LEFT_BEHIND);
        if left.len() + self.applications.len() > left.capacity() {
            left.retain(|application| application.strong_count() > 0);
            let room = left.len() + self.applications.len();
            left.reserve(room);
        }
        left.append(&mut self.applications);
    }
}

static LEFT_BEHIND: Mutex<Vec<Weak<Application>>> = Mutex::new(Vec::new());

thread_local! {
    static REGISTER: RefCell<Register> = RefCell::default();
}

fn with_register<T: Default>(look: impl FnOnce(&mut Register) -> T) -> T {
    REGISTER.try_with(|register| look(&mut register.borrow_mut())).unwrap_or_default()
}

pub(super) fn register(application: &Arc<Application>, backlog: &Backlog) {
    with_register(|register| {
        register.most_calls = backlog.calls.max(register.most_calls);
        if register.applications.len() == register.applications.capacity() {
            register.forget_the_dead();
            register.applications.reserve(register.applications.len());
        }
        register.applications.push(Arc::downgrade(application));
    });
}

/// Forgets the thread's latest applications if they are gone, and tells how many it still lists.
pub fn tidy_register() -> usize {
    with_register(|Register { applications, counted, .. }| {
        while applications.pop_if(|application| application.strong_count() == 0).is_some() {}
        *counted = applications.len().min(*counted);
        applications.len()
    })
}

/// How many applications the calling thread's censuses have looked at, which is what they cost.
pub fn applications_counted() -> usize {
    with_register(|register| register.looked_at)
}

/// The most gradient calls behind any application that the thread has made since it last asked.
pub fn take_most_calls() -> usize {
    with_register(|register| std::mem::take(&mut register.most_calls)).into()
}

/// When the outermost gradient call that the calling thread is in began.
pub fn current_call() -> Option<u64> {
    with_register(|register| register.call)
}

pub(super) fn set_current_call(call: Option<u64>) {
    with_register(|register| register.call = call);
}

impl Application {
    /// Orders applications by when they were made, if some result is still there.
    fn age(&self) -> Option<TensorId> {
        self.results().iter().find_map(Weak::upgrade).map(|result| result.id)
    }
}

/// The applications that the calling thread has made or inherited, and that still exist.
pub struct Census {
    applications: Vec<Arc<Application>>,
    /// By a value's address, how many of their operands it is.
    uses: FxHashMap<usize, usize>,
}

impl Census {
    pub fn take() -> Self {
        Self::of(with_register(|register| {
            register.inherit();
            register.forget_the_dead();
            register.applications.iter().filter_map(Weak::upgrade).collect()
        }))
    }

    /// Only those since the last such census, so that a long list of unread results adds no cost.
    pub fn of_recent() -> Self {
        Self::of(with_register(|Register { applications, counted, .. }| {
            let recent = &applications[std::mem::replace(counted, applications.len())..];
            recent.iter().filter_map(Weak::upgrade).collect()
        }))
    }

    fn of(applications: Vec<Arc<Application>>) -> Self {
        with_register(|it| it.looked_at = it.looked_at.wrapping_add(applications.len()));
        let mut uses = FxHashMap::default();
        let operands = applications.iter().flat_map(|application| &application.operands);
        operands.for_each(|operand| *uses.entry(address(operand)).or_default() += 1);
        Self { applications, uses }
    }

    /// The computed values whose buffers only these applications hold, of those that one read `before`.
    pub fn orphans(&self, before: TensorId) -> Vec<&Arc<Value>> {
        let is_early = |it: &&Arc<Application>| it.age().is_some_and(|age| age < before);
        let (early, mut seen) = (self.applications.iter().filter(is_early), FxHashSet::default());
        let mut sharers: FxHashMap<_, (usize, Vec<_>)> = FxHashMap::default();
        for operand in early.flat_map(|application| &application.operands) {
            if seen.insert(address(operand))
                && Arc::strong_count(operand) == self.uses[&address(operand)]
                && let Some(Data::Buffer(buffer)) = &operand.state().data
            {
                let holders = Arc::strong_count(buffer);
                sharers.entry(buffer.id()).or_insert((holders, Vec::new())).1.push(operand);
            }
        }
        let unshared = sharers.into_values().filter(|(holders, values)| *holders == values.len());
        unshared.flat_map(|(_, values)| values).collect()
    }

    /// The orphans that are versions of a parameter of which some application reads a later one.
    pub fn outdated(&self) -> Vec<&Arc<Value>> {
        let mut latest = FxHashMap::default();
        let operands = self.applications.iter().flat_map(|application| &application.operands);
        for version in operands.filter_map(|operand| operand.version.get()) {
            let known = latest.entry(version.parameter()).or_insert(version.id);
            *known = version.id.max(*known);
        }
        let mut orphans = self.orphans(TensorId::fresh());
        orphans.retain(|it| it.version.get().is_some_and(|it| it.id < latest[&it.parameter()]));
        orphans
    }

    /// The pending results that someone else holds, oldest first. A broadcast stands for what it spreads.
    pub fn held(&self) -> Vec<Arc<Value>> {
        self.held_among(self.applications.iter())
    }

    /// Those of them that descend from one of `values`.
    pub fn held_behind(&self, values: &[&Arc<Value>]) -> Vec<Arc<Value>> {
        let mut reached = FxHashSet::from_iter(values.iter().map(|value| address(value)));
        self.held_among(self.applications.iter().filter(|application| {
            let descends = application.operands.iter().any(|it| reached.contains(&address(it)));
            if descends {
                reached.extend(application.results().iter().map(|it| it.as_ptr().addr()));
            }
            descends
        }))
    }

    fn held_among<'a>(&self, among: impl Iterator<Item = &'a Arc<Application>>) -> Vec<Arc<Value>> {
        let uses = |result: &Weak<Value>| self.uses.get(&result.as_ptr().addr()).copied();
        let results = among.flat_map(|application| application.results());
        let held = results.filter(|result| result.strong_count() > uses(result).unwrap_or(0));
        let held = held.filter_map(Weak::upgrade).map(Value::unspread);
        held.filter(|value| value.is_worth_storing() && !value.is_watched()).collect()
    }
}
