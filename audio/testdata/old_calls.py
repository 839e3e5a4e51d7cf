"""Lets nnAudio's Griffin-Lim and CFP run, which make calls that PyTorch and SciPy have dropped.

Only the calls are translated. The arithmetic stays nnAudio's own.
"""

import math
from typing import Any
from unittest import mock

import scipy.signal
import torch
from nnAudio import features


def cfp(**options: Any) -> Any:
    window = scipy.signal.windows.blackmanharris
    with mock.patch.object(scipy.signal, "blackmanharris", window, create=True):
        return features.CFP(**options)


def griffin_lim(magnitudes: Any, phases: Any = None, **options: Any) -> Any:
    """Starts from `phases`, in radians, if they are given."""
    stft, istft, randn = torch.stft, torch.istft, torch.randn
    with mock.patch.multiple(
        torch,
        stft=lambda *a, **k: torch.view_as_real(stft(*a, **k, return_complex=True)),
        istft=lambda parts, *a, **k: istft(torch.view_as_complex(parts), *a, **k),
        randn=randn if phases is None else lambda *_, **__: phases / (2 * math.pi),
    ):
        return features.Griffin_Lim(**options)(magnitudes)
