load("//bazel:defs.bzl", "tutti_binary", "tutti_script_test")

tutti_binary(
    name = "nas",
    srcs = ["nas_benchmark.cc"],
    deps = [
        "//benchmarks:paired",
        "//internal/app:program",
        "//nas/internal/search",
        "@tutti_google_benchmark//:benchmark",
    ],
)

tutti_binary(
    name = "score",
    srcs = ["score.cc"],
    deps = [
        "//internal/app:program",
        "//internal/io:json",
        "//internal/io:tensors",
        "//nas",
        "@tutti_abseil//:flags",
        "@tutti_abseil//:strings",
    ],
)

# The slow one runs only by name.
[tutti_script_test(
    name = what + "_test",
    timeout = "eternal" if slow else "moderate",
    src = "table_test.sh",
    args = [what],
    data = [
        ":score",
        "//nas:search",
        "//tests/support:programs.sh",
    ],
    tags = ["data"] + ([
        "cpu:2",
        "manual",
    ] if slow else []),
) for what, slow in [
    ("sizes", False),
    ("picks", True),
]]
