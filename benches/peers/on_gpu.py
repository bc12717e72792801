"""Times PyTorch on the cases that `cargo bench --bench gpu -- --measure time` printed.

Usage: on_gpu.py OPTASK.jsonl PYTORCH.jsonl

Each time is printed and written as soon as it is known. Compiling comes last, as it takes longest.
"""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from gpu_cases import Prepare, Step, build
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS_A_ROUND = 5
FEWEST_ROUNDS = 3
MEASURED_SECONDS = 0.3
ATTENTION = ("attention", "dropout", "long64", "long128", "query")
FUSED = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}


def milliseconds(step: Step) -> float:
    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(STEPS_A_ROUND):
            step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / STEPS_A_ROUND

    one_round()
    times: list[float] = []
    deadline = time.perf_counter() + MEASURED_SECONDS
    while len(times) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        times.append(one_round())
    return statistics.median(times) * 1e3


def step_ms(name: str, sizes: list[int], way: str) -> float:
    prepare: Prepare = torch.compile if way == "compile" else lambda function: function
    with sdpa_kernel(FUSED[way]) if way in FUSED else contextlib.nullcontext():
        # Left on, the default device would slow every call.
        with torch.device(DEVICE):
            step = build(name, sizes, prepare)
        return milliseconds(step)


def copied_bytes_a_ms() -> float:
    source, target = torch.zeros(2, 1 << (28 if DEVICE == "cuda" else 20), device=DEVICE)
    return 2 * source.nbytes / milliseconds(lambda: target.copy_(source))


def main() -> None:
    cases = list(map(json.loads, Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()))
    copying = copied_bytes_a_ms()
    print(f"PyTorch {torch.__version__} on {DEVICE} copies {copying / 1e9:.2f} TB/s.\n")
    print(f"{'case':12} {'PyTorch':8} {'its ms':>10} {'optask':>10} {'ratio':>6} {'of copy':>8}")
    ways: dict[str, Callable[[str], bool]] = {
        "eager": lambda name: True,
        **dict.fromkeys(FUSED, lambda name: name in ATTENTION and DEVICE == "cuda"),
        "compile": lambda name: name not in ATTENTION,
    }
    with Path(sys.argv[2]).open("w", encoding="utf-8") as file:
        for way, case in ((way, it) for way in ways for it in cases if ways[way](it["case"])):
            line = {"case": case["case"], "sizes": case["sizes"], "way": way}
            try:
                line["step_ms"] = theirs = step_ms(case["case"], case["sizes"], way)
                figures = f"{theirs:10.4f}"
                if ours := case.get("step_ms"):
                    share = case["least_bytes"] / ours / copying
                    figures += f" {ours:10.4f} {ours / theirs:6.2f} {share:8.0%}"
                    figures += "  optask failed its check" if "error" in case else ""
            except Exception as error:
                line["error"] = str(error)
                figures = f"failed: {str(error)[:200]!r}"
            print(f"{case['case']:12} {way:8} {figures}", flush=True)
            print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main()
