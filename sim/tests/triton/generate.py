"""Regenerates the PTX beside this file, with no GPU: `pip install triton==3.9.0`, then run it.

The simulator must not share the mistakes of optask's compiler, so it is also tested on what
another compiler makes. `sim/tests/sim/triton.rs` launches these kernels.
"""

# Triton ships no type information.
# mypy: disable-error-code="import-untyped, import-not-found, untyped-decorator"

import re
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

WARPS = 4


@triton.jit
def softmax(out: tl.tensor, x: tl.tensor, width: tl.int32) -> None:
    columns = tl.arange(0, 256)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, mask=columns < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), mask=columns < width)


@triton.jit
def running_sum(out: tl.tensor, x: tl.tensor) -> None:
    at = tl.arange(0, 256)
    tl.store(out + at, tl.cumsum(tl.load(x + at)))


@triton.jit
def transpose(out: tl.tensor, x: tl.tensor) -> None:
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, tl.trans(tl.load(x + at)))


@triton.jit
def matmul(out: tl.tensor, a: tl.tensor, b: tl.tensor, depth: tl.int32) -> None:
    """[32, depth] times [depth, 32]."""
    side = tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, depth, 32):
        inner = start + side
        left = tl.load(a + side[:, None] * depth + inner[None, :], inner[None, :] < depth, 0.0)
        right = tl.load(b + inner[:, None] * 32 + side[None, :], inner[:, None] < depth, 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + side[:, None] * 32 + side[None, :], total.to(out.dtype.element_ty))


@triton.jit
def attention(out: tl.tensor, q: tl.tensor, k: tl.tensor, v: tl.tensor) -> None:
    """One product's sums are the next one's factors, so their layouts must agree."""
    at = tl.arange(0, 32)[:, None] * 16 + tl.arange(0, 16)[None, :]
    scores = tl.dot(tl.load(q + at), tl.trans(tl.load(k + at)))
    powers = tl.exp(scores - tl.max(scores, 1)[:, None])
    weights = powers / tl.sum(powers, 1)[:, None]
    tl.store(out + at, tl.dot(weights.to(tl.float16), tl.load(v + at)))


@triton.jit
def wide_matmul(out: tl.tensor, a: tl.tensor, b: tl.tensor, depth: tl.int32) -> None:
    """[64, depth] times [depth, 32], which has enough rows for a warpgroup."""
    rows, side = tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 32), tl.float32)
    for start in range(0, depth, 16):
        inner = start + tl.arange(0, 16)
        left = tl.load(a + rows[:, None] * depth + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * 32 + side[None, :]), total)
    tl.store(out + rows[:, None] * 32 + side[None, :], total)


@triton.jit
def wide_attention(out: tl.tensor, q: tl.tensor, k: tl.tensor, v: tl.tensor) -> None:
    """The second product takes its left operand from registers."""
    at = tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)[None, :]
    keys = tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    scores = tl.dot(tl.load(q + at), tl.trans(tl.load(k + keys)))
    powers = tl.exp(scores - tl.max(scores, 1)[:, None])
    weights = powers / tl.sum(powers, 1)[:, None]
    tl.store(out + at, tl.dot(weights.to(tl.float16), tl.load(v + keys)))


@triton.jit
def bulk_matmul(
    out: tl.tensor_descriptor, a: tl.tensor_descriptor, b: tl.tensor_descriptor, depth: tl.int32
) -> None:
    """The transpose of [depth, 64] times [depth, 128], all moved by the bulk copy engine."""
    total = tl.zeros((64, 128), tl.float32)
    for start in range(0, depth, 32):
        total = tl.dot(tl.trans(a.load([start, 0])), b.load([start, 0]), total)
    out.store([0, 0], total.to(tl.bfloat16))


def write(
    name: str, kernel: Any, types: list[str], architecture: int = 80, stages: int = 1
) -> None:
    """Pointers and integers are declared multiples of 16, for the widest accesses."""
    plain = (index for index, name in enumerate(types) if not name.startswith("tensordesc"))
    aligned = {(index,): [["tt.divisibility", 16]] for index in plain}
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), attrs=aligned)
    options = {"num_warps": WARPS, "num_stages": stages}
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    # Debug information names files on this machine.
    code = compiled.asm["ptx"].split("\t.file")[0]
    lines = (" ".join(line.split("//")[0].split()) for line in code.splitlines())
    kept = (line for line in lines if line and not re.match(r"\.loc |\$L__(tmp|func)", line))
    header = f"// Made by generate.py with Triton {triton.__version__}.\n"
    header += f"// shared bytes: {compiled.metadata.shared}\n"
    Path(__file__).with_name(f"{name}.ptx").write_text(header + "\n".join(kept) + "\n")


def main() -> None:
    write("softmax", softmax, ["*fp32", "*fp32", "i32"])
    write("running_sum", running_sum, ["*i32", "*i32"])
    write("transpose", transpose, ["*fp16", "*fp16"], architecture=90)
    write("matmul_f16", matmul, ["*fp32", "*fp16", "*fp16", "i32"], stages=3)
    write("matmul_bf16", matmul, ["*bf16", "*bf16", "*bf16", "i32"], architecture=90)
    write("matmul_tf32", matmul, ["*fp32", "*fp32", "*fp32", "i32"])
    write("attention", attention, ["*fp32", "*fp16", "*fp16", "*fp16"])
    write("wgmma_f16", wide_matmul, ["*fp32", "*fp16", "*fp16", "i32"], architecture=90, stages=3)
    write("wgmma_tf32", wide_matmul, ["*fp32", "*fp32", "*fp32", "i32"], architecture=90)
    write("wgmma_attention", wide_attention, ["*fp32", "*fp16", "*fp16", "*fp16"], architecture=90)
    boxes = [f"tensordesc<bf16[{box}]>" for box in ("64,128", "32,64", "32,128")]
    write("bulk_bf16", bulk_matmul, [*boxes, "i32"], architecture=90, stages=3)


if __name__ == "__main__":
    main()
