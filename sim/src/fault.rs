//! What the simulator reports.

use std::fmt;

/// The detector that fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An access outside every live allocation or variable.
    OutOfBounds,
    /// An address that is not a multiple of the access's size.
    Misaligned,
    /// A read of memory that nothing has written.
    Uninitialised,
    /// Two threads touch the same bytes, one writes, and nothing orders them.
    Race,
    /// The tensor cores or the copy engine use what an ordinary instruction wrote, with no fence between them.
    Unfenced,
    /// Something touches what `wgmma` or a bulk copy uses, before that has been awaited.
    Unawaited,
    /// A barrier that only part of the block reaches.
    DivergentBarrier,
    /// A warp-wide instruction whose mask disagrees with the lanes that execute it.
    WrongMask,
    /// A launch that breaks a limit of the device or of the kernel.
    BadLaunch,
    /// The kernel executed `trap`.
    Trap,
    /// A block ran past the step limit, or waits for what nothing will do.
    Endless,
    /// The device has too little memory left.
    OutOfMemory,
    /// PTX that is malformed, or that the simulator does not implement.
    UnsupportedPtx,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::OutOfBounds => "out-of-bounds access",
            Self::Misaligned => "misaligned access",
            Self::Uninitialised => "uninitialised read",
            Self::Race => "race",
            Self::Unfenced => "missing fence",
            Self::Unawaited => "missing wait",
            Self::DivergentBarrier => "divergent barrier",
            Self::WrongMask => "wrong warp mask",
            Self::BadLaunch => "bad launch",
            Self::Trap => "trap",
            Self::Endless => "endless kernel",
            Self::OutOfMemory => "out of memory",
            Self::UnsupportedPtx => "unsupported PTX",
        })
    }
}

/// The thread and instruction at fault.
#[derive(Clone, Debug)]
pub struct Site {
    /// `blockIdx`.
    pub block: [u32; 3],
    /// `threadIdx`.
    pub thread: [u32; 3],
    /// The PTX instruction, after its line number.
    pub instruction: String,
}

/// A mistake in a kernel or in its use. It prints as the report that the terminal shows.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The detector that fired.
    pub kind: FaultKind,
    /// What happened, in words.
    pub detail: String,
    /// The kernel's name, if one is involved.
    pub kernel: Option<String>,
    /// Where it happened, if a thread was running.
    pub site: Option<Box<Site>>,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), kernel: None, site: None }
    }

    pub(crate) fn in_kernel(self, name: &str) -> Self {
        Self { kernel: Some(name.to_owned()), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.kind)?;
        if let Some(kernel) = &self.kernel {
            write!(formatter, " in kernel `{kernel}`")?;
        }
        if let Some(site) = &self.site {
            write!(formatter, ", block {:?}, thread {:?}", site.block, site.thread)?;
            write!(formatter, "\n  at {}", site.instruction)?;
        }
        write!(formatter, "\n  {}", self.detail)
    }
}

impl std::error::Error for Fault {}
