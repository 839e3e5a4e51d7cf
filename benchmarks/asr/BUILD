load("//bazel:defs.bzl", "tutti_binary", "tutti_library")

package(default_visibility = ["//:__subpackages__"])

tutti_library(
    name = "step",
    srcs = ["step.cc"],
    hdrs = ["step.h"],
    visibility = ["//visibility:private"],
    deps = [
        "//asr:conformer",
        "//device",
        "//dp",
    ],
)

tutti_binary(
    name = "asr",
    srcs = ["step_benchmark.cc"],
    deps = [
        ":step",
        "//benchmarks:paired",
        "//device",
        "@google_benchmark//:benchmark",
    ],
)

# Started by compare_ddp.py.
tutti_binary(
    name = "rank",
    srcs = ["rank_main.cc"],
    deps = [
        ":step",
        "//device",
        "//dp",
        "//train:program",
        "@abseil//:flags",
    ],
)
