# Moves flat tensors among ranks and among devices.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//dp:__subpackages__"])

tutti_library(
    name = "interface",
    srcs = ["communicator.cc"],
    hdrs = ["communicator.h"],
)

tutti_library(
    name = "device_group",
    srcs = ["device_group.cc"],
    hdrs = ["device_group.h"],
    deps = ["//internal/transport"],
)

tutti_library(
    name = "c10d",
    srcs = [
        "c10d_communicator.cc",
        "gloo_group.cc",
        "muted_output.cc",
        "open_groups.cc",
        "shared_group.cc",
        "shared_slots.cc",
    ],
    hdrs = [
        "c10d_communicator.h",
        "muted_output.h",
        "open_groups.h",
        "shared_group.h",
        "shared_slots.h",
    ],
    implementation_deps = [":gloo_stand_in"],
    deps = [
        ":interface",
        "//dp/internal/joining",
        "//dp/internal/joining:sockets",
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
    name = "gloo_stand_in",
    includes = ["gloo_stand_in"],
    textual_hdrs = glob(["gloo_stand_in/**"]),
    torch = False,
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
