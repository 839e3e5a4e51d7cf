"""Writes the peers' features of a generated signal, for audio/golden_test.cc.

    benchmarks/peer_python audio/testdata/make_golden.py [--draws N] [--out FOLDER]

golden.jsonl has one case a line, with Tutti's names for the options. golden.safetensors has the
signal, and each peer's result as "<case>/<peer>".
"""

import argparse
import json
import random
import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import librosa
import numpy as np
import scipy.signal
import torch
import torchaudio
from nnAudio import features

from audio.testdata import old_calls

Options = dict[str, Any]
Grid = dict[str, list[Any]]
Results = Iterator[tuple[str, Any]]

SAMPLES = 2100
NNAUDIO_NAMES = {"sample_rate": "sr", "trainable_stft": "trainable_STFT"}
FRAMING: Grid = {
    "hop_length": [333, 400],
    "window": ["hann", "hamming", "blackman", "blackmanharris", "bartlett", "boxcar"],
    "center": [True, False],
    "pad_mode": ["reflect", "constant"],
}
BANK: Grid = FRAMING | {
    "sample_rate": [16000, 22050, 44100],
    "n_fft": [256, 400, 441, 480, 512],
    "win_length": [None, 200, 255],
    "power": [1.0, 1.5, 2.0],
    "fmin": [0.0, 125.0],
    "fmax": [None, 7500.0],
    "trainable_stft": [False, False, True],
}
MEL: Grid = BANK | {"n_mels": [13, 20], "htk": [False, True], "area_norm": [True, False]}
GRIDS: dict[str, Grid] = {
    "mel": MEL | {"trainable_mel": [False, True]},
    "mfcc": MEL | {"n_mfcc": [5, 13], "ref": [1.0, 0.1], "top_db": [None, 20.0, 80.0]},
    "gammatone": BANK | {"n_bins": [8, 21], "trainable_bins": [False, True]},
    "stft": FRAMING
    | {
        "n_fft": [32, 45, 64],
        "win_length": [None, 25],
        "format": ["Complex", "Magnitude"],
        "trainable": [False, True],
        "freq_bins": [None, 12],
        "freq_scale": ["no", "no", "linear", "log"],
    },
    "cqt": FRAMING
    | {
        "sample_rate": [8000, 16000],
        "fmin": [220.0, 300.0],
        "fmax": [None, 900.0],
        "n_bins": [13, 16],
        "bins_per_octave": [6, 12],
        "filter_scale": [0.5, 1.0],
        "norm": [0, 1, 2],
        "trainable": [False, True],
        "format": ["Complex", "Magnitude"],
        "scale": ["librosa", "convolutional", "wrap"],
    },
    "inverse_stft": {
        "n_fft": [32, 48],
        "hop_length": [5, 8, 12],
        "window": ["hann", "hamming", "blackman"],
        "trainable_kernels": [False, True],
        "trainable_window": [False, True],
    },
    # Every octave is long enough for nnAudio to reflect.
    "vqt": {
        "sample_rate": [8000, 11025],
        "hop_length": [336, 400],
        "fmin": [220.0, 300.0],
        "n_bins": [12, 17, 21],
        "bins_per_octave": [6, 12],
        "gamma": [0.0, 5.0, 30.0],
        "filter_scale": [0.5, 1.0],
        "norm": [0, 1, 2],
        "pad_mode": ["reflect", "constant"],
        "format": ["Complex", "Magnitude"],
        "scale": ["librosa", "convolutional", "wrap"],
    },
    "cfp": {
        "sample_rate": [8000, 11025],
        "resolution": [4.0, 7.0, 12.5],
        "hop_length": [333, 400],
        "win_length": [400, 513],
        "fmin": [80.0, 110.0],
        "fmax": [500.0, 1000.0],
        "exponents": [[0.24, 0.6, 1.0], [0.5, 1.0], [0.3, 0.6, 0.8, 1.0], [1.0, 1.0, 0.0]],
        "bins_per_octave": [6, 12],
    },
    "griffin_lim": {
        "n_fft": [32, 45, 48],
        "hop_length": [5, 8, 12],
        "win_length": [None, 30],
        "window": ["hann", "hamming", "blackman"],
        "pad_mode": ["reflect", "constant"],
        "n_iter": [0, 1, 2, 4],
        "momentum": [0.0, 0.5, 0.99],
    },
    "inverse_mel": {
        "sample_rate": [16000, 22050],
        "n_fft": [128, 141],
        "n_mels": [8, 13],
        "power": [1.0, 2.0],
        "htk": [False, True],
        "area_norm": [True, False],
        "fmin": [0.0, 125.0],
        "fmax": [None, 7500.0],
        "n_iter": [0, 1000],
    },
}
SPEECH = {"sample_rate": 16000, "hop_length": 160}
NNAUDIO_31 = {"n_fft": 400, "n_mels": 64, "center": False, "htk": True, "fmin": 125, "fmax": 7500}
PARAKEET = {
    "n_fft": 512,
    "win_length": 400,
    "n_mels": 80,
    "pad_mode": "constant",
    "symmetric_window": True,
    "preemphasis": 0.97,
    "drop_last_frame": True,
}
FIXED: list[tuple[str, Options]] = [
    ("mel", {}),
    ("mfcc", {}),
    ("gammatone", {}),
    ("stft", {}),
    # The signal is too short for nnAudio to reflect.
    ("cqt", {"pad_mode": "constant"}),
    ("stft", {"n_fft": 32, "hop_length": 400, "format": "Phase", "center": False}),
    ("mel", SPEECH | NNAUDIO_31),
    ("log_mel", SPEECH | PARAKEET | {"normalize": False}),
    ("log_mel", SPEECH | PARAKEET | {"normalize": True}),
    ("vqt", {"pad_mode": "constant"}),
    ("vqt", {"pad_mode": "constant", "gamma": 10.0}),
    ("cfp", {}),
    ("griffin_lim", {"n_fft": 64}),
    ("griffin_lim", {"n_fft": 32, "n_iter": 4, "window": "hamming", "center": False}),
    ("inverse_mel", {"n_iter": 4000}),
]


