load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test")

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

tutti_library(
    name = "width_space",
    srcs = ["width_space.cc"],
    hdrs = ["width_space.h"],
    deps = ["//nas"],
)

tutti_binary(
    name = "search_widths",
    srcs = ["search_widths.cc"],
    deps = [
        ":width_space",
        "//internal/app:program",
        "//kernels:stock",
        "//nas:searching",
        "//nas/internal/data",
        "@tutti_abseil//:flags",
    ],
)

tutti_binary(
    name = "score",
    srcs = ["score.cc"],
    deps = [
        ":width_space",
        "//internal/app:program",
        "//internal/io:json",
        "//internal/io:tensors",
        "//nas",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
    ],
)

tutti_script_test(
    name = "picks_test",
    src = "picks_test.sh",
    data = [
        ":score",
        ":search_widths",
        "//nas:search",
        "//tests/support:programs.sh",
    ],
    tags = ["data"],
)
