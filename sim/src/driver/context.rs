//! The primary context, which is the only one: a process uses one of the machine's devices.

use std::sync::OnceLock;

use super::properties::check_device;
use super::status::{Code, Outcome, refuse};
use super::work::count_wait;
use super::{CURRENT_CONTEXT, Handle, Out, export, put};

const PRIMARY: Handle = 0xc0;

static ORDINAL: OnceLock<i32> = OnceLock::new();

/// The device of the calling thread's context.
pub(super) fn ordinal() -> Outcome<i32> {
    match ORDINAL.get() {
        Some(&ordinal) if CURRENT_CONTEXT.get() != 0 => Ok(ordinal),
        _ => refuse(Code::INVALID_CONTEXT, "this thread has no current context"),
    }
}

export! { with_driver(_):
    fn cuDevicePrimaryCtxRetain(out: Out<Handle>, device: i32) {
        check_device(device)?;
        if *ORDINAL.get_or_init(|| device) != device {
            return refuse(Code::NOT_SUPPORTED, "a process can use one device only");
        }
        put(out, PRIMARY)
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        check_device(device)
    }

    fn cuCtxGetCurrent(out: Out<Handle>) {
        put(out, CURRENT_CONTEXT.get())
    }

    fn cuCtxSetCurrent(context: Handle) {
        if context != 0 && context != PRIMARY {
            return refuse(Code::INVALID_CONTEXT, format!("{context:#x} is not a context"));
        }
        CURRENT_CONTEXT.set(context);
        Ok(())
    }
}

export! { with_context(_):
    fn cuCtxGetDevice(out: Out<i32>) {
        put(out, ordinal()?)
    }

    // The flags choose how the host waits, and here it never does.
    fn cuCtxSetFlags(_flags: u32) {
        Ok(())
    }
}

export! { with_context(driver):
    fn cuCtxSynchronize() {
        count_wait();
        driver.forbid_during_own_capture()?;
        driver.finish_collectives(Some(usize::MAX))
    }
}
