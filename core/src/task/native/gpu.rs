//! Launches the CUDA C of a native task.
#![allow(unsafe_code)]

use super::{Memory, MemoryMut, ReadOnly, ReadWrite, Trainable, WriteOnly};
use crate::base::{Error, Result};

/// What a GPU back end offers to a native task. All work goes to the stream of the running program.
pub trait Launcher {
    /// Launches a kernel of the task's source. Each parameter is read from the low bytes of a word.
    ///
    /// # Safety
    ///
    /// As for [`Gpu::launch`].
    unsafe fn launch(&self, kernel: &str, launch: Launch, parameters: &[u64]) -> Result<()>;
}

/// The threads of one kernel launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// The number of blocks along x, y and z.
    pub grid: [usize; 3],
    /// The number of threads in a block along x, y and z.
    pub block: [usize; 3],
    /// The bytes of dynamic shared memory in each block.
    pub shared_bytes: usize,
}

impl Launch {
    /// A row of `blocks` blocks, each a row of `threads` threads, with no dynamic shared memory.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0 }
    }
}

/// One parameter of a kernel. A reference to a slot converts to a pointer, which must be `const` in
/// the kernel unless the reference is `&mut`; `None` to a null pointer; `f32` to `float`; `f64` to `double`; `i32` to
/// `int`; and `i64` and `usize` to `long long`.
pub struct KernelArgument(Option<u64>);

impl<T: Into<Self>> From<Option<T>> for KernelArgument {
    fn from(slot: Option<T>) -> Self {
        slot.map_or(Self(Some(0)), Into::into)
    }
}

impl From<&ReadOnly<'_>> for KernelArgument {
    fn from(slot: &ReadOnly<'_>) -> Self {
        Self(if let Memory::Device(address) = slot.memory { Some(address as u64) } else { None })
    }
}

impl<Gradient> From<&Trainable<'_, Gradient>> for KernelArgument {
    fn from(slot: &Trainable<'_, Gradient>) -> Self {
        (&slot.value).into()
    }
}

macro_rules! arguments {
    ($($rust:ty => |$value:ident| $word:expr,)*) => {$(
        impl From<$rust> for KernelArgument {
            fn from($value: $rust) -> Self {
                Self($word)
            }
        }
    )*};
}
arguments! {
    &mut WriteOnly<'_> => |slot| pointer(&slot.0.memory),
    &mut ReadWrite<'_> => |slot| pointer(&slot.0.memory),
    f32 => |value| Some(value.to_bits().into()),
    f64 => |value| Some(value.to_bits()),
    i32 => |value| Some(value as u64),
    i64 => |value| Some(value as u64),
    usize => |value| Some(value as u64),
}

fn pointer(memory: &MemoryMut) -> Option<u64> {
    if let MemoryMut::Device(address) = memory { Some(*address as u64) } else { None }
}

/// The GPU that a task's slots are on. A task gets one on a CUDA device, if it has CUDA C.
#[derive(Clone, Copy)]
pub struct Gpu<'a>(pub(super) &'a dyn Launcher);

impl Gpu<'_> {
    /// Launches the `extern "C"` kernel called `kernel`, in order with the rest of the program. A
    /// launch with no blocks does nothing.
    ///
    /// # Safety
    ///
    /// `arguments` must match the kernel's parameters in number and type, and the kernel must stay
    /// inside the tensors that it is given and write only to those passed as `&mut`.
    pub unsafe fn launch(
        self,
        kernel: &str,
        launch: Launch,
        arguments: &[KernelArgument],
    ) -> Result<()> {
        let words: Option<Vec<_>> = arguments.iter().map(|argument| argument.0).collect();
        let words = words
            .ok_or_else(|| Error::message(format!("`{kernel}` was given memory of the host")))?;
        if launch.grid.contains(&0) {
            return Ok(());
        }
        // SAFETY: the caller promises the same.
        unsafe { self.0.launch(kernel, launch, &words) }
    }
}
