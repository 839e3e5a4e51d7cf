load("//bazel:defs.bzl", "tutti_script_test", "tutti_test")

tutti_test(
    name = "guide_test",
    deps = ["//dp"],
)

tutti_script_test(
    name = "docs_test",
    src = "docs_test.sh",
    data = [
        "guide_test.cc",
        "//:README.md",
        "//docs:dp.md",
        "//docs:processes.md",
    ],
)
