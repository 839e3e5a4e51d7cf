# Walks nested values to find their tensors.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//device:__pkg__",
    "//dp/internal/batch:__pkg__",
    "//dp/transfer:__pkg__",
    "//train:__subpackages__",
])

tutti_library(
    name = "values",
    srcs = ["visitor.cc"],
    hdrs = [
        "fields.h",
        "visitor.h",
        "walk.h",
    ],
)
