# Training steps of stock layers. benchmarks/compare starts :plain and :tutti.

load("//bazel:defs.bzl", "tutti_binary", "tutti_library")

tutti_library(
    name = "models",
    srcs = [
        "image_networks.cc",
        "models.cc",
        "sequence_networks.cc",
        "vector_networks.cc",
    ],
    hdrs = [
        "models.h",
        "networks.h",
    ],
)

tutti_binary(
    name = "plain",
    srcs = ["plain_main.cc"],
    deps = [":models"],
)

tutti_binary(
    name = "tutti",
    srcs = ["tutti_main.cc"],
    deps = [
        ":models",
        "//benchmarks:instruction_set",
        "//device",
        "//dp",
        "//kernels:stock",
        "//train:optimizers",
    ],
)

tutti_binary(
    name = "ways",
    srcs = ["ways_benchmark.cc"],
    deps = [
        ":models",
        "//benchmarks:own_thread",
        "//benchmarks:paired",
        "//device",
        "//dp",
        "//kernels:stock",
        "//train:optimizers",
        "@tutti_google_benchmark//:benchmark",
    ],
)

tutti_binary(
    name = "self_check",
    srcs = ["self_check_benchmark.cc"],
    deps = [
        ":models",
        "//benchmarks:paired",
        "//device",
        "//dp",
        "//kernels:stock",
        "//train:optimizers",
        "@tutti_google_benchmark//:benchmark",
    ],
)

tutti_binary(
    name = "kernels",
    srcs = ["kernels_benchmark.cc"],
    deps = [
        "//benchmarks:instruction_set",
        "//benchmarks:paired",
        "//internal/ops:layers",
        "//internal/ops/cpu:packed_linear",
        "//kernels:stock",
        "@tutti_google_benchmark//:benchmark",
    ],
)
