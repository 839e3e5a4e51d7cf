load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "audio",
    srcs = [
        "log_mel.cc",
        "mel_spectrogram.cc",
        "read.cc",
        "spec_augment.cc",
    ],
    hdrs = [
        "log_mel.h",
        "mel_spectrogram.h",
        "read.h",
        "spec_augment.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":spectra",
        "@sndfile",
        "@soxr",
    ],
)

tutti_library(
    name = "spectra",
    srcs = [
        "internal/clips.cc",
        "internal/filter_bank.cc",
        "internal/spectrum.cc",
        "stft.cc",
    ],
    hdrs = [
        "framing.h",
        "internal/clips.h",
        "internal/filter_bank.h",
        "internal/fourier.h",
        "internal/require.h",
        "internal/spectrum.h",
        "stft.h",
    ],
)
