# The runs that dp::verify compares.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__pkg__"])

tutti_library(
    name = "verify",
    srcs = ["outcome.cc"],
    hdrs = ["outcome.h"],
    deps = [
        "//dp/internal/engine",
        "//dp/internal/tensors",
        "//internal/transport",
    ],
)
