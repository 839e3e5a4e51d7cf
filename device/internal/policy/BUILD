load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//device:__subpackages__"])

tutti_library(
    name = "cores",
    srcs = ["cores.cc"],
    hdrs = ["cores.h"],
    implementation_deps = ["//device/internal:text"],
    torch = False,
    visibility = [
        "//device:__subpackages__",
        "//dp/launcher:__pkg__",
    ],
)

tutti_library(
    name = "policy",
    srcs = [
        "machine.cc",
        "resolve.cc",
    ],
    hdrs = [
        "machine.h",
        "resolve.h",
    ],
    join = True,
    deps = [
        ":cores",
        ":spec",
        "//device:declarations",
    ],
)

tutti_library(
    name = "spec",
    srcs = ["spec.cc"],
    hdrs = ["spec.h"],
    implementation_deps = ["//device/internal:text"],
    torch = False,
)

tutti_test(
    name = "policy_test",
    srcs = [
        "cores_test.cc",
        "resolve_test.cc",
    ],
    deps = [
        ":cores",
        ":policy",
    ],
)
