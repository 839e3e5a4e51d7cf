"""Drives //benchmarks/asr:transcribe_timer."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

TIMER = Path(__file__).resolve().parents[2] / "bazel-bin/benchmarks/asr/transcribe_timer"


@contextmanager
def transcriber(flags: list[str]) -> Iterator[Callable[[Sequence[str | Path]], list[str]]]:
    """Loads the model once, and gives a function from files to their texts."""
    command = [str(TIMER), *flags]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as timer:

        def transcribe(files: Sequence[str | Path]) -> list[str]:
            assert timer.stdin and timer.stdout
            print(*files, sep="\t", file=timer.stdin, flush=True)
            return list(timer.stdout.readline().rstrip("\n").split("\t")[1:])

        yield transcribe
