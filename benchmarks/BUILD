load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//benchmarks:__subpackages__"])

tutti_library(
    name = "paired",
    hdrs = ["paired.h"],
    torch = False,
    deps = ["@tutti_google_benchmark//:benchmark"],
)

tutti_library(
    name = "own_thread",
    hdrs = ["own_thread.h"],
)

tutti_library(
    name = "instruction_set",
    hdrs = ["instruction_set.h"],
    deps = ["@tutti_highway//:hwy"],
)
