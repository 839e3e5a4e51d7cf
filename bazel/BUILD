load("//bazel/internal:pch.bzl", "precompiled_header")

package(default_visibility = ["//:__subpackages__"])

config_setting(
    name = "cuda",
    define_values = {"tutti_cuda": "true"},
)

config_setting(
    name = "fuzz",
    define_values = {"tutti_fuzz": "true"},
)

config_setting(
    name = "sanitizer",
    define_values = {"tutti_sanitizer": "true"},
)

config_setting(
    name = "use_pch",
    define_values = {"tutti_pch": "true"},
)

alias(
    name = "libtorch",
    actual = select({
        ":cuda": "@libtorch//:cuda",
        "//conditions:default": "@libtorch",
    }),
)

precompiled_header(
    name = "pch",
    libtorch = "@libtorch",
)
