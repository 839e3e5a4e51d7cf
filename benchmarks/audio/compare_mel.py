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
import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any

import librosa
import scipy.fft
import threadpoolctl
import torch
import torchaudio
from nnAudio import features

from benchmarks.audio import pairs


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


def compare(timer: subprocess.Popen[str], n_fft: int, threads: int, rounds: int) -> None:
    torch.manual_seed(0)
    waves = torch.rand(32, 160_000) - 0.5
    tutti = partial(pairs.run_tutti, timer, n_fft, threads)
    contenders: dict[str, Callable[[], float]] = {"control": lambda: tutti()[0]}
    for name, peer in peers(n_fft).items():
        if not math.isclose(float(peer(waves).sum()), tutti()[1], rel_tol=1e-4):
            raise SystemExit(f"{name} and Tutti compute different features")
        ways = [partial(pairs.time_peer, peer, way) for way in ([waves], list(waves))]
        contenders[name] = min(ways, key=lambda way: min(way() for _ in range(3)))

    times: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for index in range(rounds):
        for name, contender in contenders.items():
            times[name].append(pairs.time_pair(index, contender, lambda: tutti()[0]))
    for name in contenders:
        line = f"n_fft {n_fft}, {threads} threads, {name:10}: {pairs.summary(times[name])}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--n_fft", type=int, nargs="+", default=[400, 512])
    parser.add_argument("--rounds", type=int, default=40)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    with pairs.start_timer("mel_timer") as timer:
        for threads in arguments.threads:
            torch.set_num_threads(threads)
            with threadpoolctl.threadpool_limits(threads), scipy.fft.set_workers(threads):
                for n_fft in arguments.n_fft:
                    compare(timer, n_fft, threads, arguments.rounds)


if __name__ == "__main__":
    main()
