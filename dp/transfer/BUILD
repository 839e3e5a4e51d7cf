load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "transfer",
    visibility = ["//visibility:public"],
    deps = [
        ":replicate",
        ":values",
    ],
)

tutti_library(
    name = "replicate",
    srcs = [
        "internal/any_module.cc",
        "internal/buckets.cc",
        "internal/links.cc",
        "internal/replica_set.cc",
    ],
    hdrs = [
        "internal/any_module.h",
        "internal/buckets.h",
        "internal/links.h",
        "internal/random_state.h",
        "internal/replica_set.h",
        "replicate.h",
    ],
    join = True,
    deps = [
        "//device",
        "//device/internal:link",
        "//dp/collective",
        "//internal/base:libtorch",
    ],
)

tutti_library(
    name = "split",
    srcs = ["split.cc"],
    hdrs = ["split.h"],
)

tutti_library(
    name = "values",
    srcs = [
        "internal/gatherer.cc",
        "internal/scatterer.cc",
        "loss.cc",
    ],
    hdrs = [
        "gather.h",
        "internal/batch_visitor.h",
        "internal/gatherer.h",
        "internal/scatterer.h",
        "loss.h",
        "markers.h",
        "scatter.h",
    ],
    join = True,
    deps = [
        ":split",
        "//device",
        "//device/internal:link",
        "//device/internal:walk",
        "//dp/collective",
    ],
)

tutti_test(
    name = "transfer_test",
    gpu = True,
    multi_gpu = True,
    deps = [
        ":transfer",
        "//dp/apply",
        "//tests/support:nets",
    ],
)
