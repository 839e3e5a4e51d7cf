load("//bazel:defs.bzl", "CUDA_ONLY", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "collective",
    srcs = [
        "collectives.cc",
        "internal/fabric.cc",
        "internal/fan_out.cc",
        "internal/peers.cc",
        "internal/rendezvous.cc",
        "process_group.cc",
    ],
    hdrs = [
        "collectives.h",
        "internal/fabric.h",
        "internal/fan_out.h",
        "internal/peers.h",
        "internal/rendezvous.h",
        "internal/waiter.h",
        "process_group.h",
    ],
    join = True,
    visibility = ["//visibility:public"],
    deps = [
        ":backend",
        ":c10d",
        ":nccl",
        "//device/internal:link",
        "//internal/base:libtorch",
    ],
)

tutti_library(
    name = "backend",
    hdrs = ["internal/backend.h"],
)

tutti_library(
    name = "c10d",
    srcs = [
        "internal/c10d_backend.cc",
        "internal/gloo_group.cc",
        "internal/store.cc",
    ],
    hdrs = [
        "internal/c10d_backend.h",
        "internal/store.h",
    ],
    implementation_deps = [":gloo_stand_in"],
    join = True,
    deps = [
        ":backend",
        ":launch_environment",
        "//device/internal:link",
    ],
)

tutti_library(
    name = "gloo_stand_in",
    includes = ["internal/gloo_stand_in"],
    textual_hdrs = glob(["internal/gloo_stand_in/**"]),
    torch = False,
)

tutti_library(
    name = "launch_environment",
    srcs = ["internal/launch_environment.cc"],
    hdrs = ["internal/launch_environment.h"],
    implementation_deps = ["//device/internal:text"],
    torch = False,
)

tutti_library(
    name = "nccl",
    srcs = select({
        "//bazel/settings:cuda": [
            "internal/nccl_devices.cc",
            "internal/nccl_group.cc",
        ],
        "//conditions:default": ["internal/no_nccl.cc"],
    }),
    hdrs = ["internal/nccl.h"],
    deps = [
        ":backend",
        ":c10d",
        "//internal/base:libtorch",
    ] + select({
        "//bazel/settings:cuda": ["@libtorch_cuda//:nccl"],
        "//conditions:default": [],
    }),
)

tutti_test(
    name = "collective_test",
    gpu = True,
    multi_gpu = True,
    deps = [
        ":collective",
        ":launch_environment",
        "//tests/support:checks",
    ] + select({
        "//bazel/settings:cuda": [":nccl_cases"],
        "//conditions:default": [],
    }),
)

tutti_library(
    name = "nccl_cases",
    testonly = True,
    srcs = ["nccl_test.cc"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":nccl",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
    alwayslink = True,
)
