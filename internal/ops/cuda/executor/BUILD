# Runs a CUDA kernel's body on the CPU, for simulated devices.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//internal/ops/cuda:__subpackages__"])

tutti_library(
    name = "executor",
    srcs = [
        "executor.cc",
        "fiber.cc",
    ],
    hdrs = [
        "executor.h",
        "fiber.h",
    ],
    torch = False,
    deps = [
        "//internal/ops/cuda/device:kernel",
        "@tutti_boost//:context",
    ],
)

tutti_library(
    name = "large_grids",
    testonly = True,
    hdrs = ["large_grids.h"],
    torch = False,
    visibility = [
        "//audio/tests:__pkg__",
        "//internal/ops/cuda:__subpackages__",
    ],
    deps = [":executor"],
)

tutti_test(
    name = "executor_test",
    torch = False,
    deps = [":executor"],
)
