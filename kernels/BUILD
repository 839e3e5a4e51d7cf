load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//:__subpackages__"])

tutti_library(
    name = "threads",
    srcs = ["internal/threads.cc"],
    hdrs = ["internal/threads.h"],
)

tutti_library(
    name = "highway_targets",
    hdrs = ["internal/highway_targets.h"],
    torch = False,
)

tutti_library(
    name = "vectors",
    srcs = [
        "internal/attention_rows.cc",
        "internal/depthwise_rows.cc",
        "internal/dropout_rows.cc",
        "internal/image_planes.cc",
        "internal/mix_rows.cc",
        "internal/product_tiles.cc",
        "internal/softmax_rows.cc",
    ],
    hdrs = [
        "internal/attention_rows.h",
        "internal/depthwise_rows.h",
        "internal/dropout_rows.h",
        "internal/image_planes.h",
        "internal/lanes-inl.h",
        "internal/mix_rows.h",
        "internal/planes-inl.h",
        "internal/product_tiles.h",
        "internal/softmax_rows.h",
    ],
    # It moves the test for a partial vector out of the loops.
    copts = ["-O3"],
    torch = False,
    visibility = ["//visibility:private"],
    deps = [
        ":highway_targets",
        "@tutti_highway//:hwy",
    ],
)

tutti_library(
    name = "row_random",
    srcs = ["row_random.cc"],
    hdrs = [
        "internal/row_keys.h",
        "row_random.h",
    ],
    visibility = ["//visibility:public"],
)

tutti_library(
    name = "layers",
    srcs = [
        "internal/attention.cc",
        "internal/depthwise.cc",
        "internal/dropout.cc",
        "internal/fused.cc",
        "internal/images.cc",
        "internal/linear.cc",
        "internal/mix.cc",
    ],
    hdrs = [
        "internal/attention.h",
        "internal/depthwise.h",
        "internal/dropout.h",
        "internal/fused.h",
        "internal/images.h",
        "internal/linear.h",
        "internal/mix.h",
    ],
    deps = [
        ":row_random",
        ":threads",
        ":vectors",
        "//internal/base:libtorch",
    ],
)

tutti_library(
    name = "transducer_parts",
    srcs = [
        "internal/transducer_lattice.cc",
        "internal/transducer_moves.cc",
    ],
    hdrs = [
        "internal/transducer_lattice.h",
        "internal/transducer_moves.h",
    ],
    deps = [
        ":threads",
        ":vectors",
    ],
)

tutti_library(
    name = "transducer_loss",
    srcs = ["transducer_loss.cc"],
    hdrs = ["transducer_loss.h"],
    visibility = ["//visibility:public"],
    deps = [":transducer_parts"],
)

tutti_test(
    name = "kernels_test",
    srcs = [
        "internal/layers_test.cc",
        "transducer_loss_test.cc",
    ],
    gpu = True,
    deps = [
        ":layers",
        ":row_random",
        ":transducer_loss",
        "//tests/support:checks",
        "//tests/support:devices",
        "@tutti_highway//:hwy",
    ],
)
