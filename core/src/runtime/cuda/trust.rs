//! Lets no kernel use a [feature](Feature) until that has passed its [probes](Probe) on this model of GPU.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use super::verdict::{PATIENCE, Record, Verdict};
use super::{Code, Cuda, blas, sending};
use crate::base::{Error, Result, lock, side_by_side};
use crate::plan::{Feature, Features};
use crate::runtime::compile::Built;
use crate::runtime::probes::Probe;
use crate::runtime::settings::unobserved;
use crate::runtime::supply::Supply;
use crate::runtime::trial::Trial;

/// With both signs, an element in the wrong place changes a sum by more than rounding does.
const INPUTS: [f64; 2] = [-1.0, 1.0];

/// Those that this process knows.
pub type Verdicts = BTreeMap<Feature, Verdict>;

impl Cuda {
    /// Fails unless all of `features` may be used. One that may not gives [`Error::Compile`], and plans avoid it from then on.
    pub fn require(&self, features: Features, supply: &Supply) -> Result<()> {
        for feature in features.iter() {
            if let Verdict::Failed(why) = self.verdict(feature, supply, false)? {
                return Err(Error::Compile(format!(
                    "`{}` failed its check: {why}",
                    feature.name()
                )));
            }
        }
        Ok(())
    }

    /// Whether launches may be sent by `feature`. No turn on the stream may be held meanwhile.
    pub fn may_send_by(&self, feature: Feature) -> Result<bool> {
        if self.kernels.avoided().contains(feature) {
            return Ok(false);
        }
        let verdict = self.verdict(feature, &self.kernels.supplies()[0], false)?;
        Ok(!matches!(verdict, Verdict::Failed(_)))
    }

