# The parts of ShardedOptimizer that do not need the other ranks.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__pkg__"])

tutti_library(
    name = "optimizer",
    srcs = [
        "group_links.cc",
        "options.cc",
        "saved_state.cc",
        "share.cc",
        "state_archive.cc",
        "update.cc",
    ],
    hdrs = [
        "archive_bytes.h",
        "group_links.h",
        "options.h",
        "saved_state.h",
        "share.h",
        "state_archive.h",
        "update.h",
    ],
    deps = [
        "//dp/internal/gradients",
        "//dp/internal/replicas",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)
