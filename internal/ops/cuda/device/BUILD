# The CUDA kernels' bodies. They include nothing of LibTorch, so nvcc takes seconds.

load("//bazel:cuda.bzl", "tutti_cuda_kernels")
load("//bazel:defs.bzl", "tutti_library")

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
    hdrs = ["dropout.h"],
    deps = ["//internal/ops:settings"],
)
