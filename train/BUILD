# What training in C++ lacks. Each part works alone, and :train is all of them.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:public"])

tutti_library(
    name = "train",
    deps = [":optimizers"],
)

tutti_library(
    name = "optimizers",
    srcs = ["optimizers.cc"],
    hdrs = ["optimizers.h"],
    deps = [
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//train/internal:updates",
    ],
)

tutti_test(
    name = "train_test",
    srcs = ["optimizers_test.cc"],
    gpu = True,
    deps = [
        ":train",
        "//dp",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
)
