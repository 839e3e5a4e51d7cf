load("//bazel:defs.bzl", "tutti_binary")

tutti_binary(
    name = "nas",
    srcs = ["nas_benchmark.cc"],
    deps = [
        "//benchmarks:paired",
        "//internal/app:program",
        "//nas/internal/search",
        "@tutti_google_benchmark//:benchmark",
    ],
)
