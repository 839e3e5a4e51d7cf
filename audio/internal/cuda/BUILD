# The audio operators' back end for CUDA, which simulated devices run too.

load("//bazel:cuda.bzl", "tutti_cuda_kernels")
load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//visibility:private"])

tutti_cuda_kernels(
    name = "kernels",
    hdrs = ["filter_bank_kernels.h"],
    visibility = ["//audio/tests:__pkg__"],
)

tutti_library(
    name = "cuda",
    srcs = ["filter_bank.cc"],
    visibility = ["//audio:__pkg__"],
    deps = [
        ":kernels",
        "//audio/internal/dsp:filter_bank",
        "//internal/ops/cuda:launch",
    ],
    alwayslink = True,
)
