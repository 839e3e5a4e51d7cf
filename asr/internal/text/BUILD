# Unicode, tokens and error rates.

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
    name = "scoring",
    srcs = ["scoring.cc"],
    hdrs = ["scoring.h"],
    torch = False,
    deps = [
        ":unicode",
        "//internal/io:escape",
        "@tutti_abseil//:strings",
    ],
)

tutti_test(
    name = "text_test",
    torch = False,
    deps = [
        ":scoring",
        ":tokens",
        ":unicode",
        "//asr:transcript",
        "@tutti_abseil//:strings",
    ],
)
