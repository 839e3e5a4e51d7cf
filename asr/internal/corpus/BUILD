# Reads lists of clips and their texts.

load("//bazel:defs.bzl", "tutti_fuzzer", "tutti_library", "tutti_test")

package(default_visibility = ["//asr:__subpackages__"])

tutti_library(
    name = "corpus",
    srcs = [
        "corpus.cc",
        "fields.cc",
        "fingerprint.cc",
        "folders.cc",
        "gzip.cc",
        "listing.cc",
        "ljspeech.cc",
        "manifest.cc",
        "pipes.cc",
        "rows.cc",
        "table.cc",
        "utterance.cc",
    ],
    hdrs = [
        "corpus.h",
        "fields.h",
        "fingerprint.h",
        "formats.h",
        "gzip.h",
        "listing.h",
        "pipes.h",
        "rows.h",
        "utterance.h",
    ],
    torch = False,
    deps = [
        "//asr/internal/text:unicode",
        "//internal/decoding",
        "//internal/io:escape",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:text",
        "@tutti_abseil//:strings",
        "@tutti_zlib//:zlib",
    ],
)

tutti_test(
    name = "corpus_test",
    torch = False,
    deps = [
        ":corpus",
        "//internal/io:files",
        "@tutti_abseil//:strings",
        "@tutti_zlib//:zlib",
    ],
)

tutti_fuzzer(
    name = "corpus_fuzzer",
    seeds = "seeds",
    torch = False,
    deps = [
        ":corpus",
        "//asr/internal/text:unicode",
    ],
)
