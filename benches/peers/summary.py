"""Shows as text the lines of JSON that `cargo bench --bench gpu -- --measure WHAT` printed.

Usage: summary.py WHAT FILE
"""

import json
import sys
from pathlib import Path
from typing import Any

Line = dict[str, Any]


def show_time(line: Line) -> None:
    seconds = line["step_ms"] / 1e3
    terabytes, teraflops = (line[it] / seconds / 1e12 for it in ("least_bytes", "least_products"))
    print(f"{line['step_ms']:10.4f} ms {terabytes:6.2f} TB/s {teraflops:6.0f} TFLOP/s")


def show_launches(line: Line) -> None:
    """The longest launches. The time of an idle launch is taken off each."""
    print(f"an idle launch takes {line['idle_us']:.1f} us")
    launches = sorted(line["launches"], key=lambda it: -it["measured_us"] * it["model"]["count"])
    for launch in launches[:6]:
        measured, model = launch["measured_us"] - line["idle_us"], launch["model"]
        times = f"{measured:10.1f} us measured {model['estimated_us']:10.1f} estimated"
        print(f"{times} {model['limit']:>13}  {launch['launch']}")


def show_tuned(line: Line) -> None:
    print(f"{line['step_ms']:10.4f} ms")
    for kernel in line["kernels"]:
        if kernel["changes"] or kernel["wrong"]:
            print(f"  {kernel['before_us']:.1f} to {kernel['after_us']:.1f} us: {kernel['kernel']}")
            print("".join(f"    {it}\n" for it in kernel["changes"]), end="")
            print("".join(f"    WRONG:\n{it}" for it in kernel["wrong"]), end="")


def main() -> None:
    show = {"time": show_time, "launches": show_launches, "tuned": show_tuned}[sys.argv[1]]
    for line in map(json.loads, Path(sys.argv[2]).read_text(encoding="utf-8").splitlines()):
        print(f"{line['case']:12}", end="")
        if "step_ms" in line or "launches" in line:
            show(line)
        if "error" in line:
            print("  FAILED:", line["error"])


if __name__ == "__main__":
    main()
