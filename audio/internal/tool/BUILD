# The work behind //audio:features.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//audio:__pkg__"])

tutti_library(
    name = "tool",
    srcs = [
        "convert.cc",
        "extractor.cc",
        "jobs.cc",
    ],
    hdrs = [
        "convert.h",
        "extractor.h",
        "jobs.h",
    ],
    deps = [
        ":picture",
        "//audio",
        "//device",
        "//dp/apply",
        "//internal/app:program",
        "//internal/app:progress",
        "//internal/base:errors",
        "//internal/decoding",
        "//internal/io:files",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "picture",
    srcs = [
        "canvas.cc",
        "picture.cc",
    ],
    hdrs = [
        "canvas.h",
        "picture.h",
    ],
    torch = False,
    deps = [
        "//internal/app:ticks",
        "@tutti_libpng//:libpng",
    ],
)

tutti_test(
    name = "features_test",
    data = ["//audio:features"],
    deps = [
        "//audio",
        "//audio/tests:test_util",
        "@tutti_libpng//:libpng",
    ],
)
