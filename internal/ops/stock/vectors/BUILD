# The inner loops of the kernels for stock layers. They work on plain arrays.

load("//bazel:defs.bzl", "tutti_library")

tutti_library(
    name = "vectors",
    srcs = [
        "channel_sums.cc",
        "channel_windows.cc",
        "dense_windows.cc",
        "lstm_cells.cc",
    ],
    hdrs = [
        "channel_sums.h",
        "channel_windows.h",
        "dense_windows.h",
        "interleave-inl.h",
        "lstm_cells.h",
        "scratch.h",
        "sliding.h",
    ],
    copts = ["-O3"],
    # Highway reads each file once for each instruction set.
    join = False,
    pch = False,
    visibility = ["//internal/ops/stock:__pkg__"],
    deps = [
        "//internal/ops/cpu:threads",
        "//internal/ops/cpu/vectors:basics",
    ],
)
