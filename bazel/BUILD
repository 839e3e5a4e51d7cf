load("//bazel/internal:pch.bzl", "precompiled_header")

precompiled_header(
    name = "pch",
    libtorch = "@libtorch",
    visibility = ["//:__subpackages__"],
)

# clang-tidy walks all of a header's code in each run, and without the bodies takes half as long.
precompiled_header(
    name = "tidy_pch",
    copts = [
        "-Xclang",
        "-skip-function-bodies",
    ],
    libtorch = "@libtorch",
    tags = ["manual"],
    visibility = ["//:__subpackages__"],
)
