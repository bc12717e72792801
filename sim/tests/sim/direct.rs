//! Runs PTX through the Rust API, which needs nothing installed and gives faults as values.

use optask_sim::{Counters, Device, Fault, Launch, TensorMap};

pub enum Argument {
    /// A buffer with these bytes.
    Input(Vec<u8>),
    /// A buffer of this many unwritten bytes.
    Output(usize),
    Scalar(Vec<u8>),
    /// A buffer that is passed as this map of it, whose own address is ignored.
    Mapped(Box<Argument>, TensorMap),
}

impl Argument {
    /// The bytes of its parameter.
    fn pass(self, device: &mut Device, outputs: &mut Vec<(u64, usize)>) -> Result<Vec<u8>, Fault> {
        Ok(match self {
            Self::Input(bytes) => {
                let address = device.allocate(bytes.len())?;
                device.write(address, &bytes)?;
                address.to_le_bytes().to_vec()
            }
            Self::Output(size) => {
                let address = device.allocate(size)?;
                outputs.push((address, size));
                address.to_le_bytes().to_vec()
            }
            Self::Scalar(bytes) => bytes,
            Self::Mapped(buffer, map) => {
                let address = u64::from_le_bytes(buffer.pass(device, outputs)?.try_into().unwrap());
                TensorMap { address, ..map }.encode()?.to_vec()
            }
        })
    }
}

pub struct Finished {
    pub counters: Counters,
    device: Device,
    outputs: Vec<(u64, usize)>,
}

impl Finished {
    /// The first output's bytes.
    pub fn output(&mut self) -> &[u8] {
        let (address, size) = self.outputs[0];
        self.device.read(address, size).unwrap()
    }

    pub fn words<T>(&mut self, from_bytes: fn([u8; 4]) -> T) -> Vec<T> {
        self.output().as_chunks().0.iter().copied().map(from_bytes).collect()
    }
}

pub fn shape(blocks: u32, threads: u32) -> Launch {
    Launch { grid: [blocks, 1, 1], block: [threads, 1, 1], ..Launch::default() }
}

pub fn run(
    ptx: &str,
    name: &str,
    mut launch: Launch,
    arguments: Vec<Argument>,
) -> Result<Finished, Fault> {
    let mut device = Device::default();
    device.step_limit = 1_000_000;
    let module = device.load(ptx)?;
    let mut outputs = Vec::new();
    for argument in arguments {
        launch.arguments.push(argument.pass(&mut device, &mut outputs)?);
    }
    let counters = device.launch(module.kernel(name).unwrap(), &launch)?;
    Ok(Finished { counters, device, outputs })
}

/// Compiles a kernel's body and runs it. It sees `t`, `b`, 1024 unwritten `out`s, 1024 `in`s that
/// hold their own index, and 1024 `dynamic` shared words.
pub fn run_body(body: &str, launch: Launch) -> Result<Finished, Fault> {
    let source = format!(
        r#"extern "C" __global__ void planted(int* out, int* in) {{
            extern __shared__ int dynamic[];
            int t = threadIdx.x, b = blockIdx.x;
            {body}
        }}"#
    );
    let ptx = crate::gpu::compile(&source, &["-arch=compute_80"]).ptx;
    let input = (0..1024).flat_map(i32::to_le_bytes).collect();
    run(
        &ptx,
        "planted",
        Launch { shared_bytes: 4096, ..launch },
        vec![Argument::Output(4096), Argument::Input(input)],
    )
}
