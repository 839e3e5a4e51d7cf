# Runs a model on replicas.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//asr:__pkg__",
    "//asr/internal/training:__pkg__",
    "//benchmarks/asr:__pkg__",
])

tutti_library(
    name = "inference",
    srcs = [
        "recognizer.cc",
        "transcriber.cc",
    ],
    hdrs = [
        "recognizer.h",
        "transcriber.h",
    ],
    deps = [
        "//asr:conformer",
        "//asr/internal/corpus",
        "//asr/internal/data",
        "//asr/internal/encoder",
        "//asr/internal/model",
        "//asr/internal/text:transcript",
        "//device",
        "//dp",
        "//dp/collective",
        "//internal/app:progress",
        "//internal/app:signals",
        "//internal/trainer:hold",
        "//internal/trainer:precision",
        "//kernels:row_random",
    ],
)

tutti_library(
    name = "decoding_flags",
    srcs = ["decoding_flags.cc"],
    hdrs = ["decoding_flags.h"],
    deps = [
        ":inference",
        "//device",
        "//device:sim",
        "//internal/app:program",
        "//internal/trainer:precision",
        "@tutti_abseil//:flags",
    ],
)
