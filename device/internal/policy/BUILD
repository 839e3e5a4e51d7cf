load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//device:__subpackages__"])

tutti_library(
    name = "cores",
    srcs = ["cores.cc"],
    hdrs = ["cores.h"],
    torch = False,
    visibility = [
        "//device:__subpackages__",
        "//dp/launcher:__pkg__",
    ],
    deps = ["@abseil//:strings"],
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
    deps = [
        ":cores",
        ":spec",
        "//device:declarations",
        "@abseil//:strings",
    ],
)

tutti_library(
    name = "spec",
    srcs = ["spec.cc"],
    hdrs = ["spec.h"],
    torch = False,
    deps = ["@abseil//:strings"],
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
