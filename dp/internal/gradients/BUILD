# Backward in each replica, reduction and delivery.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//dp:__pkg__",
    "//dp/internal/engine:__pkg__",
    "//dp/internal/optimizer:__pkg__",
    "//dp/internal/ranks:__pkg__",
    "//dp/models:__pkg__",
])

tutti_library(
    name = "gradients",
    srcs = [
        "bucket_reducer.cc",
        "bucket_round.cc",
        "deliver.cc",
        "in_place_reducer.cc",
        "owners.cc",
        "reducer.cc",
        "replica_backward.cc",
        "round_summary.cc",
        "scale.cc",
        "shard_tree.cc",
        "sums.cc",
        "tree_reducer.cc",
    ],
    hdrs = [
        "bucket_reducer.h",
        "bucket_round.h",
        "deliver.h",
        "in_place_reducer.h",
        "owners.h",
        "reducer.h",
        "replica_backward.h",
        "round_summary.h",
        "scale.h",
        "shard_tree.h",
        "sums.h",
        "tree_reducer.h",
    ],
    deps = [
        "//dp/internal/batch",
        "//dp/internal/lockstep",
        "//dp/internal/replicas",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//dp/transfer:batch_types",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)
