load("//bazel:defs.bzl", "tutti_binary", "tutti_library")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "audio",
    srcs = [
        "cfp.cc",
        "cqt.cc",
        "gammatonegram.cc",
        "griffin_lim.cc",
        "inverse_mel.cc",
        "inverse_stft.cc",
        "log_mel.cc",
        "mel_spectrogram.cc",
        "mel_stream.cc",
        "mfcc.cc",
        "read.cc",
        "spec_augment.cc",
        "vqt.cc",
    ],
    hdrs = [
        "cfp.h",
        "cqt.h",
        "gammatonegram.h",
        "griffin_lim.h",
        "inverse_mel.h",
        "inverse_stft.h",
        "log_mel.h",
        "mel_spectrogram.h",
        "mel_stream.h",
        "mfcc.h",
        "read.h",
        "spec_augment.h",
        "vqt.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":declarations",
        "//audio/internal/cpu",
        "//audio/internal/cuda",
        "//audio/internal/dsp:filter_bank",
        "//audio/internal/dsp:fourier",
        "//audio/internal/dsp:frames",
        "//audio/internal/dsp:phase_retrieval",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:numbers",
        "//internal/decoding",
        "//internal/ops:backends",
        "//internal/ops:row_keys",
        "//kernels:row_random",
    ],
)

tutti_library(
    name = "stft",
    srcs = ["stft.cc"],
    visibility = ["//audio:__subpackages__"],
    deps = [
        ":declarations",
        "//audio/internal/dsp:fourier",
        "//audio/internal/dsp:frames",
        "//internal/base:errors",
        "//internal/base:libtorch",
    ],
)

# Lets the internal packages name the public types without a cycle.
tutti_library(
    name = "declarations",
    hdrs = [
        "framing.h",
        "stft.h",
    ],
    visibility = ["//audio:__subpackages__"],
)

tutti_binary(
    name = "features",
    srcs = ["features_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//audio/internal/tool",
        "//device",
        "//device:sim",
        "//internal/app:program",
        "//internal/io:escape",
        "@tutti_abseil//:flags",
    ],
)

exports_files(
    glob(["testdata/golden.*"]),
    visibility = ["//audio/tests:__pkg__"],
)
