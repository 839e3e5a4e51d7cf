load("//bazel:defs.bzl", "tutti_binary", "tutti_script_test")

tutti_binary(
    name = "member",
    testonly = True,
    srcs = ["member.cc"],
    deps = ["//dp/collective"],
)

tutti_script_test(
    name = "two_jobs_test",
    src = "two_jobs_test.sh",
    data = [
        "gated_rank.sh",
        "two_jobs.sh",
        ":member",
        "//dp:launch",
    ],
)

tutti_binary(
    name = "elastic",
    testonly = True,
    srcs = ["elastic.cc"],
    deps = [
        "//dp",
        "//train:checkpoints",
        "//train:weights",
    ],
)
