# Clips, chunks and batches of audio.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//asr/internal/inference:__pkg__",
    "//asr/internal/model:__pkg__",
    "//asr/internal/training:__pkg__",
])

tutti_library(
    name = "data",
    srcs = [
        "batches.cc",
        "chunks.cc",
        "clips.cc",
        "synthetic.cc",
    ],
    hdrs = [
        "batches.h",
        "chunks.h",
        "clips.h",
        "synthetic.h",
    ],
    deps = [
        "//asr/internal/corpus",
        "//internal/app:concurrently",
        "//internal/app:program",
        "//internal/app:progress",
        "//internal/decoding",
        "//internal/io:files",
        "//internal/io:json",
        "@tutti_abseil//:strings",
    ],
)
