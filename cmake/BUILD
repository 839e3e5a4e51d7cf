load("//bazel:defs.bzl", "tutti_script_test")
load("//bazel:source_list.bzl", "source_list")

source_list(
    name = "bazel_sources",
    deps = [
        "//device:sim",
        "//dp",
        "//kernels:stock",
        "//train",
    ],
)

tutti_script_test(
    name = "sources_test",
    src = "sources_test.sh",
    data = [
        "sources.cmake",
        ":bazel_sources",
    ],
)
