//! Plans the launches of a wave, which may run at once.

use std::collections::BTreeMap;

use super::scope::Scope;
use crate::runtime::bundles::bundles_of;
use crate::runtime::thunk::{Sharing, Task, Thunk, WaveThunk};

impl Scope<'_, '_> {
    /// Each thunk comes with the position of the work that it is for.
    pub(super) fn in_waves(&mut self, thunks: Vec<(usize, Thunk)>) -> Vec<Thunk> {
        let waves = &self.unit.fused.waves;
        let wave_of = |(position, thunk): &(usize, Thunk)| {
            let wave = waves.partition_point(|wave| wave.end <= *position);
            let is_launch = matches!(thunk, Thunk::Task(Task::Launch(_), _));
            (is_launch && waves.get(wave)?.contains(position)).then_some(wave)
        };
        let (mut all, mut thunks) = (Vec::new(), thunks.into_iter().peekable());
        while let Some(first) = thunks.next() {
            let Some(wave) = wave_of(&first) else {
                all.push(first.1);
                continue;
            };
            let rest = std::iter::from_fn(|| thunks.next_if(|it| wave_of(it) == Some(wave)));
            let launches = [first].into_iter().chain(rest).map(|(_, thunk)| thunk).collect();
            all.push(Thunk::Wave(self.wave(wave, launches)));
        }
        all
    }

    fn wave(&mut self, wave: usize, launches: Vec<Thunk>) -> WaveThunk {
        let (fused, first_kernel) = (self.unit.fused, self.unit.first_kernel);
        let work = &fused.work[fused.waves[wave].clone()];
        let (known, mut places) = (&mut self.builder.plan.bundles, BTreeMap::new());
        for mut members in bundles_of(work, &self.builder.lowered[first_kernel..]) {
            members.iter_mut().for_each(|(kernel, _)| *kernel += first_kernel);
            let bundle = known.iter().position(|it| *it == members).unwrap_or(known.len());
            places.extend(members.iter().enumerate().map(|(at, &member)| (member, (bundle, at))));
            known.extend((bundle == known.len()).then_some(members));
        }
        // A call's invocations follow each other, so the first of all calls go before the second of any.
        let (mut steps, mut moments) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (position, thunk) in launches.iter().enumerate() {
            let Thunk::Task(Task::Launch(launch), moment) = thunk else { continue };
            let (bundle, member) = places.get(&(launch.kernel, launch.invocation)).copied().unzip();
            steps
                .entry((launch.invocation, bundle))
                .or_default()
                .push((position, member.unwrap_or(0)));
            moments.push((launch, *moment));
        }
        for &location in moments.iter().flat_map(|(launch, _)| &launch.arguments) {
            self.builder.keep_alive(location, moments[0].1);
            self.builder.keep_alive(location, moments[moments.len() - 1].1);
        }
        let steps = steps.into_iter().map(|((_, bundle), launches)| Sharing { bundle, launches });
        WaveThunk { steps: steps.collect(), launches }
    }
}
