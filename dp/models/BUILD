# What dp offers to Tutti's own models and to //train alone.

load("//bazel:defs.bzl", "tutti_library")

tutti_library(
    name = "draws",
    hdrs = ["draws.h"],
    visibility = ["//train:__subpackages__"],
    deps = ["//dp/internal/workers"],
)

tutti_library(
    name = "steps",
    hdrs = ["steps.h"],
    visibility = ["//train:__pkg__"],
    deps = [
        "//dp/internal/gradients",
        "//dp/internal/replicas:buffer_journal",
    ],
)

tutti_library(
    name = "saving",
    hdrs = ["saving.h"],
    visibility = [
        "//tests/processes:__pkg__",
        "//train:__subpackages__",
    ],
    deps = [
        "//dp",
        "//dp/internal/lockstep:control",
        "//dp/internal/optimizer",
        "//dp/internal/transports:c10d",
    ],
)

tutti_library(
    name = "shared_moments",
    srcs = ["shared_moments.cc"],
    hdrs = ["shared_moments.h"],
    visibility = [
        "//asr/internal/encoder:__pkg__",
        "//nas/internal/model:__pkg__",
    ],
    deps = [
        "//dp/internal/batch_norm",
        "//dp/internal/workers",
        "//internal/base:libtorch",
    ],
)

tutti_library(
    name = "script_parts",
    srcs = ["script_parts.cc"],
    hdrs = ["script_parts.h"],
    visibility = [
        "//dp:__pkg__",
        "//train:__subpackages__",
    ],
)

tutti_library(
    name = "whole_batch",
    hdrs = ["whole_batch.h"],
    visibility = ["//train:__subpackages__"],
    deps = ["//dp/internal/batch_norm"],
)
