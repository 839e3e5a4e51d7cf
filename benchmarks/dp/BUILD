load("//bazel:defs.bzl", "tutti_binary")

tutti_binary(
    name = "checkpoint",
    srcs = ["checkpoint_benchmark.cc"],
    deps = [
        "//benchmarks:paired",
        "//device:sim",
        "//dp",
        "//internal/app:program",
        "@tutti_google_benchmark//:benchmark",
    ],
)

tutti_binary(
    name = "dp_benchmark",
    srcs = ["dp_benchmark.cc"],
    deps = [
        "//dp",
        "//dp/apply",
        "//dp/transfer",
        "@tutti_google_benchmark//:benchmark",
    ],
)

tutti_binary(
    name = "traffic",
    srcs = ["traffic_benchmark.cc"],
    deps = [
        "//benchmarks:paired",
        "//device:sim",
        "//dp",
        "//dp/transfer",
        "//internal/app:program",
        "@tutti_google_benchmark//:benchmark",
    ],
)
