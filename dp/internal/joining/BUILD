# How the processes of a job find one another.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "joining",
    srcs = [
        "introductions.cc",
        "roll_call.cc",
        "store.cc",
        "wait_log.cc",
    ],
    hdrs = [
        "background.h",
        "introductions.h",
        "membership.h",
        "roll_call.h",
        "store.h",
        "store_text.h",
        "wait_log.h",
    ],
    deps = [
        ":job_identity",
        ":launch_environment",
        ":sockets",
        "//internal/base:errors",
        "//internal/base:launcher",
        "//internal/base:text",
    ],
)

tutti_library(
    name = "sockets",
    srcs = [
        "listen_address.cc",
        "sockets.cc",
    ],
    hdrs = [
        "listen_address.h",
        "sockets.h",
    ],
    torch = False,
)

tutti_library(
    name = "job_identity",
    srcs = ["job_identity.cc"],
    hdrs = ["job_identity.h"],
    torch = False,
    deps = [
        ":sockets",
        "//internal/base:launcher",
        "//internal/base:text",
    ],
)

tutti_library(
    name = "launch_environment",
    srcs = ["launch_environment.cc"],
    hdrs = ["launch_environment.h"],
    torch = False,
    deps = [
        "//internal/base:launcher",
        "//internal/base:text",
    ],
)

tutti_test(
    name = "joining_test",
    deps = [
        ":job_identity",
        ":joining",
        ":sockets",
        "//dp/internal/lockstep:device_share",
        "//tests/support:checks",
    ],
)
