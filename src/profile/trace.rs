//! A capture in Chrome's trace event format.

use serde_json::{Value, json};

use super::json::micros;
use super::{Caller, Capture, memory};

/// Each shows as a process, with a track for each thread.
const OPERATORS: usize = 1;
const KERNELS: usize = 2;

/// The distinct names of the operators, in order.
pub fn operator_names<'a>(callers: impl IntoIterator<Item = &'a Caller>) -> String {
    let mut names = Vec::new();
    for caller in callers {
        names.extend(Some(caller.operator.as_str()).filter(|name| !names.contains(name)));
    }
    names.join(", ")
}

pub fn of(capture: &Capture) -> Value {
    let records = capture.records();
    let names = [(OPERATORS, "operators"), (KERNELS, "kernels")].map(|(process, name)| {
        json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}})
    });
    let operators = records.operators.iter().map(|operator| {
        json!({
            "ph": "X",
            "name": operator.caller.operator,
            "pid": OPERATORS,
            "tid": operator.thread,
            "ts": micros(operator.start),
            "dur": micros(operator.duration),
            "args": {"location": operator.caller.location.to_string()},
        })
    });
    let launches = records.launches.iter().map(|launch| {
        let kernel = &records.kernels[launch.kernel];
        json!({
            "ph": "X",
            "name": operator_names(&kernel.callers),
            "pid": KERNELS,
            "tid": launch.thread,
            "ts": micros(launch.start),
            "dur": micros(launch.duration),
            "args": {"kernel": kernel.name, "operations": kernel.operations, "bytes": kernel.bytes},
        })
    });
    let memory = memory::levels(records).into_iter().map(|level| {
        json!({
            "ph": "C",
            "name": "bytes",
            "pid": KERNELS,
            "ts": micros(level.time),
            "args": {"in use": level.in_use(), "allocated": level.allocated()},
        })
    });
    json!({
        "traceEvents": Vec::from_iter(names.into_iter().chain(operators).chain(launches).chain(memory)),
        "otherData": {"title": capture.title},
    })
}
