//! `optask profile`

use optask::Tensor;
use optask::io::Weights;
use serde_json::Value;

use super::{assert_failure, optask, output_of};

fn peak(profile: &Value) -> u64 {
    profile["peak_bytes"].as_u64().unwrap()
}

/// Profiles a look-up of `ids`, which a file holds beside the gradient that `run` would take.
fn look_up(ids: &[i64], options: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in.safetensors");
    let mut file = Weights::default();
    file.tensors.insert("ids".to_owned(), Tensor::from_slice(ids, &[ids.len()]).unwrap());
    file.tensors.insert("grad.y".to_owned(), Tensor::zeros(&[ids.len(), 100]).unwrap());
    file.write(&path).unwrap();
    let line =
        ["profile", "Embedding", "--runs", "1", "--json", "--inputs", path.to_str().unwrap()];
    optask(&Vec::from_iter(line.into_iter().chain(options.split_whitespace())))
}

#[test]
fn it_prints_one_object_whose_peak_covers_both_directions() {
    let line = output_of("profile Exp --shape x=f32[1000] --runs 1 --json");
    let profile: Value = serde_json::from_str(&line).unwrap();
    assert!(["forward_ms", "backward_ms"].iter().all(|key| profile[key].as_f64().unwrap() > 0.0));
    assert!((12_000..20_000).contains(&peak(&profile)), "{line}");
}

#[test]
fn forward_leaves_out_the_time_and_memory_of_the_backward() {
    let line = output_of("profile Exp --shape x=f32[1000] --runs 1 --json --forward");
    let profile: Value = serde_json::from_str(&line).unwrap();
    assert!(profile["forward_ms"].as_f64().unwrap() > 0.0 && profile["backward_ms"] == 0.0);
    assert!((8_000..12_000).contains(&peak(&profile)), "{line}");
}

#[test]
fn a_files_tensors_stand_beside_random_ones() {
    let (code, line, stderr) = look_up(&[3; 50], "--shape table=f32[4,100] --forward");
    assert_eq!((code, stderr.as_str()), (0, ""));
    let (ids, table, y) = (50 * 8, 4 * 100 * 4, 50 * 100 * 4);
    let peak = peak(&serde_json::from_str(&line).unwrap());
    assert!((ids + table + y..ids + table + y + 2_000).contains(&peak), "{line}");
}

#[test]
fn a_file_that_does_not_fit_is_an_error_that_says_why() {
    assert_failure(look_up(&[77; 50], "--shape table=f32[4,100] --forward"), "77");
    assert_failure(look_up(&[0], "--shape table=f32[4,100] ids=i64[1]"), "so it takes no --shape");
    assert_failure(look_up(&[0], ""), "`table`");
    assert_failure(
        optask(&["profile", "Exp", "--inputs", "missing.safetensors"]),
        "missing.safetensors",
    );
}
