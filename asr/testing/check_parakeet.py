"""Checks a published Parakeet on real speech, and prints the figures.

    ./bazelw build //asr:transcribe //asr:evaluate
    TUTTI_DATA=... benchmarks/peer_python --wheels asr/testing/check_parakeet.py MODEL

MODEL is a folder, or a name on Hugging Face.
"""

import argparse
import difflib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import numpy
import soundfile
import transformers

PROGRAMS = Path(__file__).resolve().parents[2] / "bazel-bin/asr"
RATE = 16000


class Run(NamedTuple):
    output: str
    seconds: float
    gigabytes: float


def run(program: str, model: Path, precision: str, *arguments: object) -> Run:
    command = [PROGRAMS / program, f"--model={model}", f"--precision={precision}", *arguments]
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{program} failed")
    return Run(output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def transcripts(result: Run) -> list[Any]:
    return [json.loads(line) for line in result.output.splitlines()]


def verdict(holds: bool, figures: str) -> bool:
    print("ok    " if holds else "FAILED", figures, flush=True)
    return holds


def equals_transformers(model: Path, clips: list[Path]) -> bool:
    ours = transcripts(run("transcribe", model, "fp32", "--format=json", *clips))
    config = transformers.AutoConfig.from_pretrained(model)
    peer = getattr(transformers, config.architectures[0]).from_pretrained(model, dtype="float32")
    processor = transformers.AutoProcessor.from_pretrained(model)
    same = 0
    for clip, our in zip(clips, ours, strict=True):
        result = peer.generate(**processor(soundfile.read(clip)[0], sampling_rate=RATE))
        ids = getattr(result, "sequences", result)
        agree = processor.decode(ids[0], skip_special_tokens=True).split() == our["text"].split()
        if hasattr(result, "durations"):
            tokens = processor.decode(ids, durations=result.durations)[1][0]
            for edge in ("start", "end"):
                theirs = {round(token[edge], 3) for token in tokens} | {our["seconds"]}
                # A token of no duration lasts a frame here.
                theirs |= {round(t["end"] + 0.08, 3) for t in tokens if t["start"] == t["end"]}
                agree &= all(word[edge] in theirs for word in our["words"])
        same += agree
    return verdict(same == len(clips), f"{same} of {len(clips)} clips are as in transformers")


def wer(model: Path, precision: str, corpus: Path, *flags: str) -> float:
    return float(
        re.findall(r"[\d.]+", run("evaluate", model, precision, f"--data={corpus}", *flags).output)[
            0
        ]
    )


def int8_is_accurate(model: Path, data: Path) -> bool:
    exact, rounded = (wer(model, p, data / "an4/test.jsonl") for p in ("fp32", "int8"))
    holds = verdict(
        abs(rounded - exact) <= 0.5, f"WER on AN4: {exact}% in fp32, {rounded}% in int8"
    )
    # The chapter's texts have no digits, so only a model that spells numbers can match them.
    if json.loads((model / "config.json").read_text())["model_type"] == "parakeet_ctc":
        chapter = wer(model, "int8", data / "librispeech")
        holds &= verdict(chapter <= 1, f"WER on LibriSpeech in int8: {chapter}%")
    return holds


def write_with_pauses(path: Path, clips: list[Path], repeats: int) -> list[tuple[float, float]]:
    """Six minutes for each repeat, with silence or faint noise between. Returns the clips' times."""
    waves = [soundfile.read(clip)[0] for clip in clips]
    random = numpy.random.default_rng(0)
    shares = random.dirichlet(numpy.ones(len(waves)))
    spare = 360 * RATE - sum(len(wave) + 3 * RATE for wave in waves)
    times = []
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(repeats):
            for i, wave in enumerate(waves):
                times.append((file.frames / RATE, (file.frames + len(wave)) / RATE))
                file.write(wave)
                size = 3 * RATE + int(shares[i] * spare)
                file.write(random.normal(0, [0, 0.0003, 0.003][i % 3], size))
    return times


def spelling(text: str) -> list[str]:
    return re.sub(r"[^\w ]", "", text.lower()).split()


def confidence_finds_errors(model: Path, data: Path) -> bool:
    clips = [json.loads(line) for line in (data / "an4/test.jsonl").read_text().splitlines()]
    files = [data / "an4" / clip["audio_filepath"] for clip in clips]
    right: list[float] = []
    wrong: list[float] = []
    for clip, ours in zip(
        clips, transcripts(run("transcribe", model, "int8", "--format=json", *files)), strict=True
    ):
        heard = ["".join(spelling(word["word"])) for word in ours["words"]]
        blocks = difflib.SequenceMatcher(None, heard, spelling(clip["text"])).get_matching_blocks()
        matched = {block.a + i for block in blocks for i in range(block.size)}
        for i, word in enumerate(ours["words"]):
            (right if i in matched else wrong).append(word["confidence"])
    area = (numpy.sign(numpy.subtract.outer(right, wrong)).mean() + 1) / 2
    return verdict(area >= 0.8, f"confidence: an area of {area:.3f}, with {len(wrong)} wrong words")


def beam_does_no_harm(model: Path, data: Path) -> bool:
    greedy, wide = (wer(model, "int8", data / "an4/test.jsonl", f"--beam={n}") for n in (1, 4))
    return verdict(wide <= greedy, f"WER on AN4: {greedy}% greedy, {wide}% with a beam of 4")


def long_recordings_hold(model: Path, clips: list[Path]) -> bool:
    alone = transcripts(run("transcribe", model, "int8", "--format=json", *clips))
    start = run(
        "transcribe", model, "int8", min(clips, key=lambda c: abs(soundfile.info(c).duration - 5))
    )
    print(
        f"       a clip of about 5 s: {start.seconds:.1f} s from the start, {start.gigabytes:.2f} GB"
    )
    holds = True
    for repeats in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            times = write_with_pauses(Path(folder, "long.wav"), clips, repeats)
            result = run("transcribe", model, "int8", "--format=json", Path(folder, "long.wav"))
        words = transcripts(result)[0]["words"]
        inside = edges = 0
        for (begin, end), clip in zip(times, alone * repeats, strict=True):
            heard = [word["word"] for word in words if begin - 0.3 <= word["start"] <= end + 0.3]
            inside += len(heard)
            ours, theirs = spelling(" ".join(heard)), spelling(clip["text"])
            edges += ours[:1] + ours[-1:] != theirs[:1] + theirs[-1:]
        expected = repeats * sum(len(clip["words"]) for clip in alone)
        holds &= verdict(
            inside == len(words) and edges == 0,
            f"{6 * repeats} minutes: {result.seconds:.1f} s, {result.gigabytes:.2f} GB;"
            f" {len(words)} words for {expected}, {len(words) - inside} in pauses;"
            f" {edges} of {len(times)} clips start or end with another word than alone",
        )
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = Path(parser.parse_args().model)
    if not model.is_dir():
        patterns = ["*.json", "model.safetensors"]
        model = Path(huggingface_hub.snapshot_download(str(model), allow_patterns=patterns))
    data = Path(os.environ["TUTTI_DATA"])
    clips = sorted(data.glob("librispeech/**/*.flac"))
    # transformers comes last, since a child's peak memory starts from that of its parent.
    results = [
        long_recordings_hold(model, clips),
        int8_is_accurate(model, data),
        confidence_finds_errors(model, data),
        beam_does_no_harm(model, data),
        equals_transformers(model, clips),
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
