# The operators' back ends for the CPU.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//audio/internal/cpu:__pkg__"])

tutti_library(
    name = "layers",
    srcs = [
        "attention.cc",
        "depthwise.cc",
        "dropout.cc",
        "images.cc",
        "linear.cc",
        "mix.cc",
    ],
    hdrs = ["floats.h"],
    visibility = ["//internal/ops:__pkg__"],
    deps = [
        ":threads",
        "//internal/ops:backends",
        "//internal/ops:layer_references",
        "//internal/ops/cpu/vectors",
    ],
    alwayslink = True,
)

tutti_library(
    name = "transducer",
    srcs = [
        "transducer_lattice.cc",
        "transducer_moves.cc",
    ],
    visibility = ["//internal/ops:__pkg__"],
    deps = [
        ":threads",
        "//internal/base:numbers",
        "//internal/ops:backends",
        "//internal/ops:transducer_references",
        "//internal/ops/cpu/vectors",
    ],
    alwayslink = True,
)

tutti_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
    visibility = ["//:__subpackages__"],
)
