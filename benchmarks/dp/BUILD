load("//bazel:defs.bzl", "tutti_binary")

tutti_binary(
    name = "dp_benchmark",
    srcs = ["dp_benchmark.cc"],
    deps = [
        "//dp",
        "@google_benchmark//:benchmark",
    ],
)

tutti_binary(
    name = "traffic",
    srcs = ["traffic_benchmark.cc"],
    deps = [
        "//benchmarks:paired",
        "//device:sim",
        "//dp",
        "//train:allocator",
        "@google_benchmark//:benchmark",
    ],
)
