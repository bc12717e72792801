//! The `cuda` devices: kernels built by NVRTC, and run through NVIDIA's driver.
//!
//! The libraries are loaded when a device is first asked for, so one binary serves machines with and
//! without them.
#![allow(unsafe_code)]

mod blas;
mod blas_lt;
mod blas_types;
mod bundle;
mod command;
mod compiled;
mod driver;
mod graph;
mod library;
mod module;
mod native;
mod nccl;
mod nccl_monitor;
pub mod nvrtc;
mod parameters;
mod queue;
mod report;
mod sending;
mod state;
mod stream;
mod trust;
mod uploads;
mod verdict;
mod version;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use super::allocator::CachingAllocator;
use super::compile::{Built, Kernels};
use super::engine::Engine;
use super::platform::{Platform, Source};
use super::requests::ResourceRequests;
use super::supply::Supply;
use super::thunk::NativeThunk;
use super::{host, settings};
use crate::base::{Allocator, Buffer, Device, Error, Result, lock, side_by_side};
use crate::emit::{dynamic_shared_bytes, symbol};
use crate::lower::{Invocation, Lowered};
use crate::plan::{Feature, Gpu, Machine};
use crate::ranks::{Communicator, Session};
use blas::Blas;
use blas_lt::Adviser;
pub use compiled::Compiled;
use driver::Properties;
use module::Module;
use queue::{Batch, Resources};
pub use report::findings;
use state::{Code, Cuda, Entry};
use stream::Stream;
pub use version::Version;

pub fn backend(ordinal: usize) -> Result<&'static Cuda> {
    static OPEN: Mutex<Vec<&'static Cuda>> = Mutex::new(Vec::new());
    let (device, mut open) = (Device::Cuda(ordinal), lock(&OPEN));
    if let Some(cuda) = open.iter().find(|cuda| cuda.stream.device == device) {
        return Ok(cuda);
    }
    let cuda = Cuda::open(ordinal)
        .map_err(|error| Error::Device(format!("the device {device} is not available: {error}")))?;
    Ok(open.push_mut(Box::leak(Box::new(cuda))))
}

/// Fails unless the driver can load code from `compiler`.
pub fn check_driver(compiler: &str) -> Result<(), String> {
    let driver = driver::version().map_err(|error| error.to_string())?;
    if nvrtc::major_of(compiler).is_some_and(|major| major <= driver.0) {
        return Ok(());
    }
    Err(format!(
        "NVIDIA's driver is too old for {compiler}: it supports CUDA {driver}. Update the driver, or use \
         NVRTC {} (`pip install nvidia-cuda-nvrtc-cu{0}`) and take the newer one off the library path",
        driver.0
    ))
}

impl Cuda {
    fn open(ordinal: usize) -> Result<Self> {
        let properties = Properties::of(nccl::own_gpu(ordinal)?)?;
        let Properties { ref name, capability, multiprocessors, shared_bytes, .. } = properties;
        if capability < Version::OLDEST_GPU {
            return Err(Error::Device(format!(
                "the {name} has compute capability {capability}, and optask needs {} or later",
                Version::OLDEST_GPU
            )));
        }
        let release = blas::release().ok();
        let has_blas = release.is_some();
        let platform = Platform::Gpu { capability, multiprocessors, shared_bytes, has_blas };
        // A GPU that can get no code is not worth a context.
        Supply::all(platform, None)[0].builds()?;
        let stream: &Stream =
            Box::leak(Box::new(Stream::open(Device::Cuda(ordinal), &properties)?));
        let adviser = release.map(|release| Adviser { lt: &release.lt, stream });
        let library = adviser.map(|adviser| &*Box::leak(Box::new(adviser)) as _);
        let kernels = Kernels::new(platform, library);
        kernels.avoid(settings::avoided()?);
        Ok(Self {
            stream,
            model: format!("{name} with CUDA {}", driver::version()?),
            verdicts: Mutex::default(),
            allocator: Arc::new(CachingAllocator::new(stream)),
            kernels,
            blas: OnceLock::new(),
            replays: driver::version()? >= graph::OLDEST_DRIVER,
            natives: Mutex::default(),
            bundles: Mutex::default(),
        })
    }

