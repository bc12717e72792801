//! A C compiler that is missing, fails or is killed, and settings that make no sense.

use super::{Site, files_in};

#[test]
fn a_missing_compiler_is_named_with_the_way_out() {
    let site = Site::new();
    site.fails("unset OPTASK_CC; export PATH=.", &["`cc` cannot be run", "`reference` device"]);
    site.fails("export OPTASK_CC=./nothing", &["`./nothing` cannot be run", "OPTASK_CC"]);
}

#[test]
fn a_failed_build_says_why_and_spoils_no_later_one() {
    let site = Site::new();
    let half_written = "for last; do :; done; echo half >\"$last\"";
    for (script, words) in [
        ("echo no space left >&2; exit 3", ["exit status: 3", "no space left"]),
        (&format!("{half_written}; kill -KILL $$"), ["failed to build a kernel", "SIGKILL"]),
        ("exit 0", ["`./compiler`", "wrote no library"]),
    ] {
        site.fails(site.compiler(script), &words);
        assert!(files_in(&site.path("cache")).is_empty());
    }
    assert_eq!(site.works(site.compiler("true")), "");
}

#[test]
fn a_bad_setting_is_named() {
    let site = Site::new();
    for setting in
        ["OPTASK_THREADS=0", "OPTASK_THREADS=many", "OPTASK_DEBUG=5", "OPTASK_VECTOR=mmx"]
    {
        let (name, value) = setting.split_once('=').unwrap();
        site.fails(&format!("export {setting}"), &[name, value]);
    }
    site.fails("export TMPDIR=missing", &["temporary directory"]);
}
