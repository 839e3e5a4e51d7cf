"""Times a Parakeet in Tutti and in ONNX Runtime, from file to text.

    ./bazelw build //benchmarks/asr:transcribe_timer
    benchmarks/peer_python --onnx benchmarks/asr/compare_parakeet.py MODEL FILE...

The files must be at 16 kHz. The rounds take one file each, and then a folder of six each. For a
folder, ONNX Runtime runs with all threads on one file and with a file on each thread, and the faster
counts. The control is Tutti against itself. The exported model is kept in MODEL/onnx.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import soundfile
import torch

from benchmarks.asr import onnx_parakeet
from benchmarks.asr.timer import transcriber

# For the last contender's idle threads to stop spinning.
PAUSE_SECONDS = 0.1
FILES_IN_FOLDER = 6

Contender = Callable[[list[str]], list[str]]


def compare(title: str, tutti: Contender, peers: list[Contender], rounds: list[list[str]]) -> None:
    contenders = [tutti, tutti, *peers]
    times: list[list[float]] = [[] for _ in contenders]
    same = 0
    for number, files in enumerate(rounds):
        texts = {}
        for turn in range(len(contenders)):
            index = (turn + number) % len(contenders)
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            texts[index] = contenders[index](files)
            times[index].append(time.perf_counter() - start)
        same += sum(a == b for a, b in zip(texts[0], texts[2], strict=True))
    audio = sum(soundfile.info(file).duration for files in rounds for file in files)
    print(f"{title}: the same text for {same} of {sum(map(len, rounds))} files")
    print(f"  Tutti: {audio / sum(times[0]):.1f}x real time")
    for name, theirs in [("control", times[1]), ("ONNX Runtime", min(times[2:], key=sum))]:
        ratios = [their / our for their, our in zip(theirs, times[0], strict=True)]
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        print(
            f"  {name}: {audio / sum(theirs):.1f}x real time,"
            f" ratio {middle:.2f} ({low:.2f} to {high:.2f})",
            flush=True,
        )


def compare_in(precision: str, model: Path, files: list[str]) -> None:
    cores = len(os.sched_getaffinity(0))
    wide, narrow = (onnx_parakeet.Peer(model, model / "onnx", precision, n) for n in (cores, 1))
    with (
        transcriber([f"--model={model}", f"--precision={precision}"]) as tutti,
        ThreadPoolExecutor(cores) as pool,
    ):
        peers: list[Contender] = [
            lambda files: list(map(wide, files)),
            lambda files: list(pool.map(narrow, files)),
        ]
        for contender in [tutti, *peers]:
            contender(files[:1])
        compare(f"{precision}, one clip", tutti, peers[:1], [[file] for file in files])
        count = max(len(files) // FILES_IN_FOLDER, 2)
        compare(f"{precision}, a folder", tutti, peers, [files[i::count] for i in range(count)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["fp32", "int8"], help="by default, both")
    parser.add_argument("model", type=Path)
    parser.add_argument("files", nargs="+")
    arguments = parser.parse_args()
    if len(arguments.files) < 2:
        parser.error("give at least two files")
    onnx_parakeet.export(arguments.model, arguments.model / "onnx")
    # The peer's features are too small for more, and idle threads would spin beside it.
    torch.set_num_threads(1)
    # The longest first, so that the peer's threads end together.
    files = sorted(arguments.files, key=lambda file: -soundfile.info(file).duration)
    for precision in [arguments.precision] if arguments.precision else ["fp32", "int8"]:
        compare_in(precision, arguments.model, files)


if __name__ == "__main__":
    main()
