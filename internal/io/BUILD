# Files and their formats.

load("//bazel:defs.bzl", "tutti_fuzzer", "tutti_library", "tutti_test")

package(default_visibility = [
    "//asr:__subpackages__",
    "//audio:__subpackages__",
    "//benchmarks:__subpackages__",
    "//internal:__subpackages__",
    "//nas:__subpackages__",
    "//tests/python_models:__pkg__",
    "//train:__subpackages__",
])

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
    name = "escape",
    srcs = ["escape.cc"],
    hdrs = ["escape.h"],
    torch = False,
    deps = [
        "@tutti_abseil//:strings",
        "@tutti_icu//:common",
    ],
)

tutti_test(
    name = "escape_test",
    torch = False,
    deps = [":escape"],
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
        "@tutti_nlohmann_json//:json",
    ],
)

tutti_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    torch = False,
    deps = [
        "@tutti_abseil//:strings",
        "@tutti_icu//:common",
    ],
)

tutti_library(
    name = "tensors",
    srcs = [
        "checkpoint.cc",
        "format.cc",
        "model_folder.cc",
        "module_state.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "format.h",
        "model_folder.h",
        "module_state.h",
        "safetensors.h",
    ],
    deps = [
        ":files",
        ":json",
        "@tutti_zlib//:zlib",
    ],
)

tutti_test(
    name = "model_folder_test",
    deps = [
        ":files",
        ":json",
        ":tensors",
    ],
)

tutti_fuzzer(
    name = "safetensors_fuzzer",
    seeds = "seeds",
    deps = [":tensors"],
)
