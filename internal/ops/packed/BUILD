# Layers for inference on the CPU, whose weights are rearranged or rounded once.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

tutti_library(
    name = "linear",
    srcs = ["linear.cc"],
    hdrs = ["linear.h"],
    visibility = [
        "//asr:__subpackages__",
        "//benchmarks/asr:__pkg__",
    ],
    deps = [
        "//internal/ops/cpu:threads",
        "//internal/ops/packed/vectors",
    ],
)

tutti_test(
    name = "linear_test",
    deps = [
        ":linear",
        "//internal/ops/packed/vectors",
        "//tests/support:own_terms",
        "@tutti_highway//:hwy",
    ],
)
