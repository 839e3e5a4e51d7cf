load("//bazel:defs.bzl", "tutti_fuzzer", "tutti_library", "tutti_test")

# What the reference binaries share. It is not offered to other repositories.
package(default_visibility = ["//:__subpackages__"])

tutti_library(
    name = "logging",
    srcs = ["logging.cc"],
    hdrs = ["logging.h"],
    deps = ["@tutti_glog//:glog"],
)

tutti_library(
    name = "allocator",
    srcs = ["allocator.cc"],
    hdrs = ["allocator.h"],
    implementation_deps = ["@tutti_mimalloc//:mimalloc"],
)

tutti_library(
    name = "signals",
    srcs = ["signals.cc"],
    hdrs = ["signals.h"],
    torch = False,
)

tutti_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    implementation_deps = [
        ":allocator",
        "//device/internal:version",
    ],
    deps = [
        ":logging",
        ":signals",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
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
    srcs = [
        "json.cc",
        "json_fields.cc",
    ],
    hdrs = [
        "json.h",
        "json_fields.h",
    ],
    torch = False,
    deps = [
        ":files",
        "@tutti_abseil//:strings",
        "@tutti_nlohmann_json//:json",
    ],
)

tutti_library(
    name = "progress",
    srcs = ["progress.cc"],
    hdrs = ["progress.h"],
    torch = False,
    deps = ["@tutti_indicators//:indicators"],
)

tutti_library(
    name = "digest",
    hdrs = ["digest.h"],
    torch = False,
    deps = [
        "@tutti_abseil//:strings",
        "@tutti_zlib//:zlib",
    ],
)

tutti_library(
    name = "concurrently",
    hdrs = ["concurrently.h"],
    deps = ["//device"],
)

tutti_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    implementation_deps = [
        "@tutti_abseil//:strings",
        "@tutti_icu//:common",
    ],
    torch = False,
)

tutti_library(
    name = "schedule",
    hdrs = ["schedule.h"],
    torch = False,
)

tutti_library(
    name = "random",
    hdrs = ["random.h"],
    torch = False,
)

tutti_library(
    name = "chart",
    srcs = [
        "chart.cc",
        "svg.cc",
    ],
    hdrs = [
        "chart.h",
        "svg.h",
    ],
    torch = False,
    deps = [
        ":json",
        "@tutti_abseil//:strings",
    ],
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
        "@tutti_zlib//:zlib",
    ],
)

tutti_library(
    name = "model_folder",
    srcs = [
        "checkpoint.cc",
        "model_folder.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "model_folder.h",
    ],
    deps = [
        ":files",
        ":json",
        ":safetensors",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "optimizer",
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
    deps = [
        ":safetensors",
        "//dp",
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

tutti_library(
    name = "run",
    srcs = [
        "loop.cc",
        "output_folder.cc",
        "run.cc",
    ],
    hdrs = [
        "loop.h",
        "output_folder.h",
        "run.h",
    ],
    deps = [
        ":files",
        ":json",
        ":logging",
        ":model_folder",
        ":precision",
        ":program",
        ":progress",
        ":random",
        ":ranks",
        ":safetensors",
        ":signals",
        "//device",
        "//dp",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "flags",
    srcs = ["flags.cc"],
    hdrs = ["flags.h"],
    deps = [
        ":program",
        ":run",
        "@tutti_abseil//:flags",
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
        ":model_folder",
        ":precision",
        ":program",
        ":progress",
        ":safetensors",
        ":schedule",
        "@tutti_abseil//:flags",
    ],
)

tutti_test(
    name = "run_test",
    gpu = True,
    deps = [
        ":chart",
        ":files",
        ":model_folder",
        ":optimizer",
        ":run",
        ":signals",
        "//tests/support:checks",
        "//tests/support:devices",
    ],
)

tutti_fuzzer(
    name = "safetensors_fuzzer",
    seeds = "seeds",
    deps = [
        ":model_folder",
        ":safetensors",
    ],
)
