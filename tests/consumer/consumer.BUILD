load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "train",
    srcs = ["train.cc"],
    copts = ["-std=c++20"],
    deps = [
        "@abseil//:own",
        "@glog//:own",
        "@googletest//:own",
        "@tutti//dp",
    ],
)

cc_binary(
    name = "resume",
    srcs = ["resume.cc"],
    copts = ["-std=c++20"],
    deps = ["@tutti//train"],
)

cc_binary(
    name = "faster",
    srcs = ["faster.cc"],
    copts = ["-std=c++20"],
    deps = ["@tutti//kernels:stock"],
)

cc_binary(
    name = "transcribe",
    srcs = ["transcribe.cc"],
    copts = ["-std=c++20"],
    deps = ["@tutti//asr:transcriber"],
)
