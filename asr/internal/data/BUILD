# Clips and batches of audio.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//asr/internal/inference:__pkg__",
    "//asr/internal/model:__pkg__",
    "//asr/internal/training:__pkg__",
])

tutti_library(
    name = "batches",
    srcs = ["batches.cc"],
    hdrs = ["batches.h"],
)

tutti_library(
    name = "data",
    srcs = [
        "clips.cc",
        "synthetic.cc",
    ],
    hdrs = [
        "clips.h",
        "synthetic.h",
    ],
    deps = [
        ":batches",
        "//asr/internal/corpus",
        "//internal/app:program",
        "//internal/app:progress",
        "//internal/base:pipeline",
        "//internal/decoding",
        "//internal/io:files",
        "//internal/io:json",
        "@tutti_abseil//:strings",
    ],
)
