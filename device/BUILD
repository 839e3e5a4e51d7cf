load("//bazel:defs.bzl", "tutti_library", "tutti_test")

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

tutti_library(
    name = "sim",
    srcs = ["sim.cc"],
    hdrs = ["sim.h"],
    visibility = ["//visibility:public"],
    deps = ["//device/internal/sim"],
)

tutti_test(
    name = "sim_test",
    srcs = [
        "sim_operators_test.cc",
        "sim_streams_test.cc",
    ],
    deps = [
        ":device",
        ":sim",
    ],
)
