"""The cases of `benches/gpu` in PyTorch. Each is made from its sizes, and gives one step."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], object]
Function = Callable[..., Tensor]
# Compiles a function, or leaves it as it is.
Prepare = Callable[[Function], Function]

POSITIONS = 1024


def halves(*shapes: list[int]) -> list[Tensor]:
    return [torch.randn(shape, dtype=torch.bfloat16) for shape in shapes]


def attend(causal: bool, dropout: float = 0.0) -> Function:
    return lambda *qkv: F.scaled_dot_product_attention(*qkv, dropout_p=dropout, is_causal=causal)


def recurrence(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch has no such operator, so this doubles the reach of each element in turn."""
    reach = 1
    while reach < a.shape[-1]:
        b = b + a * F.pad(b[..., :-reach], (reach, 0))
        a, reach = a * F.pad(a[..., :-reach], (reach, 0)), 2 * reach
    return b


def mamba(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    decays, pushes = (delta[..., None] * a).exp(), (delta * x)[..., None] * b[:, :, None]
    states = recurrence(decays.movedim(0, -1), pushes.movedim(0, -1)).movedim(-1, 0)
    return (states * c[:, :, None]).sum(-1)


def operator(name: str, sizes: list[int]) -> tuple[Function, list[Tensor]]:
    match name, sizes:
        case "attention" | "dropout", _:
            return attend(True, 0.1 if name == "dropout" else 0.0), halves(sizes, sizes, sizes)
        case "long64" | "long128", _:
            return attend(False), halves(sizes, sizes, sizes)
        case "query", [batch, heads, _, width]:
            return attend(False), halves([batch, heads, 1, width], sizes, sizes)
        case "recurrence", _:
            return recurrence, [torch.rand(sizes, dtype=torch.bfloat16), *halves(sizes)]
        case "cumsum", _:
            return lambda x: x.cumsum(-1), [torch.randn(sizes)]
        case "embedding", [count, rows, width]:
            return F.embedding, [torch.randint(rows, [count]), *halves([rows, width])]
        case "convolution", [_, channels, _, _]:
            return lambda x, w: F.conv2d(x, w, padding=1), halves(sizes, [channels, channels, 3, 3])
        case "layernorm", [_, width]:
            return lambda x, *it: F.layer_norm(x, [width], *it), halves(sizes, [width], [width])
        case "rmsnorm", [_, width]:
            return lambda x, gain: F.rms_norm(x, [width], gain, 1e-5), halves(sizes, [width])
        case "swiglu", _:
            return lambda a, b: F.silu(a) * b, halves(sizes, sizes)
        case "xent", [rows, classes]:
            return F.cross_entropy, [*halves(sizes), torch.randint(classes, [rows])]
        case "linear" | "head", [rows, inputs, outputs]:
            return F.linear, halves([rows, inputs], [outputs, inputs])
        case "ctc", [frames, samples, classes, length]:
            lengths = (frames,) * samples, (length,) * samples
            labels = torch.randint(1, classes, [samples, length])
            return (
                lambda x: F.ctc_loss(x.log_softmax(-1), labels, *lengths, reduction="none"),
                [torch.randn(sizes[:3])],
            )
        case "mamba", [steps, samples, channels, states]:
            x, delta, a = (
                torch.randn(sizes[:3]),
                torch.rand(sizes[:3]),
                torch.rand(channels, states),
            )
            b, c = (torch.randn(steps, samples, states) for _ in range(2))
            return mamba, [x, 0.1 * delta, -1 - 15 * a, b, c]
    raise ValueError(f"there is no case {name} of {sizes}")


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(0.1)
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, cache: Tensor | None) -> Tensor:
        """A cache has the keys and the values, and its last position is this token's."""
        heads = self.qkv(self.before_attention(x)).unflatten(-1, (3, self.heads, -1))
        heads = heads.permute(2, 0, 3, 1, 4)
        if cache is None:
            seen = attend(True, 0.1)(*heads)
        else:
            cache[..., -1:, :] = heads[1:]
            seen = attend(False)(heads[0], *cache)
        x = x + self.drop(self.project(seen.transpose(1, 2).flatten(2)))
        return x + self.drop(self.down(F.gelu(self.up(self.before_mlp(x)), approximate="tanh")))


class Gpt2(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(vocabulary, width) * 0.02)
        self.places = nn.Parameter(torch.randn(POSITIONS, width) * 0.02)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.drop, self.norm = nn.Dropout(0.1), nn.LayerNorm(width)

    def forward(self, ids: Tensor, caches: list[Tensor] | None = None) -> Tensor:
        start = caches[0].shape[-2] - 1 if caches else 0
        x = self.drop(F.embedding(ids, self.tokens) + self.places[start : start + ids.shape[1]])
        for layer, block in enumerate(self.blocks):
            x = block(x, caches[layer] if caches else None)
        return F.linear(self.norm(x), self.tokens)


def training(sizes: list[int], prepare: Prepare) -> Step:
    model, ids = Gpt2(*sizes[:4]), torch.randint(sizes[3], (sizes[5], sizes[4] + 1))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)

    @prepare
    def loss() -> Tensor:
        with torch.autocast(ids.device.type, torch.bfloat16):
            return F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def decoding(sizes: list[int], prepare: Prepare) -> Step:
    """Every token has the same place, which spares `torch.compile` a changing length."""
    layers, width, heads, _, length = sizes
    model = prepare(Gpt2(*sizes[:4]).eval().requires_grad_(False))
    caches = [torch.randn(2, 1, heads, length + 1, width // heads) for _ in range(layers)]
    token = torch.tensor([[1]], device="cpu")
    return lambda: model(token.to(caches[0].device), caches)[0, 0, 0].item()


def build(name: str, sizes: list[int], prepare: Prepare) -> Step:
    if name in ("gpt", "token"):
        return (training if name == "gpt" else decoding)(sizes, prepare)
    plain, inputs = operator(name, sizes)
    function = prepare(plain)
    if name == "query":
        return lambda: function(*inputs)
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    seed = torch.randn_like(plain(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), floats, seed)
