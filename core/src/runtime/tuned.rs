//! The plans that tuning has found. Each is a text file in the kernel cache's folder `plans`.

use std::io::Write;
use std::path::PathBuf;

use tempfile::NamedTempFile;

use super::cache;
use crate::base::{Error, Result};
use crate::plan::{Guide, Kernel, Machine, Plan, Plans, schedule};

fn folder() -> Option<PathBuf> {
    Some(cache::directory()?.join("plans"))
}

fn file_name(kernel: &Kernel, machine: Machine) -> String {
    let Kernel { formula, shared, in_place, rounds_to } = kernel;
    let text = format!("{formula:#}{shared:?}{in_place:?}{rounds_to:?}");
    cache::file_name(&[&text, &machine.description(), env!("CARGO_PKG_VERSION")], "plan")
}

/// The tuned plan of `kernel` if there is one, and otherwise the cost model.
pub fn guide(kernel: &Kernel, machine: Machine) -> Guide {
    let Some(path) =
        folder().filter(|it| it.exists()).map(|it| it.join(file_name(kernel, machine)))
    else {
        return Guide::Model;
    };
    let Ok(bytes) = std::fs::read(&path) else { return Guide::Model };
    let guide = String::from_utf8_lossy(&bytes).parse::<Plans>().and_then(|mut plans| {
        let guide = Guide::Given(plans.0.pop().ok_or("it is empty")?.1);
        schedule(kernel, machine, &guide).map(|_| guide).map_err(|error| error.to_string())
    });
    guide.unwrap_or_else(|why| {
        eprintln!(
            "optask: warning: the tuned plan in {} is not used: {why}. Tune again, or delete it.",
            path.display()
        );
        Guide::Model
    })
}

pub fn keep(kernel: &Kernel, machine: Machine, plan: &Plan) -> Result<()> {
    let folder = folder().ok_or_else(|| {
        Error::message("there is no kernel cache to keep tuned plans in; set OPTASK_CACHE_DIR")
    })?;
    let write = || {
        std::fs::create_dir_all(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        write!(file, "{}", Plans(vec![(kernel.signature(), plan.clone())]))?;
        file.persist(folder.join(file_name(kernel, machine)))?;
        Ok(())
    };
    write().map_err(|error: std::io::Error| {
        Error::message(format!("cannot keep a tuned plan in {}: {error}", folder.display()))
    })
}
