//! The stand-in driver's contracts, seen through `cudarc`.

use std::ffi::{CStr, c_char};
use std::process::Command;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult::*};
use cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, DevicePtr, DriverError, LaunchConfig, PushKernelArg,
    result,
};
use cudarc::nvrtc::Ptx;

use crate::gpu::{compile, function, shape, stream};

const ADD: &str = r#"extern "C" __global__ void k(int* x, int by) { x[threadIdx.x] += by; }"#;
const STRICT: sys::CUstreamCaptureMode =
    sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

fn launch(
    stream: &CudaStream,
    function: &CudaFunction,
    x: &CudaSlice<i32>,
    by: i32,
    shape: LaunchConfig,
) -> Result<(), DriverError> {
    // SAFETY: the arguments match, and the simulator checks the accesses.
    unsafe { stream.launch_builder(function).arg(x).arg(&by).launch(shape) }.map(drop)
}

fn code<T>(outcome: Result<T, DriverError>) -> sys::CUresult {
    outcome.err().map_or(CUDA_SUCCESS, |error| error.0)
}

pub fn counter(name: &CStr) -> u64 {
    type Counter = unsafe extern "C" fn(*const c_char) -> u64;
    // SAFETY: this is the documented signature.
    unsafe { sys::culib().get::<Counter>(b"optaskSimCounter").unwrap()(name.as_ptr()) }
}

#[test]
#[ignore = "needs sim/run"]
fn a_fault_is_the_error_of_its_launch() {
    let stream = stream();
    let (add, x) = (function(&stream, ADD), stream.alloc_zeros(4).unwrap());
    let error = launch(&stream, &add, &x, 1, shape(1, 5, 0)).unwrap_err();
    assert_eq!(error.error_name().unwrap(), c"CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_eq!(code(launch(&stream, &add, &x, 1, shape(2, 4, 0))), CUDA_ERROR_LAUNCH_FAILED);
    assert_eq!(code(launch(&stream, &add, &x, 1, shape(0, 4, 0))), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code(stream.alloc_zeros::<u8>(1 << 40)), CUDA_ERROR_OUT_OF_MEMORY);
    launch(&stream, &add, &x, 1, shape(1, 4, 0)).unwrap();
}

/// Runs the test above in a process of its own. Returns whether it passed, and its standard error.
fn in_subprocess(variable: &str, value: &str) -> (bool, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output =
        command.args(["--ignored", "a_fault_is_the_error"]).env(variable, value).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

#[test]
#[ignore = "needs sim/run"]
fn the_terminal_gets_reports_and_the_environment_is_obeyed() {
    let (passed, terminal) = in_subprocess("OPTASK_SIM_COUNTERS", "/dev/stderr");
    for expected in [
        "optask-sim: cuLaunchKernel: out-of-bounds access in kernel `k`, block [0, 0, 0], \
         thread [4, 0, 0]\n",
        "race in kernel `k`, block [1, 0, 0]",
        r#"{"kernel": "k", "grid": [1, 1, 1], "block": [4, 1, 1], "#,
        r#""write_bytes": 16, "#,
    ] {
        assert!(passed && terminal.contains(expected), "{terminal}");
    }
    let (_, terminal) = in_subprocess("OPTASK_SIM_ALLOW", "races");
    assert!(terminal.contains("out-of-bounds") && !terminal.contains("race"), "{terminal}");
    assert!(
        in_subprocess("OPTASK_SIM_ARCH", "80").1.contains("for sm_90, and the device is sm_80")
    );
    assert!(
        in_subprocess("OPTASK_SIM_MEMORY", "lots")
            .1
            .contains("OPTASK_SIM_MEMORY must be a whole number")
    );
}

#[test]
#[ignore = "needs sim/run"]
fn a_module_needs_its_ptx_and_the_right_architecture() {
    let stream = stream();
    let load = |options: &[&str]| {
        stream.context().load_module(Ptx::from_binary(compile(ADD, options).cubin))
    };
    assert_eq!(code(load(&["-arch=sm_90"])), CUDA_ERROR_NO_BINARY_FOR_GPU);
    assert_eq!(code(load(&["-arch=sm_80", "-lineinfo"])), CUDA_ERROR_NO_BINARY_FOR_GPU);
    assert_eq!(
        code(load(&["-arch=sm_90a", "-lineinfo"]).unwrap().load_function("other")),
        CUDA_ERROR_NOT_FOUND
    );
    assert_eq!(
        code(stream.context().load_module(Ptx::from_src("nonsense"))),
        CUDA_ERROR_INVALID_PTX
    );
}

#[test]
#[ignore = "needs sim/run"]
fn shared_memory_and_registers_are_limited() {
    let stream = stream();
    let (add, x) = (function(&stream, ADD), stream.alloc_zeros(1024).unwrap());
    let raise = |bytes| {
        add.set_attribute(
            sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            bytes,
        )
    };
    assert_eq!(code(launch(&stream, &add, &x, 1, shape(1, 1, 100_000))), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code(raise(228 << 10)), CUDA_ERROR_INVALID_VALUE);
    raise(227 << 10).unwrap();
    launch(&stream, &add, &x, 1, shape(1, 1, 100_000)).unwrap();

    let source = r#"extern "C" __global__ void k(volatile int* x, int by) {
        int held[100], sum = 0;
        _Pragma("unroll") for (int i = 0; i < 100; i++) held[i] = x[i];
        __syncthreads();
        _Pragma("unroll") for (int i = 0; i < 100; i++) sum += held[i] * x[100 + i];
        x[200] = sum;
    }"#;
    let hungry = function(&stream, source);
    assert!(hungry.num_regs().unwrap() > 100);
    assert_eq!(
        code(launch(&stream, &hungry, &x, 1, shape(1, 1024, 0))),
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
    );
    launch(&stream, &hungry, &x, 1, shape(1, 256, 0)).unwrap();
}

#[test]
#[ignore = "needs sim/run"]
fn copies_and_counters() {
    let stream = stream();
    let (add, x) = (function(&stream, ADD), stream.clone_htod(&[1, 2, 3, 4]).unwrap());
    let mut y = stream.clone_dtod(&x).unwrap();
    stream.memset_zeros(&mut y.slice_mut(1..2)).unwrap();
    launch(&stream, &add, &y, 10, shape(1, 3, 0)).unwrap();
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [11, 10, 13, 4]);
    let names =
        [c"launches", c"read_bytes", c"uploaded_bytes", c"downloaded_bytes", c"mma", c"typo"];
    assert_eq!(names.map(counter), [1, 12, 16, 16, 0, u64::MAX]);
}

