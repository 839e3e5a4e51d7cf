load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "device",
    srcs = ["policy.cc"],
    hdrs = ["policy.h"],
    visibility = ["//visibility:public"],
    deps = ["//device/internal/policy"],
)

# Lets the internal packages name the public types without a cycle.
tutti_library(
    name = "declarations",
    hdrs = [
        "policy.h",
        "sim.h",
    ],
    visibility = ["//device/internal:__subpackages__"],
)
