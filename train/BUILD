load("//bazel:defs.bzl", "tutti_library", "tutti_test")

# What the reference binaries share. It is not offered to other repositories.
package(default_visibility = ["//:__subpackages__"])

tutti_library(
    name = "logging",
    srcs = ["logging.cc"],
    hdrs = ["logging.h"],
    deps = ["@glog"],
)

tutti_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = [
        ":logging",
        "@abseil//:flags",
        "@abseil//:strings",
    ],
)

tutti_library(
    name = "files",
    srcs = ["files.cc"],
    hdrs = ["files.h"],
    torch = False,
)

tutti_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    torch = False,
    deps = ["@nlohmann_json//:json"],
)

tutti_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    torch = False,
    deps = [":json"],
)

tutti_library(
    name = "progress",
    srcs = ["progress.cc"],
    hdrs = ["progress.h"],
    torch = False,
    deps = ["@indicators"],
)

tutti_library(
    name = "schedule",
    hdrs = ["schedule.h"],
    torch = False,
)

tutti_library(
    name = "precision",
    srcs = ["precision.cc"],
    hdrs = ["precision.h"],
)

tutti_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    deps = [
        ":files",
        ":json",
    ],
)

tutti_library(
    name = "model_folder",
    srcs = ["model_folder.cc"],
    hdrs = ["model_folder.h"],
    deps = [
        ":files",
        ":json",
        ":safetensors",
    ],
)

tutti_library(
    name = "ranks",
    srcs = ["ranks.cc"],
    hdrs = ["ranks.h"],
    deps = [
        ":program",
        "//dp",
    ],
)

tutti_test(
    name = "train_test",
    srcs = [
        "model_folder_test.cc",
        "program_test.cc",
    ],
    deps = [
        ":files",
        ":json",
        ":logging",
        ":metrics",
        ":model_folder",
        ":precision",
        ":program",
        ":progress",
        ":safetensors",
        ":schedule",
        "@abseil//:flags",
    ],
)
