load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//:__subpackages__"])

tutti_library(
    name = "libtorch",
    hdrs = ["libtorch.h"],
)
