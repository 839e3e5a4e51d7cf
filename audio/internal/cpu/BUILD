# The audio operators' back end for the CPU.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//audio:__pkg__"])

tutti_library(
    name = "cpu",
    srcs = [
        "filter_bank.cc",
        "phase_retrieval.cc",
    ],
    deps = [
        ":frame_kernel",
        "//audio/internal/dsp:filter_bank",
        "//audio/internal/dsp:phase_retrieval",
        "//internal/ops:backends",
        "//internal/ops/cpu:threads",
    ],
    alwayslink = True,
)

tutti_library(
    name = "frame_kernel",
    srcs = [
        "fft_plan.cc",
        "frame_kernel.cc",
    ],
    hdrs = [
        "fft-inl.h",
        "fft_plan.h",
        "frame_kernel.h",
    ],
    torch = False,
    visibility = ["//visibility:private"],
    deps = [
        "//internal/ops/cpu:highway_targets",
        "@tutti_highway//:hwy",
    ],
)
