"""Writes testdata/ and the fuzzer's seed.

benchmarks/peer_python --wheels tests/python_models/write_testdata.py
"""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.export import Dim

from tests.python_models import features, zoo
from tests.python_models.expected import save_case, save_expected

HERE = Path(__file__).resolve().parent
ROOT, OUT = HERE.parents[1], HERE / "testdata"


def shrink(path: Path) -> None:
    """Compresses it, and drops folders' names, sample inputs and the traces of libraries."""

    def tidy(node: dict[str, Any]) -> dict[str, Any]:
        if "torch_fn" not in node and "stack_trace" not in node:
            return node
        if path.name.startswith("route_"):
            trace = node.get("stack_trace", "")
            return node | {"stack_trace": re.sub(r'"/.*(/torch/|/features)', r'"\1', trace)}
        frames = re.findall(r'features\.py", line .*\n.*', node.get("stack_trace", ""))
        return {"stack_trace": "\n  ".join(f'File "{frame}' for frame in frames)}

    with zipfile.ZipFile(path) as old:
        records = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, data in records.items():
            if name.endswith("models/model.json"):
                data = json.dumps(json.loads(data, object_hook=tidy)).encode()
            if not re.search("debug_pkl|sample_inputs|serialization_id|traced_inputs", name):
                new.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def write_everything() -> None:
    script = HERE / "features.py"
    oldest = [ROOT / "benchmarks/peer_python", script, OUT / "everything_oldest.pt2"]
    subprocess.run(oldest, check=True)
    install = [str(ROOT / "bazel/env/install_wheels"), "torch_newest", sys.prefix]
    wheels = {"PYTHONPATH": subprocess.check_output(install, text=True).strip()}
    subprocess.run([sys.executable, script, OUT / "everything_newest.pt2"], env=wheels, check=True)

    model = features.filled(features.Everything())
    (ids, more, gain), named = features.everything_inputs(4, 7)
    inputs = {"ids": ids, "bias": more["bias"], "pairs": more["pairs"][0], **named}
    logits = model(ids, more, gain, **named)["logits"]
    save_expected(OUT / "everything.safetensors", model, inputs, logits)


def write_small_models() -> None:
    def export(name: str, model: Any, *dims: Any) -> Any:
        shapes = (dict(enumerate(dims)),)
        program = torch.export.export(model, (torch.randn(5, 4),), dynamic_shapes=shapes)
        torch.export.save(program, OUT / f"{name}.pt2")
        return program

    for mode in ["train", "eval"]:
        model = features.normalizer().train(mode == "train")
        program = export(mode, model, Dim.DYNAMIC)
        traced = torch.jit.trace(model, torch.randn(5, 4), check_trace=False)
        traced.load_state_dict(features.normalizer().state_dict())
        traced.save(OUT / f"{mode}_traced.pt")
    torch.export.save(program.run_decompositions(), OUT / "decomposed.pt2")
    torch.jit.script(features.normalizer()).save(OUT / "scripted.pt")
    torch.save(features.normalizer().state_dict(), OUT / "state_dict.pt")
    export("fixed", features.normalizer().eval())
    export("even_only", features.EvenOnly(), Dim.AUTO, Dim.AUTO)
    export("adversary", features.Adversary())

    model, ids = features.filled(features.Recurrent()), torch.randint(7, (4, 6))
    torch.jit.script(model).save(OUT / "recurrent.pt")
    torch.jit.trace(model, ids[:3, :5]).save(OUT / "recurrent_traced.pt")
    save_expected(OUT / "recurrent.safetensors", model, {"ids": ids}, model(ids))


def write_roundabout_models() -> None:
    x, rows = torch.randn(5, 4), {0: Dim.DYNAMIC}
    for way in ["helper", "unchanged", "reentrant", "plain"]:
        program = torch.export.export(features.Route(way), (x,), dynamic_shapes=(rows,))
        torch.export.save(program, OUT / f"route_{way}.pt2")
    program = torch.export.export(features.Difference(), (x, x), dynamic_shapes=(rows, rows))
    torch.export.save(program, OUT / "one_example.pt2")


def write_seed() -> None:
    names = ["models/model", "data/weights/model_weights", "data/constants/model_constants"]
    with zipfile.ZipFile(OUT / "everything_newest.pt2") as file:
        found = [next(each for each in file.namelist() if name in each) for name in names]
        (HERE / "seeds/everything").write_bytes(b"\f".join(map(file.read, found)))


def main() -> None:
    torch.manual_seed(0)
    write_everything()
    write_small_models()
    write_roundabout_models()
    for name in zoo.SAME_KINDS:
        save_case(zoo.tiny(name), OUT / name)
    # Each token follows from the one before.
    ids = (torch.arange(9)[:, None] + 5 * torch.arange(9)) % 13
    texts = {"input_ids": ids[:, :-1], "attention_mask": torch.ones(9, 8), "labels": ids[:, 1:]}
    save_file({k: v.long().contiguous() for k, v in texts.items()}, OUT / "texts.safetensors")
    for path in OUT.glob("*.pt*"):
        shrink(path)
    write_seed()


if __name__ == "__main__":
    main()
