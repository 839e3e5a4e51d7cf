# The inner loops of inference with packed weights. They work on plain arrays, without LibTorch.

load("//bazel:defs.bzl", "tutti_library")

tutti_library(
    name = "vectors",
    srcs = [
        "byte_product.cc",
        "filters.cc",
        "float_product.cc",
    ],
    hdrs = [
        "epilogue-inl.h",
        "filters.h",
        "panel_product.h",
    ],
    copts = ["-O3"],
    torch = False,
    visibility = [
        "//asr/internal/frozen:__pkg__",
        "//internal/ops/packed:__pkg__",
    ],
    deps = ["//internal/ops/cpu/vectors:basics"],
)
