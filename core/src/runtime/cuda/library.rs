//! Finds NVIDIA's libraries, and their functions.
//!
//! A wheel has only `libnvrtc.so.12`, and a toolkit has `libnvrtc.so` too. Asking the system's loader for
//! one name after another would let the name decide, so the folders of the library path go first, in order.
#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

pub struct Library {
    /// It is never unloaded.
    loaded: &'static libloading::Library,
    pub path: PathBuf,
}

impl Library {
    /// The first that has each of `names`, such as `cublas`, in one place and of one version. They are
    /// loaded in this order. Outside the library path, the `majors` are tried before any other version.
    pub fn find<const N: usize>(names: [&str; N], majors: &[u32]) -> Option<[Self; N]> {
        let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&path).flat_map(|folder| {
            let files = files_in(&folder, names[0]).into_iter();
            files.map(move |file| (folder.clone(), file))
        });
        let versioned = majors.iter().map(|major| format!("{}.{major}", file_name(names[0])));
        let elsewhere = versioned.chain(cudarc::get_lib_name_candidates(names[0]));
        let places = on_path.chain(elsewhere.map(|file| (PathBuf::new(), file)));
        places
            .map(|(folder, file)| names.map(|name| folder.join(file.replacen(names[0], name, 1))))
            .filter(|paths| paths.iter().all(|path| path.exists() || is_bare(path)))
            .find_map(Self::load_all)
    }

    /// Leaves none loaded unless all can be.
    fn load_all<const N: usize>(paths: [PathBuf; N]) -> Option<[Self; N]> {
        // SAFETY: loading one of NVIDIA's libraries runs nothing but its own initialisers.
        let load = |path: PathBuf| Some((unsafe { libloading::Library::new(&path) }.ok()?, path));
        let all = paths.into_iter().map(load).collect::<Option<Vec<_>>>()?;
        let keep = |(loaded, path)| Self { loaded: Box::leak(Box::new(loaded)), path };
        Vec::from_iter(all.into_iter().map(keep)).try_into().ok()
    }

    /// Fails with the reason.
    ///
    /// # Safety
    ///
    /// `F` must be the type of the function called `name`.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller promises the type, and the library stays loaded.
        let found = unsafe { self.loaded.get::<F>(name) };
        found
            .map(|function| *function)
            .map_err(|_| format!("{} has no {name}", self.path.display()))
    }
}

fn file_name(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}

/// Whether the system's loader is to look for it.
fn is_bare(path: &Path) -> bool {
    path.parent() == Some(Path::new(""))
}

/// The files of the library `name` in `folder`, newest first. One with no version comes last.
fn files_in(folder: &Path, name: &str) -> Vec<String> {
    let unversioned = file_name(name);
    let version = |file: &str| {
        let mut numbers = file.strip_prefix(&unversioned)?.split('.');
        numbers.next().filter(|first| first.is_empty())?;
        numbers.map(|number| number.parse::<u32>().ok()).collect::<Option<Vec<_>>>()
    };
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut files: Vec<_> = files.filter_map(|file| Some((version(&file)?, file))).collect();
    // Of one major version, the shortest name is the link to the release that is in use.
    files.sort_by_key(|(version, _)| (Reverse(version.first().copied()), version.len()));
    files.into_iter().map(|(_, file)| file).collect()
}

/// Declares a table of a library's functions, with the signatures of its header.
macro_rules! functions {
    ($table:ident { $($field:ident = $symbol:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        pub struct $table {
            $($field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            pub fn of(library: &super::library::Library) -> Result<Self, String> {
                // SAFETY: the table gives each function its type.
                unsafe { Ok(Self { $($field: library.function(stringify!($symbol))?,)* }) }
            }
        }
    };
}
pub(super) use functions;
