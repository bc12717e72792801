//! The package, under PyTorch. `in_pytorch.py` has the checks.

use std::process::Command;

use crate::library::export;

#[test]
#[ignore = "needs scripts/peers"]
fn the_package_works_in_pytorch() {
    let parent = tempfile::tempdir().unwrap();
    for (folder, line) in [
        ("fused", "RmsNorm --shape x=f32[64,32] gain=f32[32]"),
        ("fused", "RmsNorm --shape x=bf16[2,3,8] gain=bf16[8] --fix x.0 x.1 D"),
        ("fused", "LookUp --shape table=f32[5,4] lambda=i64[6] bias=f32[4] --fix V,D"),
        ("fused", "Thin --shape x=f32[64] mask=f32[1]"),
        ("2nd-ops", "Partial --shape xs.0=f64[4] xs.1=f64[4] --fix N"),
        ("2nd-ops", "Filter --shape x=f32[9] w=f32[3] --fix T,K --arg stride=2"),
        ("2nd-ops", "Filter --shape x=f32[9] w=f32[3] --fix T,K"),
        ("2nd-ops", "Filter --shape x=f32[9] w=f32[2] --fix T,K"),
        ("2nd-ops", "MaxPool --shape x=f32[1,1,9] --fix x.0,x.1,x.2 --arg size=3 --arg stride=2"),
    ] {
        export(line, &parent.path().join(folder)).unwrap();
    }
    let python =
        || Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../target/peers/bin/python"));
    let mut pip = python();
    pip.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-index",
        "--disable-pip-version-check",
        "--target",
        "installed",
        "./2nd-ops",
    ]);
    assert!(pip.current_dir(&parent).env("PATH", "").status().unwrap().success());

    let mut checks = python();
    checks.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/export/in_pytorch.py")).current_dir(&parent);
    assert!(
        checks
            .env("PYTHONPATH", ".:installed")
            .env("TORCHINDUCTOR_CACHE_DIR", parent.path())
            .status()
            .unwrap()
            .success()
    );
}
