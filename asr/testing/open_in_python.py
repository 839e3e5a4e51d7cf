"""Checks that Python's safetensors opens the weights and the checkpoint that the trainer writes.

benchmarks/peer_python --wheels asr/testing/open_in_python.py bazel-bin/asr/train
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

with tempfile.TemporaryDirectory() as scratch:
    subprocess.run([sys.argv[1], "--epochs=1", f"--out={scratch}"], check=True)
    folder = Path(scratch)
    weights = load_file(folder / "model.safetensors")
    checkpoint = load_file(next(folder.glob("checkpoint-*.safetensors")))
    config = json.loads((folder / "config.json").read_text())
    classes = len(config["tokens"]["symbols"]) + 1
    assert weights["ctc.output.weight"].shape == (classes, config["encoder"]["width"])
    assert all(torch.equal(tensor, checkpoint[f"model.{name}"]) for name, tensor in weights.items())
    assert json.loads(bytes(checkpoint["record.json"].tolist()))["format_version"] == 2
