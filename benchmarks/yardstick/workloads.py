"""PyTorch's side of workloads.cc. A set-up is a set of words, such as {"ddp", "compile"}.

A workload makes its tensors on the default device of its construction. No step waits for the device
or copies from the host, so that a CUDA graph can hold it; only torchaudio's transducer loss does.
"""

from collections.abc import Callable
from typing import Protocol

import torch
import torchaudio
from torch import Tensor, distributed, nn
from torch.nn import functional

from benchmarks.yardstick import conformer, supernet

Tensors = dict[str, Tensor]


class Workload(Protocol):
    def step(self) -> object: ...

    def reproduce(self, tensors: Tensors) -> Tensors:
        """From Tutti's weights and inputs to its outputs."""


def own_rows(setup: set[str]) -> int:
    return 16 // int(distributed.get_world_size()) if "ddp" in setup else 16


def wrapped(model: nn.Module, setup: set[str], repeated: type) -> nn.Module:
    if "compile" in setup:
        # Block by block: a whole supernet would take hours to compile.
        torch._dynamo.config.recompile_limit = 64
        for module in model.modules():
            if isinstance(module, repeated):
                module.compile(dynamic=False)  # type: ignore[attr-defined]
    if "ddp" not in setup:
        return model
    return nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, broadcast_buffers=False
    )


def load(model: nn.Module, tensors: Tensors) -> None:
    weights = {
        name
        for name in tensors
        if not name.startswith(("in.", "out."))
        and "running_" not in name
        and "num_batches" not in name
    }
    if weights != set(dict(model.named_parameters())):
        raise SystemExit("the two models have different parameters")
    for name, weight in model.named_parameters():
        weight.data.copy_(tensors[name].view_as(weight))


class ConformerStep:
    def __init__(self, setup: set[str]) -> None:
        self.model = wrapped(conformer.Blocks(dropout=0.1), setup, conformer.Block)
        self.weights = list(self.model.parameters())
        self.optimizer = torch.optim.AdamW(
            self.weights, betas=(0.9, 0.98), fused=True, capturable="graph" in setup
        )
        self.x, self.y = torch.randn(2, own_rows(setup), 64, conformer.WIDTH)
        self.lengths = torch.full((own_rows(setup),), 64)

    def step(self) -> None:
        self.optimizer.zero_grad()
        functional.mse_loss(self.model(self.x, self.lengths), self.y).backward()
        nn.utils.clip_grad_norm_(self.weights, 1, foreach=True)
        self.optimizer.step()

    def reproduce(self, tensors: Tensors) -> Tensors:
        model = conformer.Blocks(dropout=0).to(self.x.device)
        load(model, tensors)
        x = tensors["in.x"].requires_grad_()
        values = model(x, self.lengths)
        functional.mse_loss(values, tensors["in.y"]).backward()
        return {"values": values, "gradient": x.grad}


class SupernetStep:
    def __init__(self, setup: set[str]) -> None:
        layout = torch.channels_last if "channels_last" in setup else torch.contiguous_format
        self.net = supernet.Supernet().to(memory_format=layout)
        self.model = wrapped(self.net, setup, supernet.MixedOp)
        self.weights = list(self.net.parameters())
        self.logits = (1e-3 * torch.randn(2, 14, 8)).requires_grad_()
        self.sgd = torch.optim.SGD(self.weights, 0.025, 0.9, weight_decay=3e-4, fused=True)
        self.adam = torch.optim.Adam(
            [self.logits], 3e-4, (0.5, 0.999), weight_decay=1e-3, capturable="graph" in setup
        )
        self.images = [
            torch.randn(own_rows(setup), 3, 32, 32).contiguous(memory_format=layout)
            for _ in range(2)
        ]
        self.labels = torch.randint(10, (2, own_rows(setup)))

    def logit_gradient(self, images: Tensor, labels: Tensor) -> Tensors:
        """Like Tutti, it spares the weights' gradients."""
        values = self.net(images, self.logits.softmax(2))
        loss = functional.cross_entropy(values, labels)
        return {"values": values, "gradient": torch.autograd.grad(loss, self.logits)[0]}

    def step(self) -> None:
        for weight in self.weights:
            weight.requires_grad_(False)
        self.logits.grad = self.logit_gradient(self.images[0], self.labels[0])["gradient"]
        if distributed.is_initialized():
            distributed.all_reduce(self.logits.grad.div_(distributed.get_world_size()))
        self.adam.step()
        for weight in self.weights:
            weight.requires_grad_(True)
        self.sgd.zero_grad()
        values = self.model(self.images[1], self.logits.detach().softmax(2))
        functional.cross_entropy(values, self.labels[1]).backward()
        nn.utils.clip_grad_norm_(self.weights, 5, foreach=True)
        self.sgd.step()

    def reproduce(self, tensors: Tensors) -> Tensors:
        load(self.net, supernet.renamed(tensors))
        self.logits.data.copy_(tensors["in.logits"])
        return self.logit_gradient(tensors["in.images"], tensors["in.labels"])


class TransducerLoss:
    def __init__(self, _: set[str]) -> None:
        self.logits = torch.randn(8, 200, 41, 256, requires_grad=True)
        self.targets = torch.randint(255, (8, 40), dtype=torch.int32)
        self.lengths = [torch.full((8,), size, dtype=torch.int32) for size in (200, 40)]

    def step(self) -> Tensor:
        self.logits.grad = None
        losses = torchaudio.functional.rnnt_loss(
            self.logits, self.targets, *self.lengths, blank=255, reduction="none"
        )
        losses.sum().backward()
        return losses

    def reproduce(self, tensors: Tensors) -> Tensors:
        self.logits, self.targets = tensors["in.logits"].requires_grad_(), tensors["in.targets"]
        return {"values": self.step(), "gradient": self.logits.grad}


class Mel:
    def __init__(self, setup: set[str]) -> None:
        self.layer = torchaudio.transforms.MelSpectrogram(
            16000, n_fft=400, hop_length=160, n_mels=64, norm="slaney", mel_scale="slaney"
        )
        if "compile" in setup:
            self.layer.compile()
        waves = torch.rand(32, 160_000) - 0.5
        self.batches = list(waves) if "by_clip" in setup else [waves]

    def step(self) -> list[Tensor]:
        return [self.layer(batch) for batch in self.batches]

    def reproduce(self, tensors: Tensors) -> Tensors:
        return {"values": self.layer(tensors["in.waves"])}


WORKLOADS: dict[str, Callable[[set[str]], Workload]] = {
    "conformer_step": ConformerStep,
    "supernet_step": SupernetStep,
    "transducer_loss": TransducerLoss,
    "mel": Mel,
}
