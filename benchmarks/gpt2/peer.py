"""The loop of examples/gpt2.cc in Python, and the command that runs the example alike."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[2]


def download() -> str:
    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
    return snapshot_download("distilbert/distilgpt2", allow_patterns=files)


def write_tokens(model: str, path: Path) -> torch.Tensor:
    """Tokenizes a text that is at hand and never changes."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ids = tokenizer.encode(" ".join((ROOT / "LICENSE").read_text().split()), verbose=False)
    path.write_text(" ".join(map(str, ids)))
    return torch.tensor(ids)


def example(model: str | Path, tokens: Path, out: Path, **flags: object) -> list[str]:
    words = [f"--{name}={value}" for name, value in {"shuffle": "false", **flags}.items()]
    return [str(ROOT / "bazel-bin/examples/gpt2"), str(model), str(tokens), str(out), *words]


def load(model: str | Path, dropout: bool = False) -> Any:
    """Fails unless the files hold just the model's tensors."""
    net, report = transformers.GPT2LMHeadModel.from_pretrained(model, output_loading_info=True)
    faults = [name for kind in report.values() for name in kind]
    assert all(name.endswith(".attn.bias") for name in faults), report
    return net.train(dropout)


def losses(net: Any, ids: torch.Tensor, batch_size: int, length: int) -> Iterator[float]:
    """Takes one step for each loss, without end."""
    optimizer = torch.optim.AdamW(net.parameters(), lr=5e-5, fused=True)
    while True:
        for windows in ids.unfold(0, length + 1, length).split(batch_size):
            optimizer.zero_grad()
            logits = net(windows[:, :-1], use_cache=False).logits.flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(logits, windows[:, 1:].flatten())
            loss.backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            yield loss.item()
