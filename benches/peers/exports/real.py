"""Real networks. All but the U-Net have their trained weights, from the hub."""

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForImageClassification

from .images import conv
from .model import floats, ids, mask, model

TEXTS = ((1, 1, 8), (128, 12, 45))


@model(
    "Xenova/all-MiniLM-L6-v2",
    input_ids=ids(30522, *TEXTS),
    attention_mask=mask(*TEXTS),
    token_type_ids=ids(2, *TEXTS),
)
class MiniLm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, words: Tensor, mask: Tensor, kinds: Tensor) -> Tensor:
        return self.bert(words, attention_mask=mask, token_type_ids=kinds).last_hidden_state


class First(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return self[0](x)[0]


@model("script", x=floats((1, 1, 2), 3, (224, 160, 32), (224, 200, 40)))
def resnet50() -> nn.Module:
    return First(AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"))


@model("dynamo", x=floats((1, 3, 2), 3, 224, 224))
def vit() -> nn.Module:
    return First(AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))


@model("script", x=floats((1, 3, 2), 80, 3000))
def whisper() -> nn.Module:
    return First(AutoModel.from_pretrained("openai/whisper-tiny").encoder)


@model("dynamo", x=floats((1, 1, 2), 3, (128, 96, 48), (128, 160, 64)))
class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128)
        pairs = [(3, 32), (32, 64), (64, 128), (128, 256), (64, 32), (128, 64), (256, 128)]
        blocks = [nn.Sequential(conv(a, b), conv(b, b)) for a, b in pairs]
        self.down, self.merge = nn.ModuleList(blocks[:4]), nn.ModuleList(blocks[4:])
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * it, it, 2, 2) for it in widths)
        self.pool, self.out = nn.MaxPool2d(2), nn.Conv2d(32, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.down[0](x)]
        for block in self.down[1:]:
            levels.append(block(self.pool(levels[-1])))
        x = levels.pop()
        for up, merge in zip(self.up[::-1], self.merge[::-1], strict=True):
            x = merge(torch.cat([levels.pop(), up(x)], 1))
        return self.out(x)
