# Faster CPU kernels for LibTorch's own operators, behind //kernels:stock.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

tutti_library(
    name = "stock",
    srcs = [
        "batch_norm.cc",
        "convolution.cc",
        "dropout.cc",
        "lstm.cc",
        "overrides.cc",
        "pooling.cc",
        "products.cc",
        "unfolded.cc",
    ],
    hdrs = [
        "kernels.h",
        "overrides.h",
        "unfolded.h",
    ],
    visibility = ["//kernels:__pkg__"],
    deps = [
        "//internal/base:key_claim",
        "//internal/base:numbers",
        "//internal/ops/cpu:floats",
        "//internal/ops/cpu:product",
        "//internal/ops/cpu:threads",
        "//internal/ops/cpu/vectors:basics",
        "//internal/ops/stock/vectors",
    ],
)

tutti_test(
    name = "stock_test",
    deps = [
        ":stock",
        "//internal/base:thread_budget",
        "//tests/support:checks",
        "//tests/support:own_terms",
        "@tutti_highway//:hwy",
    ],
)
