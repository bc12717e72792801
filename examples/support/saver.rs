//! Keeps a checkpoint of a run: resumes from it, and saves as it goes, at the end and on Ctrl-C.
//!
//! Ranks vote on whatever depends on a clock, a signal or the disk, and only the first writes.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use optask::Error;
use optask::distributed::World;
use optask::io::Checkpoint;
use optask::prelude::*;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::command::note;

/// The keys of [`Flags`] in the metadata.
const SIZES: &str = "train.sizes";
const TRAINING: &str = "train.flags";

/// Training goes on between saves for at least this long, and for this many times the last save.
const LEAST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_PER_SAVE: u32 = 30;

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// The signal that asked the run to stop, if one did.
pub fn signal() -> Option<u8> {
    Some(SIGNAL.load(Ordering::Relaxed) as u8).filter(|&signal| signal != 0)
}

/// What a run was asked for.
pub struct Flags {
    /// Those that decide the model. Some do not show in any shape.
    pub sizes: String,
    /// Those that a resumed run may change, with a warning.
    pub training: String,
    pub steps: u64,
}

impl Flags {
    /// How a run that goes on from `checkpoint` will differ from an unbroken one. It is an error if it
    /// cannot go on.
    fn differences(&self, checkpoint: &Checkpoint) -> Result<Vec<String>, String> {
        let saved = |key| checkpoint.weights.metadata.get(key);
        if let Some(sizes) = saved(SIZES).filter(|sizes| **sizes != self.sizes) {
            return Err(format!("is of a model with {sizes}, not {}", self.sizes));
        }
        let before = saved(TRAINING).unwrap_or(&self.training);
        let pairs = before.split("--").zip(self.training.split("--"));
        let changed =
            pairs.map(|(old, new)| (old.trim(), new.trim())).filter(|(old, new)| old != new);
        let mut found = Vec::from_iter(
            changed.map(|(old, new)| format!("was trained with --{old}, not --{new}")),
        );
        if checkpoint.step() > self.steps {
            found.push(format!("is already past --steps {}", self.steps));
        }
        Ok(found)
    }
}

pub struct Saver {
    /// With none, it does nothing.
    path: Option<PathBuf>,
    flags: Flags,
    due: Instant,
    /// Once nothing is left to save, signals end the process at once again.
    finished: Arc<AtomicBool>,
}

