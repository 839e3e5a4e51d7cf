load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "apply",
    srcs = [
        "internal/random.cc",
        "internal/thread_budget.cc",
        "replica_error.cc",
        "workers.cc",
    ],
    hdrs = [
        "internal/job.h",
        "internal/random.h",
        "internal/thread_budget.h",
        "parallel_apply.h",
        "replica_error.h",
        "workers.h",
    ],
    join = True,
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        "//device",
        "//device/internal:link",
        "//dp/collective",
    ],
)

tutti_test(
    name = "apply_test",
    gpu = True,
    multi_gpu = True,
    deps = [
        ":apply",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
)
