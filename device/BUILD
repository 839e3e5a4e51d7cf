load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "device",
    srcs = ["policy.cc"],
    hdrs = [
        "policy.h",
        "to_device.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//device/internal/policy",
        "//internal/base:cores",
        "//internal/transport",
        "//internal/values",
    ],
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

tutti_test(
    name = "policy_test",
    gpu = True,
    deps = [":device"],
)

tutti_binary(
    name = "list",
    srcs = ["list.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":device",
        ":sim",
        "//internal/base:errors",
        "//internal/base:version",
        "@tutti_abseil//:flags",
    ],
)

tutti_script_test(
    name = "list_test",
    src = "list_test.sh",
    data = [":list"],
)
