load("//bazel:defs.bzl", "tutti_binary", "tutti_script_test", "tutti_test")

EXAMPLES = [
    "find_a_device_bug",
    "port_a_loop",
    "ragged_outputs",
    "several_processes",
    "shared_arguments",
]

[
    tutti_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = ["//dp"] + (["//device:sim"] if name == "find_a_device_bug" else []),
    )
    for name in EXAMPLES
]

tutti_script_test(
    name = "examples_test",
    src = "examples_test.sh",
    data = EXAMPLES + [
        "//dp:launch",
        "//tests/support:programs.sh",
    ],
)

tutti_test(
    name = "guide_test",
    deps = [
        "//dp",
        "//nas",
    ],
)

tutti_script_test(
    name = "docs_test",
    src = "docs_test.sh",
    data = [
        "guide_test.cc",
        "//:README.md",
        "//docs:dp.md",
        "//docs:nas.md",
        "//docs:processes.md",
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
