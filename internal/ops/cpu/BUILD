# The operators' back ends for the CPU.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//audio/internal/cpu:__pkg__",
    "//internal/ops/stock:__subpackages__",
])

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
    visibility = ["//internal/ops:__pkg__"],
    deps = [
        ":floats",
        ":product",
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

tutti_library(
    name = "product",
    srcs = ["product.cc"],
    hdrs = ["product.h"],
    deps = [
        ":threads",
        "//internal/ops/cpu/vectors:basics",
    ],
)

tutti_library(
    name = "floats",
    hdrs = ["floats.h"],
)

tutti_library(
    name = "allocator",
    srcs = ["allocator.cc"],
    hdrs = ["allocator.h"],
    visibility = [
        "//internal/app:__pkg__",
        "//kernels:__pkg__",
    ],
    deps = ["@tutti_mimalloc//:mimalloc"],
)
