load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test", "tutti_test")

package(default_visibility = ["//benchmarks:__subpackages__"])

tutti_library(
    name = "nas",
    srcs = [
        "architecture.cc",
        "internal/backbone.cc",
        "internal/mixed_cell.cc",
        "internal/network_files.cc",
        "internal/norm.cc",
        "internal/operation.cc",
        "network.cc",
        "supernet.cc",
    ],
    hdrs = [
        "architecture.h",
        "internal/backbone.h",
        "internal/mixed_cell.h",
        "internal/network_files.h",
        "internal/norm.h",
        "internal/operation.h",
        "network.h",
        "shape.h",
        "supernet.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":genotype",
        "//device",
        "//dp",
        "//kernels:layers",
        "//kernels:row_random",
        "//train:files",
        "//train:json",
        "//train:model_folder",
    ],
)

tutti_library(
    name = "genotype",
    srcs = [
        "genotype.cc",
        "internal/darts_text.cc",
        "internal/genotype_files.cc",
        "internal/sampling.cc",
        "search_space.cc",
    ],
    hdrs = [
        "genotype.h",
        "internal/darts_text.h",
        "internal/genotype_json.h",
        "internal/sampling.h",
        "search_space.h",
    ],
    visibility = ["//nas/data:__pkg__"],
    deps = [
        "//train:files",
        "//train:json",
        "//train:model_folder",
        "//train:text",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "jobs",
    srcs = [
        "internal/classification.cc",
        "internal/controller.cc",
        "internal/pictures.cc",
        "internal/recipes.cc",
        "internal/search_job.cc",
        "internal/searcher.cc",
        "internal/selection.cc",
        "internal/train_job.cc",
    ],
    hdrs = [
        "internal/classification.h",
        "internal/controller.h",
        "internal/pictures.h",
        "internal/recipes.h",
        "internal/search_job.h",
        "internal/searcher.h",
        "internal/selection.h",
        "internal/train_job.h",
    ],
    deps = [
        ":nas",
        "//device",
        "//dp",
        "//kernels:row_random",
        "//nas/data",
        "//train:chart",
        "//train:files",
        "//train:json",
        "//train:logging",
        "//train:model_folder",
        "//train:optimizer",
        "//train:precision",
        "//train:random",
        "//train:ranks",
        "//train:run",
        "//train:schedule",
        "//train:signals",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "flags",
    srcs = ["internal/flags.cc"],
    hdrs = ["internal/flags.h"],
    deps = [
        ":jobs",
        "//train:flags",
        "//train:program",
        "@tutti_abseil//:flags",
    ],
)

[
    tutti_binary(
        name = name,
        srcs = [name + "_main.cc"],
        visibility = ["//visibility:public"],
        deps = [
            ":flags",
            ":jobs",
            "//device:sim",
            "//train:flags",
            "//train:program",
            "@tutti_abseil//:flags",
            "@tutti_abseil//:strings",
        ],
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
        "internal/search_test.cc",
        "supernet_test.cc",
    ],
    data = glob(["testdata/**"]),
    gpu = True,
    multi_gpu = True,
    deps = [
        ":jobs",
        ":nas",
        ":plain_net",
        "//device:sim",
        "//dp",
        "//kernels:row_random",
        "//tests/support:checks",
        "//tests/support:devices",
        "//train:model_folder",
        "@tutti_abseil//:strings",
    ],
)

tutti_library(
    name = "plain_net",
    testonly = True,
    hdrs = ["testing/plain_net.h"],
    deps = [
        ":nas",
        "//train:model_folder",
        "@tutti_googletest//:gtest",
    ],
)

[
    tutti_script_test(
        name = name,
        src = "testing/%s.sh" % name,
        data = [
            ":search",
            ":train",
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
