"""Times a step of examples/fine_tune.cc and of the same loop in eager PyTorch, on published models.

    ./bazelw build //examples:fine_tune
    benchmarks/peer_python --wheels benchmarks/python_models/compare.py [NAME...]

Each contender is a process, which is paused while it is another's turn. The control is the example
against itself. Both use float32, dropout and a fused AdamW, and Python keeps its freed memory.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import transformers
from safetensors.torch import load_file, save_file

from benchmarks.gpt2.compare import PAUSE_SECONDS, time_example
from tests.python_models import peer, zoo

TUNED_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
}
BATCH_SIZES = dict(zip(zoo.PUBLISHED, [16, 4, 8, 4, 8, 2], strict=True))


def in_training(name: str) -> zoo.Case:
    case = zoo.published(name)
    # Whisper has no dropout, and in training it draws a number that export cannot branch on.
    case.model.train("whisper" not in name)
    return case


def run_peer(name: str, file: Path) -> None:
    data = load_file(file)
    start = time.perf_counter()
    for loss in peer.losses(in_training(name), data, len(data["labels"])):
        print(f"Step 0: loss {loss} in {time.perf_counter() - start} s", flush=True)
        start = time.perf_counter()


def peak_megabytes(process: subprocess.Popen[bytes]) -> int:
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(peak) // 1024


def compare(name: str, folder: Path, flags: argparse.Namespace) -> float:
    model, data = folder / "model.pt2", folder / "data.safetensors"
    case, rows = in_training(name), flags.batch_size or BATCH_SIZES[name]
    case.export(model)
    save_file(peer.labelled(case, rows, flags.length), data)
    del case
    settings = {"steps": 10**9, "save_every": 0, "batch_size": rows, "devices": flags.devices}
    ours = peer.example(model, data, folder / "out", **settings)
    theirs = [sys.executable, __file__, f"--peer={data}", name]
    processes: list[subprocess.Popen[bytes]] = []
    rounds: list[dict[int, float]] = []
    try:
        for command, tuning in [(ours, {}), (theirs, TUNED_ALLOCATOR)]:
            env = {**os.environ, **tuning}
            processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, env=env))
            # Past the self-check's calls.
            for _ in range(2):
                time_example(processes[-1])
        for number in range(flags.rounds):
            rounds.append({})
            for index in [(number + turn) % 3 for turn in range(3)]:
                time.sleep(PAUSE_SECONDS)
                rounds[-1][index] = time_example(processes[index // 2])
        memory = [peak_megabytes(process) for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    control, ratio = (statistics.median(times[i] / times[0] for times in rounds) for i in (1, 2))
    seconds = statistics.median(times[0] for times in rounds)
    print(
        f"{name}, {rows} rows: {seconds:.3f} s, {ratio:.2f}x, control {control:.2f}x, "
        f"{memory[0]} MB against {memory[1]} MB",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(zoo.PUBLISHED))
    parser.add_argument("--devices", default="auto")
    parser.add_argument("--batch_size", type=int)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    transformers.logging.set_verbosity_error()
    if flags.peer:
        run_peer(flags.names[0], flags.peer)
    ratios = []
    for name in flags.names:
        with tempfile.TemporaryDirectory() as folder:
            ratios.append(compare(name, Path(folder), flags))
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
