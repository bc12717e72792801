"""Checks and times the operators that `benches/export` exports, beside PyTorch's own code.

On a GPU that includes the Triton kernels of `torch.compile` and of FlexAttention.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

# Under OMP_PROC_BIND, importing PyTorch confines this thread to one core, and so its children.
CORES = os.sched_getaffinity(0)

import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from torch import Tensor  # noqa: E402
from torch.nn.attention.flex_attention import flex_attention  # noqa: E402

Function = Callable[..., Tensor]
Shapes = dict[str, list[int]]

CAP = 50.0
MEASURED_SECONDS = 0.3
IS_ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if IS_ON_GPU else ("cpu", torch.float32)
TOLERANCE = 3e-2 if IS_ON_GPU else 1e-4


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-5)


def capped(score: Tensor, *_: Tensor) -> Tensor:
    return CAP * torch.tanh(score / CAP)


def soft_cap(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k, v = (it.repeat_interleave(len(q) // len(it), 0) for it in (k, v))
    return capped(q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def flex(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return flex_attention(q[None], k[None], v[None], capped, enable_gqa=True)[0]


def cases() -> list[tuple[str, Function, Function, Shapes]]:
    """Each operator at its exported size, and at another. The second function is for Triton."""
    rows, length = (16384, 4096) if IS_ON_GPU else (4096, 1024)
    norms = [{"x": [n, d], "gain": [d]} for n, d in [(rows, 1024), (3000, 768), (2, 8)]]
    heads = [
        {"q": [h, t, d], "k": [h // 2, t, d], "v": [h // 2, t, d]}
        for h, t, d in [(8, length, 64), (4, length // 2, 128)]
    ]
    return [
        *[("SoftCap", soft_cap, flex, it) for it in heads],
        *[("RmsNorm", rms_norm, rms_norm, it) for it in norms],
    ]


def milliseconds(work: Callable[[], object]) -> float:
    calls = 10 if IS_ON_GPU else 1
    work()
    times: list[float] = []
    deadline = time.perf_counter() + MEASURED_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if IS_ON_GPU:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times) * 1e3


def step(function: Function, inputs: list[Tensor], dy: Tensor) -> list[Tensor]:
    y = function(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, dy)]


def inside(optask: str, operator: str, shapes: Shapes) -> list[float]:
    """The milliseconds of the forward, and of the whole step, in `optask profile`."""
    command = [optask, "profile", operator, "--json", "--device", DEVICE, "--shape"]
    command += [f"{slot}={'bf16' if IS_ON_GPU else 'f32'}{it}" for slot, it in shapes.items()]
    unbind = partial(os.sched_setaffinity, 0, CORES)
    figures = json.loads(subprocess.check_output(command, preexec_fn=unbind))
    return [figures["forward_ms"], figures["forward_ms"] + figures["backward_ms"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--optask", help="a command that times the same operators inside optask")
    options = parser.parse_args()
    sys.path.insert(0, str(options.folder.resolve().parent))
    package = importlib.import_module(options.folder.name)
    print(f"{'operator':8} {'shape':15} {'way':9} {'forward ms':>11} {'step ms':>9}")
    is_right = True
    for operator, eager, for_triton, shapes in cases():
        inputs = [torch.randn(it, device=DEVICE, dtype=DTYPE) for it in shapes.values()]
        dy, inputs = torch.randn_like(inputs[0]), [it.requires_grad_() for it in inputs]
        wanted = step(eager, [it.float() for it in inputs], dy.float())
        ways = {"exported": getattr(package, eager.__name__), "eager": eager}
        if IS_ON_GPU:
            ways["Triton"] = torch.compile(for_triton, dynamic=False)
        label = f"{operator:8} {list(dy.shape)!s:15}"
        for way, function in ways.items():
            try:
                for found, right in zip(step(function, inputs, dy), wanted):
                    error = float((found - right).norm() / right.norm())
                    if not error < TOLERANCE:
                        raise ValueError(f"its relative error is {error:.2g}")
                with torch.no_grad():
                    forward = milliseconds(partial(function, *inputs))
                figures = (
                    f"{forward:11.3f} {milliseconds(partial(step, function, inputs, dy)):9.3f}"
                )
            except Exception as error:
                is_right &= way != "exported"
                figures = f"failed: {str(error)[:200]!r}"
            print(f"{label} {way:9} {figures}", flush=True)
        if options.optask:
            forward, whole = inside(options.optask, operator, shapes)
            print(f"{label} {'in optask':9} {forward:11.3f} {whole:9.3f}", flush=True)
    sys.exit(not is_right)


if __name__ == "__main__":
    main()
