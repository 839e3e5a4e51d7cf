load("//bazel:defs.bzl", "tutti_library", "tutti_script_test", "tutti_test")

tutti_library(
    name = "programs",
    testonly = True,
    srcs = [
        "job.cc",
        "mistakes.cc",
        "net.cc",
        "pieces.cc",
        "programs.cc",
        "valid.cc",
    ],
    hdrs = [
        "job.h",
        "net.h",
        "pieces.h",
        "programs.h",
    ],
    deps = [
        "//dp",
        "//train:autocast",
        "@tutti_googletest//:gtest",
    ],
)

tutti_test(
    name = "corpus_test",
    deps = [
        ":programs",
        "//device:sim",
        "//tests/support:checks",
    ],
)

tutti_script_test(
    name = "ranks_test",
    src = "ranks_test.sh",
    data = [
        ":corpus_test",
        "//dp:launch",
    ],
)
