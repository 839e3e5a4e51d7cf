# The operators' back ends for CUDA, which simulated devices run too.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//internal/ops:__pkg__"])

tutti_library(
    name = "launch",
    srcs = ["launch.cc"],
    hdrs = ["launch.h"],
    defines = select({
        "//bazel/settings:cuda": ["TUTTI_WITH_NVCC"],
        "//conditions:default": [],
    }),
    visibility = [
        "//audio:__subpackages__",
        "//internal/ops:__subpackages__",
    ],
    deps = [
        "//internal/ops:backends",
        "//internal/ops/cuda/device:kernel",
        "//internal/ops/cuda/executor",
        "//internal/transport:simulated",
    ],
)

tutti_library(
    name = "layers",
    srcs = ["dropout.cc"],
    deps = [
        ":launch",
        "//internal/ops:layer_references",
        "//internal/ops/cuda/device:layers",
    ],
    alwayslink = True,
)
