# The work behind //nas:search, //nas:train and //nas:classify.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//nas:__pkg__"])

tutti_library(
    name = "jobs",
    srcs = [
        "candidate_files.cc",
        "classify_job.cc",
        "differentiable.cc",
        "halving.cc",
        "path_task.cc",
        "pictures.cc",
        "search_job.cc",
        "search_task.cc",
        "single_path.cc",
        "stored_logits.cc",
        "train_job.cc",
    ],
    hdrs = [
        "candidate_files.h",
        "classify_job.h",
        "methods.h",
        "path_task.h",
        "pictures.h",
        "search_job.h",
        "search_task.h",
        "stored_logits.h",
        "train_job.h",
    ],
    deps = [
        "//dp",
        "//internal/app:chart",
        "//internal/app:program",
        "//internal/app:progress",
        "//internal/app:signals",
        "//internal/app:ticks",
        "//internal/base:pipeline",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/job",
        "//internal/trainer",
        "//internal/trainer:hold",
        "//internal/trainer:random",
        "//kernels:row_random",
        "//nas",
        "//nas/internal/formats:networks",
        "//nas/internal/search",
        "//train:loader",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "flags",
    srcs = ["flags.cc"],
    hdrs = ["flags.h"],
    deps = [
        "//internal/app:program",
        "//internal/trainer:flags",
        "//nas/internal/search",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
    ],
)
