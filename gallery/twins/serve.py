"""PyTorch's side of the benchmark. It answers each line of its input with a line of numbers.

load ENTRY FILE   takes the inputs and the result's gradient; answers with the peak of memory
expect CALL FILE  the same with no warming up; a call is an entry and its settings, with commas
compare FILE      answers with how far those results and gradients are from the twin's
time              answers with the seconds of the forward, and of both directions
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import twins
from safetensors.torch import load
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

TURN_SECONDS = 0.15
# Its heap grows over the first few, and fresh pages are slow.
WARM_UP_STEPS = 4
DEVICE = torch.device(os.environ.get("TWINS_DEVICE", "cpu"))


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize(DEVICE)
    return time.perf_counter()


def read(path: str) -> list[Tensor]:
    tensors = load(Path(path).read_bytes())
    # The copies are aligned, as PyTorch's own tensors are.
    return [tensors[str(position)].to(DEVICE, copy=True) for position in range(len(tensors))]


class Entry:
    def __init__(self, call: str, path: str, functions: object = twins) -> None:
        name, *settings = call.split(",")
        self.twin, self.settings = getattr(functions, name), [int(it) for it in settings]
        *self.inputs, self.seed = read(path)
        self.floats = [x.requires_grad_() for x in self.inputs if x.is_floating_point()]
        torch.set_default_dtype(self.seed.dtype)
        self.expected, _ = self.step()

    def warm_up(self) -> int:
        """Returns the peak of memory."""
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            self.step()
        held = peak_bytes = sum(x.nbytes for x in [*self.inputs, self.seed])
        events = profiler.profiler.kineto_results.events()
        changes = ((event.start_ns(), event.nbytes()) for event in events if event.nbytes())
        for _, change in sorted(changes):
            held += change
            peak_bytes = max(peak_bytes, held)
        for _ in range(WARM_UP_STEPS):
            self.step()
        return peak_bytes

    def step(self) -> tuple[list[Tensor], tuple[float, float]]:
        start = now()
        result = self.twin(*self.inputs, *self.settings)
        forward = now() - start
        gradients = torch.autograd.grad(result, self.floats, self.seed)
        return [result.detach(), *gradients], (forward, now() - start)

    def turn(self) -> tuple[float, float]:
        times: list[tuple[float, float]] = []
        deadline = time.perf_counter() + TURN_SECONDS
        while time.perf_counter() < deadline:
            times.append(self.step()[1])
        return sorted(times, key=lambda pair: pair[1])[len(times) // 2]

    def error(self, found: list[Tensor]) -> float:
        if [x.shape for x in found] != [x.shape for x in self.expected]:
            return float("inf")
        pairs = zip(found, self.expected, strict=True)
        return torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max().item()


def main(make: Callable[[str, str], Entry] = Entry) -> None:
    # A default device slows every call, so the CPU gets none.
    if DEVICE.type != "cpu":
        torch.set_default_device(DEVICE)
    for line in sys.stdin:
        command, _, rest = line.rstrip("\n").partition(" ")
        if command in ("load", "expect"):
            entry = make(*rest.split(" ", 1))
            print(entry.warm_up() if command == "load" else 0, flush=True)
        elif command == "compare":
            print(entry.error(read(rest)), flush=True)
        else:
            print(*entry.turn(), flush=True)


if __name__ == "__main__":
    main()
