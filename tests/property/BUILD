load("//bazel:defs.bzl", "tutti_library")

tutti_library(
    name = "property",
    testonly = True,
    srcs = [
        "case.cc",
        "check.cc",
        "network.cc",
        "program.cc",
        "reference.cc",
        "wrapped.cc",
    ],
    hdrs = [
        "case.h",
        "check.h",
        "network.h",
        "program.h",
        "reference.h",
        "wrapped.h",
    ],
    visibility = [
        "//dp:__pkg__",
        "//tests/processes:__pkg__",
    ],
    deps = [
        "//device",
        "//dp",
        "//internal/base:thread_budget",
        "//tests/support:checks",
        "@tutti_googletest//:gtest",
    ],
)
