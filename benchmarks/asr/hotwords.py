"""Measures what a list of hot words gains and costs.

    ./bazelw build //asr:evaluate //benchmarks/asr:transcribe_timer
    benchmarks/peer_python -m benchmarks.asr.hotwords MODEL CORPUS

flite speaks a sentence for each of 60 invented names, and the list holds 200 more. CORPUS is a folder
of LibriSpeech, which has none of them. The search was tuned on seed 1.
"""

import argparse
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.asr.timer import transcriber

ROOT = Path(__file__).resolve().parents[2]
SPOKEN, UNSPOKEN, LONG_LIST = 60, 200, 1000
ONSETS = "b br ch d dr f fl g gl j k kr l m n p pl qu r s sk t tr v w z"
VOWELS = "a a e e i i o o u y"
ENDINGS = "ba dex fy gon ka lia lix mo na nix ra rix sa ta tek tra vo x zen"
VOICES = ["slt", "rms", "awb", "kal16"]
SENTENCES = [
    "We moved all of our reports to {} last spring.",
    "Please ask the team whether {} is ready.",
    "{} was slower than we had hoped.",
    "The doctor told her to stop taking {}.",
    "Have you tried the new version of {} yet?",
]


def invent(count: int, seed: int) -> list[str]:
    draw = random.Random(seed)
    onsets, vowels, endings = (letters.split() for letters in (ONSETS, VOWELS, ENDINGS))
    names: dict[str, None] = {}
    while len(names) < count:
        syllables = [draw.choice(onsets) + draw.choice(vowels) for _ in range(draw.randint(1, 3))]
        name = "".join(syllables) + draw.choice(endings)
        if len(name) >= 5:
            names[name.capitalize()] = None
    return list(names)


def speak(names: list[str], folder: Path) -> list[Path]:
    install = subprocess.check_output([ROOT / "bazel/env/install", "base"], text=True)
    flite = Path(install.strip()) / "bin/flite"
    files = [folder / f"{name}.wav" for name in names]
    for i, (name, file) in enumerate(zip(names, files, strict=True)):
        text = SENTENCES[i % len(SENTENCES)].format(name)
        subprocess.run(
            [flite, "-voice", VOICES[i % len(VOICES)], "-t", text, "-o", file], check=True
        )
    return files


def report_words(flags: list[str], names: list[str], spoken: list[Path], corpus: Path) -> None:
    with transcriber(flags) as transcribe:
        heard = [set(re.findall(r"\w+", text.lower())) for text in transcribe(spoken)]
    listed = {name.lower() for name in names}
    right = sum(file.stem.lower() in words for file, words in zip(spoken, heard, strict=True))
    stray = sum(
        len(words & listed - {file.stem.lower()}) for file, words in zip(spoken, heard, strict=True)
    )
    command = [str(ROOT / "bazel-bin/asr/evaluate"), f"--data={corpus}", *flags]
    score = subprocess.check_output(command, text=True).splitlines()[0]
    print(
        f"{right} of {len(spoken)} names right, {stray} that were not spoken. Corpus {score}",
        flush=True,
    )


def report_time(flags: list[str], long_list: str, files: list[Path]) -> None:
    with transcriber(flags) as plain, transcriber([*flags, long_list]) as favouring:
        contenders = [plain, plain, favouring]
        times: list[list[float]] = [[] for _ in contenders]
        for number, file in enumerate([files[0], *files]):
            for turn in range(len(contenders)):
                index = (turn + number) % len(contenders)
                start = time.perf_counter()
                contenders[index]([file])
                times[index].append(time.perf_counter() - start)
    # The first round warms up.
    control, ratio = (
        statistics.median(b / a for a, b in zip(times[0][1:], other[1:], strict=True))
        for other in times[1:]
    )
    print(f"With {LONG_LIST} names a clip takes {ratio:.2f} times as long (control {control:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    flags = [f"--model={arguments.model}", f"--precision={arguments.precision}"]
    names = invent(LONG_LIST, arguments.seed)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        spoken = speak(names[:SPOKEN], folder)
        (folder / "short").write_text("\n".join(names[: SPOKEN + UNSPOKEN]))
        (folder / "long").write_text("\n".join(names))
        for title, more in [("No list", []), ("The list", [f"--hotwords={folder / 'short'}"])]:
            print(title, end=": ")
            report_words(flags + more, names[: SPOKEN + UNSPOKEN], spoken, arguments.corpus)
        report_time(
            flags, f"--hotwords={folder / 'long'}", sorted(arguments.corpus.rglob("*.flac"))
        )


if __name__ == "__main__":
    main()
