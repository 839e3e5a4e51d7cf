load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//train:__subpackages__"])

tutti_library(
    name = "updates",
    srcs = ["updates.cc"],
    hdrs = ["updates.h"],
    deps = [
        "//internal/ops/cpu:threads",
        "//internal/transport",
    ],
)

tutti_library(
    name = "loading",
    srcs = [
        "batches.cc",
        "draws.cc",
        "pipeline.cc",
    ],
    hdrs = [
        "batches.h",
        "draws.h",
        "pipeline.h",
    ],
    deps = [
        "//device",
        "//internal/base:errors",
        "//internal/base:numbers",
        "//internal/base:thread_budget",
        "//internal/values",
    ],
)

tutti_library(
    name = "saved_state",
    srcs = [
        "random_state.cc",
        "saved_optimizer.cc",
    ],
    hdrs = [
        "random_state.h",
        "saved_optimizer.h",
    ],
    deps = [
        ":listed_once",
        "//dp",
        "//internal/base:numbers",
        "//internal/io:tensors",
    ],
)

tutti_library(
    name = "weight_files",
    srcs = ["weight_files.cc"],
    hdrs = ["weight_files.h"],
    deps = [
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
    ],
)

tutti_library(
    name = "listed_once",
    hdrs = ["listed_once.h"],
)
