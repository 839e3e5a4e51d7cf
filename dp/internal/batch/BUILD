# Splits arguments into shards, and joins results.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "batch",
    srcs = [
        "gatherer.cc",
        "scatterer.cc",
    ],
    hdrs = [
        "batch_visitor.h",
        "gatherer.h",
        "scatterer.h",
    ],
    deps = [
        "//dp/internal/tensors",
        "//dp/transfer:batch_types",
        "//internal/base:libtorch",
        "//internal/transport",
        "//internal/values",
    ],
)
