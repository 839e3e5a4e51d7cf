# Moves flat tensors among ranks and among devices.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "interface",
    hdrs = ["communicator.h"],
)

tutti_library(
    name = "device_group",
    srcs = ["device_group.cc"],
    hdrs = ["device_group.h"],
    deps = ["//internal/transport"],
)

tutti_library(
    name = "control",
    srcs = ["control.cc"],
    hdrs = ["control.h"],
    deps = [
        ":c10d",
        ":interface",
        ":nccl",
        ":roll_call",
        ":shared_group",
        "//internal/base:errors",
    ],
)

tutti_library(
    name = "device_share",
    srcs = ["device_share.cc"],
    hdrs = ["device_share.h"],
    deps = [
        ":control",
        ":nccl",
        ":sockets",
        "//internal/base:launcher",
        "//internal/base:text",
    ],
)

tutti_library(
    name = "peers",
    srcs = [
        "peers.cc",
        "rank_gathers.cc",
    ],
    hdrs = [
        "peers.h",
        "rank_gathers.h",
    ],
    deps = [
        ":control",
        ":interface",
        "//dp/collective:process_group",
        "//dp/internal/tensors",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/transport",
    ],
)

tutti_library(
    name = "c10d",
    srcs = [
        "c10d_communicator.cc",
        "gloo_group.cc",
        "open_groups.cc",
        "store.cc",
    ],
    hdrs = [
        "c10d_communicator.h",
        "open_groups.h",
        "store.h",
    ],
    implementation_deps = [":gloo_stand_in"],
    deps = [
        ":interface",
        ":job_identity",
        ":launch_environment",
        ":roll_call",
        ":sockets",
        "//internal/base:errors",
        "//internal/base:launcher",
        "//internal/transport",
    ],
)

tutti_test(
    name = "open_groups_test",
    deps = [
        ":c10d",
        "//tests/support:checks",
    ],
)

tutti_library(
    name = "roll_call",
    srcs = [
        "roll_call.cc",
        "wait_log.cc",
    ],
    hdrs = [
        "background.h",
        "roll_call.h",
        "store_text.h",
        "wait_log.h",
    ],
    deps = [
        ":job_identity",
        "//internal/base:errors",
        "//internal/base:text",
    ],
)

tutti_library(
    name = "shared_group",
    srcs = [
        "shared_group.cc",
        "shared_slots.cc",
    ],
    hdrs = [
        "shared_group.h",
        "shared_slots.h",
    ],
    deps = [
        ":c10d",
        ":sockets",
        "//internal/base:launcher",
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
    name = "gloo_stand_in",
    includes = ["gloo_stand_in"],
    textual_hdrs = glob(["gloo_stand_in/**"]),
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

tutti_library(
    name = "nccl",
    srcs = select({
        "//bazel/settings:cuda": ["nccl_group.cc"],
        "//conditions:default": ["no_nccl.cc"],
    }),
    hdrs = ["nccl.h"],
    deps = [
        ":c10d",
        ":interface",
        "//internal/base:libtorch",
    ] + select({
        "//bazel/settings:cuda": [
            ":nccl_environment",
            "@libtorch_cuda//:nccl",
        ],
        "//conditions:default": [],
    }),
)

tutti_library(
    name = "nccl_environment",
    srcs = ["nccl_environment.cc"],
    hdrs = ["nccl_environment.h"],
    torch = False,
)

tutti_test(
    name = "nccl_environment_test",
    torch = False,
    deps = [":nccl_environment"],
)

tutti_test(
    name = "joining_test",
    deps = [
        ":device_share",
        ":job_identity",
        ":roll_call",
        ":sockets",
        "//tests/support:checks",
    ],
)
