"""Times a step of examples/gpt2.cc and of the same loop in transformers, on distilbert/distilgpt2.

    ./bazelw build //examples:gpt2
    benchmarks/peer_python --wheels benchmarks/gpt2/compare.py

The contenders take turns, and the example is paused in between. The control is the example against
itself. Both use float32, dropout and a fused AdamW.
"""

import argparse
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.gpt2 import peer

# For the last contender's idle threads to stop spinning.
PAUSE_SECONDS = 0.25


def time_example(process: subprocess.Popen[bytes]) -> float:
    assert process.stdout
    process.send_signal(signal.SIGCONT)
    # This step was paused halfway.
    process.stdout.readline()
    seconds = float(process.stdout.readline().split()[5])
    process.send_signal(signal.SIGSTOP)
    return seconds


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="auto")
    parser.add_argument("--batch_size", type=int, default=4)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=15)
    flags = vars(parser.parse_args())
    count, batch_size, length = flags.pop("rounds"), flags["batch_size"], flags["length"]
    model, tokens = peer.download(), folder / "tokens"
    # One batch, so that every step is full.
    ids = peer.write_tokens(model, tokens)[: batch_size * length + 1]
    assert len(ids) == batch_size * length + 1, "the text is too short for this batch"
    tokens.write_text(" ".join(map(str, ids.tolist())))
    steps = peer.losses(peer.load(model, dropout=True), ids, batch_size, length)

    def time_python() -> float:
        next(steps)
        start = time.perf_counter()
        next(steps)
        return time.perf_counter() - start

    command = peer.example(model, tokens, folder / "out", steps=10**9, save_every=0, **flags)
    rounds: list[dict[int, float]] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            time_example(process)
            for number in range(count):
                rounds.append({})
                for index in [(number + turn) % 3 for turn in range(3)]:
                    time.sleep(PAUSE_SECONDS)
                    rounds[-1][index] = time_python() if index == 2 else time_example(process)
        finally:
            process.kill()
    print(f"Tutti: {statistics.median(times[0] for times in rounds):.3f} s a step")
    for index, name in [(1, "control"), (2, "transformers")]:
        low, middle, high = statistics.quantiles(times[index] / times[0] for times in rounds)
        seconds = statistics.median(times[index] for times in rounds)
        print(f"{name}: {seconds:.3f} s, {middle:.2f}x ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
