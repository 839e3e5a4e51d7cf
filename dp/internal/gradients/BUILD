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
        "bucket_round.cc",
        "deliver.cc",
        "owners.cc",
        "rank_sum.cc",
        "reduction.cc",
        "scale.cc",
        "shard_backward.cc",
        "shard_graph.cc",
        "shard_tree.cc",
        "sums.cc",
    ],
    hdrs = [
        "bucket_round.h",
        "deliver.h",
        "owners.h",
        "rank_sum.h",
        "reduction.h",
        "scale.h",
        "shard_backward.h",
        "shard_graph.h",
        "shard_tree.h",
        "sums.h",
    ],
    deps = [
        "//dp/internal/batch",
        "//dp/internal/lockstep",
        "//dp/internal/replicas",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//dp/transfer:batch_types",
        "//internal/base:errors",
        "//internal/base:key_claim",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)
