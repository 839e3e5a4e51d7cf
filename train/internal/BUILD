load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//train:__subpackages__"])

tutti_library(
    name = "updates",
    srcs = ["updates.cc"],
    hdrs = ["updates.h"],
    deps = [
        "//internal/ops/cpu:threads",
        "//internal/transport",
    ],
)