def make_signal() -> Any:
    time = np.arange(SAMPLES) / SAMPLES
    chirp = np.sin(2 * np.pi * (20 + 400 * time) * time) * np.linspace(0.6, 0.1, SAMPLES)
    noise = np.random.default_rng(0).standard_normal(SAMPLES)
    return (chirp + 0.2 * np.sin(2 * np.pi * 77.7 * time) + 0.05 * noise).astype(np.float32)


def for_nnaudio(options: Options) -> Options:
    names = NNAUDIO_NAMES | {"format": "output_format"}
    result = {names.get(key, key): value for key, value in options.items()}
    if "area_norm" in result:
        result["norm"] = 1 if result.pop("area_norm") else None
    return result | {"verbose": False}


def pick(options: Options, *keys: str) -> Options:
    return {key: options[key] for key in keys if key in options}


def framing(options: Options) -> Options:
    keys = ("n_fft", "hop_length", "win_length", "window", "center", "pad_mode")
    return {"n_fft": 2048, "hop_length": 512, "pad_mode": "reflect"} | pick(options, *keys)


def window_function(options: Options) -> Callable[[int], Any]:
    name = options.get("window", "hann")
    return lambda size: torch.tensor(scipy.signal.get_window(name, size), dtype=torch.float32)


def torchaudio_framing(options: Options) -> Options:
    result = framing(options) | {"window_fn": window_function(options)}
    result.pop("window", None)
    return result


def librosa_mel(x: Any, options: Options) -> Any:
    return librosa.feature.melspectrogram(
        y=x,
        sr=options.get("sample_rate", 22050),
        norm="slaney" if options.get("area_norm", True) else None,
        **framing(options) | pick(options, "n_mels", "power", "htk", "fmin", "fmax"),
    )


