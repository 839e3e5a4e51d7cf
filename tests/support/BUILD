load("//bazel:defs.bzl", "tutti_library")

package(
    default_testonly = True,
    default_visibility = ["//:__subpackages__"],
)

tutti_library(
    name = "devices",
    srcs = ["devices.cc"],
    hdrs = ["devices.h"],
    deps = [
        "//device",
        "//device:sim",
        "@tutti_googletest//:gtest",
    ],
)

tutti_library(
    name = "checks",
    srcs = ["checks.cc"],
    hdrs = ["checks.h"],
    deps = ["@tutti_googletest//:gtest"],
)

tutti_library(
    name = "own_terms",
    srcs = ["own_terms.cc"],
    hdrs = [
        "gated_depthwise.h",
        "own_terms.h",
    ],
    deps = ["@tutti_googletest//:gtest"],
)

tutti_library(
    name = "kernel_switch",
    hdrs = ["kernel_switch.h"],
    torch = False,
)

tutti_library(
    name = "nets",
    srcs = ["nets.cc"],
    hdrs = [
        "loops.h",
        "nets.h",
    ],
    deps = [
        ":checks",
        ":devices",
        "//dp",
    ],
)

tutti_library(
    name = "fuzzing",
    srcs = ["fuzzing.cc"],
    hdrs = ["fuzzing.h"],
    torch = False,
)

exports_files([
    "programs.sh",
    "shards.sh",
    "stopping.sh",
])

tutti_library(
    name = "sanitizer_suppressions",
    srcs = ["sanitizer_suppressions.cc"],
    torch = False,
    alwayslink = True,
)

tutti_library(
    name = "sharded_training",
    srcs = ["sharded_training.cc"],
    hdrs = ["sharded_training.h"],
    deps = [
        ":nets",
        "//dp",
    ],
)

tutti_library(
    name = "checksums",
    srcs = ["checksums.cc"],
    hdrs = ["checksums.h"],
    deps = ["//dp"],
)
