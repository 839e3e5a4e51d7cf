# What dp offers to Tutti's own models and to //train alone.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//nas:__pkg__",
    "//nas/internal/model:__pkg__",
])

tutti_library(
    name = "models",
    srcs = ["joint_moments.cc"],
    hdrs = ["joint_moments.h"],
    deps = [
        "//dp/internal/batch_norm",
        "//dp/internal/workers",
        "//internal/base:libtorch",
    ],
)

tutti_library(
    name = "gradients",
    hdrs = ["gradients.h"],
    visibility = ["//train:__pkg__"],
    deps = ["//dp/internal/gradients"],
)

tutti_library(
    name = "shared_moments",
    srcs = ["shared_moments.cc"],
    hdrs = ["shared_moments.h"],
    visibility = ["//asr/internal/encoder:__pkg__"],
    deps = [
        "//dp",
        "//dp/internal/batch_norm",
        "//dp/internal/workers",
        "//internal/base:libtorch",
    ],
)
