//! A capture as JSON. `docs/profiling.md` describes it.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{BufferKind, BufferRecord, Caller, Capture, TensorId};
use crate::Result;

pub fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

pub fn of(capture: &Capture) -> Result<Value> {
    let estimates = capture.estimates()?;
    let records = capture.records();
    let ids = |ids: &[TensorId]| Vec::from_iter(ids.iter().copied().map(u64::from));
    let operators = records.operators.iter().map(|operator| {
        json!({
            "caller": caller(&operator.caller),
            "parent": operator.parent,
            "thread": operator.thread,
            "start_us": micros(operator.start),
            "duration_us": micros(operator.duration),
            "inputs": ids(&operator.inputs),
            "outputs": ids(&operator.outputs),
        })
    });
    let tensors = records.tensors.iter().map(|tensor| {
        json!({
            "id": u64::from(tensor.id),
            "dtype": tensor.dtype.to_string(),
            "shape": tensor.shape,
            "device": tensor.device.to_string(),
            "buffer": tensor.buffer.map(u64::from),
        })
    });
    let memory = records.memory.iter().map(|event| {
        json!({
            "event": if event.is_allocation { "allocate" } else { "free" },
            "buffer": u64::from(records.buffers[event.buffer].id),
            "time_us": micros(event.time),
        })
    });
    let (mut texts, mut positions) = (Vec::new(), HashMap::new());
    let kernels = Vec::from_iter(records.kernels.iter().map(|kernel| {
        let code = *positions.entry((kernel.formula(), kernel.source())).or_insert_with(|| {
            texts.push(json!({"formula": kernel.formula(), "source": kernel.source()}));
            texts.len() - 1
        });
        json!({
            "name": kernel.name,
            "device": kernel.device.to_string(),
            "callers": Vec::from_iter(kernel.callers.iter().map(caller)),
            "operations": kernel.operations,
            "bytes": kernel.bytes,
            "code": code,
        })
    }));
    let launches = records.launches.iter().map(|launch| {
        json!({
            "kernel": launch.kernel,
            "thread": launch.thread,
            "start_us": micros(launch.start),
            "duration_us": micros(launch.duration),
        })
    });
    Ok(json!({
        "version": 1,
        "title": capture.title,
        "dry": records.is_dry,
        "duration_us": micros(records.duration),
        "peak_bytes": capture.peak_bytes(),
        "operators": Vec::from_iter(operators),
        "tensors": Vec::from_iter(tensors),
        "buffers": Vec::from_iter(records.buffers.iter().map(buffer)),
        "memory": Vec::from_iter(memory),
        "kernels": kernels,
        "code": texts,
        "launches": Vec::from_iter(launches),
        "estimates": estimates.to_json(),
    }))
}

fn caller(caller: &Caller) -> Value {
    json!({"operator": caller.operator, "location": caller.location.to_string()})
}

fn buffer(buffer: &BufferRecord) -> Value {
    let (kind, arena) = match buffer.kind {
        BufferKind::Earlier => ("earlier", None),
        BufferKind::Arena => ("arena", None),
        BufferKind::Planned(arena) => ("planned", Some(u64::from(arena))),
        _ => ("tensor", None),
    };
    json!({
        "id": u64::from(buffer.id),
        "kind": kind,
        "arena": arena,
        "bytes": buffer.bytes,
        "address": buffer.address,
        "name": buffer.name,
        "caller": buffer.caller.as_ref().map(caller),
    })
}
