load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//visibility:private"])

tutti_library(
    name = "nas",
    visibility = ["//visibility:public"],
    deps = [
        ":models",
        "//dp",
        "//kernels:row_random",
        "//nas/internal/formats:genotypes",
        "//nas/internal/formats:networks",
        "//nas/internal/model:sampling",
    ],
)

# nas::search, for a space of your own.
tutti_library(
    name = "searching",
    srcs = ["search.cc"],
    hdrs = ["search.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":nas",
        "//dp/collective",
        "//internal/app:program",
        "//nas/internal/jobs",
    ],
)

tutti_library(
    name = "models",
    srcs = [
        "architecture.cc",
        "cell_space.cc",
        "macro.cc",
        "network.cc",
        "supernet.cc",
    ],
    hdrs = [
        "architecture.h",
        "cell_space.h",
        "macro.h",
        "network.h",
        "supernet.h",
    ],
    visibility = ["//nas/internal/formats:__pkg__"],
    deps = [
        ":space",
        "//device",
        "//internal/ops:layers",
        "//internal/ops:row_keys",
        "//nas/internal/model",
        "//nas/internal/model:sampling",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "space",
    srcs = [
        "genotype.cc",
        "search_space.cc",
        "space.cc",
    ],
    hdrs = [
        "budget.h",
        "candidate.h",
        "genotype.h",
        "search_space.h",
        "shape.h",
        "space.h",
    ],
    visibility = ["//nas:__subpackages__"],
    deps = ["@tutti_abseil//:strings"],
)

tutti_binary(
    name = "search",
    srcs = ["search_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//device:sim",
        "//internal/app:program",
        "//internal/trainer:flags",
        "//kernels:stock",
        "//nas/internal/jobs",
        "//nas/internal/jobs:flags",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
    ],
)

tutti_binary(
    name = "train",
    srcs = ["train_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//device:sim",
        "//internal/app:program",
        "//internal/io:files",
        "//internal/trainer:flags",
        "//kernels:stock",
        "//nas/internal/formats:networks",
        "//nas/internal/jobs",
        "//nas/internal/jobs:flags",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
    ],
)

tutti_binary(
    name = "classify",
    srcs = ["classify_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//device",
        "//device:sim",
        "//internal/app:program",
        "//internal/io:escape",
        "//kernels:stock",
        "//nas/internal/data",
        "//nas/internal/jobs",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
    ],
)

[
    tutti_binary(
        name = name + "_float64",
        testonly = True,
        srcs = ["testing/float64.cc"],
        deps = [name + "_objects"],
    )
    for name in [
        "search",
        "train",
    ]
]

tutti_test(
    name = "nas_test",
    srcs = [
        "genotype_test.cc",
        "space_test.cc",
        "supernet_test.cc",
    ],
    data = glob(["testdata/**"]),
    gpu = True,
    multi_gpu = True,
    deps = [
        ":nas",
        ":plain_net",
        "//device:sim",
        "//dp",
        "//internal/io:json",
        "//internal/io:tensors",
        "//kernels:row_random",
        "//nas/internal/data",
        "//nas/internal/formats:networks",
        "//tests/support:checks",
        "//tests/support:devices",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "plain_net",
    testonly = True,
    hdrs = ["testing/plain_net.h"],
    visibility = ["//nas:__subpackages__"],
    deps = [
        ":nas",
        "//internal/io:tensors",
        "@tutti_googletest//:gtest",
    ],
)

[
    tutti_script_test(
        name = name,
        src = "testing/%s.sh" % name,
        data = [
            ":search",
            ":search_float64",
            ":train",
            ":train_float64",
            "//dp:launch",
            "//tests/support:programs.sh",
        ],
        tags = ["cpu:2"],
    )
    for name in [
        "one_answer_test",
        "programs_test",
    ]
]

[
    tutti_script_test(
        name = name + "_shards_test",
        src = "testing/shards_test.sh",
        args = [name],
        data = [
            name,
            "//dp:launch",
            "//tests/support:programs.sh",
            "//tests/support:shards.sh",
        ],
        tags = ["cpu:2"],
    )
    for name in [
        "search",
        "train",
    ]
]

tutti_script_test(
    name = "budget_test",
    src = "testing/budget_test.sh",
    data = [
        ":search",
        ":train",
        "//dp:launch",
        "//tests/support:programs.sh",
        "//tests/support:shards.sh",
    ],
    tags = ["cpu:2"],
)

[
    tutti_script_test(
        name = name,
        src = "testing/%s.sh" % name,
        data = glob(["testdata/**"]) + [
            ":classify",
            ":search",
            ":train",
            "//dp:launch",
            "//tests/support:programs.sh",
        ],
    )
    for name in [
        "classify_test",
        "defaults_test",
    ]
]

tutti_script_test(
    name = "kernels_test",
    src = "testing/kernels_test.sh",
    data = [
        ":train",
        "//tests/support:programs.sh",
    ],
    tags = ["cpu:2"],
)

tutti_script_test(
    name = "stopping_test",
    src = "testing/stopping_test.sh",
    data = [
        ":search",
        ":train",
        "//dp:launch",
        "//tests/support:programs.sh",
        "//tests/support:stopping.sh",
    ],
)

tutti_script_test(
    name = "fashion_mnist_test",
    timeout = "eternal",
    src = "testing/fashion_mnist_test.sh",
    data = [
        ":search",
        ":train",
        "//tests/support:programs.sh",
    ],
    tags = [
        "cpu:2",
        "data",
        "manual",
    ],
)
