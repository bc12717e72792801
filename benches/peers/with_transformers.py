"""PyTorch's side of `lengths` and `tokens`. Usage: with_transformers.py ROW COUNT FILE

It writes a row's inputs and PyTorch's results to FILE, and prints a line. For each line of its
input, it then does the row's work again, or the part that the line names, and prints its seconds.
"""

import copy
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from common import seconds
from for_llama_cpp import write_gguf
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from texts import sentences
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Case:
    tensors: dict[str, Tensor]
    metadata: dict[str, str] = field(default_factory=dict)
    # Each does some work, and gives its seconds.
    timed: dict[str, Callable[[], float]] = field(default_factory=dict)


def download(name: str) -> str:
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    return snapshot_download(name, allow_patterns=files)


def embeddings(count: int, batch: int) -> Case:
    folder, texts = download(MINILM), sentences(count)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModel.from_pretrained(folder, add_pooling_layer=False)
    batches = [
        tokenizer(texts[start : start + batch], padding=True, return_tensors="pt")
        for start in range(0, count, batch)
    ]

    def embed(ids: Tensor, mask: Tensor) -> Tensor:
        if batch == 1:
            return F.normalize(model(ids).last_hidden_state.mean(1))
        features = model(ids, attention_mask=mask).last_hidden_state
        return F.normalize((features * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    @torch.inference_mode()
    def embed_all() -> Tensor:
        return torch.cat([embed(each.input_ids, each.attention_mask) for each in batches])

    tensors = {"expected": embed_all()}
    for index, each in enumerate(batches):
        tensors[f"ids.{index}"] = each.input_ids
        if batch > 1:
            tensors[f"mask.{index}"] = each.attention_mask.float()
    return Case(tensors, {"model": folder}, {"": partial(seconds, embed_all)})


def language_model(tokens: int) -> tuple[str, nn.Module, Tensor]:
    """SmolLM2's folder, the frozen model in f32, and so many tokens of text."""
    folder = download(SMOLLM)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    # Every sentence has over four tokens.
    text = " ".join(sentences(tokens // 4 + 1))
    ids = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt", verbose=False).input_ids
    return folder, model.requires_grad_(False), ids[:, :tokens]


class Adapted(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.lora_A = nn.Linear(base.in_features, rank, bias=False)
        self.lora_B = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.lora_B(self.lora_A(x))


def lora(count: int) -> Case:
    """Two steps on each of some texts. The first text is the earlier one that the rest are like."""
    first, others = 49, [length for length in range(34, 63) if length != 49]
    if count > len(others):
        sys.exit(f"error: there are only {len(others)} new lengths")
    lengths = [first, *random.Random(0).sample(others, count)]
    folder, model, text = language_model(sum(lengths) + len(lengths))
    for layer in model.model.layers:
        layer.self_attn.q_proj = Adapted(layer.self_attn.q_proj, rank=8)
        layer.self_attn.v_proj = Adapted(layer.self_attn.v_proj, rank=8)
    trained = {name: value for name, value in model.named_parameters() if value.requires_grad}
    tensors = {f"weights.{name}": value.detach().clone() for name, value in trained.items()}
    optimizer, losses = torch.optim.AdamW(trained.values(), lr=1e-3), []
    for index, ids in enumerate(text.split([length + 1 for length in lengths], dim=1)):
        tensors[f"ids.{index}"] = ids.clone()
        for _ in range(2):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(ids[:, :-1], use_cache=False).logits[0], ids[0, 1:])
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
    return Case(tensors | {"expected": torch.stack(losses)}, {"model": folder})


def capacity(count: int) -> Case:
    """A prompt and the tokens after it, with the logits that follow the prompt and each token."""
    prompt = 160
    if prompt + count > 512:
        sys.exit(f"error: only {512 - prompt} tokens fit after the prompt")
    folder, model, text = language_model(prompt + count)
    pieces = enumerate(text.split([prompt] + [1] * count, dim=1))
    tensors = {f"ids.{index}": ids.clone() for index, ids in pieces}
    return Case(tensors | {"expected": model(text).logits[0, prompt - 1 :]}, {"model": folder})


@torch.inference_mode()
def token_seconds(model: nn.Module, pieces: list[Tensor]) -> float:
    """The median time of the pieces after the first, each of which goes on from a cache."""
    cache = model(pieces[0], logits_to_keep=1).past_key_values
    steps = [partial(model, ids, past_key_values=cache) for ids in pieces[1:]]
    return statistics.median(map(seconds, steps))


@torch.inference_mode()
def tokens(count: int) -> Case:
    """As `capacity` on a text in English, with its loss. The model goes beside FILE, as GGUF."""
    prompt, scored = 160, 1024
    if prompt + count > 256:
        sys.exit(f"error: only {256 - prompt} tokens fit after the prompt")
    folder, model, _ = language_model(1)
    words = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    text = AutoTokenizer.from_pretrained(folder)(words, return_tensors="pt").input_ids[:, :scored]
    whole = model(text, labels=text)
    pieces = list(text[:, : prompt + count].split([prompt] + [1] * count, dim=1))
    tensors = {f"ids.{index}": ids.clone() for index, ids in enumerate(pieces)}
    tensors |= {"text.0": text.clone(), "loss.0": whole.loss}
    tensors["expected"] = whole.logits[0, prompt - 1 : prompt + count]
    write_gguf(model, Path(sys.argv[3]).with_suffix(".gguf"))
    models = {"f32": model, "bf16": copy.deepcopy(model).to(torch.bfloat16)}
    timed: dict[str, Callable[[], float]] = {
        name: partial(token_seconds, each, pieces) for name, each in models.items()
    }
    return Case(tensors, {"model": folder}, timed)


@torch.no_grad()
def sweep(count: int) -> Case:
    """The model is causal, so one pass over a text gives the result for each of its beginnings."""
    width, ids = 32, torch.randint(256, (1, count))
    model = nn.ModuleDict(
        {
            "tokens": nn.Embedding(256, width),
            "places": nn.Embedding(4096, width),
            "norm": nn.LayerNorm(width),
            "attention": nn.MultiheadAttention(width, 1, batch_first=True),
        }
    )
    if count > model.places.num_embeddings:
        sys.exit(f"error: the model has only {model.places.num_embeddings} positions")
    x = model.tokens(ids) + model.places.weight[:count]
    normed, later = model.norm(x), torch.ones(count, count, dtype=torch.bool).triu(1)
    y = x + model.attention(normed, normed, normed, attn_mask=later, need_weights=False)[0]
    means = y[0].double().cumsum(0) / torch.arange(1, count + 1)[:, None]
    tensors = {f"weights.{name}": value for name, value in model.state_dict().items()}
    return Case(tensors | {"ids.0": ids, "expected": means.float()})


ROWS: dict[str, Callable[[int], Case]] = {
    "texts": partial(embeddings, batch=1),
    "batches": partial(embeddings, batch=16),
    "lora": lora,
    "capacity": capacity,
    "sweep": sweep,
    "tokens": tokens,
}


def main() -> None:
    row, count, path = sys.argv[1:]
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.manual_seed(0)
    case = ROWS[row](int(count))
    save_file(case.tensors, path, case.metadata or None)
    print("ready", flush=True)
    if case.timed:
        for line in sys.stdin:
            print(case.timed[line.strip()](), flush=True)


if __name__ == "__main__":
    main()
