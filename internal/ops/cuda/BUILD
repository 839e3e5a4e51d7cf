# The operators' back ends for CUDA, which simulated devices run too.

load("//bazel:defs.bzl", "CUDA_ONLY", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//internal/ops:__pkg__"])

tutti_library(
    name = "launch",
    srcs = ["launch.cc"],
    hdrs = ["launch.h"],
    defines = select({
        "//bazel/settings:cuda": ["TUTTI_WITH_NVCC"],
        "//conditions:default": [],
    }),
    visibility = [
        "//audio:__subpackages__",
        "//internal/ops:__subpackages__",
    ],
    deps = [
        "//internal/ops:backends",
        "//internal/ops/cuda/device:kernel",
        "//internal/ops/cuda/executor",
        "//internal/transport:simulated",
    ],
)

tutti_library(
    name = "layers",
    srcs = [
        "attention.cc",
        "dropout.cc",
        "gated_depthwise.cc",
        "masked_norm.cc",
    ],
    deps = [
        ":launch",
        "//internal/base:libtorch",
        "//internal/ops:layer_references",
        "//internal/ops/cuda/device:layers",
    ],
    alwayslink = True,
)

tutti_library(
    name = "transducer",
    srcs = ["transducer.cc"],
    deps = [
        ":launch",
        "//internal/ops:transducer_references",
        "//internal/ops/cuda/device:transducer",
    ],
    alwayslink = True,
)

tutti_test(
    name = "cuda_test",
    gpu = True,
    deps = [
        ":launch",
        "//device:sim",
        "//internal/ops:layers",
        "//internal/ops:transducer",
        "//internal/ops/cuda/device:layers",
        "//kernels:transducer_loss",
        "//tests/support:checks",
        "//tests/support:devices",
        "//tests/support:kernel_switch",
        "//tests/support:own_terms",
    ],
)

_PTX = [
    "//internal/ops/cuda/device:layers_ptx",
    "//internal/ops/cuda/images:kernels_ptx",
]

# It needs nvcc, but no GPU.
tutti_script_test(
    name = "wide_loads_test",
    src = "wide_loads_test.sh",
    args = ["$(rootpath %s)" % ptx for ptx in _PTX],
    data = select({
        "//bazel/settings:cuda": _PTX,
        "//conditions:default": [],
    }),
    tags = ["cuda_kernels"],
    target_compatible_with = CUDA_ONLY,
)
