//! The plans that tuning has found. Each is a text file in the kernel cache's folder `plans`.
//!
//! Names differ from program to program, so a file has the plan of the [anonymous](Kernel::anonymous) kernel.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{cache, folder};
use crate::base::{Error, Result};
use crate::plan::{Guide, Kernel, Machine, Plan, Plans, schedule};
use crate::ranks::job_of_several;

const PLANS: &str = "plans";

fn file_name(kernel: &Kernel, machine: Machine) -> String {
    let Kernel { formula, shared, in_place, rounds_to } = kernel;
    let text = format!("{formula:#}{shared:?}{in_place:?}{rounds_to:?}");
    cache::file_name(&[&text, &machine.description(), env!("CARGO_PKG_VERSION")], "plan")
}

/// Makes the same choices as `guide` does for `kernel`, for one that differs from it in its names.
fn by_position(kernel: &Kernel, machine: Machine, guide: &Guide) -> Result<Guide> {
    let positions =
        schedule(kernel, machine, guide)?.offers.into_iter().map(|offer| offer.position);
    let positions = positions.collect::<Option<_>>();
    positions
        .map(Guide::Positions)
        .ok_or_else(|| Error::message("it has a choice that tuning does not make"))
}

/// The tuned plan of `kernel` if there is one, and otherwise the cost model.
pub fn guide(kernel: &Kernel, machine: Machine) -> Guide {
    // Ranks must add in the same order, and their machines may have been tuned differently.
    let folder = folder::folder().ok().map(|folder| folder.path.join(PLANS));
    let Some(folder) = folder.filter(|it| it.exists() && job_of_several().is_none()) else {
        return Guide::Model;
    };
    let kernel = kernel.anonymous();
    let path = folder.join(file_name(&kernel, machine));
    let text = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Guide::Model,
        Err(error) => Err(error.to_string()),
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    };
    let guide = text.and_then(|text| text.parse::<Plans>()).and_then(|mut plans| {
        let guide = Guide::Given(plans.0.pop().ok_or("it is empty")?.1);
        by_position(&kernel, machine, &guide).map_err(|error| error.to_string())
    });
    guide.unwrap_or_else(|why| {
        eprintln!(
            "optask: warning: the tuned plan in {} is not used: {why}. Tune again, or delete it.",
            path.display()
        );
        Guide::Model
    })
}

/// The folder, which is made if it is missing.
pub fn writable_folder() -> Result<PathBuf> {
    let cache = folder::folder().map_err(|_| {
        Error::message("there is no kernel cache to keep tuned plans in; set OPTASK_CACHE_DIR")
    })?;
    let tried = cache.subfolder(PLANS).and_then(|path| NamedTempFile::new_in(&path).map(|_| path));
    tried.map_err(|error| cannot_keep(&cache.path.join(PLANS), &error))
}

fn cannot_keep(folder: &Path, error: &std::io::Error) -> Error {
    Error::message(format!("cannot keep a tuned plan in {}: {error}", folder.display()))
}

pub fn keep(kernel: &Kernel, machine: Machine, plan: &Plan) -> Result<()> {
    let (folder, guide) =
        (writable_folder()?, by_position(kernel, machine, &Guide::Given(plan.clone()))?);
    let kernel = kernel.anonymous();
    let plans = Plans(vec![(kernel.signature(), schedule(&kernel, machine, &guide)?.plan)]);
    let written =
        folder::write(&folder.join(file_name(&kernel, machine)), plans.to_string().as_bytes());
    written.map_err(|error| cannot_keep(&folder, &error))
}
