load("//bazel:defs.bzl", "tutti_binary", "tutti_library")

tutti_library(
    name = "workloads",
    srcs = ["workloads.cc"],
    hdrs = ["workloads.h"],
    visibility = ["//benchmarks:__subpackages__"],
    deps = [
        "//asr/internal/encoder",
        "//audio",
        "//device",
        "//dp",
        "//internal/io:tensors",
        "//internal/trainer",
        "//kernels:row_random",
        "//kernels:transducer_loss",
        "//nas/internal/search",
    ],
)

# For a host without this repository.
filegroup(
    name = "scripts",
    srcs = glob(["*.py"]),
    visibility = ["//tools/bundle:__pkg__"],
)

# Started by benchmarks/compare.
tutti_binary(
    name = "worker",
    srcs = ["worker_main.cc"],
    deps = [
        ":workloads",
        "//benchmarks:instruction_set",
        "//device:sim",
        "//internal/app:program",
        "//internal/io:tensors",
        "@tutti_abseil//:flags",
    ],
)
