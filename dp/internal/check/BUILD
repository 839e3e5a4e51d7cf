# Compares one device with many: the self-check, and the runs of dp::verify.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = ["//dp:__pkg__"])

tutti_library(
    name = "check",
    srcs = [
        "bench.cc",
        "causes.cc",
        "checked_engine.cc",
        "draws.cc",
        "examination.cc",
        "judge.cc",
        "mixing.cc",
        "operators.cc",
        "outcome.cc",
        "replay.cc",
        "spares.cc",
        "trial.cc",
    ],
    hdrs = [
        "bench.h",
        "causes.h",
        "checked_engine.h",
        "draws.h",
        "examination.h",
        "judge.h",
        "mixing.h",
        "operators.h",
        "outcome.h",
        "replay.h",
        "spares.h",
        "trial.h",
    ],
    # Otherwise RecordFunction::inputs() asserts a flag that a released LibTorch never sets.
    copts = ["-DNDEBUG"],
    deps = [
        "//dp/internal/engine",
        "//dp/internal/replicas",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:numbers",
    ],
)
