# The models' fused operators: their meaning, their gradients and the choice of back end.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__subpackages__",
    "//audio:__subpackages__",
    "//benchmarks:__subpackages__",
    "//internal:__subpackages__",
    "//kernels:__subpackages__",
    "//nas:__subpackages__",
])

# Users of an operator depend on these two, which bring the back ends. A new back end is a line here.
tutti_library(
    name = "layers",
    deps = [
        ":layer_references",
        "//internal/ops/cpu:layers",
        "//internal/ops/cuda:layers",
        "//internal/ops/cuda/images",
    ],
)

tutti_library(
    name = "transducer",
    deps = [
        ":transducer_references",
        "//internal/ops/cpu:transducer",
        "//internal/ops/cuda:transducer",
    ],
)

tutti_library(
    name = "layer_references",
    srcs = [
        "attention.cc",
        "convolution.cc",
        "depthwise.cc",
        "dropout.cc",
        "images.cc",
        "linear.cc",
        "masked_norm.cc",
        "mix.cc",
    ],
    hdrs = [
        "attention.h",
        "convolution.h",
        "depthwise.h",
        "dropout.h",
        "images.h",
        "linear.h",
        "masked_norm.h",
        "mix.h",
    ],
    visibility = ["//internal/ops:__subpackages__"],
    deps = [
        ":backends",
        ":row_keys",
        ":settings",
        "//internal/base:libtorch",
    ],
)

tutti_library(
    name = "transducer_references",
    srcs = [
        "transducer_lattice.cc",
        "transducer_moves.cc",
    ],
    hdrs = [
        "transducer_lattice.h",
        "transducer_moves.h",
    ],
    visibility = ["//internal/ops:__subpackages__"],
    deps = [":backends"],
)

tutti_library(
    name = "backends",
    srcs = [
        "backends.cc",
        "fused.cc",
    ],
    hdrs = [
        "backends.h",
        "fused.h",
    ],
    deps = ["//internal/base:libtorch"],
)

tutti_library(
    name = "row_keys",
    srcs = ["row_keys.cc"],
    hdrs = ["row_keys.h"],
    deps = ["//internal/base:numbers"],
)

tutti_library(
    name = "settings",
    hdrs = [
        "dropout_hash.h",
        "geometry.h",
    ],
    torch = False,
)

tutti_test(
    name = "ops_test",
    gpu = True,
    deps = [
        ":layers",
        ":transducer",
        "//kernels:row_random",
        "//tests/support:checks",
        "//tests/support:devices",
        "//tests/support:own_terms",
        "@tutti_highway//:hwy",
    ],
)
