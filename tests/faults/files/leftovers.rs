//! What killed saves leave behind.

use std::fs::{self, File};
use std::path::Path;
use std::thread;

use optask::io::Weights;
use optask::prelude::*;

fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().display().to_string()));
    names.sort();
    names
}

#[test]
fn a_save_under_a_new_name_removes_what_killed_saves_left() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path(".optask-killed.partial"), "some bytes").unwrap();
    fs::write(path(".optask-unwritten.partial"), "").unwrap();
    fs::write(path("notes.partial"), "").unwrap();
    let running = File::create(path(".optask-running.partial")).unwrap();
    running.lock().unwrap();
    Weights::default().write(path("step-2"))?;
    assert_eq!(names_in(folder.path()), [".optask-running.partial", "notes.partial", "step-2"]);
    Ok(())
}

#[test]
fn saves_into_one_folder_at_once_spare_each_other() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let save = |writer: usize| {
        let path = folder.path().join(writer.to_string());
        move || (0..100).try_for_each(|_| Weights::default().write(&path))
    };
    thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|writer| scope.spawn(save(writer)));
        writers.into_iter().try_for_each(|writer| writer.join().unwrap())
    })?;
    assert_eq!(names_in(folder.path()), ["0", "1", "2", "3"]);
    Ok(())
}
