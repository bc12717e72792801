//! Compiles and runs CUDA C the way a real program does: NVRTC, a cubin, and `cudarc`.

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg, ValidAsZeroBits,
};
use cudarc::nvrtc::{Ptx, result as nvrtc, sys};

pub struct Compiled {
    pub ptx: String,
    pub cubin: Vec<u8>,
}

pub fn compile(source: &str, options: &[&str]) -> Compiled {
    let source = CString::new(source).unwrap();
    let program = nvrtc::create_program(&source, None).unwrap();
    let text = |chars: Vec<std::ffi::c_char>| -> String {
        chars.iter().take_while(|c| **c != 0).map(|c| char::from(c.to_ne_bytes()[0])).collect()
    };
    // SAFETY: the program lives until the end, and the cubin's buffer has the size that NVRTC gave.
    unsafe {
        let outcome = nvrtc::compile_program(program, options);
        assert!(outcome.is_ok(), "{}", text(nvrtc::get_program_log(program).unwrap()));
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program, &mut size).result().unwrap();
        let mut cubin = vec![0_u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().unwrap();
        let ptx = text(nvrtc::get_ptx(program).unwrap());
        nvrtc::destroy_program(program).unwrap();
        Compiled { ptx, cubin }
    }
}

pub fn stream() -> Arc<CudaStream> {
    let context = CudaContext::new(0).unwrap();
    assert!(context.name().unwrap().contains("simulator"), "run this under sim/run");
    // SAFETY: each test uses one stream.
    unsafe { context.disable_event_tracking() };
    context.new_stream().unwrap()
}

/// The kernel `k` of `source`.
pub fn function(stream: &CudaStream, source: &str) -> CudaFunction {
    let cubin = compile(source, &["-arch=sm_90", "-lineinfo"]).cubin;
    stream.context().load_module(Ptx::from_binary(cubin)).unwrap().load_function("k").unwrap()
}

pub fn shape(blocks: u32, threads: u32, shared_mem_bytes: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes }
}

/// Runs `k(out, in)`, and returns `outputs` values.
pub fn run<In: DeviceRepr, Out: DeviceRepr + ValidAsZeroBits>(
    source: &str,
    shape: LaunchConfig,
    input: &[In],
    outputs: usize,
) -> Vec<Out> {
    let stream = stream();
    let function = function(&stream, source);
    let input = stream.clone_htod(input).unwrap();
    // SAFETY: the simulator refuses to copy back what the kernel has not written.
    let mut output = unsafe { stream.alloc::<Out>(outputs) }.unwrap();
    // SAFETY: the kernel takes these two pointers.
    unsafe { stream.launch_builder(&function).arg(&mut output).arg(&input).launch(shape) }.unwrap();
    stream.clone_dtoh(&output).unwrap()
}

/// Evaluates each expression on each pair `a`, `b`. The result is indexed by expression, then pair.
pub fn evaluate<In: DeviceRepr + Copy, Out: DeviceRepr + ValidAsZeroBits + Copy>(
    [input, output]: [&str; 2],
    prelude: &str,
    expressions: &[&str],
    pairs: &[[In; 2]],
) -> Vec<Vec<Out>> {
    let count = pairs.len();
    let stores = expressions
        .iter()
        .enumerate()
        .map(|(index, expression)| format!("out[{index} * {count} + i] = {expression};\n"));
    let source = format!(
        r#"{prelude}
        extern "C" __global__ void k({output}* out, const {input}* in) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i >= {count}) return;
            {input} a = in[2 * i], b = in[2 * i + 1];
            {}
        }}"#,
        stores.collect::<String>()
    );
    let flat: Vec<Out> = run(
        &source,
        shape(count.div_ceil(100) as u32, 100, 0),
        pairs.as_flattened(),
        count * expressions.len(),
    );
    flat.chunks(count).map(<[Out]>::to_vec).collect()
}

/// Well-mixed bits, the same in every run (SplitMix64's finaliser).
pub fn scrambled(index: usize) -> u64 {
    let mut bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
