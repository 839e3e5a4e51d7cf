load("//bazel/internal:pch.bzl", "precompiled_header")

precompiled_header(
    name = "pch",
    libtorch = "@libtorch",
    visibility = ["//:__subpackages__"],
)
