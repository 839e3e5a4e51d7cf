# The CUDA kernels' bodies. They include nothing of LibTorch, so nvcc takes seconds.

load("//bazel:cuda.bzl", "tutti_cuda_kernels")
load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//audio:__subpackages__",
    "//internal/ops/cuda:__subpackages__",
])

tutti_library(
    name = "kernel",
    hdrs = ["kernel.h"],
    torch = False,
)

tutti_cuda_kernels(
    name = "layers",
    hdrs = [
        "attention.h",
        "dropout.h",
        "gated_depthwise.h",
        "masked_norm.h",
    ],
    deps = ["//internal/ops:settings"],
)

tutti_cuda_kernels(
    name = "transducer",
    hdrs = ["transducer.h"],
)

tutti_test(
    name = "large_test",
    torch = False,
    deps = [
        ":layers_headers",
        ":transducer_headers",
        "//internal/ops/cuda/executor:large_grids",
    ],
)
