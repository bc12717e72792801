"""Records what PyTorch's layers and optimizers compute, for the tests in the folder above.

Needs `torch` and `safetensors`. It rewrites the safetensors files beside it, in which a tensor
is called CASE/KIND/NAME. Everything is computed in f64, from starting values that f32 can hold.
"""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler

Record = dict[str, Tensor]
STEPS = 20


def named(prefix: str, tensors: Record) -> Record:
    copies = {name: x.detach().clone().contiguous() for name, x in tensors.items()}
    return {f"{prefix}/{n}": x.float() if x.is_floating_point() else x for n, x in copies.items()}


def normal(*shape: int) -> Tensor:
    return torch.randn(shape).double()


def layer(case: str, module: nn.Module, call: Callable[..., Tensor], **inputs: Tensor) -> Record:
    """A layer's weights, its output, the gradients of sum(sin(output)), and its later state."""
    with torch.no_grad():
        # Biases start as zeros, and scales as ones, which would hide their being misplaced.
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    record = named(f"{case}/before", module.double().state_dict()) | named(f"{case}/given", inputs)
    y = call(module, **inputs)
    parameters = dict(module.named_parameters())
    gradients = dict(zip(parameters, torch.autograd.grad(y.sin().sum(), [*parameters.values()])))
    record |= named(f"{case}/result", {"y": y}) | named(f"{case}/grad", gradients)
    return record | named(f"{case}/after", dict(module.named_buffers()))


def plain(module: nn.Module, x: Tensor) -> Tensor:
    return module(x)


def attend(module: nn.Module, x: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
    return module(x, memory, memory, key_padding_mask=mask.flatten(1))[0]


def attend_causally(module: nn.Module, x: Tensor) -> Tensor:
    return module(x, x, x, attn_mask=torch.ones(5, 5).triu(1).bool())[0]


def recur(module: nn.Module, x: Tensor, **start: Tensor) -> Tensor:
    y, (h, c) = module(x, tuple(start.values()) or None)
    return torch.cat([y.flatten(), h.flatten(), c.flatten()])


def layers() -> Iterator[Record]:
    rows, images = normal(2, 5, 6), normal(2, 4, 5, 6)
    yield layer("linear", nn.Linear(6, 3), plain, x=rows)
    yield layer("embedding", nn.Embedding(5, 3), plain, x=torch.tensor([[4, 0], [4, 2]]))
    yield layer("conv", nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2), plain, x=images)
    yield layer("layer_norm", nn.LayerNorm(6, eps=0.1), plain, x=rows)
    yield layer("rms_norm", nn.RMSNorm(6), plain, x=rows)
    norm = nn.BatchNorm2d(4, momentum=0.3)
    yield layer("batch_norm", norm, lambda norm, x: norm(norm(x) ** 2), x=images)
    norm = copy.deepcopy(norm).float().eval()
    yield layer("batch_norm_eval", norm, plain, x=images)
    yield layer("causal", nn.MultiheadAttention(6, 2, batch_first=True), attend_causally, x=rows)
    cross = nn.MultiheadAttention(6, 3, kdim=4, vdim=4, batch_first=True)
    padding = torch.tensor([[False, False, True], [False, False, False]]).reshape(2, 1, 1, 3)
    yield layer("cross", cross, attend, x=rows, memory=normal(2, 3, 4), mask=padding)
    yield layer("lstm", nn.LSTM(6, 3), recur, x=rows)
    deep = nn.LSTM(6, 3, num_layers=2, bidirectional=True, batch_first=True)
    yield layer("deep_lstm", deep, recur, x=rows, h=normal(4, 2, 3), c=normal(4, 2, 3))


def gated(module: nn.Module, x: Tensor, **start: Tensor) -> Tensor:
    return torch.cat([part.flatten() for part in module(x, *start.values())])


def blocks() -> Iterator[Record]:
    line, image, volume = normal(2, 4, 7), normal(2, 4, 3, 4), normal(1, 2, 3, 4, 3)
    yield layer("conv1d", nn.Conv1d(4, 6, 4, padding="same", groups=2), plain, x=line)
    yield layer("conv3d", nn.Conv3d(2, 3, (2, 3, 1), (1, 2, 2), (1, 1, 0)), plain, x=volume)
    yield layer("up1d", nn.ConvTranspose1d(4, 2, 3, 2, dilation=2, bias=False), plain, x=line)
    up = nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2)
    yield layer("up2d", up, plain, x=image)
    yield layer("up3d", nn.ConvTranspose3d(2, 1, 2, 2), plain, x=volume)
    yield layer("group_norm", nn.GroupNorm(2, 4, eps=0.1), plain, x=image)
    yield layer("instance_norm", nn.InstanceNorm1d(4, affine=True), plain, x=line)
    yield layer("prelu", nn.PReLU(4), plain, x=image)
    bare = [
        nn.BatchNorm1d(4, affine=False),
        nn.RMSNorm(7, eps=0.1, elementwise_affine=False),
        nn.GroupNorm(2, 4, affine=False),
        nn.InstanceNorm1d(4, eps=0.2),
        nn.LayerNorm(7, eps=0.3, elementwise_affine=False),
    ]
    yield layer("bare", nn.Sequential(nn.PReLU(), *bare), plain, x=line)
    yield layer("gru", nn.GRU(7, 3), gated, x=line)
    deep = nn.GRU(7, 3, num_layers=2, bidirectional=True, batch_first=True)
    yield layer("deep_gru", deep, gated, x=line, h=normal(4, 2, 3))


FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "selu": F.selu,
    "celu": lambda x: F.celu(x, 0.5),
    "relu6": F.relu6,
    "hard_tanh": F.hardtanh,
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "mish": F.mish,
    "log_sigmoid": F.logsigmoid,
    "glu": lambda x: F.glu(x, 0),
    "normalize": lambda x: F.normalize(x, dim=1),
    "cosine": lambda x: F.cosine_similarity(x, x[0, :, :1], 1),
    "instance_norm": F.instance_norm,
    "max_pool": lambda x: F.max_pool2d(x, (2, 3), 2, 1, (2, 1), ceil_mode=True),
    "avg_pool": lambda x: F.avg_pool1d(x, 3, 2, 1, ceil_mode=True),
    "bare_avg_pool": lambda x: F.avg_pool3d(x[None], 2, 2, 1, True, count_include_pad=False)[0],
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, (2, 4)),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x, (7, 4)),
    "nearest": lambda x: F.interpolate(x, scale_factor=1.7),
    "nearest_exact": lambda x: F.interpolate(x, 4, mode="nearest-exact"),
    "linear": lambda x: F.interpolate(x, 9, mode="linear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x[None], (2, 11), mode="bicubic")[0],
    "l1": lambda x: F.l1_loss(x[0], x[1]),
    "huber": lambda x: F.huber_loss(x[0], x[1], delta=2.5),
    "kl": lambda x: F.kl_div(x[0], x[1].sigmoid(), reduction="batchmean"),
    "bce": lambda x: F.binary_cross_entropy(x[0].sigmoid(), x[1].sigmoid()),
    "nll": lambda x: F.nll_loss(x[0], torch.tensor([5, -100, 0])),
    "weighted": lambda x: F.cross_entropy(
        x[0], torch.tensor([5, -100, 0]), torch.arange(6).double(), label_smoothing=0.2
    ),
    "cosine_embedding": lambda x: F.cosine_embedding_loss(*x, torch.tensor([1, -1, -1]), -0.5),
}


def functions() -> Iterator[Record]:
    """Each function's result, and the gradient of the sum of its sines. Some points are kinks."""
    x = normal(2, 3, 6) * 3
    x[0, 0] = torch.tensor([-3, -1, 0, 1, 3, 6])
    yield named("all/given", {"x": x.float().double()})
    for case, function in FUNCTIONS.items():
        own = x.float().double().requires_grad_()
        y = function(own)
        yield named(f"{case}/result", {"y": y, "dx": torch.autograd.grad(y.sin().sum(), own)[0]})


def grouped(parameters: Any) -> optim.Optimizer:
    first, first_bias, second, second_bias = parameters
    biases = {"params": [first_bias, second_bias], "weight_decay": 0.0}
    groups: list[dict[str, Any]] = [{"params": [first]}, {"params": [second], "lr": 0.01}, biases]
    return optim.AdamW(groups, lr=0.05, weight_decay=0.2)


def warm_cosine(optimizer: optim.Optimizer) -> lr_scheduler.LRScheduler:
    rise = lr_scheduler.LinearLR(optimizer, 1 / 4, total_iters=3)
    fall = lr_scheduler.CosineAnnealingLR(optimizer, STEPS - 4)
    return lr_scheduler.SequentialLR(optimizer, [rise, fall], [4])


OPTIMIZERS: dict[str, Callable[[Any], optim.Optimizer]] = {
    "sgd": lambda p: optim.SGD(p, 0.1, weight_decay=0.05),
    "momentum": lambda p: optim.SGD(p, 0.05, momentum=0.9, weight_decay=0.05),
    "nesterov": lambda p: optim.SGD(p, 0.05, momentum=0.8, nesterov=True),
    "adam": lambda p: optim.Adam(p, 0.02, betas=(0.8, 0.95), eps=1e-3, weight_decay=0.1),
    "adamw": lambda p: optim.AdamW(p, 0.02),
    "scheduled": grouped,
    "clipped": lambda p: optim.SGD(p, 0.3),
}


def optimizers() -> Iterator[Record]:
    start = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).double()
    x, targets = normal(8, 4), torch.randint(3, (8,))
    yield named("start/before", start.state_dict())
    yield named("start/given", {"x": x, "targets": targets})
    for case, make in OPTIMIZERS.items():
        model, losses, norms = copy.deepcopy(start), [], []
        optimizer = make(model.parameters())
        schedule = warm_cosine(optimizer) if case == "scheduled" else None
        for _ in range(STEPS):
            optimizer.zero_grad()
            losses.append(F.cross_entropy(model(x), targets))
            torch.autograd.backward(losses[-1])
            limit = 0.3 if case == "clipped" else torch.inf
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), limit))
            optimizer.step()
            if schedule:
                schedule.step()
        results = {"losses": torch.stack(losses), "norms": torch.stack(norms)}
        yield named(f"{case}/result", results) | named(f"{case}/after", model.state_dict())


def main() -> None:
    for records in [layers, blocks, functions, optimizers]:
        torch.manual_seed(0)
        tensors = {name: x for record in records() for name, x in record.items()}
        save_file(tensors, Path(__file__).with_name(f"{records.__name__}.safetensors"))


if __name__ == "__main__":
    main()
