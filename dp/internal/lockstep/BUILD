# Keeps the ranks in step, so that none waits for a message that will not come.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "lockstep",
    srcs = [
        "ranks.cc",
        "shards.cc",
    ],
    hdrs = [
        "ranks.h",
        "shards.h",
    ],
    deps = [
        ":control",
        "//dp/collective:process_group",
        "//dp/internal/tensors",
        "//dp/internal/transports:interface",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)

tutti_library(
    name = "control",
    srcs = ["control.cc"],
    hdrs = ["control.h"],
    deps = [
        "//dp/internal/joining",
        "//dp/internal/transports:c10d",
        "//dp/internal/transports:interface",
        "//dp/internal/transports:nccl",
        "//internal/base:errors",
    ],
)

tutti_library(
    name = "device_share",
    srcs = ["device_share.cc"],
    hdrs = ["device_share.h"],
    deps = [
        ":control",
        "//dp/internal/joining:sockets",
        "//dp/internal/transports:nccl",
        "//internal/base:launcher",
        "//internal/base:text",
    ],
)
