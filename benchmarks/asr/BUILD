load("//bazel:defs.bzl", "tutti_binary", "tutti_library")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "step",
    srcs = ["step.cc"],
    hdrs = ["step.h"],
    visibility = ["//visibility:private"],
    deps = [
        "//asr:conformer",
        "//asr/internal/encoder",
        "//device",
        "//dp",
        "//dp/collective",
    ],
)

tutti_binary(
    name = "asr",
    srcs = ["step_benchmark.cc"],
    deps = [
        ":step",
        "//benchmarks:own_thread",
        "//benchmarks:paired",
        "//device",
        "@tutti_google_benchmark//:benchmark",
    ],
)

# Started by compare_ddp.py.
tutti_binary(
    name = "rank",
    srcs = ["rank_main.cc"],
    deps = [
        ":step",
        "//device",
        "//dp/collective",
        "//internal/app:program",
        "@tutti_abseil//:flags",
    ],
)

tutti_binary(
    name = "heads",
    srcs = ["heads_benchmark.cc"],
    deps = [
        "//asr/internal/heads",
        "//benchmarks:paired",
        "//internal/ops:transducer",
        "//kernels:transducer_loss",
        "@tutti_google_benchmark//:benchmark",
    ],
)

tutti_binary(
    name = "products",
    srcs = ["products_benchmark.cc"],
    deps = [
        "//benchmarks:paired",
        "//internal/ops/cpu:packed_linear",
        "@tutti_google_benchmark//:benchmark",
    ],
)

# Started by compare_parakeet.py.
tutti_binary(
    name = "transcribe_timer",
    srcs = ["transcribe_timer.cc"],
    deps = [
        "//asr:transcriber",
        "//asr/internal/inference:decoding_flags",
        "//internal/app:program",
        "@tutti_abseil//:strings",
    ],
)
