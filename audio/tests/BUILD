load("//bazel:defs.bzl", "tutti_library", "tutti_test")

package(default_visibility = ["//audio/internal/tool:__pkg__"])

tutti_library(
    name = "test_util",
    testonly = True,
    hdrs = [
        "test_files.h",
        "test_util.h",
    ],
    deps = [
        "@tutti_googletest//:gtest",
        "@tutti_sndfile//:sndfile",
    ],
)

tutti_test(
    name = "audio_test",
    srcs = [
        "fused_test.cc",
        "golden_test.cc",
        "modules_test.cc",
        "options_test.cc",
        "replicas_test.cc",
        "transforms_test.cc",
    ],
    data = [
        "//audio:testdata/golden.jsonl",
        "//audio:testdata/golden.safetensors",
    ],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":test_util",
        "//audio",
        "//audio/internal/dsp:filter_bank",
        "//audio/internal/dsp:fourier",
        "//device:sim",
        "//dp",
        "//internal/io:json",
        "//internal/io:tensors",
        "//internal/trainer:precision",
        "//tests/support:devices",
        "//tests/support:own_terms",
        "@tutti_highway//:hwy",
    ],
)

tutti_test(
    name = "gpu_kernels_test",
    gpu = True,
    deps = [
        ":test_util",
        "//audio",
        "//audio/internal/cuda:kernels",
        "//audio/internal/dsp:filter_bank",
        "//device:sim",
        "//internal/ops:backends",
        "//internal/ops/cuda/executor:large_grids",
        "//tests/support:devices",
        "//tests/support:kernel_switch",
        "//tests/support:own_terms",
    ],
)

tutti_test(
    name = "read_test",
    deps = [
        ":test_util",
        "//audio",
        "@tutti_sndfile//:sndfile",
    ],
)

tutti_test(
    name = "formats_test",
    tags = ["data"],
    deps = [
        ":test_util",
        "//audio",
    ],
)

tutti_test(
    name = "containers_test",
    data = ["@tutti_ffmpeg//:ffmpeg"],
    deps = [
        ":test_util",
        "//audio",
    ],
)
