# Runs a model on replicas.

load("//bazel:defs.bzl", "tutti_library", "tutti_script_test")

package(default_visibility = [
    "//asr:__pkg__",
    "//asr/internal/training:__pkg__",
    "//benchmarks/asr:__pkg__",
])

tutti_library(
    name = "inference",
    srcs = [
        "chunks.cc",
        "listener.cc",
        "packed_listener.cc",
        "pauses.cc",
        "pipeline.cc",
        "recognizer.cc",
        "windows.cc",
    ],
    hdrs = [
        "chunks.h",
        "listener.h",
        "packed_listener.h",
        "pauses.h",
        "pipeline.h",
        "recognizer.h",
        "windows.h",
    ],
    deps = [
        "//asr:conformer",
        "//asr:transcriber_declarations",
        "//asr/internal/corpus",
        "//asr/internal/data:batches",
        "//asr/internal/encoder",
        "//asr/internal/model",
        "//device",
        "//dp",
        "//dp/apply",
        "//dp/collective",
        "//internal/base:pipeline",
        "//internal/decoding",
        "//internal/trainer:hold",
        "//internal/trainer:precision",
        "//kernels:row_random",
    ],
)

tutti_library(
    name = "evaluation",
    srcs = ["evaluation.cc"],
    hdrs = ["evaluation.h"],
    deps = [
        ":inference",
        "//asr/internal/text:scoring",
        "//internal/app:progress",
        "//internal/app:signals",
    ],
)

tutti_library(
    name = "decoding_flags",
    srcs = ["decoding_flags.cc"],
    hdrs = ["decoding_flags.h"],
    deps = [
        ":inference",
        "//asr:transcriber",
        "//asr/internal/text:unicode",
        "//device",
        "//device:sim",
        "//internal/app:program",
        "//internal/io:files",
        "//internal/io:text",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
    ],
)

tutti_script_test(
    name = "videos_test",
    src = "videos_test.sh",
    data = [
        "//asr:evaluate",
        "//asr:testdata",
        "//asr:transcribe",
        "//tests/support:programs.sh",
        "@tutti_ffmpeg//:ffmpeg",
    ],
)
