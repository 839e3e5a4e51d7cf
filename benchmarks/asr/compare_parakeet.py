"""Times a ParakeetForCTC folder in Tutti and in transformers, from file to text, in float32.

    ./bazelw build //benchmarks/asr:transcribe_timer
    benchmarks/peer_python --wheels benchmarks/asr/compare_parakeet.py MODEL FILE...

Each round takes the next two files by length, which must be at 16 kHz. transformers gets them as a
batch and one by one, and the faster counts. The control is Tutti against itself.
"""

import argparse
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any

import soundfile
import torch
import transformers

TIMER = Path(__file__).resolve().parents[2] / "bazel-bin/benchmarks/asr/transcribe_timer"
# For the last contender's idle threads to stop spinning.
PAUSE_SECONDS = 0.25

Result = tuple[float, list[str]]


def run_tutti(timer: subprocess.Popen[str], files: list[str]) -> Result:
    assert timer.stdin and timer.stdout
    print(*files, sep="\t", file=timer.stdin, flush=True)
    seconds, *texts = timer.stdout.readline().rstrip("\n").split("\t")
    return float(seconds), texts


def run_peer(model: Any, processor: Any, together: bool, files: list[str]) -> Result:
    start = time.perf_counter()
    texts = []
    for batch in [files] if together else [[file] for file in files]:
        waves = [soundfile.read(file, dtype="float32")[0] for file in batch]
        ids = model.generate(**processor(waves, sampling_rate=16000))
        texts += processor.batch_decode(ids, skip_special_tokens=True)
    return time.perf_counter() - start, [" ".join(text.split()) for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+")
    arguments = parser.parse_args()
    files = sorted(arguments.files, key=lambda file: soundfile.info(file).duration)
    model = transformers.ParakeetForCTC.from_pretrained(arguments.model, dtype=torch.float32)
    peer = partial(run_peer, model, transformers.AutoProcessor.from_pretrained(arguments.model))
    command = [str(TIMER), f"--model={arguments.model}"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as timer:
        tutti = partial(run_tutti, timer)
        contenders = [tutti, tutti, partial(peer, True), partial(peer, False)]
        for contender in contenders[1:3]:
            contender(files[:2])
        rounds: list[tuple[float, float, float]] = []
        same = 0
        for first in range(0, len(files), 2):
            results = {}
            for turn in range(4):
                index = (turn + len(rounds)) % 4
                time.sleep(PAUSE_SECONDS)
                results[index] = contenders[index](files[first : first + 2])
            rounds.append((results[0][0], results[1][0], min(results[2][0], results[3][0])))
            same += sum(a == b for a, b in zip(results[0][1], results[3][1], strict=True))
    audio = sum(soundfile.info(file).duration for file in files)
    print(f"{audio:.0f} s of audio; the same text for {same} of {len(files)} files")
    print(f"Tutti: {sum(times[0] for times in rounds):.1f} s")
    for column, name in [(1, "control"), (2, "transformers")]:
        low, middle, high = statistics.quantiles(times[column] / times[0] for times in rounds)
        total = sum(times[column] for times in rounds)
        print(f"{name}: {total:.1f} s, {middle:.2f}x ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
