load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "apply",
    srcs = ["workers.cc"],
    hdrs = [
        "parallel_apply.h",
        "workers.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":replica_error",
        "//device",
        "//dp/collective",
        "//dp/internal/workers",
    ],
)

tutti_library(
    name = "replica_error",
    srcs = ["replica_error.cc"],
    hdrs = ["replica_error.h"],
    visibility = ["//dp:__subpackages__"],
    deps = ["//internal/base:errors"],
)

tutti_test(
    name = "apply_test",
    gpu = True,
    multi_gpu = True,
    deps = [
        ":apply",
        "//dp/collective",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
)
