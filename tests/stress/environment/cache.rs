//! The kernel cache: damaged, unwritable, shared and unsafe.

use std::fs;
use std::process::Stdio;

use super::{Site, files_in, kernel_files, set_mode};

const COUNTS_BUILDS: &str = "echo >>builds";

fn builds(site: &Site) -> usize {
    fs::read(site.path("builds")).unwrap().len()
}

#[test]
fn a_kernel_is_built_once_and_again_whenever_it_is_damaged() {
    let site = Site::new();
    let setup = site.compiler(COUNTS_BUILDS);
    assert_eq!([site.works(setup), site.works(setup)], ["", ""]);
    assert_eq!(builds(&site), 1);

    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[25] ^= 1];
    let files = kernel_files(&site.path("cache"));
    for (round, (file, damage)) in
        files.iter().flat_map(|file| damages.map(|it| (file, it))).enumerate()
    {
        let mut bytes = fs::read(file).unwrap();
        damage(&mut bytes);
        fs::write(file, bytes).unwrap();
        assert_eq!((site.works(setup).as_str(), builds(&site)), ("", round + 2), "{file:?}");
    }
}

#[test]
#[ignore = "needs a GPU, or the simulator"]
fn a_damaged_cubin_is_built_again() {
    let site = Site { device: optask::Device::Cuda(0), ..Site::new() };
    site.works("");
    let cubin = kernel_files(&site.path("cache")).pop().unwrap();
    let whole = fs::read(&cubin).unwrap();
    fs::write(&cubin, &whole[..whole.len() / 2]).unwrap();
    assert_eq!(site.works(""), "");
    assert!(whole.starts_with(b"\x7fELF") && fs::read(&cubin).unwrap() == whole);
}

#[test]
fn a_whole_kernel_under_another_name_is_not_loaded() {
    let (site, other) = (Site::new(), Site::new());
    site.works("");
    assert!(other.run("", "Neg").status.success());
    for (from, to) in
        kernel_files(&other.path("cache")).iter().zip(kernel_files(&site.path("cache")))
    {
        fs::copy(from, to).unwrap();
    }
    assert_eq!(site.works(""), "");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_kernel_for_another_processor_is_not_loaded() {
    let site = Site::new();
    let setup = site.compiler(COUNTS_BUILDS);
    site.works(&format!("{setup}; unset OPTASK_VECTOR"));
    site.works(&format!("{setup}; export OPTASK_VECTOR=portable"));
    assert_eq!(builds(&site), if is_x86_feature_detected!("avx2") { 2 } else { 1 });
}

#[test]
fn a_cache_that_cannot_be_written_costs_one_warning() {
    let site = Site::new();
    site.works("");
    set_mode(&site.path("cache"), 0o500);
    assert_eq!(site.works(""), "");
    set_mode(&site.path("cache"), 0o700);

    // A folder in the place of each file stops every write, as a full disk would, even that of root.
    for file in kernel_files(&site.path("cache")) {
        fs::remove_file(&file).and_then(|()| fs::create_dir(&file)).unwrap();
    }
    for setup in ["", "export OPTASK_CACHE_DIR=in/cache"] {
        let warning = site.works(setup);
        assert!(
            warning.contains("kernels are not cached in") && warning.lines().count() == 1,
            "{warning}"
        );
    }
    assert_eq!(
        (kernel_files(&site.path("cache")).len(), files_in(&site.path("tmp")).len()),
        (2, 0)
    );
}

#[test]
fn nothing_is_loaded_from_a_directory_that_others_can_write_to() {
    let site = Site::new();
    let setup = site.compiler(COUNTS_BUILDS);
    site.works(setup);
    for (round, mode) in [0o777, 0o770, 0o1777].into_iter().enumerate() {
        set_mode(&site.path("cache"), mode);
        assert!(site.works(setup).contains("other users can write to it"));
        assert_eq!(builds(&site), round + 2);
    }
}

#[test]
fn nothing_is_loaded_from_where_others_could_swap_it() {
    let site = Site::new();
    let setup = site.compiler("stat -c %a tmp/optask* >>modes");
    set_mode(site.folder.path(), 0o777);
    assert!(site.works(&format!("umask 0; {setup}")).contains("other users can replace it"));
    assert_eq!(fs::read_to_string(site.path("modes")).unwrap(), "700\n");
}

#[test]
fn a_cache_past_its_size_loses_its_oldest_kernels() {
    let site = Site::new();
    assert!(site.run("", "Neg").status.success());
    let old = kernel_files(&site.path("cache")).pop().unwrap();
    // The file is sparse, so it takes no room.
    fs::File::options().write(true).open(&old).unwrap().set_len(2 << 30).unwrap();
    assert_eq!(site.works(""), "");
    assert!(!old.exists() && kernel_files(&site.path("cache")).len() == 2);
}

#[test]
fn a_kernel_of_another_compiler_is_not_loaded() {
    let site = Site::new();
    site.works(site.compiler(COUNTS_BUILDS));
    site.works(site.compiler(&format!("{COUNTS_BUILDS};; *--version*) echo later")));
    assert_eq!(builds(&site), 2);
}

#[test]
fn eight_processes_fill_one_cache_at_once() {
    let site = Site::new();
    let start = |process: usize| {
        let mut command = site.command("", ["Relu", "Neg"][process % 2], &format!("out{process}"));
        command.stderr(Stdio::piped()).spawn().unwrap()
    };
    for (process, child) in Vec::from_iter((0..8).map(start)).into_iter().enumerate() {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        assert_eq!(site.result(&format!("out{process}")), [[0.0, 3.0], [2.0, -3.0]][process % 2]);
    }
    assert_eq!(kernel_files(&site.path("cache")).len(), 4);
    assert_eq!(site.works(""), "");
}
