# Small helpers under everything else. They need at most LibTorch.

load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__subpackages__",
    "//audio:__subpackages__",
    "//device:__subpackages__",
    "//dp:__subpackages__",
    "//internal:__subpackages__",
    "//kernels:__subpackages__",
    "//nas:__subpackages__",
    "//tests/property:__pkg__",
    "//tests/python_models:__pkg__",
    "//train:__subpackages__",
])

tutti_library(
    name = "cores",
    srcs = ["cores.cc"],
    hdrs = ["cores.h"],
    torch = False,
    deps = [":text"],
)

tutti_library(
    name = "errors",
    hdrs = [
        "errors.h",
        "process.h",
        "require.h",
    ],
    deps = [":text"],
)

tutti_library(
    name = "key_claim",
    srcs = ["key_claim.cc"],
    hdrs = ["key_claim.h"],
)

tutti_library(
    name = "launcher",
    srcs = ["launcher.cc"],
    hdrs = ["launcher.h"],
    torch = False,
    deps = [":text"],
)

tutti_library(
    name = "libtorch",
    hdrs = [
        "libtorch.h",
        "no_autocast.h",
    ],
)

tutti_library(
    name = "numbers",
    hdrs = [
        "log_add.h",
        "row_streams.h",
        "seeds.h",
    ],
    torch = False,
)

tutti_library(
    name = "pipeline",
    srcs = ["pipeline.cc"],
    hdrs = ["pipeline.h"],
    torch = False,
    deps = [":cores"],
)

tutti_test(
    name = "pipeline_test",
    torch = False,
    deps = [":pipeline"],
)

tutti_library(
    name = "running_statistics",
    hdrs = ["running_statistics.h"],
    torch = False,
)

tutti_library(
    name = "text",
    hdrs = ["text.h"],
    torch = False,
)

tutti_library(
    name = "thread_budget",
    srcs = ["thread_budget.cc"],
    hdrs = ["thread_budget.h"],
    linkopts = ["-ldl"],
)

tutti_library(
    name = "version",
    hdrs = ["version.h"],
    torch = False,
)

tutti_test(
    name = "cores_test",
    torch = False,
    deps = [":cores"],
)

tutti_library(
    name = "listed_once",
    hdrs = ["listed_once.h"],
)
