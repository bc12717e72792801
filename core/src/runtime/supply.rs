//! Where a device gets its code: from its compiler, or else from what a folder already has.
//!
//! With a compiler, kernels are planned for the machine itself. Without one, they are planned for a platform
//! that the folder lists, which gives the same source as it did there, and so the same file.

use std::env::consts::{ARCH, OS};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use super::cache::{self, Entry};
use super::folder::{self, BESIDE, folder};
use super::inventory;
use super::platform::{Platform, Source};
use crate::base::{Error, Result};
use crate::plan::{Machine, ProductLibrary};

/// The code for one platform.
pub struct Supply {
    pub platform: Platform,
    pub machine: Machine,
    origin: Origin,
    is_listed: AtomicBool,
}

enum Origin {
    /// This compiler builds what the cache lacks.
    Compiler(String),
    /// There is only what these compilers built earlier. `cure` says why, and how to get more.
    Folder { compilers: Vec<String>, cure: String },
    /// There is nothing, for this reason.
    Nowhere(String),
}

impl Supply {
    fn new(
        platform: Platform,
        library: Option<&'static dyn ProductLibrary>,
        origin: Origin,
    ) -> Self {
        Self { platform, machine: platform.machine(library), origin, is_listed: false.into() }
    }

    /// Fails if this machine has no compiler for `platform`.
    pub fn building(
        platform: Platform,
        library: Option<&'static dyn ProductLibrary>,
    ) -> Result<Self> {
        Ok(Self::new(platform, library, Origin::Compiler(platform.compiler()?)))
    }

    /// Those of a device whose platform is `own`, best first. There is at least one.
    pub fn all(own: Platform, library: Option<&'static dyn ProductLibrary>) -> Vec<Self> {
        let why = match folder::shipped() {
            Some(_) => "nothing is compiled where kernels are shipped".to_owned(),
            None => {
                let compiler = own.compiler().map_err(|error| error.to_string());
                match compiler.and_then(|it| own.distance(own, &it).map(|_| it)) {
                    Ok(it) => return vec![Self::new(own, library, Origin::Compiler(it))],
                    Err(why) => why,
                }
            }
        };
        let how = format!(
            "To prepare kernels, run the same program on inputs like these, on a machine with a compiler, with \
             OPTASK_PREPARE={} and OPTASK_CACHE_DIR={BESIDE}, and ship that folder beside it",
            own.name()
        );
        match stored(own) {
            Ok(stored) => Vec::from_iter(stored.into_iter().map(|(platform, compilers)| {
                let cure = format!("It cannot be built: {why}. {how}");
                Self::new(platform, library, Origin::Folder { compilers, cure })
            })),
            Err(lack) => {
                vec![Self::new(own, library, Origin::Nowhere(format!("{why}. {lack}. {how}")))]
            }
        }
    }

    /// Whether it has a compiler. It fails if it has no kernels either.
    pub fn builds(&self) -> Result<bool> {
        match &self.origin {
            Origin::Compiler(_) => Ok(true),
            Origin::Folder { .. } => Ok(false),
            Origin::Nowhere(why) => Err(Error::Compile(why.clone())),
        }
    }

    /// Those that its code comes from.
    pub fn compilers(&self) -> &[String] {
        match &self.origin {
            Origin::Compiler(compiler) => std::slice::from_ref(compiler),
            Origin::Folder { compilers, .. } => compilers,
            Origin::Nowhere(_) => &[],
        }
    }

    /// The file that `source` compiles to.
    pub fn code(&self, source: Source<'_>) -> Result<Entry> {
        let (text, flags) = (source.text(), self.platform.flags(source));
        // A cubin is the same on every system.
        let system = if let Platform::Cpu { .. } = self.platform {
            format!("{ARCH}-{OS}")
        } else {
            String::new()
        };
        let name = |compiler: &String| {
            cache::file_name(&[text, compiler, &flags.join(" "), &system], "kernel")
        };
        match &self.origin {
            Origin::Compiler(compiler) => cache::fetch(folder().ok(), &name(compiler), |path| {
                self.platform.compile(text, &flags, path)
            }),
            Origin::Folder { compilers, cure } => {
                let folder = folder().map_err(Error::message)?;
                let found = cache::find(folder, compilers.iter().map(name));
                found.map_err(|lack| Error::Compile(format!("{lack}. {cure}")))
            }
            Origin::Nowhere(why) => Err(Error::Compile(why.clone())),
        }
    }

    /// Notes in the cache that it has kernels from here, if they were built.
    pub fn list(&self) -> io::Result<()> {
        if let Origin::Compiler(compiler) = &self.origin
            && !self.is_listed.load(Ordering::Relaxed)
        {
            inventory::add(folder().map_err(io::Error::other)?, self.platform, compiler)?;
            self.is_listed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// The platforms in the folder whose code can run on `own`, nearest first, each with its compilers.
fn stored(own: Platform) -> Result<Vec<(Platform, Vec<String>)>, String> {
    let (folder, mut usable, mut reasons) = (folder()?, Vec::new(), Vec::new());
    for listed in inventory::list(folder) {
        match listed {
            Ok((platform, _)) if !own.is_like(platform) => {}
            Ok((platform, compiler)) => match own.distance(platform, &compiler) {
                Ok(distance) => usable.push((distance, platform, compiler)),
                Err(why) => reasons.push(format!("it has some for {}, but {why}", platform.name())),
            },
            Err(why) => reasons.push(why),
        }
    }
    if usable.is_empty() {
        reasons.sort();
        reasons.dedup();
        let reasons = String::from_iter(reasons.iter().map(|reason| format!("; {reason}")));
        return Err(format!(
            "{} has no kernels for {}{reasons}",
            folder.path.display(),
            own.name()
        ));
    }
    usable.sort_by_cached_key(|(distance, platform, _)| (distance.clone(), platform.to_string()));
    let groups = usable.chunk_by(|a, b| a.1 == b.1);
    Ok(groups.map(|group| (group[0].1, group.iter().map(|it| it.2.clone()).collect())).collect())
}

/// What `attempt` gives with the first supply that serves it, or else the error of the best. A copied cache may
/// have one program for one platform, and the next for another.
pub fn first_that_serves<T>(
    supplies: &[Supply],
    attempt: impl Fn(&Supply) -> Result<T>,
) -> Result<T> {
    attempt(&supplies[0])
        .or_else(|error| supplies[1..].iter().find_map(|it| attempt(it).ok()).ok_or(error))
}
