# The CUDA back ends of the operators on images, which the search nets are made of.

load("//bazel:cuda.bzl", "tutti_cuda_kernels")
load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_cuda_kernels(
    name = "kernels",
    hdrs = [
        "filter_kernels.h",
        "mix_kernels.h",
        "moment_kernels.h",
    ],
)

tutti_library(
    name = "images",
    srcs = [
        "filter.cc",
        "mix.cc",
    ],
    visibility = ["//internal/ops:__pkg__"],
    deps = [
        ":kernels",
        "//internal/base:libtorch",
        "//internal/ops:layer_references",
        "//internal/ops/cuda:launch",
    ],
    alwayslink = True,
)

tutti_test(
    name = "images_test",
    gpu = True,
    deps = [
        ":kernels",
        "//internal/ops:layers",
        "//internal/ops/cuda/executor:large_grids",
        "//tests/support:checks",
        "//tests/support:devices",
        "//tests/support:kernel_switch",
        "//tests/support:own_terms",
    ],
)
