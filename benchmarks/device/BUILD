load("//bazel:defs.bzl", "tutti_binary")

package(default_visibility = ["//visibility:private"])

tutti_binary(
    name = "device_benchmark",
    srcs = ["device_benchmark.cc"],
    deps = [
        "//device",
        "@tutti_google_benchmark//:benchmark_main",
    ],
)
