# The model for inference on the CPU, with packed weights and without padding.

load("//bazel:defs.bzl", "tutti_library")

tutti_library(
    name = "frozen",
    srcs = [
        "block.cc",
        "front.cc",
        "frozen_model.cc",
    ],
    hdrs = [
        "block.h",
        "front.h",
        "frozen_model.h",
    ],
    visibility = [
        "//asr/internal/inference:__pkg__",
        "//asr/internal/model:__pkg__",
    ],
    deps = [
        "//asr/internal/encoder",
        "//asr/internal/model",
        "//internal/base:libtorch",
        "//internal/io:tensors",
        "//internal/ops:layers",
        "//internal/ops/cpu:threads",
        "//internal/ops/packed:linear",
        "//internal/ops/packed/vectors",
    ],
)
