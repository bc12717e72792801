"""Prints the most bytes that PyTorch eager holds in tensors. Usage: memory.py WORKLOAD..."""

import json
import sys
import tempfile
from pathlib import Path

from torch.profiler import ProfilerActivity, profile
from with_torch import WORKLOADS


def peak_bytes(name: str) -> int:
    """Over building the workload and two steps, of which the second has the optimizer's state."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step = WORKLOADS[name]()
        step()
        step()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
    changes = sorted((event for event in events if event.get("name") == "[memory]"), key=time_of)
    held = peak = 0
    for change in changes:
        held += change["args"]["Bytes"]
        peak = max(peak, held)
    return peak


def time_of(event: dict[str, float]) -> float:
    return event["ts"]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(f"{name:14} {peak_bytes(name) / 1e6:10.1f} MB at the peak")
