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

fn estimate(line: &str) -> Value {
    serde_json::from_str(&output_of(&format!("profile {line} --json"))).unwrap()
}

#[test]
fn an_estimate_has_the_bytes_and_the_roofline_of_the_named_gpu() {
    const BYTES: f64 = 4.0 * 8192.0 * 8192.0;
    for (gpu, bytes_a_microsecond) in [("sm_90a", 3.0e6), ("sm_80", 1.8e6)] {
        let profile = estimate(&format!("Relu --shape x=f32[8192,8192] --arch {gpu}"));
        assert!(profile["estimated"] == true && profile["arch"] == gpu, "{profile}");
        assert!((4.0..4.01).contains(&(peak(&profile) as f64 / BYTES)), "{profile}");
        for (half, tensors) in [("forward", 2.0), ("backward", 3.0)] {
            let figure = |name: &str| profile[half][0][name].as_f64().unwrap();
            let least = tensors * BYTES / bytes_a_microsecond;
            assert_eq!(figure("bytes"), tensors * BYTES);
            assert!(
                (figure("roofline_us") - least).abs() < 0.01
                    && profile[half][0]["limit"] == "memory"
            );
            assert!((least..1.2 * least).contains(&figure("estimated_us")), "{profile}");
        }
    }
    assert_failure(
        optask(&["profile", "Relu", "--shape", "x=f32[4]", "--arch", "sm_80", "--device", "cpu"]),
        "--arch names a GPU",
    );
}

#[test]
fn an_estimate_sees_a_plan_that_starves_the_gpu() {
    let micros = |choices: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("kernel (x, eps, gain) -> (y) {{\n{choices}\n}}")).unwrap();
        let line =
            "RmsNorm --shape x=bf16[8192,1024] gain=bf16[1024] --forward --arch sm_90a --plan";
        estimate(&format!("{line} {}", file.path().display()))["forward_ms"].as_f64().unwrap() * 1e3
    };
    let times = ["", "registers = false\ny.lanes = 1", "tiles = none"].map(micros);
    assert!(times[1] > 1.15 * times[0] && times[2] > 50.0 * times[0], "{times:?}");
}
