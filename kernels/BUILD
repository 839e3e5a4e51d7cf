load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "row_random",
    srcs = ["row_random.cc"],
    hdrs = ["row_random.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//internal/base:numbers",
        "//internal/ops:row_keys",
    ],
)

tutti_library(
    name = "transducer_loss",
    srcs = ["transducer_loss.cc"],
    hdrs = ["transducer_loss.h"],
    visibility = ["//visibility:public"],
    deps = ["//internal/ops:transducer"],
)

tutti_library(
    name = "stock",
    srcs = ["stock.cc"],
    hdrs = ["stock.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//internal/ops/cpu:allocator",
        "//internal/ops/cpu:stock",
    ],
)

tutti_test(
    name = "kernels_test",
    srcs = ["transducer_loss_test.cc"],
    gpu = True,
    deps = [
        ":transducer_loss",
        "//tests/support:checks",
        "//tests/support:devices",
        "//tests/support:own_terms",
        "@tutti_highway//:hwy",
    ],
)

tutti_test(
    name = "stock_test",
    deps = [
        ":stock",
        "//dp",
        "//tests/support:checks",
        "//tests/support:checksums",
    ],
)
