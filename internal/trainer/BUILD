# The loop that the reference trainers share.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__subpackages__",
    "//audio:__subpackages__",
    "//benchmarks:__subpackages__",
    "//nas:__subpackages__",
])

tutti_library(
    name = "flags",
    srcs = ["flags.cc"],
    hdrs = ["flags.h"],
    deps = [
        ":trainer",
        "//internal/app:program",
        "@tutti_abseil//:flags",
    ],
)

tutti_library(
    name = "hold",
    hdrs = ["hold.h"],
    deps = ["//dp"],
)

tutti_library(
    name = "precision",
    srcs = ["precision.cc"],
    hdrs = ["precision.h"],
    deps = ["//train:autocast"],
)

tutti_library(
    name = "random",
    hdrs = ["random.h"],
    torch = False,
)

tutti_library(
    name = "schedule",
    hdrs = ["schedule.h"],
    torch = False,
)

tutti_library(
    name = "trainer",
    srcs = [
        "loop.cc",
        "muon.cc",
        "optimizer.cc",
        "output_folder.cc",
        "run.cc",
    ],
    hdrs = [
        "loop.h",
        "muon.h",
        "optimizer.h",
        "output_folder.h",
        "run.h",
    ],
    deps = [
        ":precision",
        ":random",
        "//device",
        "//dp",
        "//dp/collective",
        "//internal/app:program",
        "//internal/app:progress",
        "//internal/app:signals",
        "//internal/base:running_statistics",
        "//internal/base:thread_budget",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/job",
        "//train:checkpoints",
        "//train:optimizers",
        "@tutti_abseil//:strings",
    ],
)

tutti_test(
    name = "run_test",
    srcs = [
        "run_test.cc",
        "sharding_test.cc",
    ],
    gpu = True,
    deps = [
        ":hold",
        ":precision",
        ":schedule",
        ":trainer",
        "//device",
        "//device:sim",
        "//dp",
        "//internal/app:chart",
        "//internal/app:signals",
        "//internal/io:files",
        "//internal/io:tensors",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
)
