load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "device",
    hdrs = ["policy.h"],
    visibility = ["//visibility:public"],
)
