load("//bazel:defs.bzl", "tutti_binary", "tutti_library")

tutti_library(
    name = "workloads",
    srcs = ["workloads.cc"],
    hdrs = ["workloads.h"],
    visibility = ["//benchmarks:__subpackages__"],
    deps = [
        "//asr:conformer",
        "//audio",
        "//device",
        "//dp",
        "//kernels:row_random",
        "//kernels:transducer_loss",
        "//nas:jobs",
        "//train:model_folder",
        "//train:optimizer",
    ],
)

# Started by benchmarks/compare.
tutti_binary(
    name = "worker",
    srcs = ["worker_main.cc"],
    deps = [
        ":workloads",
        "//train:program",
        "//train:safetensors",
        "@tutti_abseil//:flags",
    ],
)
