load("//bazel:defs.bzl", "tutti_fuzzer", "tutti_library", "tutti_test")

package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//nas:__subpackages__",
])

tutti_library(
    name = "data",
    srcs = [
        "cifar.cc",
        "class_folders.cc",
        "feed.cc",
        "idx.cc",
        "image_set.cc",
        "picture.cc",
        "shapes.cc",
    ],
    hdrs = [
        "feed.h",
        "formats.h",
        "image_set.h",
        "picture.h",
    ],
    deps = [
        "//dp",
        "//kernels:row_random",
        "//train:concurrently",
        "//train:digest",
        "//train:files",
        "//train:json",
        "//train:logging",
        "//train:random",
        "//train:text",
        "@tutti_abseil//:strings",
        "@tutti_libjpeg//:libjpeg",
        "@tutti_libpng//:libpng",
        "@tutti_zlib//:zlib",
    ],
)

tutti_test(
    name = "data_test",
    deps = [
        ":data",
        "//tests/support:checks",
        "//train:files",
        "@tutti_libjpeg//:libjpeg",
        "@tutti_libpng//:libpng",
        "@tutti_zlib//:zlib",
    ],
)

tutti_fuzzer(
    name = "inputs_fuzzer",
    seeds = "seeds",
    deps = [
        ":data",
        "//nas:genotype",
    ],
)
