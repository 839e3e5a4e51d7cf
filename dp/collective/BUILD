load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "collective",
    srcs = ["collectives.cc"],
    hdrs = ["collectives.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":process_group",
        "//dp/internal/workers",
        "//internal/base:errors",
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
    deps = [
        ":collective",
        "//dp/internal/joining:launch_environment",
        "//internal/base:launcher",
        "//tests/support:checks",
    ],
)