def torchaudio_mel_options(options: Options) -> Options:
    return torchaudio_framing(options) | {
        "n_mels": options.get("n_mels", 128),
        "power": options.get("power", 2.0),
        "f_min": options.get("fmin", 0.0),
        "f_max": options.get("fmax"),
        "norm": "slaney" if options.get("area_norm", True) else None,
        "mel_scale": "htk" if options.get("htk") else "slaney",
    }


def has_odd_fft(options: Options) -> bool:
    """nnAudio and torchaudio then put the last bin at the Nyquist frequency, where it is not."""
    return bool(options.get("n_fft", 0) % 2)


def mel(x: Any, options: Options) -> Results:
    yield "librosa", librosa_mel(x, options)
    if has_odd_fft(options):
        return
    yield "nnAudio", features.MelSpectrogram(**for_nnaudio(options))(torch.tensor(x))[0]
    rate = options.get("sample_rate", 22050)
    module = torchaudio.transforms.MelSpectrogram(rate, **torchaudio_mel_options(options))
    yield "torchaudio", module(torch.tensor(x))


def log_mel(x: Any, options: Options) -> Results:
    emphasised = scipy.signal.lfilter([1, -options["preemphasis"]], [1], x)
    window = scipy.signal.get_window("hann", options["win_length"], fftbins=False)
    result = np.log(librosa_mel(emphasised, options | {"window": window})[:, :-1] + 2.0**-24)
    if options["normalize"]:
        result = scipy.signal.detrend(result, type="constant")
        result /= result.std(axis=1, ddof=1, keepdims=True) + 1e-5
    yield "librosa", result


def mfcc(x: Any, options: Options) -> Results:
    decibels = librosa.power_to_db(librosa_mel(x, options), **pick(options, "ref", "top_db"))
    count = options.get("n_mfcc", 20)
    yield "librosa", librosa.feature.mfcc(S=decibels, n_mfcc=count)
    if has_odd_fft(options):
        return
    # nnAudio's MFCC has no way to turn this off, and torchaudio's has no other reference.
    if options.get("area_norm", True):
        yield "nnAudio", features.MFCC(**for_nnaudio(options))(torch.tensor(x))[0]
    if options.get("ref", 1) == 1:
        rate = options.get("sample_rate", 22050)
        module = torchaudio.transforms.MFCC(rate, count, melkwargs=torchaudio_mel_options(options))
        module.amplitude_to_DB.top_db = options.get("top_db", 80.0)
        yield "torchaudio", module(torch.tensor(x))


def gammatone(x: Any, options: Options) -> Results:
    yield "nnAudio", features.Gammatonegram(**for_nnaudio(options))(torch.tensor(x))[0]


def stft(x: Any, options: Options) -> Results:
    yield "nnAudio", features.STFT(**for_nnaudio(options))(torch.tensor(x))[0]
    # One copy of the large default case is enough.
    if not options or options.get("freq_scale", "no") != "no":
        return
    module = torchaudio.transforms.Spectrogram(power=None, **torchaudio_framing(options))
    spectra = {
        "librosa": torch.tensor(librosa.stft(x, **framing(options))),
        "torchaudio": module(torch.tensor(x)),
    }
    formats = {"Complex": torch.view_as_real, "Magnitude": torch.abs, "Phase": torch.angle}
    for peer, spectrum in spectra.items():
        yield peer, formats[options["format"]](spectrum[: options.get("freq_bins")])


def cqt(x: Any, options: Options) -> Results:
    arguments = for_nnaudio(options)
    scale = arguments.pop("scale", "librosa")
    yield "nnAudio", features.CQT(**arguments)(torch.tensor(x), normalization_type=scale)[0]


def inverse_stft(x: Any, options: Options) -> Results:
    # The start of the signal serves as a spectrum of 9 frames, which no real clip need have.
    bins = options["n_fft"] // 2 + 1
    parts = torch.tensor(x[: bins * 9 * 2]).view(1, bins, 9, 2)
    spectrum = torch.view_as_complex(parts)[0]
    yield "nnAudio", features.iSTFT(**for_nnaudio(options))(parts, onesided=True)[0]
    sizes = pick(options, "n_fft", "hop_length")
    yield "librosa", librosa.istft(spectrum.numpy(), window=options["window"], **sizes)
    module = torchaudio.transforms.InverseSpectrogram(window_fn=window_function(options), **sizes)
    yield "torchaudio", module(spectrum)


