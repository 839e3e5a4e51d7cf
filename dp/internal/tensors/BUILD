# Tensors in bulk: flat buckets, and copies for several devices.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "tensors",
    srcs = [
        "buckets.cc",
        "fan_out.cc",
        "graph.cc",
    ],
    hdrs = [
        "buckets.h",
        "fan_out.h",
        "graph.h",
        "readback.h",
        "rounding.h",
    ],
    deps = [
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)

tutti_test(
    name = "fan_out_test",
    deps = [
        ":tensors",
        "//device",
        "//device:sim",
        "//internal/transport",
    ],
)
