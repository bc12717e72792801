"""Small networks with attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .model import Residual, floats, ids, mask, model

LENGTHS = (48, 19)


@model("dynamo", words=ids(2000, 2, LENGTHS), mask=mask(2, LENGTHS))
class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(2000, 128)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(128, 4, 512, activation="gelu", batch_first=True)
            for _ in range(2)
        )

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        x = self.table(words)
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=mask == 0)
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@model("script", x=floats(1, 20, 128), memory=floats(1, 100, 128))
class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.TransformerDecoderLayer(128, 8, 256, batch_first=True, norm_first=True)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        return self.layer(x, memory, torch.full((20, 20), -torch.inf).triu(1))


class WrittenOutNorm(nn.Module):
    def __init__(self, width: int, centres: bool) -> None:
        super().__init__()
        self.gain, self.centres = nn.Parameter(torch.ones(width)), centres

    def forward(self, x: Tensor) -> Tensor:
        x = x - x.mean(-1, keepdim=True) if self.centres else x
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gain


@model("script", words=ids(1000, 1, (64, 23)))
def gpt() -> nn.Module:
    class Attention(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            batch, length, _ = x.shape
            parts = super().forward(x).split(128, 2)
            q, k, v = (it.view(batch, length, 4, 32).transpose(1, 2) for it in parts)
            hidden = torch.ones(length, length).tril() == 0
            scores = (q @ k.transpose(2, 3) / 32**0.5).masked_fill(hidden, -torch.inf)
            return (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, 128)

    def block() -> list[nn.Module]:
        mlp = [nn.Linear(128, 512), nn.GELU("tanh"), nn.Linear(512, 128)]
        mixes = [Attention(128, 384), nn.Linear(128, 128)]
        return [Residual(WrittenOutNorm(128, True), *layers) for layers in (mixes, mlp)]

    return nn.Sequential(nn.Embedding(1000, 128), *block(), *block(), nn.Linear(128, 1000))


@model("dynamo", words=ids(1000, 1, (96, 40)))
def llama() -> nn.Module:
    def rotated(x: Tensor) -> Tensor:
        angles = torch.arange(x.shape[2])[:, None] * 1e4 ** (torch.arange(16) / -16)
        angles = torch.cat([angles, angles], 1)
        return x * angles.cos() + torch.cat([-x[..., 16:], x[..., :16]], 3) * angles.sin()

    class Attention(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            q, k, v = super().forward(x).unflatten(2, (10, 32)).transpose(1, 2).split([6, 2, 2], 1)
            k, v = (it.repeat_interleave(3, 1) for it in (rotated(k), v))
            y = F.scaled_dot_product_attention(rotated(q), k, v, is_causal=True)
            return y.transpose(1, 2).flatten(2)

    class Gated(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            gate, value = super().forward(x).chunk(2, -1)
            return F.silu(gate) * value

    def block() -> list[nn.Module]:
        mixes = [Attention(192, 320, False), nn.Linear(192, 192, False)]
        mlp = [Gated(192, 1024, False), nn.Linear(512, 192, False)]
        return [Residual(WrittenOutNorm(192, False), *layers) for layers in (mixes, mlp)]

    return nn.Sequential(nn.Embedding(1000, 192), *block(), *block())


@model("script", x=floats(1, 28, 28, 96))
class Windows(nn.Module):
    """Attention within shifted windows, with a bias for each pair of places."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(96), nn.Linear(96, 288), nn.Linear(96, 96)
        self.biases = nn.Parameter(torch.randn(169, 3))
        self.register_buffer("pairs", torch.randint(169, (49, 49)))

    def forward(self, x: Tensor) -> Tensor:
        windows = self.norm(x).roll((-3, -3), (1, 2)).view(4, 7, 4, 7, 96).transpose(1, 2)
        q, k, v = self.qkv(windows).reshape(16, 49, 3, 3, 32).permute(2, 0, 3, 1, 4).unbind()
        scores = q * 32**-0.5 @ k.transpose(2, 3) + self.biases[self.pairs].permute(2, 0, 1)
        y = self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(4, 4, 7, 7, 96))
        return x + y.transpose(1, 2).reshape(x.shape).roll((3, 3), (1, 2))


@model("dynamo", x=floats(1, 100, 144))
class Conformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.RMSNorm(144), nn.Linear(144, 576), nn.SiLU())
        self.down, self.norm = nn.Linear(576, 144), nn.LayerNorm(144)
        self.attention = nn.MultiheadAttention(144, 4, batch_first=True)
        gated = [nn.Conv1d(144, 288, 1), nn.GLU(1), nn.Conv1d(144, 144, 15, 1, 7, groups=144)]
        self.filters = Residual(*gated, nn.BatchNorm1d(144), nn.SiLU(), nn.Conv1d(144, 144, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = x + 0.5 * self.down(self.mlp(x))
        x = x + self.attention(x, x, x, need_weights=False)[0]
        return self.norm(self.filters(x.mT).mT)
