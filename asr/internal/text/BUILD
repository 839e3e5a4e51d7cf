# Unicode, tokens, transcripts and their scores.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//asr:__subpackages__"])

tutti_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    torch = False,
    deps = [
        "@tutti_abseil//:strings",
        "@tutti_icu//:common",
    ],
)

tutti_library(
    name = "tokens",
    srcs = [
        "pieces.cc",
        "tokens.cc",
    ],
    hdrs = [
        "pieces.h",
        "tokens.h",
    ],
    torch = False,
    deps = [
        ":unicode",
        "@tutti_abseil//:strings",
        "@tutti_sentencepiece//:sentencepiece",
    ],
)

tutti_library(
    name = "transcript",
    srcs = [
        "scoring.cc",
        "transcript.cc",
    ],
    hdrs = [
        "scoring.h",
        "transcript.h",
    ],
    torch = False,
    deps = [
        ":unicode",
        "//internal/io:escape",
        "//internal/io:json",
        "@tutti_abseil//:strings",
    ],
)

tutti_test(
    name = "text_test",
    torch = False,
    deps = [
        ":tokens",
        ":transcript",
        ":unicode",
        "@tutti_abseil//:strings",
    ],
)
