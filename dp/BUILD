load("//bazel:defs.bzl", "CUDA_ONLY", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "dp",
    srcs = [
        "clip.cc",
        "losses.cc",
        "sampler.cc",
        "sharded_optimizer.cc",
        "sync_batch_norm.cc",
        "torchscript.cc",
        "verify.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "clip.h",
        "data_parallel.h",
        "losses.h",
        "sampler.h",
        "sharded_optimizer.h",
        "sync_batch_norm.h",
        "torchscript.h",
        "verify.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":options",
        "//device",
        "//dp/apply",
        "//dp/apply:replica_error",
        "//dp/collective",
        "//dp/collective:process_group",
        "//dp/internal/batch_norm",
        "//dp/internal/check",
        "//dp/internal/checkpoint",
        "//dp/internal/engine",
        "//dp/internal/gradients",
        "//dp/internal/lockstep",
        "//dp/internal/optimizer",
        "//dp/internal/ranks",
        "//dp/internal/replicas",
        "//dp/internal/tensors",
        "//dp/internal/workers",
        "//dp/models:script_parts",
        "//dp/transfer",
        "//dp/transfer:batch_types",
        "//internal/base:errors",
        "//internal/base:libtorch",
        "//internal/base:numbers",
        "//internal/transport",
    ],
)

tutti_library(
    name = "options",
    hdrs = ["options.h"],
    visibility = ["//dp:__subpackages__"],
    deps = ["//dp/collective:process_group"],
)

alias(
    name = "launch",
    actual = "//dp/launcher:launch",
    visibility = ["//visibility:public"],
)

tutti_test(
    name = "dp_test",
    srcs = [
        "batch_norm_test.cc",
        "batches_test.cc",
        "checkpoint_test.cc",
        "contexts_test.cc",
        "failure_test.cc",
        "forward_test.cc",
        "gradients_test.cc",
        "guards_test.cc",
        "losses_test.cc",
        "networks_test.cc",
        "observers_test.cc",
        "property_test.cc",
        "recurrent_test.cc",
        "replicas_test.cc",
        "same_bits_test.cc",
        "scale_test.cc",
        "self_check_test.cc",
        "shard_gradients_test.cc",
        "sharded_optimizer_test.cc",
        "solvers_test.cc",
        "tools_test.cc",
        "torchscript_test.cc",
        "traffic_test.cc",
        "values_test.cc",
        "weights_test.cc",
    ],
    data = ["testdata/sharded_optimizer_v1.pt"],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":dp",
        "//device:sim",
        "//dp/internal/gradients",
        "//internal/base:numbers",
        "//internal/base:thread_budget",
        "//tests/property",
        "//tests/support:checks",
        "//tests/support:checksums",
        "//tests/support:devices",
        "//tests/support:nets",
        "//tests/support:sharded_training",
    ] + select({
        "//bazel/settings:cuda": [":cuda_cases"],
        "//conditions:default": [],
    }),
)

tutti_library(
    name = "cuda_cases",
    testonly = True,
    srcs = ["cuda_test.cc"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":dp",
        "//tests/support:nets",
    ],
    alwayslink = True,
)
