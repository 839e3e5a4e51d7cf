load("//bazel:compile_error.bzl", "compile_error_test")
load("//bazel:defs.bzl", "tutti_test")

tutti_test(
    name = "founding_cases_test",
    gpu = True,
    multi_gpu = True,
    deps = [
        "//audio",
        "//device",
        "//dp/apply",
        "//tests/support:nets",
    ],
)

compile_error_test(
    name = "opaque_argument_test",
    src = "opaque_argument.cc.txt",
    dep = "//dp/transfer",
    message = "so it might hide tensors. Wrap the value in dp::shared",
)

tutti_test(
    name = "taken_keys_test",
    deps = [
        "//device:sim",
        "//dp",
        "//kernels:stock",
        "//tests/support:checks",
        "//train:loader",
        "//train:loss_scaler",
    ],
)
