load("//bazel:defs.bzl", "tutti_binary", "tutti_library", "tutti_script_test", "tutti_test")

# Each example, and what it needs beyond LibTorch.
EXAMPLES = {
    "find_a_device_bug": [
        "//device:sim",
        "//dp",
    ],
    "own_space": ["//nas:searching"],
    "plain_loop": [],
    "port_a_loop": ["//dp"],
    "ragged_outputs": ["//dp"],
    "same_bits": ["//dp"],
    "several_processes": ["//dp"],
    "shared_arguments": ["//dp"],
}

[
    tutti_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = deps,
    )
    for name, deps in EXAMPLES.items()
]

tutti_script_test(
    name = "examples_test",
    src = "examples_test.sh",
    data = EXAMPLES.keys() + [
        "//dp:launch",
        "//tests/support:programs.sh",
    ],
)

# These train with plain LibTorch and with Tutti, and compare.
COMPARED = [
    "contrastive",
    "distillation",
    "gan",
    "ppo",
]

tutti_library(
    name = "comparison",
    hdrs = ["comparison.h"],
    deps = ["//dp"],
)

[
    tutti_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = [
            ":comparison",
            "//device:sim",
            "//dp",
        ],
    )
    for name in COMPARED
]

tutti_binary(
    name = "pinn",
    srcs = ["pinn.cc"],
    deps = [
        ":comparison",
        "//device:sim",
        "//dp",
        "@tutti_mpich//:mpi",
    ],
)

tutti_binary(
    name = "splats",
    srcs = ["splats.cc"],
    deps = [
        ":comparison",
        "//device:sim",
        "//dp",
        "//train",
    ],
)

tutti_script_test(
    name = "comparison_test",
    src = "comparison_test.sh",
    args = ["$(rootpath @tutti_mpich//:mpiexec)"],
    data = COMPARED + [
        ":pinn",
        ":splats",
        "//dp:launch",
        "//tests/support:programs.sh",
        "@tutti_mpich//:hydra_pmi_proxy",
        "@tutti_mpich//:mpiexec",
    ],
)

tutti_script_test(
    name = "tutorial_test",
    src = "tutorial_test.sh",
    data = [
        ":plain_loop",
        ":port_a_loop",
        ":several_processes",
        "//docs:tutorial.md",
        "//dp:launch",
        "//tests/support:programs.sh",
    ],
)

tutti_test(
    name = "guide_test",
    srcs = [
        "guide_test.cc",
        "loops_test.cc",
        "train_test.cc",
    ],
    data = ["//tests/python_models:testdata"],
    deps = [
        "//audio",
        "//device:sim",
        "//dp",
        "//nas",
        "//train",
    ],
)

tutti_script_test(
    name = "docs_test",
    src = "docs_test.sh",
    data = [
        "gpt2.cc",
        "guide_test.cc",
        "loops_test.cc",
        "pinn.cc",
        "plain_loop.cc",
        "port_a_loop.cc",
        "same_bits.cc",
        "several_processes.cc",
        "train_test.cc",
        "transcribe.cc",
        "//:README.md",
        "//docs:pages",
    ],
)

tutti_binary(
    name = "long_transducer",
    srcs = ["long_transducer.cc"],
    deps = [
        "//asr:transducer",
        "//device",
        "//dp",
    ],
)

tutti_script_test(
    name = "long_transducer_test",
    src = "long_transducer_test.sh",
    data = [":long_transducer"],
)

tutti_library(
    name = "flags",
    hdrs = ["flags.h"],
    deps = ["@tutti_nlohmann_json//:json"],
)

tutti_binary(
    name = "fine_tune",
    srcs = ["fine_tune.cc"],
    deps = [
        ":flags",
        "//dp",
        "//kernels:stock",
        "//train",
    ],
)

tutti_script_test(
    name = "fine_tune_test",
    src = "fine_tune_test.sh",
    data = [
        ":fine_tune",
        "//dp:launch",
        "//tests/python_models:testdata",
        "//tests/support:programs.sh",
    ],
)

tutti_library(
    name = "gpt2_inputs",
    hdrs = ["gpt2_inputs.h"],
    deps = [":flags"],
)

tutti_binary(
    name = "gpt2",
    srcs = ["gpt2.cc"],
    visibility = ["//tests/released:__pkg__"],
    deps = [
        ":gpt2_inputs",
        "//dp",
        "//kernels:stock",
        "//train",
    ],
)

tutti_script_test(
    name = "gpt2_test",
    src = "gpt2_test.sh",
    data = [
        ":gpt2",
        "//dp:launch",
        "//tests/support:programs.sh",
    ],
)

tutti_binary(
    name = "transcribe",
    srcs = ["transcribe.cc"],
    deps = ["//asr:transcriber"],
)
