# Reads and runs the files behind train::PythonModel.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//train:__subpackages__"])

# What both kinds of file share.
tutti_library(
    name = "graph",
    srcs = [
        "archive.cc",
        "operators.cc",
    ],
    hdrs = [
        "archive.h",
        "graph.h",
        "operators.h",
    ],
    deps = ["//internal/base:errors"],
)

# Runs an exported program.
tutti_library(
    name = "program",
    srcs = [
        "arithmetic.cc",
        "formula.cc",
        "inputs.cc",
        "nesting.cc",
        "program.cc",
        "steps.cc",
    ],
    hdrs = [
        "arithmetic.h",
        "formula.h",
        "inputs.h",
        "nesting.h",
        "program.h",
        "steps.h",
    ],
    deps = [
        ":graph",
        "//dp/models:whole_batch",
        "//internal/base:errors",
        "//internal/io:json",
        "//train:autocast",
    ],
)

# Reads one.
tutti_library(
    name = "exported",
    srcs = [
        "exported.cc",
        "lost_code.cc",
        "operands.cc",
        "schema.cc",
        "stored_tensors.cc",
        "translate.cc",
    ],
    hdrs = [
        "exported.h",
        "lost_code.h",
        "operands.h",
        "schema.h",
        "stored_tensors.h",
        "translate.h",
    ],
    deps = [
        ":graph",
        ":program",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/io:json",
    ],
)

tutti_library(
    name = "model_file",
    srcs = [
        "model_file.cc",
        "script.cc",
    ],
    hdrs = [
        "model_file.h",
        "script.h",
    ],
    deps = [
        ":exported",
        ":graph",
        "//dp/models:script_parts",
        "//dp/models:whole_batch",
        "//internal/base:errors",
        "//internal/io:files",
        "//internal/io:json",
        "//internal/io:tensors",
    ],
)
