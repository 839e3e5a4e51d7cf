# The Conformer's layers.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//asr:__subpackages__",
    "//benchmarks:__subpackages__",
])

tutti_library(
    name = "encoder",
    srcs = [
        "attention.cc",
        "blocks.cc",
        "linear.cc",
        "subsampling.cc",
    ],
    hdrs = [
        "attention.h",
        "blocks.h",
        "frames.h",
        "linear.h",
        "padding.h",
        "subsampling.h",
    ],
    deps = [
        "//asr:declarations",
        "//device",
        "//dp",
        "//dp/models:shared_moments",
        "//internal/ops:layers",
        "//internal/ops/cpu:packed_linear",
        "//internal/ops/cpu:threads",
    ],
)
