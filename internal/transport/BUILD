# Copies and streams between devices.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//device:__subpackages__",
    "//dp:__subpackages__",
    "//train:__subpackages__",
])

tutti_library(
    name = "transport",
    srcs = ["link.cc"],
    hdrs = [
        "event.h",
        "link.h",
        "streams.h",
    ],
)

tutti_library(
    name = "simulated",
    hdrs = ["simulated.h"],
    visibility = [
        "//device/internal/sim:__pkg__",
        "//internal/ops/cuda:__pkg__",
    ],
)
