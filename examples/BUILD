load("//bazel:defs.bzl", "tutti_binary", "tutti_script_test", "tutti_test")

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

tutti_binary(
    name = "long_transducer",
    srcs = ["long_transducer.cc"],
    deps = [
        "//asr:transducer",
        "//device",
        "//dp",
    ],
)

tutti_script_test(
    name = "long_transducer_test",
    src = "long_transducer_test.sh",
    data = [":long_transducer"],
)
