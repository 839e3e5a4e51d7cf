load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//:__subpackages__"])

tutti_library(
    name = "threads",
    srcs = ["internal/threads.cc"],
    hdrs = ["internal/threads.h"],
)

tutti_library(
    name = "vectors",
    srcs = [
        "internal/depthwise_rows.cc",
        "internal/dropout_rows.cc",
        "internal/product_tiles.cc",
        "internal/softmax_rows.cc",
    ],
    hdrs = [
        "internal/depthwise_rows.h",
        "internal/dropout_rows.h",
        "internal/highway_targets.h",
        "internal/product_tiles.h",
        "internal/softmax_rows.h",
    ],
    torch = False,
    visibility = ["//visibility:private"],
    deps = ["@highway//:hwy"],
)

tutti_library(
    name = "layers",
    srcs = [
        "internal/depthwise.cc",
        "internal/dropout.cc",
        "internal/linear.cc",
    ],
    hdrs = [
        "internal/depthwise.h",
        "internal/dropout.h",
        "internal/linear.h",
    ],
    deps = [
        ":threads",
        ":vectors",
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
        ":transducer_loss",
        "//tests/support:checks",
        "//tests/support:devices",
        "@highway//:hwy",
    ],
)
