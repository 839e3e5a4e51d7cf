"""The loop of examples/fine_tune.cc in Python, and the command that runs the example alike."""

from collections.abc import Iterator
from pathlib import Path

import torch

from tests.python_models.zoo import Batch, Case

BIN = Path(__file__).resolve().parents[2] / "bazel-bin"


def labelled(case: Case, rows: int, length: int) -> Batch:
    """Random inputs, each with random labels."""
    with torch.no_grad():
        was_training = [layer.training for layer in case.model.modules()]
        case.model.eval()
        *shape, classes = case(case.inputs(1, length)).shape
        for layer, flag in zip(case.model.modules(), was_training, strict=True):
            layer.training = flag
    return {**case.inputs(rows, length), "labels": torch.randint(classes, (rows, *shape[1:]))}


def example(model: Path, data: Path, out: Path, **flags: object) -> list[str]:
    words = [f"--{name}={value}" for name, value in {"shuffle": "false", **flags}.items()]
    return [str(BIN / "examples/fine_tune"), str(model), str(data), str(out), *words]


def losses(case: Case, data: Batch, batch_size: int) -> Iterator[float]:
    """Takes one step for each loss, without end."""
    weights = list(case.model.parameters())
    optimizer = torch.optim.AdamW(weights, lr=5e-5, fused=True)
    while True:
        for start in range(0, len(data["labels"]), batch_size):
            batch = {name: tensor[start : start + batch_size] for name, tensor in data.items()}
            optimizer.zero_grad()
            labels = batch["labels"].flatten()
            loss = torch.nn.functional.cross_entropy(case(batch).flatten(0, -2), labels)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            yield loss.item()
