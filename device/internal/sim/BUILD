load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//device:__pkg__"])

tutti_library(
    name = "sim",
    srcs = [
        "autocast.cc",
        "backend.cc",
        "call.cc",
        "copy.cc",
        "fallback.cc",
        "generator.cc",
        "host_scope.cc",
        "memory.cc",
        "operators.cc",
        "scheduler.cc",
        "tensors.cc",
    ],
    hdrs = [
        "autocast.h",
        "call.h",
        "copy.h",
        "fallback.h",
        "generator.h",
        "host_scope.h",
        "memory.h",
        "operators.h",
        "scheduler.h",
        "tensors.h",
    ],
    deps = [
        "//device:declarations",
        "//device/internal/policy",
        "//internal/base:key_claim",
        "//internal/base:thread_budget",
        "//internal/transport:simulated",
    ],
    # Nothing calls backend.cc: it registers itself.
    alwayslink = True,
)
