//! The settings of long runs, and tests that do part of their work in another process.

use std::process::Command;
use std::str::FromStr;
use std::sync::Mutex;
use std::thread;

const CHILD: &str = "OPTASK_TEST_CHILD";

pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be `{text}`")))
}

/// A command that runs `test` of this binary again, in which [`errand`] gives `errand`.
pub fn child(test: &str, errand: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--include-ignored", "--nocapture", "--quiet"]).env(CHILD, errand);
    command
}

/// What this process was started for, if it is a [`child`].
pub fn errand() -> Option<String> {
    setting(CHILD)
}

/// What `work` gives on each of `OPTASK_TEST_JOBS` threads, which take `items` as they become free.
pub fn side_by_side<I, T: Send>(
    items: impl Iterator<Item = I> + Send,
    work: impl Fn(&mut dyn Iterator<Item = I>) -> T + Sync,
) -> Vec<T> {
    let (items, jobs) = (Mutex::new(items), setting("OPTASK_TEST_JOBS").unwrap_or(1));
    let share = || work(&mut std::iter::from_fn(|| items.lock().unwrap().next()));
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..jobs).map(|_: usize| scope.spawn(share)));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
