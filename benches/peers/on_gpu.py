"""Times PyTorch on the workloads that `cargo bench --bench gpu` printed, and shows both.

Usage: on_gpu.py FILE
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], object]
Function = Callable[..., Tensor]
Prepare = Callable[[Function], Function]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS_A_ROUND = 5
FEWEST_ROUNDS = 3
MEASURED_SECONDS = 1.0
# How many tensors of the workload's size must be read or written, both ways together.
PASSES = {"rmsnorm": 5, "swiglu": 8, "xent": 3}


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


def both_ways(function: Function, *shapes: list[int]) -> Step:
    inputs = [torch.randn(shape, dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
    output_gradient = torch.randn_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, output_gradient)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.before_attention(x)).unflatten(-1, (3, self.heads, -1))
        x = x + self.project(attend(*heads.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.before_mlp(x)), approximate="tanh"))


def gpt(prepare: Prepare, layers: int, width: int, heads: int, context: int, batch: int) -> Step:
    tokens, places = nn.Embedding(256, width), nn.Parameter(torch.randn(context, width) * 0.02)
    blocks = [Block(width, heads) for _ in range(layers)]
    rest = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, 256))
    optimizer = torch.optim.AdamW([tokens.weight, places, *rest.parameters()], 1e-4, fused=True)
    ids, targets = torch.randint(256, (2, batch, context))

    def loss() -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            return F.cross_entropy(rest(tokens(ids) + places).flatten(0, 1), targets.flatten())

    prepared = prepare(loss)

    def step() -> object:
        optimizer.zero_grad()
        value = prepared()
        value.backward()
        optimizer.step()
        return value.item()

    return step


def build(name: str, sizes: list[int], prepare: Prepare) -> Step:
    if name == "gpt":
        return gpt(prepare, *sizes)
    targets = torch.randint(sizes[1], sizes[:1])
    workloads: dict[str, tuple[Function, list[list[int]]]] = {
        "rmsnorm": (lambda x, gain: F.rms_norm(x, sizes[1:], gain, 1e-5), [sizes, sizes[1:]]),
        "swiglu": (lambda a, b: F.silu(a) * b, [sizes] * 2),
        "xent": (lambda logits: F.cross_entropy(logits, targets), [sizes]),
        "attention": (attend, [sizes] * 3),
        "matmul": (torch.matmul, [sizes] * 2),
    }
    function, shapes = workloads[name]
    return both_ways(prepare(function), *shapes)


def attempt(name: str, sizes: list[int], prepare: Prepare) -> float | None:
    try:
        return milliseconds(build(name, sizes, prepare))
    except Exception as error:
        print(f"error: {name}: {error}", file=sys.stderr)
        return None


def share_of_copying(name: str, sizes: list[int], step_ms: float | None) -> str:
    """The workload's bandwidth over that of a copy of the same size, which makes two passes."""
    if name not in PASSES or step_ms is None:
        return ""
    source, target = torch.zeros(2, math.prod(sizes), dtype=torch.bfloat16)
    return f"{milliseconds(lambda: target.copy_(source)) * PASSES[name] / 2 / step_ms:.0%}"


def main() -> None:
    torch.set_default_device(DEVICE)
    print(f"PyTorch {torch.__version__} on {DEVICE}. Milliseconds a step:\n")
    print("| Workload | Sizes | optask | eager | compile | optask's share of copy bandwidth |")
    print("|---|---|---:|---:|---:|---:|", flush=True)
    for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines():
        ours = json.loads(line)
        name, sizes, step_ms = ours["workload"], ours["sizes"], ours["step_ms"]
        times = [step_ms, attempt(name, sizes, lambda f: f), attempt(name, sizes, torch.compile)]
        cells = " | ".join("failed" if ms is None else f"{ms:.3f}" for ms in times)
        share = share_of_copying(name, sizes, step_ms)
        print(f"| `{name}` | {sizes} | {cells} | {share} |", flush=True)


if __name__ == "__main__":
    main()
