# What training in C++ lacks. Each part works alone, and :train is all of them.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:public"])

tutti_library(
    name = "train",
    deps = [
        ":autocast",
        ":checkpoints",
        ":loader",
        ":loss_scaler",
        ":optimizers",
        ":python_model",
        ":weights",
    ],
)

tutti_library(
    name = "autocast",
    srcs = ["autocast.cc"],
    hdrs = ["autocast.h"],
    deps = ["//internal/base:errors"],
)

tutti_library(
    name = "checkpoints",
    srcs = ["checkpoints.cc"],
    hdrs = ["checkpoints.h"],
    deps = [
        ":loss_scaler",
        "//dp/collective",
        "//dp/models:saving",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:running_statistics",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/job",
        "//train/internal:epochs",
        "//train/internal:saving",
    ],
)

tutti_library(
    name = "loader",
    hdrs = [
        "loader.h",
        "prefetcher.h",
    ],
    deps = [
        "//dp",
        "//train/internal:epochs",
        "//train/internal:loading",
    ],
)

tutti_library(
    name = "loss_scaler",
    srcs = ["loss_scaler.cc"],
    hdrs = ["loss_scaler.h"],
    deps = [
        "//dp/collective",
        "//dp/models:steps",
        "//internal/base:errors",
        "//internal/base:key_claim",
        "//internal/base:libtorch",
    ],
)

tutti_library(
    name = "weights",
    srcs = ["weights.cc"],
    hdrs = ["weights.h"],
    deps = [
        "//internal/base:errors",
        "//internal/io:tensors",
        "//train/internal:stored_names",
        "//train/internal:weight_files",
    ],
)

tutti_library(
    name = "python_model",
    srcs = ["python_model.cc"],
    hdrs = ["python_model.h"],
    deps = [
        "//internal/base:errors",
        "//internal/values",
        "//train/internal:stored_names",
        "//train/internal/python:graph",
        "//train/internal/python:model_file",
    ],
)

tutti_library(
    name = "optimizers",
    srcs = ["optimizers.cc"],
    hdrs = ["optimizers.h"],
    deps = [
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:listed_once",
        "//train/internal:updates",
    ],
)

tutti_library(
    name = "test_files",
    testonly = True,
    hdrs = ["test_files.h"],
    visibility = ["//visibility:private"],
    deps = ["@tutti_googletest//:gtest"],
)

tutti_test(
    name = "train_test",
    srcs = [
        "checkpoints_test.cc",
        "loop_parts_test.cc",
        "optimizers_test.cc",
        "weights_test.cc",
    ],
    data = glob(["testdata/**"]),
    gpu = True,
    deps = [
        ":test_files",
        ":train",
        "//dp",
        "//internal/io:files",
        "//internal/io:tensors",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
)
