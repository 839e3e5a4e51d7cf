# Blocks that are recomputed in the backward pass.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__pkg__"])

tutti_library(
    name = "checkpoint",
    srcs = [
        "block.cc",
        "proxies.cc",
        "sample.cc",
    ],
    hdrs = [
        "block.h",
        "proxies.h",
        "sample.h",
    ],
    deps = [
        "//dp/internal/batch",
        "//dp/internal/batch_norm",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//internal/base:libtorch",
        "//internal/base:numbers",
    ],
)