impl Saver {
    /// Restores the run if `path` exists. If not, saves its start, so that a bad path fails at once.
    pub fn resume(
        path: Option<PathBuf>,
        flags: Flags,
        model: &impl Module,
        optimizer: &mut impl Optimizer,
    ) -> Result<Self> {
        let due = Instant::now() + LEAST_PAUSE;
        let mut saver = Self { path, flags, due, finished: Arc::default() };
        let Some(path) = &saver.path else { return Ok(saver) };
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, saver.finished.clone())
                .and_then(|_| flag::register_usize(signal, SIGNAL.clone(), signal as usize))
                .map_err(Error::message)?;
        }
        let file = path.display();
        if path.is_dir() {
            return Err(Error::message(format!(
                "--checkpoint needs a file, and `{file}` is a folder"
            )));
        }
        // An empty file is what `mktemp` leaves, and holds nothing to lose.
        if World::current()?.any(path.metadata().is_ok_and(|existing| existing.len() > 0))? {
            let checkpoint = Checkpoint::read(path)?;
            let differences = saver.flags.differences(&checkpoint);
            let differences =
                differences.map_err(|why| Error::message(format!("`{file}` {why}")))?;
            let restored = checkpoint.restore(model, optimizer);
            restored
                .map_err(|why| Error::message(format!("cannot resume from `{file}`: {why}")))?;
            differences
                .iter()
                .for_each(|difference| note(format!("warning: `{file}` {difference}")));
            note(format!("resuming from step {} of `{file}`", optimizer.state().steps()));
        } else {
            saver.save(model, optimizer)?;
        }
        Ok(saver)
    }

    /// Saves if it is time. After a signal, it saves and returns an error that ends the run.
    pub fn after_step(&mut self, model: &impl Module, optimizer: &impl Optimizer) -> Result<()> {
        let world = World::current()?;
        let is_due = signal().is_some() || world.is_first() && Instant::now() >= self.due;
        if self.path.is_none() || !world.any(is_due)? {
            return Ok(());
        }
        self.save(model, optimizer)?;
        Self::stop_if_asked(optimizer)
    }

    pub fn finish(mut self, model: &impl Module, optimizer: &impl Optimizer) -> Result<()> {
        self.save(model, optimizer)?;
        self.finished.store(true, Ordering::SeqCst);
        Self::stop_if_asked(optimizer)
    }

    fn stop_if_asked(optimizer: &impl Optimizer) -> Result<()> {
        if !World::current()?.any(signal().is_some())? {
            return Ok(());
        }
        // A signal to one rank is a signal to all.
        _ = SIGNAL.compare_exchange(0, SIGTERM as usize, Ordering::Relaxed, Ordering::Relaxed);
        let step = optimizer.state().steps();
        Err(Error::message(format!(
            "step {step} is saved, and the same command resumes from there"
        )))
    }

    fn save(&mut self, model: &impl Module, optimizer: &impl Optimizer) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut checkpoint = Checkpoint::of(model, optimizer)?;
        checkpoint.weights.metadata.insert(SIZES.to_owned(), self.flags.sizes.clone());
        checkpoint.weights.metadata.insert(TRAINING.to_owned(), self.flags.training.clone());
        // The first save computes the initial weights, which is no cost of saving.
        optask::eval(checkpoint.weights.tensors.values())?;
        let start = Instant::now();
        World::current()?.on_first(|| checkpoint.write(path))?;
        self.due = Instant::now() + LEAST_PAUSE.max(PAUSE_PER_SAVE * start.elapsed());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{fs, thread};

    use clap::Parser;

    use super::*;

    fn train(checkpoint: &Path, steps: u64, more: &str) -> Result<()> {
        let flags = format!("train --layers 0 --width 8 --context 4 --steps {steps} {more}");
        let mut options = crate::Options::parse_from(flags.split_whitespace());
        options.checkpoint = Some(checkpoint.to_owned());
        crate::train(&options)
    }

    /// It is one test, because signals belong to the whole process.
    #[test]
    fn a_run_saves_as_it_goes_and_on_ctrl_c_and_resumes_to_the_same_bytes() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let [broken, unbroken, notes] = ["a", "b", "c"].map(|name| folder.path().join(name));
        let saved_step = || Checkpoint::read(&broken).map_or(0, |checkpoint| checkpoint.step());
        let farewell = thread::scope(|scope| {
            let run = scope.spawn(|| train(&broken, u64::MAX, ""));
            while saved_step() == 0 && !run.is_finished() {
                thread::sleep(Duration::from_millis(20));
            }
            signal_hook::low_level::raise(SIGINT).unwrap();
            run.join().unwrap().unwrap_err().to_string()
        });
        assert_eq!(SIGNAL.swap(0, Ordering::Relaxed), SIGINT as usize);
        let step = saved_step();
        assert!(farewell.starts_with(&format!("step {step} is saved")), "{farewell}");

        train(&broken, step + 3, "")?;
        train(&unbroken, step + 3, "")?;
        assert_eq!(saved_step(), step + 3);
        assert!(fs::read(&broken).unwrap() == fs::read(&unbroken).unwrap());

        assert!(train(&broken, 1, "--heads 2").unwrap_err().to_string().contains("--heads 4"));
        let diverged = train(&broken, step + 9, "--lr 1e38").unwrap_err().to_string();
        assert!(diverged.ends_with("try a lower --lr"), "{diverged}");
        let saved = Checkpoint::read(&broken)?;
        assert!(saved.step() <= step + 4);

        let training = saved.weights.metadata[TRAINING].replace("--batch 16", "--batch 2");
        let flags = Flags { sizes: saved.weights.metadata[SIZES].clone(), training, steps: 1 };
        let expected = ["was trained with --batch 16, not --batch 2", "is already past --steps 1"];
        assert_eq!(flags.differences(&saved).unwrap(), expected);

        fs::write(&notes, "not a checkpoint").unwrap();
        assert!(train(&notes, 1, "").unwrap_err().to_string().contains("not valid safetensors"));
        assert_eq!(fs::read(&notes).unwrap(), b"not a checkpoint");
        Ok(())
    }
}
