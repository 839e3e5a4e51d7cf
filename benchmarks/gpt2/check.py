"""Checks examples/gpt2.cc against transformers, on distilbert/distilgpt2.

./bazelw build //examples:gpt2
benchmarks/peer_python --wheels benchmarks/gpt2/check.py
"""

import subprocess
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from benchmarks.gpt2 import peer

BATCH_SIZE, LENGTH, STEPS = 2, 32, 20


def report(what: str, error: float, most: float) -> None:
    print(f"{what}: {error:.1e}, of at most {most:.0e}")
    assert error <= most


def main(folder: Path) -> None:
    model, tokens, logits = peer.download(), folder / "tokens", folder / "logits.safetensors"
    ids = peer.write_tokens(model, tokens)

    def run(start: str | Path, out: str, **flags: object) -> list[float]:
        flags.update(batch_size=BATCH_SIZE, length=LENGTH, dropout="false", logits=logits)
        logits.unlink(missing_ok=True)
        lines = subprocess.check_output(peer.example(start, tokens, folder / out, **flags))
        return [float(line.split()[3]) for line in lines.splitlines()]

    def compare_logits(what: str, net: Any) -> None:
        with torch.no_grad():
            expected = net(ids[None, :LENGTH]).logits
        error = (load_file(logits)["logits"] - expected).abs().max() / expected.abs().max()
        report(f"Logits {what}, over their peak", error.item(), 1e-4)

    net = peer.load(model)
    run(model, "published", steps=0)
    compare_logits("as published", net)

    ours = run(model, "tuned", steps=STEPS // 2, devices="2xcpu")
    ours += run(model, "tuned", steps=STEPS, devices="cpu")
    theirs = islice(peer.losses(net, ids, BATCH_SIZE, LENGTH), STEPS)
    error = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    report(f"{STEPS} losses, on two replicas and then resumed on one", error, 1e-3)
    compare_logits("of the example's saved model", peer.load(folder / "tuned"))

    net.save_pretrained(folder / "sharded", max_shard_size="100MB")
    assert (folder / "sharded/model.safetensors.index.json").exists()
    run(folder / "sharded", "copy", steps=0)
    compare_logits("of a sharded folder from transformers", net)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
