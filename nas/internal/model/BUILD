# The networks' layers, and random genotypes.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//nas:__pkg__",
    "//nas/internal/search:__pkg__",
])

tutti_library(
    name = "model",
    srcs = [
        "backbone.cc",
        "macro_block.cc",
        "mixed_cell.cc",
        "norm.cc",
        "operation.cc",
        "rollout.cc",
    ],
    hdrs = [
        "backbone.h",
        "macro_block.h",
        "mixed_cell.h",
        "norm.h",
        "operation.h",
        "rollout.h",
    ],
    deps = [
        "//device",
        "//dp/models:shared_moments",
        "//internal/base:libtorch",
        "//internal/ops:layers",
        "//nas:space",
    ],
)

tutti_library(
    name = "sampling",
    srcs = ["sampling.cc"],
    hdrs = ["sampling.h"],
    deps = ["//nas:space"],
)
