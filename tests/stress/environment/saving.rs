//! Saving that is cut short. Weights, checkpoints and the outputs of `run` are written by the same code.

use std::time::Duration;

use super::{Site, files_in, messages};

const LARGE: &str = "Broadcast --arg shape=4000000,2";

#[test]
fn a_full_disk_is_an_error_and_leaves_the_earlier_file() {
    let site = Site::new();
    site.works("");
    let before = files_in(site.folder.path());
    let output = site.command("trap '' XFSZ; ulimit -f 2000", LARGE, "out").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(messages(&output).contains("cannot write `out`"), "{}", messages(&output));
    assert_eq!((site.result("out"), files_in(site.folder.path())), (vec![0.0, 3.0], before));
}

#[test]
fn a_process_that_is_killed_while_saving_leaves_a_whole_file() {
    let site = Site::new();
    site.works("");
    for delay in [0, 1, 3, 10, 30] {
        let before = files_in(site.folder.path());
        let mut child = site.command("", LARGE, "out").spawn().unwrap();
        while files_in(site.folder.path()) == before && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_millis(delay));
        child.kill().and_then(|()| child.wait()).unwrap();
        let y = site.result("out");
        assert!(y == [0.0, 3.0] || y.len() == 8_000_000 && y.ends_with(&[-2.0, 3.0]));
    }
}
