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
        "loader_threads.cc",
    ],
    hdrs = [
        "batches.h",
        "loader_threads.h",
    ],
    deps = [
        "//device",
        "//dp/models:draws",
        "//internal/base:errors",
        "//internal/base:numbers",
        "//internal/base:pipeline",
        "//internal/base:thread_budget",
        "//internal/values",
    ],
)

tutti_library(
    name = "epochs",
    srcs = ["epochs.cc"],
    hdrs = ["epochs.h"],
    deps = ["//dp"],
)

tutti_library(
    name = "saving",
    srcs = [
        "checkpoint_folder.cc",
        "formats.cc",
        "gathered_file.cc",
        "optimizer_record.cc",
        "random_state.cc",
    ],
    hdrs = [
        "checkpoint_folder.h",
        "formats.h",
        "gathered_file.h",
        "optimizer_record.h",
        "random_state.h",
        "resizing.h",
    ],
    deps = [
        "//dp",
        "//dp/models:saving",
        "//internal/base:errors",
        "//internal/base:listed_once",
        "//internal/base:numbers",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/job",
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
    name = "stored_names",
    hdrs = ["stored_names.h"],
    torch = False,
)
