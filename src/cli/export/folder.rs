//! Adds an operator to a folder. Everything is built aside first, so a failure leaves the folder as it was.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::{ARCH, DLL_PREFIX, DLL_SUFFIX, OS};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::manifest::{Manifest, Operator};
use super::names::identifier;
use super::{header, python};
use crate::__private::Registration;
use crate::__private::export::{link, runtime_objects, runtime_version};
use crate::{Error, Result};

/// What a later export needs, and users do not: the manifest, and the objects that it names.
const PARTS: &str = ".optask";
const MANIFEST: &str = "manifest.json";

pub struct Folder {
    path: PathBuf,
    package: String,
}

fn failed<'a>(what: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| Error::message(format!("cannot {what} `{}`: {error}", path.display()))
}

fn version() -> String {
    format!("{ARCH}-{OS} {}", runtime_version())
}

impl Folder {
    /// It fails at once if it could not be added to.
    pub fn at(path: &Path) -> Result<Self> {
        let whole = path
            .canonicalize()
            .or_else(|_| std::path::absolute(path))
            .map_err(failed("find", path))?;
        let name =
            path.file_name().or(whole.file_name()).map(|name| identifier(&name.to_string_lossy()));
        let name = name.filter(|name| name.contains(|it: char| it.is_ascii_alphanumeric()));
        let package = name.ok_or_else(|| {
            Error::message(format!("`{}` has no name for the package to take", path.display()))
        })?;
        let folder = Self { path: path.to_owned(), package };
        folder.manifest().map(|_| folder)
    }

    fn library(&self) -> String {
        format!("{DLL_PREFIX}{}{DLL_SUFFIX}", self.package)
    }

    fn files(&self, manifest: &Manifest) -> Vec<(String, String)> {
        let python = python::files(&self.package, &self.library(), manifest).into_iter();
        let header = (format!("{}.h", self.package), header::header(&self.package, manifest));
        [header].into_iter().chain(python.map(|(name, text)| (name.to_owned(), text))).collect()
    }

    fn manifest(&self) -> Result<Manifest> {
        let (path, shown) = (self.path.join(PARTS).join(MANIFEST), self.path.display());
        let text = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let new = Manifest { runtime: version(), operators: BTreeMap::new() };
                let mut names = self.files(&new).into_iter().map(|it| it.0).chain([self.library()]);
                return match names.find(|name| self.path.join(name).exists()) {
                    Some(name) => Err(Error::message(format!(
                        "`{shown}` has a `{name}` that no export wrote; choose another --out"
                    ))),
                    None => Ok(new),
                };
            }
            Err(error) => return Err(failed("write to", &self.path)(error)),
        };
        let manifest =
            serde_json::from_str::<Manifest>(&text).ok().filter(|it| it.runtime == version());
        manifest.ok_or_else(|| {
            Error::message(format!("`{shown}` is damaged, or is from another version of optask or another system; delete it, and export again"))
        })
    }

    /// Gives a note if that replaces another definition.
    pub fn add(
        &self,
        operator: Operator,
        source: &'static Registration,
        objects: Vec<(String, Vec<u8>)>,
    ) -> Result<Option<String>> {
        let is_new = !self.path.exists();
        fs::create_dir_all(&self.path).map_err(failed("make", &self.path))?;
        // Several exports may run at once, as under `make -j`. Some file systems have no locks.
        let lock = File::open(&self.path).map_err(failed("open", &self.path))?;
        _ = lock.lock();
        let outcome = self.manifest().and_then(|mut manifest| {
            let note = merge(&mut manifest, operator, source)?;
            self.write(&manifest, BTreeMap::from_iter(objects)).map(|()| note)
        });
        if outcome.is_err() && is_new {
            _ = fs::remove_dir(&self.path);
        }
        outcome
    }

    fn write(&self, manifest: &Manifest, objects: BTreeMap<String, Vec<u8>>) -> Result<()> {
        let aside = tempfile::Builder::new()
            .prefix(PARTS)
            .tempdir_in(&self.path)
            .map_err(failed("write to", &self.path))?;
        let (parts, mut moves) = (self.path.join(PARTS), Vec::new());
        let put = |name: &str, bytes: &[u8]| {
            let path = aside.path().join(name);
            fs::write(&path, bytes).map_err(failed("write", &path)).map(|()| path)
        };
        let overloads = manifest.operators.values().flat_map(|it| &it.overloads);
        let (names, mut linked) =
            (BTreeSet::from_iter(overloads.flat_map(|it| &it.objects)), Vec::new());
        for name in &names {
            let file = format!("{name}.o");
            linked.push(match objects.get(*name) {
                Some(code) => moves.push_mut((put(&file, code)?, parts.join(&file))).0.clone(),
                None => std::path::absolute(parts.join(&file)).map_err(failed("find", &parts))?,
            });
        }
        for (position, code) in
            runtime_objects(&header::definitions(&self.package, manifest))?.iter().enumerate()
        {
            linked.push(put(&format!("runtime{position}.o"), code)?);
        }
        let library = aside.path().join(self.library());
        link(&linked, &library)?;
        let text = serde_json::to_string_pretty(manifest).map_err(Error::message)?;
        moves.push((put(MANIFEST, text.as_bytes())?, parts.join(MANIFEST)));
        // A process that has the old library loaded keeps it.
        moves.push((library, self.path.join(self.library())));
        for (name, text) in self.files(manifest) {
            moves.push((put(&name, text.as_bytes())?, self.path.join(name)));
        }
        fs::create_dir_all(&parts).map_err(failed("make", &parts))?;
        moves
            .iter()
            .try_for_each(|(from, to)| fs::rename(from, to).map_err(failed("write", to)))?;

        // Python takes a module for unchanged if its size is, and its time to the second.
        _ = fs::remove_dir_all(self.path.join("__pycache__"));
        let is_unused = |path: &PathBuf| {
            path.extension().is_some_and(|it| it == "o")
                && !names.iter().any(|&name| path.file_stem().is_some_and(|it| *it == **name))
        };
        let all = fs::read_dir(&parts).into_iter().flatten().flatten();
        all.map(|entry| entry.path()).filter(is_unused).for_each(|path| _ = fs::remove_file(path));
        Ok(())
    }
}

fn merge(
    manifest: &mut Manifest,
    mut operator: Operator,
    source: &'static Registration,
) -> Result<Option<String>> {
    let (new, old) =
        (std::mem::take(&mut operator.overloads), manifest.operators.remove(&operator.function));
    let taken = Vec::from_iter(
        manifest.operators.values().flat_map(header::functions).chain(["message".to_owned()]),
    );
    if let Some(name) = header::functions(&operator).iter().find(|name| taken.contains(name)) {
        return Err(Error::message(format!(
            "the library already has a function `{name}`; rename {}, or choose another --out",
            operator.name
        )));
    }
    let is_same = old.as_ref().is_some_and(|old| old.fingerprint == operator.fingerprint);
    let old = old.into_iter().flat_map(|old| old.overloads);
    let stale: Vec<_>;
    (operator.overloads, stale) = old.partition(|it| is_same && it.typical.is_current(source));
    operator.add(new);
    let stale = stale.iter().filter(|it| it.defaults.is_some());
    let lost = Vec::from_iter(
        stale
            .map(|it| it.key.as_str())
            .filter(|&key| operator.overloads.iter().all(|it| it.key != key)),
    );
    let note = (!lost.is_empty()).then(|| {
        format!(
            "{} has changed, so it must be exported again for {}",
            operator.name,
            lost.join("; ")
        )
    });
    manifest.operators.insert(operator.function.clone(), operator);
    Ok(note)
}
