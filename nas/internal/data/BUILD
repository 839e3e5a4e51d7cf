# Reads and augments images.

load("//bazel:defs.bzl", "tutti_fuzzer", "tutti_library", "tutti_test")

package(default_visibility = [
    "//benchmarks/nas:__pkg__",
    "//nas:__pkg__",
    "//nas/internal/search:__pkg__",
])

tutti_library(
    name = "data",
    srcs = [
        "bmp.cc",
        "cifar.cc",
        "class_folders.cc",
        "feed.cc",
        "idx.cc",
        "image_format.cc",
        "image_set.cc",
        "levels.cc",
        "picture.cc",
        "shapes.cc",
        "splits.cc",
    ],
    hdrs = [
        "bmp.h",
        "feed.h",
        "formats.h",
        "image_format.h",
        "image_set.h",
        "levels.h",
        "picture.h",
        "splits.h",
    ],
    deps = [
        "//dp",
        "//dp/collective",
        "//internal/app:program",
        "//internal/base:pipeline",
        "//internal/io:digest",
        "//internal/io:escape",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:text",
        "//internal/ops:row_keys",
        "//internal/trainer:random",
        "//kernels:row_random",
        "@tutti_abseil//:strings",
        "@tutti_libjpeg//:libjpeg",
        "@tutti_libpng//:libpng",
        "@tutti_libwebp//:libwebp",
        "@tutti_zlib//:zlib",
    ],
)

tutti_test(
    name = "data_test",
    deps = [
        ":data",
        "//internal/io:files",
        "//tests/support:checks",
        "@tutti_libjpeg//:libjpeg",
        "@tutti_libpng//:libpng",
        "@tutti_libwebp//:libwebp",
        "@tutti_zlib//:zlib",
    ],
)

tutti_fuzzer(
    name = "inputs_fuzzer",
    seeds = "seeds",
    deps = [
        ":data",
        "//nas",
    ],
)
