load("//bazel:defs.bzl", "tutti_binary", "tutti_script_test")

tutti_binary(
    name = "memory",
    srcs = ["memory.cc"],
    deps = [
        "//dp",
        "//train:checkpoints",
        "//train:optimizers",
    ],
)

tutti_script_test(
    name = "memory_test",
    src = "memory_test.sh",
    data = [
        ":memory",
        "//dp:launch",
        "//tests/support:programs.sh",
    ],
)
