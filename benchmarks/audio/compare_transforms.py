"""Times the VQT, CFP, Griffin-Lim and the inverse mel against nnAudio and librosa.

    ./bazelw build //benchmarks/audio:transform_timer
    benchmarks/peer_python benchmarks/audio/compare_transforms.py [--threads 1 2] [--only vqt]

The input is 4 clips of 66,150 samples, each a gliding note in noise. The options are the defaults,
but for a gamma of 5. Each peer takes the batch whole or clip by clip, whichever is faster for it.
The control is Tutti against itself.
"""

import os

# Idle OpenMP threads would otherwise spin through the next contender's turn.
os.environ["KMP_BLOCKTIME"] = "2"

import argparse
import math
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import librosa
import numpy as np
import scipy.fft
import threadpoolctl
import torch
from nnAudio import features

from audio.testdata import old_calls
from benchmarks.audio import pairs

LEAST_PAIRS = 5


@dataclass
class Peer:
    run: Callable[[Any], Any]
    # Between the norms of the results. Another method or random start gives only a similar one.
    tolerance: float = 0.05


def make_waves() -> Any:
    seconds = np.arange(3 * 22050) / 22050
    cycles = (np.array([[110], [165], [220], [330]]) + 10 * seconds) * seconds
    notes = sum(0.2 / k * np.sin(2 * np.pi * k * cycles) for k in range(1, 12))
    noise = np.random.default_rng(0).standard_normal(cycles.shape)
    return torch.tensor(notes + 0.01 * noise, dtype=torch.float32)


def transforms(waves: Any) -> dict[str, tuple[Any, dict[str, Peer]]]:
    """Each transform's input and peers."""
    magnitudes = np.abs(librosa.stft(waves.numpy(), pad_mode="reflect"))
    mel = librosa.feature.melspectrogram(S=magnitudes**2)
    vqt = {
        "nnAudio": Peer(features.VQT(gamma=5, verbose=False), 1e-4),
        "librosa": Peer(lambda x: librosa.vqt(x.numpy(), gamma=5, pad_mode="reflect")),
    }
    griffin_lim = {
        "nnAudio": Peer(partial(old_calls.griffin_lim, n_fft=2048)),
        "librosa": Peer(lambda x: librosa.griffinlim(x.numpy(), pad_mode="reflect")),
    }
    inverse_mel = {"librosa": Peer(lambda x: librosa.feature.inverse.mel_to_stft(x.numpy()))}
    return {
        "vqt": (waves, vqt),
        "cfp": (waves, {"nnAudio": Peer(old_calls.cfp(), 1e-4)}),
        "griffin_lim": (torch.tensor(magnitudes), griffin_lim),
        "inverse_mel": (torch.tensor(mel), inverse_mel),
    }


def compare(
    timer: subprocess.Popen[str],
    transform: str,
    work: tuple[Any, dict[str, Peer]],
    threads: int,
    seconds: float,
) -> None:
    batch, peers = work
    tutti = partial(pairs.run_tutti, timer, transform, threads)
    contenders: dict[str, Callable[[], float]] = {"control": lambda: tutti()[0]}
    for name, peer in peers.items():
        theirs, ours = float(np.linalg.norm(np.asarray(peer.run(batch), complex))), tutti()[1]
        if not math.isclose(theirs, ours, rel_tol=peer.tolerance):
            raise SystemExit(f"{transform}: the norm is {theirs} in {name} and {ours} in Tutti")
        ways = [partial(pairs.time_peer, peer.run, way) for way in ([batch], batch.split(1))]
        contenders[name] = min(ways, key=lambda way: min(way(), way()))

    for name, contender in contenders.items():
        times: list[tuple[float, float]] = []
        end = time.monotonic() + seconds
        while len(times) < LEAST_PAIRS or time.monotonic() < end:
            times.append(pairs.time_pair(len(times), contender, lambda: tutti()[0]))
        line = f"{transform:11}, {threads} threads, {name:7}: {pairs.summary(times)}"
        print(f"{line}, {len(times)} pairs", flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    waves = make_waves()
    work = transforms(waves)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", nargs="+", choices=work, default=list(work))
    parser.add_argument("--seconds", type=float, default=2, help="for the pairs of each ratio")
    arguments = parser.parse_args()
    with tempfile.NamedTemporaryFile() as file:
        waves.numpy().tofile(file.name)
        with pairs.start_timer("transform_timer", file.name, *waves.shape) as timer:
            for threads in arguments.threads:
                torch.set_num_threads(threads)
                with threadpoolctl.threadpool_limits(threads), scipy.fft.set_workers(threads):
                    for transform in arguments.only:
                        compare(timer, transform, work[transform], threads, arguments.seconds)


if __name__ == "__main__":
    main()
