# The whole recogniser as a module, and its folders.

load("//bazel:defs.bzl", "tutti_fuzzer", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__pkg__",
    "//asr/internal/inference:__pkg__",
    "//asr/internal/training:__pkg__",
])

tutti_library(
    name = "model",
    srcs = [
        "frozen_model.cc",
        "model.cc",
        "model_files.cc",
        "parakeet_config.cc",
        "parakeet_weights.cc",
        "stored_weights.cc",
    ],
    hdrs = [
        "frozen_model.h",
        "model.h",
        "model_files.h",
        "model_limits.h",
        "parakeet.h",
        "stored_weights.h",
    ],
    deps = [
        "//asr:conformer",
        "//asr/internal/encoder",
        "//asr/internal/heads",
        "//asr/internal/text:tokens",
        "//audio",
        "//internal/base:libtorch",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
    ],
)

tutti_test(
    name = "model_test",
    data = ["//asr:testdata"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":model",
        "//asr:conformer",
        "//asr:tones",
        "//asr:transducer",
        "//asr/internal/data",
        "//asr/internal/encoder",
        "//asr/internal/heads",
        "//asr/internal/training",
        "//dp/apply",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
        "//tests/support:checks",
    ],
)

tutti_fuzzer(
    name = "config_fuzzer",
    seeds = "seeds",
    deps = [":model"],
)
