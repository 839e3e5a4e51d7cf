# The inner loops of the CPU's back ends. They work on plain arrays, without LibTorch.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//internal/ops/cpu:__pkg__",
    "//internal/ops/packed:__subpackages__",
    "//internal/ops/stock:__subpackages__",
])

tutti_library(
    name = "highway_targets",
    hdrs = ["highway_targets.h"],
    torch = False,
    visibility = ["//audio/internal/cpu:__pkg__"],
)

# Highway compiles each file for several instruction sets, and picks one at run time. -O3 moves the
# test for a partial vector out of the loops.
tutti_library(
    name = "vectors",
    srcs = [
        "attention_rows.cc",
        "depthwise_rows.cc",
        "image_planes.cc",
        "mix_rows.cc",
        "softmax_rows.cc",
    ],
    hdrs = [
        "attention_rows.h",
        "depthwise_rows.h",
        "image_planes.h",
        "mix_rows.h",
        "planes-inl.h",
        "softmax_rows.h",
    ],
    copts = ["-O3"],
    torch = False,
    deps = [":basics"],
)

# What the kernels for stock layers use too.
tutti_library(
    name = "basics",
    srcs = [
        "dropout_rows.cc",
        "product_tiles.cc",
    ],
    hdrs = [
        "correlate-inl.h",
        "dropout_rows.h",
        "lanes-inl.h",
        "product_tiles.h",
    ],
    copts = ["-O3"],
    torch = False,
    deps = [
        ":highway_targets",
        "//internal/ops:settings",
        "@tutti_highway//:hwy",
    ],
)
