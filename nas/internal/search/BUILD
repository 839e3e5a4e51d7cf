# The search methods.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//benchmarks/nas:__pkg__",
    "//benchmarks/yardstick:__pkg__",
    "//nas/internal/jobs:__pkg__",
])

tutti_library(
    name = "search",
    srcs = [
        "classification.cc",
        "controller.cc",
        "cost_meter.cc",
        "derivation.cc",
        "fitting.cc",
        "recipes.cc",
        "screening.cc",
        "searcher.cc",
        "selection.cc",
        "standings.cc",
        "timing.cc",
    ],
    hdrs = [
        "classification.h",
        "controller.h",
        "cost_meter.h",
        "derivation.h",
        "fitting.h",
        "recipes.h",
        "screening.h",
        "searcher.h",
        "selection.h",
        "standings.h",
        "timing.h",
    ],
    deps = [
        "//device",
        "//dp",
        "//dp/collective",
        "//internal/app:signals",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/job",
        "//internal/trainer",
        "//internal/trainer:hold",
        "//internal/trainer:precision",
        "//internal/trainer:random",
        "//internal/trainer:schedule",
        "//nas",
        "//nas/internal/data",
        "//nas/internal/model",
        "@tutti_abseil//:strings",
    ],
)

tutti_test(
    name = "search_test",
    srcs = [
        "budget_test.cc",
        "kernels_test.cc",
        "search_test.cc",
    ],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":search",
        "//device:sim",
        "//internal/io:tensors",
        "//nas/internal/data",
        "//tests/support:checks",
        "//tests/support:devices",
        "//tests/support:kernel_switch",
    ],
)
