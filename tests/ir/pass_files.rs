//! Each `passes/NAME.ir` gives `passes/NAME.out`. Run with `UPDATE_EXPECT=1` to refresh those.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::passes::{self, PassManager, Report};

/// Each input, with its path.
pub fn inputs() -> Vec<(PathBuf, String)> {
    let dir = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("passes")).unwrap();
    let mut paths: Vec<PathBuf> = dir.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "ir"));
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn each_file_gives_its_expected_text() {
    for (path, text) in inputs() {
        let output = match passes::opt(&text, None, &PassManager::default(), &mut Report::default())
        {
            Ok(modules) => modules[0].to_string(),
            Err(error) => format!("error: {error}\n"),
        };
        expect_test::expect_file![path.with_extension("out")].assert_eq(&output);
    }
}

#[test]
fn each_pass_has_a_file() {
    let (registry, inputs) = (passes::registry(), inputs());
    let function_passes = registry.function_passes.iter().map(|pass| pass.name());
    for name in function_passes.chain(registry.module_passes.iter().map(|pass| pass.name())) {
        assert!(
            inputs.iter().any(|(path, _)| path
                .file_stem()
                .unwrap()
                .to_string_lossy()
                .starts_with(name)),
            "{name}"
        );
    }
}
