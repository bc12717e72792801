"""The workloads in PyTorch. Usage: with_torch.py {eager,compile} WORKLOAD..."""

import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from common import Step, Workloads, labels, normal, report
from numpy.typing import ArrayLike
from torch import Tensor, nn

Function = Callable[..., Tensor]


def prepared(function: Function) -> Function:
    return torch.compile(function) if sys.argv[1:2] == ["compile"] else function


def train(model: nn.Module, inputs: ArrayLike, targets: ArrayLike) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    loss = prepared(lambda x, y: F.cross_entropy(model(x).flatten(0, -2), y.flatten()))
    x, y = torch.tensor(inputs), torch.tensor(targets)

    def step() -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    return step


def both_ways(function: Function, *shapes: tuple[int, ...]) -> Step:
    inputs = [torch.tensor(normal(*shape), requires_grad=True) for shape in shapes]
    with torch.no_grad():
        output_gradient = torch.randn_like(function(*inputs))
    function = prepared(function)
    return lambda: torch.autograd.grad(function(*inputs), inputs, output_gradient)


def mlp(*sizes: int) -> nn.Module:
    layers = [(nn.Linear(inputs, outputs), nn.ReLU()) for inputs, outputs in zip(sizes, sizes[1:])]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def cnn() -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))

    model = nn.Sequential(stage(1, 32), stage(32, 64), nn.Flatten(), mlp(3136, 128, 10))
    return model.to(memory_format=torch.channels_last)


class Block(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.before_attention(x)).unflatten(-1, (3, 4, 64))
        x = x + self.project(attend(*heads.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.before_mlp(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, 256)
        self.places = nn.Parameter(torch.randn(128, 256) * 0.02)
        blocks = [Block() for _ in range(4)]
        self.rest = nn.Sequential(*blocks, nn.LayerNorm(256), nn.Linear(256, 256))

    def forward(self, ids: Tensor) -> Tensor:
        return self.rest(self.tokens(ids) + self.places)


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(128, 256), nn.Linear(256, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def attend_with(adjust: Callable[[Tensor, Tensor], Tensor], window: int = 1024) -> Step:
    """Causal attention as a formula. `adjust` sees the scores and the distance to each key."""

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        distance = torch.arange(1024)[:, None] - torch.arange(1024)
        scores = adjust(q @ k.mT / 8, distance)
        return scores.masked_fill((distance < 0) | (distance >= window), -torch.inf).softmax(-1) @ v

    return both_ways(attend, *[(2, 8, 1024, 64)] * 3)


def magnitude_norm(x: Tensor, gain: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.abs().mean(-1, keepdim=True) + 1e-5) * gain


def xent() -> Step:
    targets = torch.tensor(labels(8192, 2048))
    return both_ways(lambda logits: F.cross_entropy(logits, targets), (2048, 8192))


def matmul() -> Step:
    a, b = torch.tensor(normal(1024, 1024)), torch.tensor(normal(1024, 1024))
    return lambda: a @ b


WORKLOADS: Workloads = {
    "tiny": lambda: train(mlp(64, 64, 10), normal(32, 64), labels(10, 32)),
    "mlp": lambda: train(mlp(784, 1024, 1024, 10), normal(256, 784), labels(10, 256)),
    "cnn": lambda: train(cnn(), normal(64, 1, 28, 28), labels(10, 64)),
    "gpt": lambda: train(Gpt(), labels(256, 8, 128), labels(256, 8, 128)),
    "lstm": lambda: train(Lstm(), normal(128, 32, 128), labels(10, 128, 32)),
    "rmsnorm": lambda: both_ways(
        lambda x, gain: F.rms_norm(x, (1024,), gain, 1e-5), (4096, 1024), (1024,)
    ),
    "swiglu": lambda: both_ways(lambda a, b: F.silu(a) * b, (4096, 2048), (4096, 2048)),
    "xent": xent,
    "attention": lambda: both_ways(attend, *[(2, 8, 1024, 64)] * 3),
    "matmul": matmul,
    "user-bias": lambda: attend_with(
        lambda scores, distance: scores - distance / (16 * torch.arange(1, 9)[:, None, None])
    ),
    "user-cap": lambda: attend_with(lambda scores, _: 30 * torch.tanh(scores / 30)),
    "user-window": lambda: attend_with(lambda scores, _: scores, window=256),
    "user-norm": lambda: both_ways(magnitude_norm, (4096, 1024), (1024,)),
    "user-depthwise": lambda: both_ways(
        lambda x, w: F.conv2d(x, w, padding=1, groups=64), (16, 64, 56, 56), (64, 1, 3, 3)
    ),
}

if __name__ == "__main__":
    for name in sys.argv[2:]:
        report(name, WORKLOADS[name]())
