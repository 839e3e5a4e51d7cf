# DataParallel's state, and the stages of a step.

load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//dp:__pkg__",
    "//dp/internal/check:__pkg__",
])

tutti_library(
    name = "engine",
    srcs = [
        "call_node.cc",
        "engine.cc",
        "joint_graph.cc",
        "masters.cc",
        "mistakes.cc",
        "model_guard.cc",
        "model_run.cc",
        "plan.cc",
        "ports.cc",
        "run.cc",
        "stages.cc",
        "step.cc",
    ],
    hdrs = [
        "call_check.h",
        "call_node.h",
        "engine.h",
        "joint_graph.h",
        "masters.h",
        "mistakes.h",
        "model_guard.h",
        "model_run.h",
        "plan.h",
        "ports.h",
        "run.h",
        "stages.h",
        "step.h",
        "typed_step.h",
    ],
    deps = [
        "//dp:options",
        "//dp/internal/batch",
        "//dp/internal/batch_norm",
        "//dp/internal/gradients",
        "//dp/internal/joining:launch_environment",
        "//dp/internal/lockstep",
        "//dp/internal/lockstep:device_share",
        "//dp/internal/ranks",
        "//dp/internal/replicas",
        "//dp/internal/replicas:buffer_journal",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//dp/transfer",
        "//dp/transfer:batch_types",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:running_statistics",
        "//internal/base:text",
        "//internal/base:thread_budget",
        "//internal/transport",
    ],
)
