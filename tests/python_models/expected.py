"""Writes what Python computes, for agreement.h."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from tests.python_models.zoo import CHECKED_LENGTH, Batch, Case


def save_expected(path: Path, model: Any, inputs: Batch, output: torch.Tensor) -> None:
    """The gradients are those of the output's product with a random tensor."""
    cotangent = torch.randn(output.shape, dtype=output.dtype)
    model.zero_grad()
    (output * cotangent).sum().backward()
    tensors = {"output": output.detach(), "cotangent": cotangent}
    tensors |= {f"input.{name}": tensor for name, tensor in inputs.items()}
    for name, weight in model.named_parameters():
        gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
        tensors[f"gradient.{name}"] = gradient
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path)


def save_case(case: Case, stem: Path) -> None:
    """The batch has other sizes than the export's. On three replicas, a shard has one row."""
    case.without_dropout().export(stem.with_name(f"{stem.name}.pt2"))
    inputs = case.inputs(4, CHECKED_LENGTH)
    save_expected(stem.with_name(f"{stem.name}.safetensors"), case.model, inputs, case(inputs))
