load("//bazel:defs.bzl", "CUDA_ONLY", "tutti_library", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "dp",
    visibility = ["//visibility:public"],
    deps = [
        ":clip",
        ":data_parallel",
        ":sampler",
        ":sharded_optimizer",
        ":torchscript",
        ":verify",
    ],
)

alias(
    name = "launch",
    actual = "//dp/launcher:launch",
    visibility = ["//visibility:public"],
)

tutti_library(
    name = "clip",
    srcs = ["clip.cc"],
    hdrs = ["clip.h"],
    deps = [
        "//device/internal:link",
        "//dp/collective",
        "//dp/transfer",
    ],
)

tutti_library(
    name = "data_parallel",
    srcs = [
        "internal/accumulation.cc",
        "internal/batch_norm.cc",
        "internal/engine.cc",
        "internal/mean_gradients.cc",
        "internal/moments.cc",
        "internal/ranks.cc",
        "internal/reducer.cc",
        "internal/replica_backward.cc",
        "sync_batch_norm.cc",
    ],
    hdrs = [
        "data_parallel.h",
        "internal/accumulation.h",
        "internal/batch_norm.h",
        "internal/engine.h",
        "internal/mean_gradients.h",
        "internal/moments.h",
        "internal/ranks.h",
        "internal/reducer.h",
        "internal/replica_backward.h",
        "options.h",
        "sync_batch_norm.h",
    ],
    implementation_deps = ["//device/internal:text"],
    join = True,
    deps = [
        "//device",
        "//device/internal:link",
        "//dp/apply",
        "//dp/collective",
        "//dp/transfer",
    ],
)

tutti_library(
    name = "sampler",
    srcs = ["sampler.cc"],
    hdrs = ["sampler.h"],
    deps = [
        "//dp/apply",
        "//dp/collective",
        "//dp/transfer",
    ],
)

tutti_library(
    name = "sharded_optimizer",
    srcs = ["sharded_optimizer.cc"],
    hdrs = ["sharded_optimizer.h"],
    deps = [":data_parallel"],
)

tutti_library(
    name = "torchscript",
    srcs = ["torchscript.cc"],
    hdrs = ["torchscript.h"],
    deps = [":data_parallel"],
)

tutti_library(
    name = "verify",
    srcs = ["verify.cc"],
    hdrs = ["verify.h"],
    deps = [":data_parallel"],
)

tutti_test(
    name = "dp_test",
    srcs = [
        "batch_norm_test.cc",
        "failure_test.cc",
        "gradients_test.cc",
        "property_test.cc",
        "replicas_test.cc",
        "tools_test.cc",
        "torchscript_test.cc",
        "traffic_test.cc",
        "values_test.cc",
    ],
    gpu = True,
    multi_gpu = True,
    deps = [
        ":dp",
        "//device:sim",
        "//tests/support:nets",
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
    deps = ["//tests/support:nets"],
    alwayslink = True,
)
