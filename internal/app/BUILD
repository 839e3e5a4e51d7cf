# What the programs share: start-up, logging, signals, progress and charts.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__subpackages__",
    "//audio:__subpackages__",
    "//benchmarks:__subpackages__",
    "//dp/launcher:__pkg__",
    "//internal:__subpackages__",
    "//nas:__subpackages__",
])

tutti_library(
    name = "chart",
    srcs = [
        "chart.cc",
        "svg.cc",
    ],
    hdrs = [
        "chart.h",
        "svg.h",
    ],
    torch = False,
    deps = [
        ":ticks",
        "//internal/io:json",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "program",
    srcs = [
        "logging.cc",
        "program.cc",
    ],
    hdrs = [
        "logging.h",
        "program.h",
    ],
    deps = [
        ":signals",
        ":standard_streams",
        "//internal/base:errors",
        "//internal/base:version",
        "//internal/io:escape",
        "//internal/ops/cpu:allocator",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
        "@tutti_glog//:glog",
    ],
)

tutti_library(
    name = "progress",
    srcs = ["progress.cc"],
    hdrs = ["progress.h"],
    torch = False,
    deps = ["@tutti_indicators//:indicators"],
)

tutti_library(
    name = "signals",
    srcs = ["signals.cc"],
    hdrs = ["signals.h"],
    torch = False,
)

tutti_library(
    name = "standard_streams",
    hdrs = ["standard_streams.h"],
    torch = False,
)

tutti_library(
    name = "ticks",
    hdrs = ["ticks.h"],
    torch = False,
)

tutti_test(
    name = "program_test",
    deps = [
        ":program",
        ":progress",
        "//internal/io:files",
        "@tutti_abseil//:flags",
    ],
)
