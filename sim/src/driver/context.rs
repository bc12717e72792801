//! The device's primary context, which is the only one.

use super::properties::check_device;
use super::status::{Code, refuse};
use super::{CURRENT_CONTEXT, Handle, Out, export, put};

const PRIMARY: Handle = 0xc0;

export! { with_driver(_):
    fn cuDevicePrimaryCtxRetain(out: Out<Handle>, device: i32) {
        check_device(device)?;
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
        put(out, 0)
    }

    // The flags choose how the host waits, and here it never does.
    fn cuCtxSetFlags(_flags: u32) {
        Ok(())
    }
}

export! { with_context(driver):
    fn cuCtxSynchronize() {
        driver.forbid_during_own_capture()
    }
}
