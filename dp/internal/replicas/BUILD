# The model's copies, kept equal to the master.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "buffer_journal",
    srcs = ["buffer_journal.cc"],
    hdrs = ["buffer_journal.h"],
)

tutti_library(
    name = "replicas",
    srcs = [
        "any_module.cc",
        "device_copies.cc",
        "fingerprint.cc",
        "holds.cc",
        "layers.cc",
        "links.cc",
        "replica_set.cc",
    ],
    hdrs = [
        "any_module.h",
        "device_copies.h",
        "fingerprint.h",
        "holds.h",
        "layers.h",
        "links.h",
        "random_state.h",
        "replica_set.h",
    ],
    deps = [
        "//device",
        "//dp/internal/tensors",
        "//dp/internal/transports:device_group",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:numbers",
        "//internal/transport",
    ],
)
