# train::PythonModel against Python. check.py adds the published models and further architectures.

load("//bazel:defs.bzl", "tutti_binary", "tutti_fuzzer", "tutti_library", "tutti_test")

filegroup(
    name = "testdata",
    srcs = glob(["testdata/*"]),
    visibility = [
        "//examples:__pkg__",
    ],
)

tutti_library(
    name = "agreement",
    testonly = True,
    srcs = ["agreement.cc"],
    hdrs = ["agreement.h"],
    deps = [
        "//dp",
        "//train:python_model",
        "//train:weights",
    ],
)

tutti_binary(
    name = "agree",
    testonly = True,
    srcs = ["agree_main.cc"],
    deps = [
        ":agreement",
        "//internal/base:errors",
        "//kernels:stock",
    ],
)

tutti_library(
    name = "files",
    testonly = True,
    hdrs = ["files.h"],
    deps = ["@tutti_googletest//:gtest"],
)

tutti_library(
    name = "records",
    testonly = True,
    hdrs = ["records.h"],
)

tutti_test(
    name = "python_model_test",
    srcs = [
        "refusals_test.cc",
        "training_test.cc",
    ],
    data = [":testdata"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":agreement",
        ":files",
        ":records",
        "//dp",
        "//internal/io:files",
        "//internal/io:json",
        "//tests/support:checks",
        "//tests/support:devices",
        "//train",
    ],
)

tutti_fuzzer(
    name = "reader_fuzzer",
    seeds = "seeds",
    deps = [
        ":records",
        "//internal/io:files",
        "//train:python_model",
    ],
)
