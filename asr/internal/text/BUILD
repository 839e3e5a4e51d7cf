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
        "hotwords.cc",
        "pieces.cc",
        "tokens.cc",
    ],
    hdrs = [
        "hotwords.h",
        "pieces.h",
        "tokens.h",
    ],
    torch = False,
    deps = [
        ":unicode",
        "//asr:hypothesis",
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

tutti_library(
    name = "restyle",
    srcs = ["restyle.cc"],
    hdrs = ["restyle.h"],
    torch = False,
    deps = [
        ":scoring",
        ":tokens",
    ],
)

tutti_test(
    name = "text_test",
    torch = False,
    deps = [
        ":restyle",
        ":scoring",
        ":tokens",
        ":unicode",
        "//asr:transcript",
        "@tutti_abseil//:strings",
    ],
)
