# Frames, spectra and filter banks, in ATen operators.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//audio:__pkg__",
    "//audio/internal/cpu:__pkg__",
    "//audio/internal/cuda:__pkg__",
    "//audio/tests:__pkg__",
])

tutti_library(
    name = "frames",
    srcs = [
        "clips.cc",
        "constant_q.cc",
        "spectrum.cc",
        "synthesis.cc",
    ],
    hdrs = [
        "clips.h",
        "constant_q.h",
        "spectrum.h",
        "synthesis.h",
    ],
    deps = [
        "//audio:declarations",
        "//internal/base:errors",
    ],
)

tutti_library(
    name = "phase_retrieval",
    srcs = ["phase_retrieval.cc"],
    hdrs = ["phase_retrieval.h"],
    deps = [
        ":frames",
        "//internal/ops:backends",
    ],
)

tutti_library(
    name = "fourier",
    hdrs = ["fourier.h"],
    deps = [
        ":frames",
        "//audio:declarations",
    ],
)

tutti_library(
    name = "filter_bank",
    srcs = [
        "filter_bank.cc",
        "standardize.cc",
    ],
    hdrs = [
        "filter_bank.h",
        "standardize.h",
    ],
    deps = [
        ":fourier",
        ":frames",
        "//audio:declarations",
        "//audio:stft",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/ops:backends",
    ],
)
