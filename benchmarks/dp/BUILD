load("//bazel:defs.bzl", "tutti_binary")

tutti_binary(
    name = "dp_benchmark",
    srcs = ["dp_benchmark.cc"],
    deps = [
        "//dp",
        "@google_benchmark//:benchmark",
    ],
)
