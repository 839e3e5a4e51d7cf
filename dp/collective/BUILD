load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "collective",
    srcs = [
        "collectives.cc",
        "group_tensors.cc",
    ],
    hdrs = ["collectives.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":process_group",
        "//dp/internal/lockstep:control",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)

tutti_library(
    name = "process_group",
    srcs = ["process_group.cc"],
    hdrs = ["process_group.h"],
    visibility = ["//dp:__subpackages__"],
    deps = [
        "//dp/internal/joining",
        "//dp/internal/joining:sockets",
        "//dp/internal/lockstep:control",
        "//internal/base:errors",
    ],
)

tutti_test(
    name = "collective_test",
    srcs = [
        "collective_test.cc",
        "join_test.cc",
    ],
    deps = [
        ":collective",
        ":process_group",
        "//dp/internal/joining:launch_environment",
        "//internal/base:launcher",
        "//tests/support:checks",
    ],
)
