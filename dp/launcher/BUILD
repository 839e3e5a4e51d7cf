load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_binary(
    name = "launch",
    srcs = ["launch.cc"],
    torch = False,
    visibility = ["//visibility:public"],
    deps = [
        ":job",
        "//internal/base:version",
        "@tutti_abseil//:flags",
    ],
)

tutti_library(
    name = "job",
    srcs = [
        "environment.cc",
        "job.cc",
    ],
    hdrs = [
        "environment.h",
        "job.h",
    ],
    torch = False,
    deps = [
        "//internal/app:signals",
        "//internal/app:standard_streams",
        "//internal/base:cores",
        "@tutti_abseil//:strings",
    ],
)

tutti_script_test(
    name = "launch_test",
    src = "launch_test.sh",
    data = [
        "test_rank.sh",
        ":launch",
    ],
)

tutti_test(
    name = "environment_test",
    torch = False,
    deps = [
        ":job",
        "//internal/base:cores",
    ],
)
