# What the ranks add up or compare, apart from the model's gradients.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//dp:__pkg__",
    "//dp/internal/engine:__pkg__",
])

tutti_library(
    name = "ranks",
    srcs = [
        "drift.cc",
        "outside.cc",
        "results.cc",
        "totals.cc",
    ],
    hdrs = [
        "drift.h",
        "outside.h",
        "results.h",
        "totals.h",
    ],
    deps = [
        "//dp/internal/batch",
        "//dp/internal/gradients",
        "//dp/internal/lockstep",
        "//dp/internal/tensors",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)
