# The inner loops of the CPU's back ends. They work on plain arrays, without LibTorch.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//internal/ops/cpu:__pkg__"])

tutti_library(
    name = "highway_targets",
    hdrs = ["highway_targets.h"],
    torch = False,
    visibility = ["//audio/internal/cpu:__pkg__"],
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
    deps = [
        ":highway_targets",
        "//internal/ops:settings",
        "@tutti_highway//:hwy",
    ],
)