    /// If it `doubts`, a pass in an earlier process does not count.
    pub fn verdict(&self, feature: Feature, supply: &Supply, doubts: bool) -> Result<Verdict> {
        let mut known = lock(&self.verdicts);
        if let Some(verdict) = known.get(&feature) {
            return Ok(verdict.clone());
        }
        // On a thread of its own, a check is in no capture, and adds to none of the caller's counts.
        let mut examiner = Examiner { cuda: self, supply, doubts, known: &mut known };
        thread::scope(|scope| {
            let check = thread::Builder::new().spawn_scoped(scope, || examiner.verdict(feature));
            check.map_err(Error::message)?.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

struct Examiner<'a> {
    cuda: &'a Cuda,
    supply: &'a Supply,
    doubts: bool,
    known: &'a mut Verdicts,
}

impl Examiner<'_> {
    /// An error, such as a lack of memory, says nothing about the feature.
    fn verdict(&mut self, feature: Feature) -> Result<Verdict> {
        if let Some(verdict) = self.known.get(&feature) {
            return Ok(verdict.clone());
        }
        let mut probes = self.probes(feature)?;
        probes.retain(|_| feature != Feature::Replay || self.cuda.replays);
        let verdict = match probes.is_empty() {
            true => Verdict::Unchecked("no probe has such a plan on this GPU".to_owned()),
            false => self.look_up(feature, &probes)?,
        };
        self.known.insert(feature, verdict.clone());
        let (name, model) = (feature.name(), &self.cuda.model);
        match &verdict {
            Verdict::Failed(why) => {
                self.cuda.kernels.avoid(feature.into());
                eprintln!(
                    "optask: WARNING: `{name}` FAILED its check on the {model}, so slower plans take its place. \
                     Please report this: {why}"
                );
                self.cuda.stream.turn().and_then(|turn| turn.wait()).map_err(|error| {
                    Error::Device(format!("the check of `{name}` has stopped the GPU: {error}"))
                })?;
            }
            Verdict::Unchecked(why) if !self.doubts => {
                eprintln!("optask: warning: `{name}` runs unchecked on the {model}: {why}");
            }
            Verdict::Passed | Verdict::Unchecked(_) => {}
        }
        Ok(verdict)
    }

    /// The other features in them have been checked, so that this one is not blamed for those.
    fn probes(&mut self, feature: Feature) -> Result<Vec<Probe>> {
        loop {
            let avoided = self.cuda.kernels.avoided();
            let probes = Probe::all(feature, self.supply.machine.avoiding(avoided))?;
            let used = probes.iter().flat_map(|probe| probe.featured.lowered.features.iter());
            for other in Features::from_iter(used.filter(|&it| it != feature)).iter() {
                self.verdict(other)?;
            }
            if self.cuda.kernels.avoided() == avoided {
                return Ok(probes);
            }
        }
    }

    fn look_up(&self, feature: Feature, probes: &[Probe]) -> Result<Verdict> {
        let library = blas::release()
            .ok()
            .filter(|_| matches!(feature, Feature::Library | Feature::LibraryBias));
        let compilers = self.supply.compilers().join(", ");
        let mut key = vec![feature.name(), env!("CARGO_PKG_VERSION"), &self.cuda.model, &compilers];
        key.extend(library.map(|release| release.description.as_str()));
        let launches = probes.iter().map(|it| format!("{:?}", it.featured.lowered.invocations));
        let launches = String::from_iter(launches);
        key.extend(probes.iter().map(|probe| probe.featured.code.as_str()).chain([&*launches]));
        let record = Record::open(&key);
        match record.read() {
            Some(Verdict::Passed) if self.doubts => self.check(feature, probes, &record),
            Some(verdict) => Ok(verdict),
            None => self.check(feature, probes, &record),
        }
    }

    fn check(&self, feature: Feature, probes: &[Probe], record: &Record) -> Result<Verdict> {
        let load = |Built { lowered, code }: &Built<String>| {
            let code = unobserved(|| self.cuda.load_unchecked(lowered, code, self.supply))?;
            Ok(Built { lowered: lowered.clone(), code })
        };
        let both = |probe: &Probe| (probe.plain().and_then(|it| load(&it)), load(&probe.featured));
        for (probe, built) in probes.iter().zip(side_by_side(probes.iter(), None, both)) {
            let (plain, featured): (Result<Built<Code>>, Result<_>) = built;
            let is_missing = |built: &Result<_>| matches!(built, Err(Error::Compile(_)));
            if !self.supply.builds()? && (is_missing(&plain) || is_missing(&featured)) {
                return Ok(Verdict::Unchecked("its probes were not prepared".to_owned()));
            }
            let trial = |scale: u8| {
                let trial = Trial::new(
                    self.cuda,
                    &probe.kernel,
                    &[],
                    INPUTS.map(|it| it * f64::from(scale)),
                )?;
                Ok(trial.expect("a probe is safe on any data"))
            };
            let count = if feature.only_sends() { sending::TRIALS } else { 1 };
            let (mut trials, plain) = ((1..=count).map(trial).collect::<Result<Vec<_>>>()?, plain?);
            // This also waits for earlier work, whose faults are not the feature's.
            let expected =
                trials.iter_mut().map(|it| it.results(&plain)).collect::<Result<Vec<_>>>()?;
            let mut run = |built: Built<Code>| match feature.only_sends() {
                true => unobserved(|| sending::results(self.cuda, feature, &built, &mut trials)),
                false => Ok(vec![trials[0].results(&built)?]),
            };
            let actual = featured.and_then(|built| watched(feature, record, || run(built)));
            match actual {
                Ok(actual) if expected.iter().zip(&actual).all(|(a, b)| trials[0].agree(a, b)) => {
                    record.abandon()
                }
                Ok(_) => return Ok(record.fail("its results differ from the plain plan's")),
                Err(error @ Error::OutOfMemory { .. }) => {
                    record.abandon();
                    return Err(error);
                }
                Err(error) => return Ok(record.fail(&error.to_string())),
            }
        }
        Ok(record.pass())
    }
}

/// Runs launches that may never end.
fn watched<T>(feature: Feature, record: &Record, launch: impl FnOnce() -> T) -> T {
    let (running, end) = mpsc::channel::<()>();
    let watch = move || {
        if end.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)
            && let Verdict::Failed(why) = record.fail("it did not end")
        {
            let name = feature.name();
            eprintln!("optask: WARNING: `{name}` FAILED its check; start the process again: {why}");
        }
    };
    record.begin();
    thread::scope(|scope| {
        let _running = running;
        // With no watcher, the record still tells later processes.
        _ = thread::Builder::new().spawn_scoped(scope, watch);
        launch()
    })
}
