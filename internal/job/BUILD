# Keeps a job's ranks in step outside the training step.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//asr:__subpackages__",
    "//internal/trainer:__pkg__",
    "//nas:__subpackages__",
    "//train:__subpackages__",
])

tutti_library(
    name = "job",
    srcs = [
        "ranks.cc",
        "settings.cc",
    ],
    hdrs = [
        "ranks.h",
        "settings.h",
    ],
    deps = [
        "//dp/collective",
        "//internal/base:errors",
        "//internal/io:json",
    ],
)