    fn load_unchecked(&self, lowered: &Lowered, source: &str, supply: &Supply) -> Result<Code> {
        let functions = &lowered.module.functions;
        let load = || Module::load(self.stream, &supply.code(Source::Generated(source))?);
        let module = (!functions.is_empty()).then(load).transpose()?;
        let entry = |invocation: &Invocation| {
            let function = functions.iter().find(|function| function.name == invocation.function);
            let Some((module, function)) = module.as_ref().zip(function) else {
                let gemm = invocation.gemm.clone().expect("what is no function is a call");
                return Ok(Entry::Call(gemm));
            };
            let shared_bytes = dynamic_shared_bytes(function);
            let function = module.function(&symbol(&function.name), shared_bytes)?;
            Ok(Entry::Kernel { function, shared_bytes })
        };
        let entries = lowered.invocations.iter().map(entry).collect::<Result<_>>()?;
        Ok(Code { entries, _module: module })
    }
}

impl Engine for Cuda {
    type Code = Code;
    type Resources = Resources;
    type Queue<'a> = Batch<'a>;

    const IS_SYNCHRONOUS: bool = false;
    const ALIGNMENT: usize = 16;

    fn device(&self) -> Device {
        self.stream.device
    }

    fn allocator(&self) -> &Arc<dyn Allocator> {
        &self.allocator
    }

    fn threads(&self) -> usize {
        1
    }

    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
        let turn = self.stream.turn()?;
        // SAFETY: the buffer is borrowed exclusively, and gives the address of that much room on this GPU.
        unsafe { buffer.append(self.device(), bytes.len(), |address| turn.upload(address, bytes)) }
    }

    fn read(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let address = buffer.address_to_read(self.device(), &range);
        // SAFETY: the buffer has vouched for the range.
        read(host::contents(&unsafe { self.fetch(address, range.len()) }?));
        Ok(())
    }

    fn kernels(&self) -> &Kernels<Code> {
        &self.kernels
    }

    fn load(&self, lowered: &Lowered, source: &str, supply: &Supply) -> Result<Code> {
        self.require(lowered.features, supply)?;
        self.load_unchecked(lowered, source, supply)
    }

    fn prepare(
        &self,
        kernel: &Built<Code>,
        invocation: usize,
        sizes: &[i64],
        requests: &mut ResourceRequests,
    ) {
        let Entry::Call(gemm) = &kernel.code.entries[invocation] else { return };
        requests.libraries.insert(blas::LIBRARY);
        let gemm = gemm.at(sizes);
        requests.products.extend((!requests.products.contains(&gemm)).then_some(gemm));
    }

    fn serve(&self, requests: &ResourceRequests) -> Result<Resources> {
        static STARTING: Mutex<()> = Mutex::new(());
        let shares = !requests.bundles.is_empty() && self.may_send_by(Feature::SharedLaunches)?;
        let bundles = if shares { &requests.bundles[..] } else { &[] };
        let bundles = side_by_side(bundles.iter(), None, |it| bundle::load(self, it));
        let bundles = bundles.into_iter().collect::<Result<_>>()?;
        let _alone = lock(&STARTING);
        if requests.libraries.contains(blas::LIBRARY) && self.blas.get().is_none() {
            _ = self.blas.set(Blas::new(self.stream, &self.allocator)?);
        }
        // Planning has asked only at the ends of each class. A refusal must come before a parameter is overwritten.
        if let Machine::Cuda(Gpu { library: Some(library), .. }) = self.kernels.machine() {
            for gemm in &requests.products {
                if !library.takes(gemm)? {
                    return Err(Error::Device(format!("cuBLASLt has no algorithm for {gemm:?}")));
                }
            }
        }
        Ok(Resources::new(bundles))
    }

    fn connect(&self, session: &Session) -> Result<&'static dyn Communicator> {
        Ok(nccl::connect(session, self.stream)?)
    }

    fn initialize(&self, thunk: &NativeThunk) -> Result<()> {
        thunk.task().entry.cuda.map_or(Ok(()), |source| native::module(self, source).map(drop))
    }

    fn queue<'a>(&'a self, resources: &'a Resources) -> Result<Batch<'a>> {
        Ok(Batch::new(self, resources))
    }
}
