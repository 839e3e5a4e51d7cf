# Training steps of stock layers. benchmarks/compare starts both programs.

load("//bazel:defs.bzl", "tutti_binary", "tutti_library")

tutti_library(
    name = "models",
    srcs = ["models.cc"],
    hdrs = [
        "models.h",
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
        "//device",
        "//dp",
        "//kernels:stock",
        "//train:optimizers",
    ],
)