#[test]
#[ignore = "needs sim/run"]
fn a_graph_freezes_arguments_until_they_are_set_and_rereads_pinned_memory() {
    let stream = stream();
    let context = stream.context();
    let mut x = stream.clone_htod(&[0, 0]).unwrap();
    let address = x.device_ptr(&stream).0;
    let cubin = compile(ADD, &["-arch=sm_90", "-lineinfo"]).cubin;
    // SAFETY: each call follows the driver's manual, and what it is given outlives the graph.
    unsafe {
        let module = result::module::load_data(cubin.as_ptr().cast()).unwrap();
        let func = result::module::get_function(module, c"k".into()).unwrap();
        let mut pinned = context.alloc_pinned::<i32>(1).unwrap();
        let host = pinned.as_mut_ptr().unwrap();
        let by = std::cell::Cell::new(5);
        let mut arguments = [(&raw const address).cast_mut().cast(), by.as_ptr().cast()];

        stream.begin_capture(STRICT).unwrap();
        sys::cuMemcpyHtoDAsync_v2(address, host.cast(), 4, stream.cu_stream()).result().unwrap();
        result::launch_kernel(func, (1, 1, 1), (2, 1, 1), 0, stream.cu_stream(), &mut arguments)
            .unwrap();
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = stream.end_capture(flags).unwrap().unwrap();
        assert_eq!(stream.clone_dtoh(&x).unwrap(), [0, 0]);

        by.set(7);
        host.write(100);
        graph.launch().unwrap();
        assert_eq!(stream.clone_dtoh(&x).unwrap(), [105, 5]);

        let (mut nodes, mut count) = ([null_mut(); 3], 3);
        sys::cuGraphGetNodes(graph.cu_graph(), nodes.as_mut_ptr(), &mut count).result().unwrap();
        assert_eq!(count, 2);
        let mut call: sys::CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
        (call.gridDimX, call.gridDimY, call.gridDimZ) = (1, 1, 1);
        (call.blockDimX, call.blockDimY, call.blockDimZ) = (2, 1, 1);
        (call.func, call.kernelParams) = (func, arguments.as_mut_ptr());
        let set = |node| sys::cuGraphExecKernelNodeSetParams_v2(graph.cu_graph_exec(), node, &call);
        assert_eq!([set(nodes[0]), set(nodes[1])], [CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS]);
        stream.memset_zeros(&mut x).unwrap();
        host.write(200);
        graph.launch().unwrap();
        assert_eq!(stream.clone_dtoh(&x).unwrap(), [207, 7]);

        drop(x);
        assert_eq!(code(graph.launch()), CUDA_ERROR_INVALID_VALUE);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn a_capture_forbids_waiting_allocating_and_pageable_copies() {
    let stream = stream();
    let x = stream.alloc_zeros::<i32>(1).unwrap();
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let mistakes: [&dyn Fn() -> sys::CUresult; 4] = [
        &|| code(stream.synchronize()),
        &|| code(stream.context().synchronize()),
        &|| code(stream.alloc_zeros::<u8>(1)),
        &|| code(stream.clone_dtoh(&x)),
    ];
    for mistake in mistakes {
        stream.begin_capture(STRICT).unwrap();
        assert_eq!(mistake(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(code(stream.end_capture(flags)), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
    assert_eq!(
        code(stream.context().default_stream().begin_capture(STRICT)),
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
    );
}
