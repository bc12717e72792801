//! Machine code for a GPU that need not be there, with what `ptxas` says of it.

use std::fs;
use std::sync::Arc;

use super::{Version, nvrtc};
use crate::base::{Error, Result};
use crate::emit::NVRTC_FLAGS;
use crate::estimate::Registers;
use crate::runtime::{cache, folder};

pub struct Compiled {
    log: String,
    pub cubin: Arc<[u8]>,
}

impl Compiled {
    /// There is none if no NVRTC for this compute capability is found.
    pub fn of(source: &str, capability: Version) -> Result<Option<Self>> {
        let Ok(compiler) = nvrtc::identity(capability) else { return Ok(None) };
        let flags = nvrtc::flags(NVRTC_FLAGS, capability);
        let name =
            cache::file_name(&[source, &compiler, &flags.join(" "), "with its log"], "kernel");
        let folder = folder::folder().ok().filter(|_| folder::shipped().is_none());
        let entry = cache::fetch(folder, &name, |path| {
            let (log, cubin) = nvrtc::log_and_cubin(source, &flags)?;
            fs::write(path, [log.as_bytes(), &[0], &cubin].concat()).map_err(Error::message)
        })?;
        let both = fs::read(&entry.path).map_err(Error::message)?;
        let mut parts = both.splitn(2, |&byte| byte == 0);
        let log = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        Ok(Some(Self { log, cubin: parts.next().unwrap_or_default().into() }))
    }

    pub fn registers(&self, function: &str) -> Option<Registers> {
        let (_, own) = self.log.split_once(&format!("Function properties for {function}\n"))?;
        let before =
            |words: &str| own.split_once(words)?.0.rsplit(' ').next()?.parse::<usize>().ok();
        let spilled_bytes = before(" bytes spill stores")? + before(" bytes spill loads")?;
        Some(Registers { count: before(" registers")?, spilled_bytes })
    }
}
