# Turns audio files into samples, a block at a time.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//asr/internal/corpus:__pkg__",
    "//asr/internal/data:__pkg__",
    "//asr/internal/inference:__pkg__",
    "//audio:__pkg__",
    "//audio/internal/tool:__pkg__",
])

tutti_library(
    name = "decoding",
    srcs = [
        "block_reader.cc",
        "container.cc",
        "decoder.cc",
        "downmix.cc",
        "ffmpeg.cc",
        "ffmpeg_log.cc",
        "file.cc",
        "live_reader.cc",
        "mpeg_section.cc",
        "mpeg_streams.cc",
        "parts.cc",
        "resampler.cc",
        "sndfile_section.cc",
        "starts.cc",
    ],
    hdrs = [
        "block_reader.h",
        "container.h",
        "decoder.h",
        "downmix.h",
        "ffmpeg.h",
        "ffmpeg_log.h",
        "file.h",
        "live_reader.h",
        "mpeg_section.h",
        "mpeg_streams.h",
        "parts.h",
        "resampler.h",
        "section.h",
        "sndfile_section.h",
        "starts.h",
        "tracks.h",
    ],
    torch = False,
    deps = [
        "@tutti_mpg123//:mpg123",
        "@tutti_ogg//:ogg",
        "@tutti_sndfile//:sndfile",
        "@tutti_soxr//:soxr",
    ],
)