def vqt(x: Any, options: Options) -> Results:
    arguments = for_nnaudio(options)
    scale = arguments.pop("scale", "librosa")
    # Early downsampling moves nnAudio's bins to the wrong frequencies.
    module = features.VQT(basis_norm=arguments.pop("norm", 1), earlydownsample=False, **arguments)
    yield "nnAudio", module(torch.tensor(x), normalization_type=scale)[0]


def cfp(x: Any, options: Options) -> Results:
    names = {
        "sample_rate": "fs",
        "resolution": "fr",
        "win_length": "window_size",
        "fmin": "fc",
        "exponents": "g",
        "bins_per_octave": "NumPerOct",
    }
    arguments = {names.get(key, key): value for key, value in options.items()}
    module = old_calls.cfp(tc=1 / arguments.pop("fmax", 1000), **arguments)
    yield "nnAudio", module(torch.tensor(x)[None])[0]


def griffin_lim(x: Any, options: Options) -> Results:
    # The start of the signal serves as the magnitudes of 9 frames, and then as their phases.
    bins = options["n_fft"] // 2 + 1
    first, second = x[: 2 * bins * 9].reshape(2, 1, bins, 9)
    magnitudes, phases = np.abs(first), 10 * second
    # nnAudio's forward transform is centred whatever the option says.
    if options.get("center", True):
        waves = old_calls.griffin_lim(torch.tensor(magnitudes), torch.tensor(phases), **options)
        yield "nnAudio", waves[0]
    with mock.patch.object(librosa.util, "phasor", lambda _: np.exp(1j * phases)):
        yield "librosa", librosa.griffinlim(magnitudes, **{"pad_mode": "reflect"} | options)[0]


def inverse_mel(x: Any, options: Options) -> Results:
    # Squares of the signal serve as 3 frames, which no spectrum need fit.
    bands = options.get("n_mels", 128)
    target = x[: bands * 3].reshape(bands, 3).astype(np.float64) ** 2
    basis = librosa.filters.mel(
        sr=options.get("sample_rate", 22050),
        n_fft=options.get("n_fft", 2048),
        norm="slaney" if options.get("area_norm", True) else None,
        dtype=np.float64,
        **pick(options, "n_mels", "htk", "fmin", "fmax"),
    )
    # This is the solver of mel_to_stft, which cannot be told when to stop.
    if options["n_iter"] == 0:
        yield "librosa", librosa.util.nnls(basis, target, pgtol=np.inf)
    else:
        # Many spectra are nearest, but all of them have the same mel spectrogram.
        yield "librosa", basis @ librosa.util.nnls(basis, target, pgtol=0, factr=0, m=10)


FORWARD = (mel, log_mel, mfcc, gammatone, stft, cqt, vqt, cfp)
FEATURES = {f.__name__: f for f in (*FORWARD, inverse_stft, griffin_lim, inverse_mel)}


def write_safetensors(path: Path, arrays: dict[str, Any]) -> None:
    header, body = {}, bytearray()
    for name, array in arrays.items():
        data = array.astype("<f4").tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header, separators=(",", ":")).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=12, help="points of each feature's grid")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)

    generator = random.Random(0)
    cases = FIXED + [
        (feature, {key: generator.choice(values) for key, values in grid.items()})
        for feature, grid in GRIDS.items()
        for _ in range(arguments.draws)
    ]
    arrays = {"signal": make_signal()}
    lines = []
    for index, (feature, options) in enumerate(cases):
        results = dict(FEATURES[feature](arrays["signal"], options))
        arrays |= {f"{index}/{peer}": np.asarray(value) for peer, value in results.items()}
        lines.append({"case": index, "feature": feature, "peers": [*results], "options": options})
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "golden.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    write_safetensors(arguments.out / "golden.safetensors", arrays)


if __name__ == "__main__":
    main()
