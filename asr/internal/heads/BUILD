# CTC and the transducer: losses and searches.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__pkg__",
    "//asr/internal/model:__pkg__",
    "//benchmarks/asr:__pkg__",
])

tutti_library(
    name = "heads",
    srcs = [
        "ctc.cc",
        "joint.cc",
        "transducer_head.cc",
        "transducer_search.cc",
    ],
    hdrs = [
        "ctc.h",
        "head.h",
        "joint.h",
        "search_paths.h",
        "transducer_design.h",
        "transducer_head.h",
        "transducer_search.h",
    ],
    deps = [
        "//asr:declarations",
        "//asr/internal/encoder",
        "//asr/internal/text:tokens",
        "//internal/base:libtorch",
        "//internal/base:numbers",
        "//internal/ops:layers",
        "//internal/ops:transducer",
        "//internal/ops/cpu:packed_linear",
    ],
)

tutti_test(
    name = "heads_test",
    data = ["//asr:testdata"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":heads",
        "//asr/internal/text:tokens",
        "//device:sim",
        "//internal/io:tensors",
        "//internal/ops:transducer",
        "//kernels:transducer_loss",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
)
