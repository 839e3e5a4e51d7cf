# The operators' kernels for the CPU, with a folder for each operation. In a folder, backend.cc serves
# our own operator and stock.cc replaces LibTorch's. The other files work on plain arrays.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

tutti_library(
    name = "layers",
    srcs = [
        "attention/backend.cc",
        "convolution/backend.cc",
        "dropout/backend.cc",
        "images/backend.cc",
        "mix/backend.cc",
        "product/backend.cc",
    ],
    visibility = ["//internal/ops:__pkg__"],
    deps = [
        ":methods",
        ":model_loops",
        "//internal/ops:layer_references",
    ],
    alwayslink = True,
)

tutti_library(
    name = "transducer",
    srcs = [
        "transducer/lattice.cc",
        "transducer/moves.cc",
    ],
    visibility = ["//internal/ops:__pkg__"],
    deps = [
        ":loops",
        ":threads",
        "//internal/base:numbers",
        "//internal/ops:backends",
        "//internal/ops:transducer_references",
    ],
    alwayslink = True,
)

tutti_library(
    name = "stock",
    srcs = [
        "activation/stock.cc",
        "attention/heads.cc",
        "attention/stock.cc",
        "convolution/stock.cc",
        "dropout/stock.cc",
        "normalization/stock_batch.cc",
        "normalization/stock_group.cc",
        "normalization/stock_layer.cc",
        "overrides.cc",
        "pooling/stock.cc",
        "pooling/stock_upsampling.cc",
        "product/stock.cc",
        "recurrent/layer.cc",
        "recurrent/stock.cc",
        "softmax/stock.cc",
    ],
    hdrs = [
        "attention/heads.h",
        "overrides.h",
        "recurrent/layer.h",
        "stock.h",
    ],
    visibility = [
        "//benchmarks:__subpackages__",
        "//kernels:__pkg__",
    ],
    deps = [
        ":methods",
        ":stock_loops",
        "//internal/base:key_claim",
        "//internal/base:numbers",
        "//internal/ops:backends",
    ],
    alwayslink = True,
)

tutti_library(
    name = "packed_linear",
    srcs = ["product/packed_linear.cc"],
    hdrs = ["product/packed_linear.h"],
    visibility = [
        "//asr:__subpackages__",
        "//benchmarks:__subpackages__",
    ],
    deps = [
        ":methods",
        ":model_loops",
    ],
)

# They choose among the loops, and share them out among the threads.
tutti_library(
    name = "methods",
    srcs = [
        "convolution/convolver.cc",
        "convolution/pointwise.cc",
        "product/product.cc",
    ],
    hdrs = [
        "convolution/convolver.h",
        "convolution/pointwise.h",
        "floats.h",
        "product/product.h",
    ],
    deps = [":convolution_loops"],
)

# Highway compiles the loops for several instruction sets, and picks one at run time. -O3 moves the
# test for a partial vector out of them.
tutti_library(
    name = "loops",
    srcs = [
        "activation/curves.cc",
        "dropout/rows.cc",
        "product/tiles.cc",
        "softmax/rows.cc",
    ],
    hdrs = [
        "activation/curves.h",
        "activation/curves-inl.h",
        "convolution/correlate-inl.h",
        "dropout/rows.h",
        "product/block-inl.h",
        "product/packing-inl.h",
        "product/tiles.h",
        "softmax/rows.h",
        "vectors/interleave-inl.h",
        "vectors/lanes-inl.h",
    ],
    copts = ["-O3"],
    torch = False,
    deps = [
        ":highway_targets",
        "//internal/ops:settings",
        "@tutti_highway//:hwy",
    ],
)

tutti_library(
    name = "convolution_loops",
    srcs = [
        "convolution/dense.cc",
        "convolution/depthwise.cc",
        "convolution/tiling.cc",
    ],
    hdrs = [
        "convolution/dense.h",
        "convolution/depthwise.h",
        "convolution/sliding.h",
        "convolution/staging-inl.h",
        "convolution/tiling.h",
        "scratch.h",
    ],
    copts = ["-O3"],
    # Highway reads each file once for each instruction set.
    join = False,
    pch = False,
    deps = [
        ":loops",
        ":threads",
    ],
)

tutti_library(
    name = "model_loops",
    srcs = [
        "attention/relative_rows.cc",
        "images/pixels.cc",
        "images/planes.cc",
        "mix/rows.cc",
        "product/bytes.cc",
    ],
    hdrs = [
        "attention/relative_rows.h",
        "images/job.h",
        "images/layout-inl.h",
        "images/moments-inl.h",
        "images/pixels.h",
        "images/planes.h",
        "mix/rows.h",
        "product/bytes.h",
    ],
    copts = ["-O3"],
    torch = False,
    deps = [":loops"],
)

tutti_library(
    name = "stock_loops",
    srcs = [
        "normalization/channel_sums.cc",
        "normalization/layer_rows.cc",
        "recurrent/cells.cc",
    ],
    hdrs = [
        "normalization/channel_sums.h",
        "normalization/layer_rows.h",
        "recurrent/cells.h",
    ],
    copts = ["-O3"],
    torch = False,
    deps = [":loops"],
)

tutti_library(
    name = "highway_targets",
    hdrs = ["vectors/highway_targets.h"],
    torch = False,
    visibility = ["//audio/internal/cpu:__pkg__"],
)

tutti_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
    visibility = ["//:__subpackages__"],
)

tutti_library(
    name = "allocator",
    srcs = ["allocator.cc"],
    hdrs = ["allocator.h"],
    visibility = [
        "//internal/app:__pkg__",
        "//kernels:__pkg__",
    ],
    deps = ["@tutti_mimalloc//:mimalloc"],
)

tutti_test(
    name = "stock_test",
    srcs = [
        "convolution/stock_test.cc",
        "recurrent/stock_test.cc",
        "stock_test.cc",
    ],
    deps = [":stock_cases"],
)

tutti_library(
    name = "stock_cases",
    testonly = True,
    hdrs = ["stock_cases.h"],
    deps = [
        ":stock",
        "//internal/base:thread_budget",
        "//tests/support:checks",
        "//tests/support:own_terms",
        "@tutti_highway//:hwy",
    ],
)

tutti_test(
    name = "packed_linear_test",
    srcs = ["product/packed_linear_test.cc"],
    deps = [
        ":packed_linear",
        "//tests/support:own_terms",
        "@tutti_highway//:hwy",
    ],
)
