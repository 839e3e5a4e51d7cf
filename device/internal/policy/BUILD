# Turns a device spec into a placement.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//device:__pkg__",
    "//device/internal/sim:__pkg__",
])

tutti_library(
    name = "policy",
    srcs = [
        "machine.cc",
        "resolve.cc",
    ],
    hdrs = [
        "machine.h",
        "resolve.h",
    ],
    deps = [
        ":spec",
        "//device:declarations",
        "//internal/base:cores",
        "//internal/base:launcher",
    ],
)

tutti_library(
    name = "spec",
    srcs = ["spec.cc"],
    hdrs = ["spec.h"],
    torch = False,
    deps = ["//internal/base:text"],
)

tutti_test(
    name = "resolve_test",
    deps = [":policy"],
)
