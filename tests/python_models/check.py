"""Checks train::PythonModel against Python, on published models and on many small ones.

./bazelw build //examples:fine_tune //tests/python_models:agree //dp:launch
benchmarks/peer_python --wheels tests/python_models/check.py [NAME...]
"""

import subprocess
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.python_models import peer, zoo
from tests.python_models.expected import save_case, save_expected

BATCH_SIZE, LENGTH, STEPS = 4, 16, 10
IS_REFUSED, ONLY_GRADIENT_DIFFERS = 1, "only the gradient differs"
ON_TWO_RANKS = [str(peer.BIN / "dp/launcher/launch"), "--nproc=2", "--"]
LAYOUTS = {"1 replica": ([], "cpu"), "3 replicas": ([], "3xcpu"), "2 ranks": (ON_TWO_RANKS, "cpu")}


def agree(folder: Path, layout: str, expected: str = "model") -> tuple[int, str]:
    launcher, devices = LAYOUTS[layout]
    files = [str(folder / "model.pt2"), str(folder / f"{expected}.safetensors")]
    command = [*launcher, str(peer.BIN / "tests/python_models/agree"), *files, devices]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return done.returncode, done.stdout.strip()


def agree_in_float64(case: zoo.Case, folder: Path, layout: str) -> int:
    """Among millions of ReLUs, float32's rounding flips a few, and each moves the gradient."""
    case.without_dropout().model.double()
    inputs = case.inputs(BATCH_SIZE, LENGTH)
    inputs |= {key: value.double() for key, value in inputs.items() if value.is_floating_point()}
    save_expected(folder / "float64.safetensors", case.model, inputs, case(inputs))
    status, report = agree(folder, layout, "float64")
    print(f"  In float64: {report.splitlines()[0]}", flush=True)
    return status


def check_published(name: str, folder: Path) -> str:
    case = zoo.published(name)
    save_case(case, folder / "model")
    # The comparison's batch has moved BatchNorm's statistics, which no loss here depends on.
    data = peer.labelled(case, BATCH_SIZE * STEPS, LENGTH)
    save_file(data, folder / "data.safetensors")
    theirs = list(islice(peer.losses(case, data, BATCH_SIZE), STEPS))
    verdict = "agree"
    for layout, (launcher, devices) in LAYOUTS.items():
        status, report = agree(folder, layout)
        files = folder / "model.pt2", folder / "data.safetensors", folder / layout
        command = peer.example(*files, steps=STEPS, batch_size=BATCH_SIZE, devices=devices)
        lines = subprocess.check_output([*launcher, *command], text=True).splitlines()
        ours = [float(line.split(": loss ")[1].split()[0]) for line in lines]
        error = max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True))
        case.model.load_state_dict(load_file(folder / layout / "model.safetensors"), strict=True)
        print(f"{name} on {layout}: losses {error:.1e}, {report.splitlines()[0]}", flush=True)
        if report.endswith(ONLY_GRADIENT_DIFFERS):
            status = agree_in_float64(zoo.published(name), folder, layout)
        if status != 0 or not error <= 1e-3:
            verdict = "wrong"
    return verdict


def check_further(name: str, folder: Path) -> str:
    case = zoo.tiny(name)
    try:
        save_case(case, folder / "model")
    except RuntimeError as error:
        print(f"{name}: PyTorch cannot export it: {str(error).splitlines()[0][:200]}", flush=True)
        return "not exported"
    status, report = agree(folder, "3 replicas")
    print(f"{name}: {report.splitlines()[0]}", flush=True)
    if report.endswith(ONLY_GRADIENT_DIFFERS):
        status = agree_in_float64(zoo.tiny(name), folder, "3 replicas")
    if status == IS_REFUSED and name in zoo.REFUSED:
        return "refused"
    return "agree" if status == 0 else "wrong"


def main(names: list[str]) -> None:
    transformers.logging.set_verbosity_error()
    verdicts: Counter[str] = Counter()
    for name in names or [*zoo.PUBLISHED, *zoo.FURTHER]:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            check = check_published if name in zoo.PUBLISHED else check_further
            verdicts[check(name, Path(folder))] += 1
    print(dict(verdicts))
    sys.exit(verdicts["agree"] + verdicts["refused"] != verdicts.total())


if __name__ == "__main__":
    main(sys.argv[1:])
