# Turns audio files into samples, a block at a time.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//asr/internal/data:__pkg__",
    "//audio:__pkg__",
    "//audio/internal/tool:__pkg__",
])

tutti_library(
    name = "decoding",
    srcs = [
        "block_reader.cc",
        "container.cc",
        "decoder.cc",
        "ffmpeg.cc",
        "file.cc",
        "resampler.cc",
    ],
    hdrs = [
        "block_reader.h",
        "container.h",
        "decoder.h",
        "ffmpeg.h",
        "file.h",
        "resampler.h",
    ],
    torch = False,
    deps = [
        "@tutti_sndfile//:sndfile",
        "@tutti_soxr//:soxr",
    ],
)
