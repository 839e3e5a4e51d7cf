load("//bazel:defs.bzl", "tutti_binary")

package(default_visibility = ["//visibility:private"])

tutti_binary(
    name = "audio",
    srcs = ["audio_benchmark.cc"],
    deps = [
        "//audio",
        "@tutti_google_benchmark//:benchmark_main",
        "@tutti_sndfile//:sndfile",
    ],
)

# Tutti's side of compare_mel.py.
tutti_binary(
    name = "mel_timer",
    srcs = ["mel_timer.cc"],
    deps = ["//audio"],
)

# Tutti's side of compare_transforms.py.
tutti_binary(
    name = "transform_timer",
    srcs = ["transform_timer.cc"],
    deps = ["//audio"],
)
