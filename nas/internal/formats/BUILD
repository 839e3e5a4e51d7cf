# Genotypes and networks as text and as folders.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//nas:__pkg__",
    "//nas/internal/jobs:__pkg__",
])

tutti_library(
    name = "genotypes",
    srcs = [
        "darts_text.cc",
        "genotype_files.cc",
    ],
    hdrs = [
        "darts_text.h",
        "genotype_json.h",
    ],
    deps = [
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/io:text",
        "//nas:space",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "networks",
    srcs = [
        "macro_files.cc",
        "network_files.cc",
    ],
    hdrs = [
        "macro_files.h",
        "network_files.h",
    ],
    deps = [
        ":genotypes",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/io:text",
        "//nas:models",
        "//train:weights",
        "@tutti_abseil//:strings",
    ],
)
