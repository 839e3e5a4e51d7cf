# The parts of ShardedOptimizer, and any optimizer's saved state.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "optimizer",
    srcs = [
        "fields.cc",
        "group_links.cc",
        "optimizer_state.cc",
        "options.cc",
        "rank_options.cc",
        "saved_state.cc",
        "share.cc",
        "slots.cc",
        "state_archive.cc",
        "update.cc",
    ],
    hdrs = [
        "fields.h",
        "group_links.h",
        "optimizer_state.h",
        "options.h",
        "rank_options.h",
        "saved_state.h",
        "share.h",
        "slots.h",
        "state_archive.h",
        "update.h",
    ],
    deps = [
        "//dp/internal/gradients",
        "//dp/internal/lockstep",
        "//dp/internal/replicas",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:listed_once",
        "//internal/transport",
    ],
)
