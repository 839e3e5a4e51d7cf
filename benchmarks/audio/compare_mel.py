"""Times the mel spectrogram against torchaudio, librosa and nnAudio, in alternating rounds.

    ./bazelw build //benchmarks/audio:mel_timer
    benchmarks/peer_python benchmarks/audio/compare_mel.py [--threads 1 2] [--n_fft 400 512]

The input is 32 clips of 10 s at 16 kHz, with a hop of 160 and 64 bands. Each peer takes the batch
whole or clip by clip, whichever is faster for it. The control is Tutti against itself.
"""

import os

# Idle OpenMP threads would otherwise spin through the next contender's turn.
os.environ["KMP_BLOCKTIME"] = "2"

import argparse
import math
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import librosa
import scipy.fft
import threadpoolctl
import torch
import torchaudio
from nnAudio import features

TIMER = Path(__file__).resolve().parents[2] / "bazel-bin/benchmarks/audio/mel_timer"
PAUSE_SECONDS = 0.005


def peers(n_fft: int) -> dict[str, Callable[[Any], Any]]:
    sizes = {"n_fft": n_fft, "hop_length": 160, "n_mels": 64}
    return {
        "torchaudio": torchaudio.transforms.MelSpectrogram(
            16000, norm="slaney", mel_scale="slaney", **sizes
        ),
        "librosa": lambda waves: librosa.feature.melspectrogram(
            y=waves.numpy(), sr=16000, pad_mode="reflect", **sizes
        ),
        "nnAudio": features.MelSpectrogram(sr=16000, verbose=False, **sizes),
    }


def time_peer(peer: Callable[[Any], Any], batches: list[Any]) -> float:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    results = [peer(batch) for batch in batches]
    seconds = time.perf_counter() - start
    del results
    return seconds


def run_tutti(timer: subprocess.Popen[str], n_fft: int, threads: int) -> list[float]:
    assert timer.stdin and timer.stdout
    time.sleep(PAUSE_SECONDS)
    print(n_fft, threads, file=timer.stdin, flush=True)
    return [float(word) for word in timer.stdout.readline().split()]


def compare(timer: subprocess.Popen[str], n_fft: int, threads: int, rounds: int) -> None:
    torch.manual_seed(0)
    waves = torch.rand(32, 160_000) - 0.5
    tutti = partial(run_tutti, timer, n_fft, threads)
    contenders: dict[str, Callable[[], float]] = {"control": lambda: tutti()[0]}
    for name, peer in peers(n_fft).items():
        if not math.isclose(float(peer(waves).sum()), tutti()[1], rel_tol=1e-4):
            raise SystemExit(f"{name} and Tutti compute different features")
        ways = [partial(time_peer, peer, [waves]), partial(time_peer, peer, list(waves))]
        contenders[name] = min(ways, key=lambda way: min(way() for _ in range(3)))

    pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for index in range(rounds):
        for name, contender in contenders.items():
            if index % 2:
                pairs[name].append((contender(), tutti()[0]))
            else:
                ours = tutti()[0]
                pairs[name].append((contender(), ours))
    for name, times in pairs.items():
        low, middle, high = statistics.quantiles(theirs / ours for theirs, ours in times)
        theirs, ours = (1000 * statistics.median(column) for column in zip(*times, strict=True))
        print(
            f"n_fft {n_fft}, {threads} threads, {name:10}: {theirs:6.1f} ms against {ours:4.1f} ms,"
            f" {middle:5.2f}x ({low:.2f} to {high:.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--n_fft", type=int, nargs="+", default=[400, 512])
    parser.add_argument("--rounds", type=int, default=40)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    with subprocess.Popen(TIMER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer:
        for threads in arguments.threads:
            torch.set_num_threads(threads)
            with threadpoolctl.threadpool_limits(threads), scipy.fft.set_workers(threads):
                for n_fft in arguments.n_fft:
                    compare(timer, n_fft, threads, arguments.rounds)


if __name__ == "__main__":
    main()
