load("//bazel:defs.bzl", "CUDA_ONLY", "tutti_binary", "tutti_library", "tutti_script_test")

tutti_library(
    name = "fixture",
    testonly = True,
    hdrs = ["fixture.h"],
    deps = [
        "//device:sim",
        "//dp",
        "//tests/support:nets",
    ],
)

tutti_binary(
    name = "rank",
    testonly = True,
    srcs = [
        "group_cases.cc",
        "joining_cases.cc",
        "loop_cases.cc",
        "mistake_cases.cc",
        "optimizer_cases.cc",
        "property_cases.cc",
        "rank.cc",
        "same_bits_cases.cc",
        "shard_cases.cc",
        "traffic_cases.cc",
        "train_cases.cc",
    ],
    deps = [
        ":fixture",
        "//device:sim",
        "//dp",
        "//dp/models:saving",
        "//tests/property",
        "//tests/support:checks",
        "//tests/support:checksums",
        "//tests/support:devices",
        "//tests/support:nets",
        "//tests/support:sharded_training",
        "//train",
        "@tutti_googletest//:gtest_main",
    ],
)

[
    tutti_script_test(
        name = name,
        src = name + ".sh",
        data = [
            ":rank",
            "//dp:launch",
        ],
        tags = tags,
        target_compatible_with = CUDA_ONLY if tags else [],
        visibility = ["//tools/bundle:__pkg__"],
    )
    for name, tags in {
        "agree_test": [],
        "failure_test": [],
        "gpu_test": ["gpu"],
        "joining_test": [],
        "multi_gpu_test": [
            "gpu",
            "multi_gpu",
        ],
        "property_test": [],
        "same_bits_test": [],
        "traffic_test": [],
    }.items()
]
