# BatchNorm in a batch that is divided.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//dp:__pkg__",
    "//dp/internal/checkpoint:__pkg__",
    "//dp/internal/engine:__pkg__",
    "//dp/models:__pkg__",
])

tutti_library(
    name = "batch_norm",
    srcs = [
        "batch_norm.cc",
        "intercept.cc",
        "moments.cc",
        "normalize.cc",
        "stock_layers.cc",
    ],
    hdrs = [
        "batch_norm.h",
        "moments.h",
        "normalize.h",
        "stock_layers.h",
    ],
    deps = [
        "//dp:options",
        "//dp/internal/batch",
        "//dp/internal/replicas",
        "//dp/internal/workers",
        "//internal/base:key_claim",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)
