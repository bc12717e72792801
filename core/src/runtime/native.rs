//! Runs a native task on the host.

use super::host;
use crate::base::{Buffer, Device, Result, Scalar};
use crate::task::native::{Invocation, Memory, MemoryMut, NativeTask};

/// Runs `task` on the contents of its input tensors, and gives a new host buffer for each output.
pub fn run_on_host(
    task: &NativeTask,
    device: Device,
    inputs: &[&[u8]],
    scalars: Vec<Scalar>,
) -> Result<Vec<Buffer>> {
    let mut outputs =
        task.outputs.iter().map(|(_, ty)| host::zeroed(ty.bytes())).collect::<Result<Vec<_>>>()?;
    let mut scratch = host::zeroed(task.entry.scratch)?;
    task.run(Invocation {
        device,
        launcher: None,
        inputs: inputs.iter().copied().map(Memory::Host).collect(),
        scalars,
        outputs: outputs
            .iter_mut()
            .map(|output| MemoryMut::Host(host::contents_mut(output)))
            .collect(),
        scratch: MemoryMut::Host(host::contents_mut(&mut scratch)),
    })?;
    Ok(outputs)
}

/// Runs `task` for the reference interpreter. Operands and results pass through their element types.
pub fn interpret_native(
    task: &NativeTask,
    mut operands: Vec<Vec<Scalar>>,
) -> Result<Vec<Vec<Scalar>>> {
    let scalars = operands.split_off(task.inputs.len()).concat();
    let encoded = operands
        .into_iter()
        .zip(&task.inputs)
        .map(|(values, (_, ty))| host::upload(&ty.dtype.encode(values)));
    let inputs = encoded.collect::<Result<Vec<_>>>()?;
    let outputs = run_on_host(
        task,
        Device::Reference,
        &Vec::from_iter(inputs.iter().map(host::contents)),
        scalars,
    )?;
    Ok(outputs
        .iter()
        .zip(&task.outputs)
        .map(|(output, (_, ty))| ty.dtype.decode(host::contents(output)))
        .collect())
}
