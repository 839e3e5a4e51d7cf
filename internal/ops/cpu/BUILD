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
        ":vectors",
        "//internal/ops:backends",
        "//internal/ops:layer_references",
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
        ":vectors",
        "//internal/base:numbers",
        "//internal/ops:backends",
        "//internal/ops:transducer_references",
    ],
    alwayslink = True,
)

tutti_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
)

tutti_library(
    name = "highway_targets",
    hdrs = ["highway_targets.h"],
    torch = False,
)

# Highway compiles each file for several instruction sets, and picks one at run time.
tutti_library(
    name = "vectors",
    srcs = [
        "attention_rows.cc",
        "depthwise_rows.cc",
        "dropout_rows.cc",
        "image_planes.cc",
        "mix_rows.cc",
        "product_tiles.cc",
        "softmax_rows.cc",
    ],
    hdrs = [
        "attention_rows.h",
        "depthwise_rows.h",
        "dropout_rows.h",
        "image_planes.h",
        "lanes-inl.h",
        "mix_rows.h",
        "planes-inl.h",
        "product_tiles.h",
        "softmax_rows.h",
    ],
    # It moves the test for a partial vector out of the loops.
    copts = ["-O3"],
    torch = False,
    visibility = ["//visibility:private"],
    deps = [
        ":highway_targets",
        "//internal/ops:settings",
        "@tutti_highway//:hwy",
    ],
)
