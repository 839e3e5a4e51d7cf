load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "transfer",
    hdrs = [
        "gather.h",
        "markers.h",
        "replicate.h",
        "scatter.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":batch_types",
        "//device",
        "//dp/collective",
        "//dp/internal/batch",
        "//dp/internal/replicas",
    ],
)

# The internal packages use these too.
tutti_library(
    name = "batch_types",
    srcs = [
        "loss.cc",
        "split.cc",
    ],
    hdrs = [
        "loss.h",
        "split.h",
    ],
    visibility = ["//dp:__subpackages__"],
    deps = [
        "//internal/base:errors",
        "//internal/transport",
        "//internal/values",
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
