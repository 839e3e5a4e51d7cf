load("//bazel:defs.bzl", "tutti_binary")

# `run` builds this program from outside. Here it gets the warnings and clang-tidy.
tutti_binary(
    name = "train",
    srcs = ["train.cc"],
    deps = [
        "//device",
        "//dp",
    ],
)

tutti_binary(
    name = "resume",
    srcs = ["resume.cc"],
    deps = ["//train"],
)

tutti_binary(
    name = "faster",
    srcs = ["faster.cc"],
    deps = ["//kernels:stock"],
)
