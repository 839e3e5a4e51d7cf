# DataParallel's state, and the stages of a step.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__pkg__"])

tutti_library(
    name = "engine",
    srcs = [
        "engine.cc",
        "plan.cc",
        "ranks.cc",
        "step.cc",
    ],
    hdrs = [
        "engine.h",
        "plan.h",
        "ranks.h",
        "step.h",
        "typed_step.h",
    ],
    deps = [
        "//dp:options",
        "//dp/internal/batch",
        "//dp/internal/batch_norm",
        "//dp/internal/communicators:peers",
        "//dp/internal/gradients",
        "//dp/internal/replicas",
        "//dp/internal/workers",
        "//dp/transfer:batch_types",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:text",
    ],
)
