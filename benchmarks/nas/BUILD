load("//bazel:defs.bzl", "tutti_binary")

tutti_binary(
    name = "nas",
    srcs = ["nas_benchmark.cc"],
    deps = [
        "//benchmarks:paired",
        "//nas:jobs",
        "//train:allocator",
        "@tutti_google_benchmark//:benchmark",
    ],
)
